"""Sorts pods into their groups, and has each group settled when it is due."""

from collections import ChainMap
from collections.abc import MutableMapping
from dataclasses import dataclass, field

from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.effects import LookFor
from extender.engine.groups.eviction_units import EvictionUnits
from extender.engine.groups.group import Group
from extender.engine.groups.members import Members
from extender.engine.groups.members import Part as MemberPart
from extender.engine.groups.placeholders import Replica, replica_of
from extender.engine.groups.plans import GroupPlans
from extender.engine.groups.records import MemberState, read_record
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind
from extender.model import kube
from extender.model.group import GroupKey, Membership
from extender.model.refusal import Refusal
from extender.placement.rules import suits
from extender.workloads.catalog import ObjectKey, Trouble, opts_out
from extender.workloads.kinds import WORKLOADS, group_key, read_seat


@dataclass
class Groups(Part):
    _plans: GroupPlans
    # For a fork. It takes a group over from there when it first meets one of its pods.
    _origin: "Groups | None"
    # Rises whenever a running group may have become a possible victim.
    version: int = 0
    _by_object: dict[ObjectKey, dict[GroupKey, Group]] = field(default_factory=dict)
    _by_key: dict[GroupKey, Group] = field(default_factory=dict)
    by_uid: dict[str, Group] = field(default_factory=dict)
    # The groups with waiting members; and those of them that have started, with their last `domain_version`.
    _unfinished: dict[GroupKey, Group] = field(default_factory=dict)
    _started: dict[Group, int | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._catalog, origin = self._cache.owners.catalog, self._origin
        self.everyone: MutableMapping[str, Group] = (
            ChainMap(self.by_uid, origin.everyone) if origin else self.by_uid
        )
        self.eviction_units: EvictionUnits = EvictionUnits(self._ledger, self.everyone)
        if origin is not None:
            self.eviction_units.inherit(origin.eviction_units)

    def see_pending(self, entry: PendingPod, now: float) -> None:
        if entry.facts.group is None and entry.uid not in self.by_uid:
            return
        ours = entry.called or self._settings.serves(entry.pod.spec.scheduler_name)
        self._see(
            entry.pod, entry.facts.group, MemberState.WAITING if ours else MemberState.FOREIGN, now, entry
        )

    def see_bound(self, pod: kube.Pod, allocation: Allocation, now: float) -> None:
        self._see(pod, None if allocation.pod.terminating else allocation.pod.group, MemberState.BOUND, now)

    def see_finished(self, pod: kube.Pod, now: float) -> None:
        if pod.status.phase == "Succeeded":
            self._see(pod, group_key(pod), MemberState.SUCCEEDED, now)

    def see_foreign(self, pod: kube.Pod, now: float) -> None:
        self._see(pod, group_key(pod), MemberState.FOREIGN, now)

    def forget(self, uid: str, now: float) -> None:
        if (group := self.by_uid.get(uid)) is not None:
            record = group.members.records[uid]
            self._remove(group, uid)
            self._expect(group, group.placeholders.forget(uid, record), now)
            self._changed(group, now, keeps_plan=False)

    def see_layout(self, key: ObjectKey, now: float) -> None:
        """The catalog has news of that workload's object."""
        self.version += 1
        for group in list(self._by_object.get(key, {}).values()):
            group.members.learn(self._catalog.find(key, group.members.key.owner_uid))
            self._expect(group, group.placeholders.review(), now)
            self._changed(group, now, keeps_plan=False, anew=True)

    def see_trouble(self, kind: str, trouble: Trouble | None) -> None:
        """Why the kind's objects cannot be listed, or None once they can."""
        self._catalog.troubles.pop(kind, None)
        if trouble is not None:
            self._catalog.troubles[kind] = trouble
        for group in self._unfinished.values():
            group.dirty |= group.members.key.kind == kind

    def has_gpu_member(self, key: ObjectKey) -> bool:
        """Whether a pod of that workload has come to us for cards."""
        for group in self._by_object.get(key, {}).values():
            for uid in group.members.records:
                entry, allocation = self._pending.get(uid), self._ledger.allocations.get(uid)
                asks = entry is not None and not isinstance(entry.request, Refusal) and entry.request.asks
                if asks or (allocation and allocation.grants):
                    return True
        return False

    def node_changed(self, name: str) -> None:
        """Its labels, taints or cards may no longer suit the members planned there."""
        ledger = self._ledger
        node = ledger.node(name)
        for allocation in [
            each for each in node.allocations.values() if each.kind in (Kind.GROUP, Kind.BINDING)
        ]:
            if (group := self.by_uid.get(allocation.pod.uid)) is not None:
                group.dirty, group.checked = True, False
                self._plans.drop_hold(allocation.pod.uid)
        for group in self._unfinished.values() if node.facts else ():
            for entry in group.members.waiting.values():
                entry.withheld = entry.withheld and entry.withheld.without(ledger.rows[name])
                if not suits(node, entry.pod):
                    entry.withdraw(ledger.rows[name])

    def group_of(self, entry: PendingPod, now: float) -> Group | None:
        """None for a pod that is placed singly."""
        group = self.by_uid.get(entry.uid)
        if group is None or entry.uid not in group.members.waiting or group.spec(now) is None:
            return None
        return group

    def named(self, kind: str, namespace: str, name: str) -> Group | None:
        """The newest, where a workload was made again under its old name."""
        keys = (key for key in reversed(self._by_key) if key.name == name)
        return next(
            (self._by_key[key] for key in keys if (key.kind, key.namespace) == (kind, namespace)), None
        )

    def part_of(self, pod: kube.Pod, key: GroupKey, says: Membership) -> MemberPart | None:
        """None for a pod that is placed singly."""
        members = self._by_key[key].members if key in self._by_key else self._new_members(key, pod)
        if members.is_no_group or opts_out(pod.metadata) or key.kind in self._settings.ignored_workloads:
            return None
        return members.part(read_seat(pod, key.kind), says)

    def stranded(self) -> list[tuple[Group, float]]:
        """The groups that have started and cannot finish, each with the time since when."""
        waiting = (group for group in self._started if group.members.waiting)
        found = ((group, group.stranded_since) for group in waiting if group.under_way and not group.planned)
        return [(group, since) for group, since in found if since is not None]

    def become_leader(self, now: float) -> None:
        for group in self._unfinished.values():
            group.become_leader(now)

    def settle_started(self, now: float) -> None:
        """Called before any other pod is placed, which gives these groups first claim on their domains."""
        for group, mark in list(self._started.items()):
            if group.has_news(now) and (group.is_due(now) or self._has_domain_changed(group, mark, now)):
                group.settle(now)
                self._started[group] = group.domain_version(now)

    def tend(self, now: float) -> Work[None]:
        for group in sorted(
            (each for each in self._unfinished.values() if each.is_due(now)), key=_precedence
        ):
            if group.is_unfinished and self._role.stale is None:
                group.settle(now)
            now = yield None

    def _see(
        self,
        pod: kube.Pod,
        key: GroupKey | None,
        state: MemberState,
        now: float,
        entry: PendingPod | None = None,
    ) -> None:
        if key is not None and key.kind in self._settings.ignored_workloads:
            key = None
        group = self.by_uid.get(pod.uid)
        if group is not None and group.members.key != key:
            self.forget(pod.uid, now)
        if key is None:
            return
        group = self.by_uid[pod.uid] = self._by_key.get(key) or self._open(key, pod, now)
        members, record = group.members, read_record(pod, key.kind, state, entry, self._settings)
        was_waiting, was_loose = pod.uid in members.waiting, pod.uid in members.loose
        if not members.put(pod.uid, record, entry):
            return
        if state is MemberState.WAITING and not was_waiting:
            group.note_arrival(now)
        if pod.uid not in members.waiting:
            self._plans.drop_hold(pod.uid)
        if state is MemberState.BOUND and was_waiting:
            group.note_progress(now)
        if (placeholder := group.placeholders.by_seat.get(record.seat)) is not None:
            if entry is not None and pod.uid in members.waiting:
                self._plans.pass_on(members.expected[placeholder], entry)
            self._remove(group, placeholder)
        self._expect(group, group.placeholders.see(pod, record), now)
        self._changed(group, now, keeps_plan=state is MemberState.BOUND and (was_waiting or was_loose))

    def _new_members(self, key: GroupKey, pod: kube.Pod) -> Members:
        object_key = (key.kind, key.namespace, WORKLOADS[key.kind].object_name(pod) or "")
        return Members(key, object_key, self._settings, self._catalog.find(object_key, key.owner_uid))

    def _open(self, key: GroupKey, pod: kube.Pod, now: float) -> Group:
        members = self._new_members(key, pod)
        group = Group(members, self._cache, self._plans, now)
        self._by_key[key] = self._by_object.setdefault(members.object_key, {})[key] = group
        if key.kind in self._catalog.troubles:
            self._emit(LookFor(key.kind))
        if self._origin is not None and (known := self._origin.everyone.get(pod.uid)) is not None:
            self._take_over(group, known, now)
        return group

    def _take_over(self, group: Group, known: Group, now: float) -> None:
        """The members that do not wait. Those that do come as events."""
        for uid, record in known.members.records.items():
            if record.state not in (MemberState.WAITING, MemberState.EXPECTED, MemberState.FOREIGN):
                self.by_uid[uid] = group
                group.members.put(uid, record)
        group.placeholders.leaders.update(known.placeholders.leaders)
        self._expect(group, set(group.placeholders.leaders), now)

    def _remove(self, group: Group, uid: str) -> None:
        is_placeholder = uid in group.members.expected
        if is_placeholder:
            del group.placeholders.by_seat[group.members.records[uid].seat]
        del self.by_uid[uid]
        self._plans.drop_hold(uid, reservation_too=is_placeholder)
        group.members.put(uid, None)

    def _expect(self, group: Group, replicas: set[Replica], now: float) -> None:
        """Gives a placeholder to each empty seat that these replicas will fill, and to no other."""
        if not replicas:
            return
        members, by_seat, wanted = group.members, group.placeholders.by_seat, {}
        taken = {record.seat for uid, record in members.records.items() if uid not in members.expected}
        entries = (each for one in sorted(replicas, key=str) for each in group.placeholders.wanted(one, now))
        for entry in entries:
            record = read_record(entry.pod, members.key.kind, MemberState.EXPECTED, entry, self._settings)
            if record.state is MemberState.EXPECTED and record.seat not in taken:
                wanted[entry.uid] = record, entry
        for seat, uid in list(by_seat.items()):
            is_same = uid in wanted and wanted[uid][1].request == members.expected[uid].request
            if replica_of(seat) in replicas and not is_same:
                self._remove(group, uid)
        for uid, (record, entry) in wanted.items():
            self.by_uid[uid], by_seat[record.seat] = group, uid
            group.dirty |= members.put(uid, record, entry)

    def _changed(self, group: Group, now: float, *, keeps_plan: bool, anew: bool = False) -> None:
        members = group.members
        self.eviction_units.note_change(group)
        for entry in members.sort_out(anew=anew):
            self._plans.drop_hold(entry.uid)
            self._pending.wake_soon(entry, now)
        # A large group's members bind one by one, and must not each cost a look at the whole plan.
        holds = self._ledger.holds
        group.dirty |= not (keeps_plan and group.planned and not holds.keys().isdisjoint(members.waiting))
        if group.is_unfinished:
            self._unfinished[members.key] = group
        else:
            self._unfinished.pop(members.key, None)
            group.rest()
        self.version += not members.waiting
        if self._role.loaded:
            group.note_wholeness(now)
        if group.is_unfinished and group.started:
            self._started.setdefault(group, None)
        else:
            self._started.pop(group, None)
        if not members.records:
            del self._by_key[members.key], self._by_object[members.object_key][members.key]
            if not self._by_object[members.object_key]:
                del self._by_object[members.object_key]

    def _has_domain_changed(self, group: Group, mark: int | None, now: float) -> bool:
        """A group that lacks room does not rest while its own domain changes."""
        return group.lacks_room and group.domain_version(now) != mark


def _precedence(group: Group) -> tuple[bool, int, float]:
    priority = min((entry.facts.priority for entry in group.members.waiting.values()), default=0)
    return not group.started, -priority, group.readiness.last_arrival
