"""cardledger with bind's final check broken. `make soak BROKEN=1` runs it, to show that the soak can fail."""

from extender.cli.main import main
from extender.engine.bind.binds import Binds

check = Binds.check


def trust_the_hold(self, entry, node, now, *, last):
    held = self._ledger.holds.get(entry.uid)
    return held if last and held else check(self, entry, node, now, last=last)


if __name__ == "__main__":
    Binds.check = trust_the_hold
    main()
