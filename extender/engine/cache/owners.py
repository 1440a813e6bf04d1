"""The objects that own pods: their layouts, their deadlines, and how many pods they can lose."""

from collections import Counter
from collections.abc import Iterable

from extender.devices.dra.inventory import Inventory
from extender.engine.work import failure
from extender.ledger.allocation import Allocation
from extender.model.errors import InputError
from extender.model.settings import Settings
from extender.workloads.catalog import Catalog, ObjectKey
from extender.workloads.workload import Controller


class Owners:
    def __init__(self, settings: Settings) -> None:
        self.inventory = Inventory(settings)
        self.catalog = Catalog(settings, self.inventory)
        self.has_kueue = True
        # By an owner's UID: when its deadline stops its pods, without Kueue and with it.
        self._ends: dict[str | None, tuple[float | None, ...]] = {}
        # And how many it can lose before it fails.
        self._retries: dict[str, int] = {}
        self._uids: dict[ObjectKey, str] = {}

    def see(self, key: ObjectKey, seen: Controller | InputError | None) -> tuple[bool, set[str]]:
        """Returns whether its layout has changed, and the UIDs of the owners whose deadline has."""
        if isinstance(seen, Controller) and seen.metadata.deletion_timestamp is not None:
            seen = None
        old = self._uids.pop(key, "")
        before = {old: self._ends.pop(old, None)}
        self._retries.pop(old, None)
        if isinstance(seen, Controller) and (uid := seen.metadata.uid):
            self._uids[key] = uid
            before.setdefault(uid, None)
            if any(ends := (seen.ends(False), seen.ends(True))):
                self._ends[uid] = ends
            if (left := seen.retries_left()) is not None:
                self._retries[uid] = left
        try:
            is_new = self.catalog.see(key, seen)
        except Exception as error:
            is_new = self.catalog.see(key, InputError(failure("{} {}/{}".format(*key), error)))
        return is_new, {uid for uid, ends in before.items() if self._ends.get(uid) != ends}

    def end_of(self, uid: str | None) -> float | None:
        return self._ends[uid][self.has_kueue] if uid in self._ends else None

    def would_fail(self, evicted: Iterable[Allocation]) -> bool:
        """Whether the eviction of these pods would fail an owner of theirs."""
        owners = [each.pod.owner for each in evicted if each.pod.owner in self._retries]
        return bool(owners) and any(lost > self._retries[owner] for owner, lost in Counter(owners).items())
