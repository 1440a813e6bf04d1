"""Cards that are kept for pods which cannot take them yet."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from extender.ledger.allocation import Allocation, Kind
from extender.model.pod import PodFacts

# From a borrower's filter call until the kubelet starts its clock.
_STARTING_SECONDS = 5


@dataclass(slots=True, eq=False, kw_only=True)
class Reservation:
    """For whom, which cards, from and until when, and who may borrow them."""

    kind: Kind
    # Tells it from the others of its kind.
    key: Hashable
    # Under the UIDs of the pods that they were chosen for.
    allocations: list[Allocation]
    # The UIDs of the pods that may take the cards.
    owners: set[str]
    since: float
    until: float = math.inf
    # When the cards will be free at the latest, if deadlines tell. Until then they are lent.
    start: float | None = None
    # The pods whose annotation records it.
    recorded_on: list[PodFacts] = field(default_factory=list)
    # The allocations as the ledger has them.
    held: list[Allocation] = field(default_factory=list)

    def lends_to(self, pods: Sequence[PodFacts], now: float) -> bool:
        """Whether the pods must all have ended by its start."""
        if (start := self.start) is None:
            return False
        begin = now + _STARTING_SECONDS
        return all(pod.time_limit is not None and now < pod.time_limit.end(begin) <= start for pod in pods)


def stand_in(allocation: Allocation) -> Allocation:
    """The same room and pod rules under a UID that no pod has, so that the pod may hold room elsewhere."""
    pod = allocation.pod
    return replace(allocation, pod=replace(pod, uid=f"for-{pod.uid}", group=None, time_limit=None))
