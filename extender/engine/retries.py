"""How many of its pods each Job can lose before it fails."""

from collections import Counter
from collections.abc import Iterable

from extender.ledger.allocation import Allocation
from extender.workloads.workload import Controller


class Retries:
    def __init__(self) -> None:
        self._uids: dict[object, str] = {}
        self._left: dict[str, int] = {}

    def see(self, key: object, seen: object) -> None:
        self._left.pop(self._uids.pop(key, ""), None)
        if isinstance(seen, Controller) and seen.metadata.uid and (left := seen.retries_left()) is not None:
            self._uids[key], self._left[seen.metadata.uid] = seen.metadata.uid, left

    def run_out(self, evicted: Iterable[Allocation]) -> bool:
        """Whether the eviction of these pods would fail an owner of theirs."""
        owners = [allocation.pod.owner for allocation in evicted if allocation.pod.owner in self._left]
        return bool(owners) and any(lost > self._left[owner] for owner, lost in Counter(owners).items())
