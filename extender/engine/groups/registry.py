"""Sorts pods into their groups, and answers for the members."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

from extender.engine.effects import Emit, Warn
from extender.engine.eligibility import leans, suits
from extender.engine.groups.group import Group
from extender.engine.groups.members import MemberRecord, Members, MemberState
from extender.engine.groups.plans import GroupPlans
from extender.engine.pending import PendingPod, PendingPods
from extender.engine.retries import Retries
from extender.engine.role import Role
from extender.engine.work import Work, failure
from extender.ledger.claim import Claim, Kind
from extender.ledger.ledger import Ledger
from extender.model import kube
from extender.model.errors import InputError
from extender.model.group import GroupKey, Membership
from extender.model.refusal import Reason, Refusal
from extender.model.settings import Settings
from extender.placement.candidates import Candidates
from extender.placement.placer import Verdict, only
from extender.placement.refusals import refuse_all
from extender.workloads.kinds import group_key, read_membership
from extender.workloads.pod_group import UNSIZED_ADVICE
from extender.workloads.topology import has_topology_annotation, pinned_by_kueue
from extender.workloads.workload import Controller, GroupSize

_ELSEWHERE = Reason.NODE_NOT_PLANNED.because("the plan of the pod's group has another node for it")
_SURPLUS = Reason.GROUP_INCOMPLETE.because("the pod waits until the members planned before it are bound")


@dataclass
class Groups:
    _settings: Settings
    _role: Role
    _emit: Emit
    _ledger: Ledger
    _pending: PendingPods
    _plans: GroupPlans
    # Rises whenever a running group may have become a possible victim.
    version: int = 0
    retries: Retries = field(default_factory=Retries)
    _sizes: dict[GroupKey, GroupSize] = field(default_factory=dict)
    _controlled: dict[tuple[type[Controller], str, str], tuple[GroupKey, ...]] = field(default_factory=dict)
    # By a controller's type, namespace and name: the refusal of its pods, while it cannot be read.
    _unreadable: dict[object, Refusal] = field(default_factory=dict)
    _by_key: dict[GroupKey, Group] = field(default_factory=dict)
    _by_uid: dict[str, Group] = field(default_factory=dict)
    # The groups with waiting members; and those of them that have started, with their last `domain_version`.
    _unfinished: dict[GroupKey, Group] = field(default_factory=dict)
    _started: dict[Group, int | None] = field(default_factory=dict)

    def uids(self) -> Iterable[str]:
        return self._by_uid

    def see_pending(self, entry: PendingPod, now: float) -> None:
        if entry.facts.group is None and entry.uid not in self._by_uid:
            return
        ours = entry.called or self._settings.serves(entry.pod.spec.scheduler_name)
        self._see(
            entry.pod, entry.facts.group, MemberState.WAITING if ours else MemberState.FOREIGN, now, entry
        )

    def see_bound(self, pod: kube.Pod, claim: Claim, now: float) -> None:
        self._see(pod, None if claim.pod.terminating else claim.pod.group, MemberState.BOUND, now)

    def see_finished(self, pod: kube.Pod, now: float) -> None:
        if pod.status.phase == "Succeeded":
            self._see(pod, group_key(pod), MemberState.SUCCEEDED, now)

    def see_foreign(self, pod: kube.Pod, now: float) -> None:
        self._see(pod, group_key(pod), MemberState.FOREIGN, now)

    def forget(self, uid: str) -> None:
        if (group := self._by_uid.pop(uid, None)) is not None:
            self._plans.drop_hold(uid)
            group.members.put(uid, None)
            self._changed(group, keeps_plan=False)

    def see_controller(
        self, kind: type[Controller], namespace: str, name: str, seen: Controller | InputError | None
    ) -> None:
        self.retries.see((kind, namespace, name), seen)
        old = {key: self._sizes.pop(key) for key in self._controlled.pop((kind, namespace, name), ())}
        try:
            new = seen.groups() if isinstance(seen, Controller) else {}
        except Exception as error:
            new, seen = {}, InputError(failure(f"{kind.resource.kind} {namespace}/{name}", error))
        self._unreadable.pop((kind, namespace, name), None)
        if isinstance(seen, InputError):
            cause = f"{kind.resource.kind} {namespace}/{name} cannot be read: {seen}"
            self._unreadable[kind, namespace, name] = Reason.GROUP_INVALID.because(cause)
            for key, group in self._unfinished.items():
                group.dirty |= (key.namespace, key.name) == (namespace, name)
        if new:
            self._controlled[kind, namespace, name] = tuple(new)
            self._sizes.update(new)
        for key, _ in old.items() ^ new.items():
            if key in self._unfinished:
                self._unfinished[key].dirty = True

    def node_changed(self, name: str) -> None:
        """Its labels, taints or cards may no longer suit the members planned there."""
        ledger = self._ledger
        node = ledger.node(name)
        for claim in [each for each in node.claims.values() if each.kind in (Kind.GROUP, Kind.BINDING)]:
            if (group := self._by_uid.get(claim.pod.uid)) is not None:
                group.dirty, group.checked = True, False
                self._plans.drop_hold(claim.pod.uid)
        for group in self._unfinished.values() if node.facts else ():
            for entry in group.members.waiting.values():
                if not suits(node, entry.pod):
                    entry.withdraw(ledger.rows[name])

    def group_of(self, entry: PendingPod, now: float) -> Group | None:
        """None for a pod that is placed singly."""
        group = self._by_uid.get(entry.uid)
        if group is None or entry.uid not in group.members.waiting or group.spec(now) is None:
            return None
        return group

    def named(self, kind: str, namespace: str, name: str) -> Group | None:
        """The newest, where a workload was made again under its old name."""
        keys = (key for key in reversed(self._by_key) if key.name == name)
        return next(
            (self._by_key[key] for key in keys if (key.kind, key.namespace) == (kind, namespace)), None
        )

    def placed_with(self, entry: PendingPod, now: float) -> list[PendingPod]:
        """The waiting members of the pod's group, or the pod alone."""
        group = self.group_of(entry, now)
        return list(group.members.waiting.values()) if group else [entry]

    def describe(self, entry: PendingPod, now: float) -> tuple[str, Reason | None] | None:
        """Where the pod's group stands, and the reason if that refuses the pod. It books nothing."""
        if (group := self.group_of(entry, now)) is None:
            return None
        held = self._ledger.holds.get(entry.uid)
        if group.planned and held is not None:
            return f"{group} has a plan, which puts this pod on node {held.node}", None
        refusal = group.refusal or (_SURPLUS if group.planned else None)
        return (str(refusal), refusal.reason) if refusal else (f"{group} is about to be planned", None)

    def expected(self, key: GroupKey, declared: int | None) -> int | None:
        """How many live pods make the group whole, given the size that one of them declares."""
        size = self._sizes[key].size if key in self._sizes else declared
        return self._by_key[key].members.expected(size) if size and key in self._by_key else size

    def stranded(self) -> list[tuple[Group, float]]:
        """The groups that have started and cannot finish, each with the time since when."""
        found = ((group, group.stranded_since) for group in self._started if group.under_way)
        return [(group, since) for group, since in found if since is not None]

    def has_company(self, claim: Claim) -> bool:
        group = self._by_uid.get(claim.pod.uid)
        return group is not None and group.members.live > 1

    def placed_members(self, uid: str) -> list[Claim]:
        """The members of that pod's group, if it has one, that are bound or about to be."""
        group, claims = self._by_uid.get(uid), self._ledger.claims
        placed = (claims[each] for each in (group.members.records if group else ()) if each in claims)
        return [claim for claim in placed if claim.kind is not Kind.RESERVED]

    def filter(self, entry: PendingPod, candidates: Candidates, now: float) -> Verdict | None:
        """None for a pod that is placed singly."""
        if (group := self.group_of(entry, now)) is None:
            self._warn_if_unsized(entry)
            return None
        self._note_candidates(group, entry, candidates)
        if group.is_due(now):
            group.settle(now)
        held = self._ledger.holds.get(entry.uid)
        if (
            group.planned
            and held is not None
            and held.node in candidates.names
            and (not group.ordered or self._plans.may_go_next(entry, group.members.waiting.values()))
        ):
            entry.probed, entry.assumed = False, True
            return only(held.node, candidates, _ELSEWHERE)
        return Verdict([], refuse_all(candidates, group.refusal or _SURPLUS))

    def bind_refusal(self, entry: PendingPod, node: str, now: float, *, last: bool) -> Refusal | None:
        """`last`: nothing else is checked before the pod is bound."""
        if (group := self.group_of(entry, now)) is None:
            return None
        if group.dirty and not group.under_way:
            group.settle(now)
        held = self._ledger.holds.get(entry.uid)
        if not group.planned or held is None or entry.candidates is None:
            return group.refusal or Reason.GROUP_INCOMPLETE.because(f"{group} has no plan for this pod yet")
        if held.node != node:
            return _ELSEWHERE
        return group.final_refusal(now) if last and not group.under_way else None

    def bind_failed(self, entry: PendingPod, now: float) -> None:
        entry.assumed = False
        if (group := self.group_of(entry, now)) is not None:
            group.dirty, group.checked = True, False
        if group is None or not group.planned:
            self._plans.drop_hold(entry.uid)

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
            if group.members.waiting and self._role.stale is None:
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
        group = self._by_uid.get(pod.uid)
        if group is not None and group.members.key != key:
            self.forget(pod.uid)
        if key is None:
            return
        if key not in self._by_key:
            members = Members(key, self._settings, self._sizes, self._unreadable)
            self._by_key[key] = Group(
                members, self._role, self._emit, self._ledger, self._pending, self._plans
            )
        group = self._by_uid[pod.uid] = self._by_key[key]
        was_waiting = pod.uid in group.members.waiting
        if group.members.put(pod.uid, self._record(pod, key, state, entry), entry):
            if state is MemberState.WAITING and not was_waiting:
                group.note_arrival(now)
            if pod.uid not in group.members.waiting:
                self._plans.drop_hold(pod.uid)
            if state is MemberState.BOUND and was_waiting:
                group.note_progress(now)
            self._changed(group, keeps_plan=state is MemberState.BOUND and was_waiting)

    def _record(
        self, pod: kube.Pod, key: GroupKey, state: MemberState, entry: PendingPod | None
    ) -> MemberRecord:
        levels, scheduler = self._settings.topology_levels, sys.intern(pod.spec.scheduler_name)
        if state is not MemberState.SUCCEEDED and pinned_by_kueue(pod, levels):
            return MemberRecord(MemberState.PINNED, Membership(), scheduler)
        try:
            membership = read_membership(pod, key.kind, levels)
            if state is MemberState.WAITING and entry is not None and isinstance(entry.request, Refusal):
                raise InputError(entry.request)
        except InputError as error:
            refusal = Reason.GROUP_INVALID.because(f"pod {pod.metadata.name}: {error}")
            return MemberRecord(state, refusal if state is MemberState.WAITING else Membership(), scheduler)
        return MemberRecord(state, membership, scheduler)

    def _changed(self, group: Group, *, keeps_plan: bool) -> None:
        members = group.members
        # A large group's members bind one by one, and must not each cost a look at the whole plan.
        holds = self._ledger.holds
        group.dirty |= not (keeps_plan and group.planned and not holds.keys().isdisjoint(members.waiting))
        if members.waiting:
            self._unfinished[members.key] = group
        else:
            self.version += 1
            self._unfinished.pop(members.key, None)
            group.rest()
        if members.waiting and group.started:
            self._started.setdefault(group, None)
        else:
            self._started.pop(group, None)
        if not members.records:
            del self._by_key[members.key]

    def _has_domain_changed(self, group: Group, mark: int | None, now: float) -> bool:
        """A group that lacks room does not rest while its own domain changes."""
        return group.lacks_room and group.domain_version(now) != mark

    def _note_candidates(self, group: Group, entry: PendingPod, candidates: Candidates) -> None:
        # kube-scheduler first asks about a nominated node alone, which says nothing of the others.
        names, holds, entry.assumed = candidates.names, self._ledger.holds, False
        kept = self._plans.widened(entry, candidates.keep(), started=group.started)
        # Until the other members are bound, an offer that lacks its node says nothing against that.
        is_early = (
            leans(entry.facts)
            and entry.uid in holds
            and any(uid in holds for uid in group.members.waiting if uid != entry.uid)
        )
        is_nominated = len(names) == 1 and names[0] == entry.pod.status.nominated_node_name
        entry.probed = is_nominated and not entry.probed
        if (entry.probed or is_early) and entry.candidates:
            kept |= entry.candidates
        group.dirty |= (kept != entry.candidates or leans(entry.facts)) and not group.planned
        entry.candidates = kept
        held = self._ledger.holds.get(entry.uid)
        if (
            held is None
            or held.kind is not Kind.GROUP
            or ((entry.probed or is_early) and held.node not in names)
        ):
            return
        if held.node not in names or not self._plans.still_fits(entry, held):
            self._plans.drop_hold(entry.uid)
            group.dirty = True

    def _warn_if_unsized(self, entry: PendingPod) -> None:
        pod, levels = entry.pod, self._settings.topology_levels
        wants_company = entry.facts.group is not None or has_topology_annotation(pod.metadata.annotations)
        if wants_company and self._pending.get(entry.uid) is entry and not pinned_by_kueue(pod, levels):
            self._emit(Warn(entry.facts, "GroupUnsized", UNSIZED_ADVICE))


def _precedence(group: Group) -> tuple[bool, int, float]:
    priority = min((entry.facts.priority for entry in group.members.waiting.values()), default=0)
    return not group.started, -priority, group.last_arrival
