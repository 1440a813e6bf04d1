"""Which pods must go with a member that is evicted, and which ones their group can do without."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from extender.engine.groups.group import Group
from extender.engine.groups.waves import beyond_minimum
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.ledger import Ledger


@dataclass
class EvictionUnits:
    """A bound pod is optional if it is beyond its group's minimum."""

    _ledger: Ledger
    _group_by_uid: Mapping[str, Group]
    # What `beyond_minimum` has said, of the groups that have such pods; and those that have changed since.
    _optional: dict[Group, dict[str, list[str]]] = field(default_factory=dict)
    _changed: set[Group] = field(default_factory=set)

    def inherit(self, origin: "EvictionUnits") -> None:
        self._optional, self._changed = origin._optional.copy(), origin._changed.copy()

    def note_change(self, group: Group) -> None:
        self._optional.pop(group, None)
        if group.members.records and group.members.is_sized_by_object:
            self._changed.add(group)
        else:
            self._changed.discard(group)

    def is_optional(self, uid: str) -> bool:
        group = self._group_by_uid.get(uid)
        return group is not None and uid in self._optional_in(group)

    def nodes_with_optional_pods(self) -> set[str]:
        for group in list(self._changed):
            self._optional_in(group)
        allocations = self._ledger.allocations
        return {
            allocations[uid].node for uids in self._optional.values() for uid in uids if uid in allocations
        }

    def takes_others(self, allocation: Allocation) -> bool:
        """Whether other pods must go if this one is evicted."""
        group = self._group_by_uid.get(uid := allocation.pod.uid)
        if group is None or group.members.live < 2 or group.members.is_left_alone(uid):
            return False
        unit = self._optional_in(group).get(uid)
        return unit is None or len(unit) > 1

    def placed_members(self, uid: str) -> list[Allocation]:
        """Of that pod's group, or its replica if that is optional: those bound or about to be."""
        group, allocations = self._group_by_uid.get(uid), self._ledger.allocations
        if group is None:
            return []
        uids = self._optional_in(group).get(uid) or group.members.records
        placed = (
            allocations[each] for each in uids if each in allocations and each not in group.members.expected
        )
        return [each for each in placed if each.kind is not Kind.NOMINATED]

    def same_victim(self, uid: str) -> Iterable[str]:
        """The members for which `placed_members` gives the same answer as for this one."""
        optional = self._optional_in(group := self._group_by_uid[uid])
        return optional.get(uid) or group.members.records.keys() - optional.keys()

    def _optional_in(self, group: Group) -> dict[str, list[str]]:
        if group in self._changed:
            self._changed.remove(group)
            if found := beyond_minimum(group.members):
                self._optional[group] = found
        return self._optional.get(group, {})
