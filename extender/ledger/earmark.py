"""Cards that are set aside for pods which cannot take them yet."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from extender.ledger.allocation import Allocation
from extender.model.pod import PodFacts

# From a borrower's filter call until the kubelet starts its clock.
_STARTING_SECONDS = 5


@dataclass(slots=True, eq=False)
class Earmark:
    """Its allocations have UIDs of their own, so the pods that it is for may still get a hold anywhere."""

    allocations: list[Allocation]
    # The UIDs of the pods that it is for.
    owners: set[str]
    # When the cards will be free at the latest, if deadlines tell. Until then they are lent.
    start: float | None = None
    # Kept up to date by the queue, as views are not told the time.
    now: float = 0

    def lends_to(self, pods: Sequence[PodFacts]) -> bool:
        """Whether the pods must all have ended by its start."""
        if (start := self.start) is None:
            return False
        begin = self.now + _STARTING_SECONDS
        return all(
            pod.time_limit is not None and self.now < pod.time_limit.end(begin) <= start for pod in pods
        )


def stand_in(allocation: Allocation) -> Allocation:
    """The same room and the same pod rules, under a UID that no pod has."""
    return replace(
        allocation, pod=replace(allocation.pod, uid=f"for-{allocation.pod.uid}", group=None, time_limit=None)
    )
