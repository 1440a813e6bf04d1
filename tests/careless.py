"""cardledger with bind's final check broken. `make soak BROKEN=1` runs it, to show that the soak can fail."""

from extender.cli.main import main
from extender.service.binder import Binder

check = Binder._check


def trust_the_hold(self, entry, node, *, last):
    held = self._state.ledger.holds.get(entry.uid)
    return held if last and held else check(self, entry, node, last=last)


if __name__ == "__main__":
    Binder._check = trust_the_hold
    main()
