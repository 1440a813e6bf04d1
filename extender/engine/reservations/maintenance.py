"""A node that is due for maintenance is reserved whole, and lent to the pods that must end before then."""

from dataclasses import dataclass
from datetime import datetime

from extender.engine.reservations.store import Purpose
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.reservation import Reservation
from extender.model import kube, names
from extender.model.errors import quoted
from extender.model.pod import PodFacts
from extender.model.refusal import Reason


@dataclass
class Maintenance(Purpose[Reservation]):
    """By the node's name. Its annotation is the record, which every replica follows."""

    kind = Kind.MAINTENANCE
    is_followed = True

    def see_node(self, name: str, node: kube.Node | None, now: float) -> None:
        known, text = (
            self.by_key.get(name),
            node.metadata.annotations.get(names.MAINTENANCE) if node else None,
        )
        if text is None:
            if known is not None:
                self._store.release(known)
            return
        if (start := _time_in(text)) is None:
            cause = f"{names.MAINTENANCE} is {quoted(text)}; write a time such as 2030-01-05T08:00:00Z"
        else:
            cause = (
                f"it takes only GPU pods that must end before its maintenance at {kube.format_time(start)}"
            )
        closure = Reason.NODE_MAINTENANCE.because(cause)
        if known is None or known.allocations[0].closure != closure:
            nobody = PodFacts(f"maintenance-of-{name}", "", "(maintenance)")
            whole = Allocation(nobody, name, self.kind, firm=True, closure=closure)
            self._store.make(
                Reservation(
                    kind=self.kind, key=name, allocations=[whole], owners=set(), since=now, start=start
                )
            )


def _time_in(text: str) -> float | None:
    """With no zone, it would be read in whichever one this process has."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return None
    return moment.timestamp() if moment.tzinfo and 1970 < moment.year < 9999 else None
