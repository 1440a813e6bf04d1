"""Sorts pods into their groups, and answers for the members."""

import sys
import time
from collections.abc import Iterable

from extender.ledger.claim import Claim, Kind
from extender.model import kube
from extender.model.errors import InputError
from extender.model.group import GroupKey, Membership
from extender.model.refusal import Reason, Refusal
from extender.placement.candidates import Candidates
from extender.placement.placer import Verdict, only
from extender.placement.refusals import refuse_all
from extender.service.eligibility import suits, withdraw
from extender.service.groups.group import Group
from extender.service.groups.plans import GroupPlans
from extender.service.groups.roster import Entrant, Standing
from extender.service.pacing import paced
from extender.service.pending import Pending
from extender.service.state import State
from extender.workloads.kinds import group_key, read_membership
from extender.workloads.pod_group import UNSIZED_ADVICE
from extender.workloads.topology import has_topology_annotation, pinned_by_kueue
from extender.workloads.workload import Controller, GroupSize

_ELSEWHERE = Reason.NODE_NOT_PLANNED.because("the plan of the pod's group has another node for it")
_SURPLUS = Reason.GROUP_INCOMPLETE.because("the pod waits until the members planned before it are bound")


class Groups:
    def __init__(self, state: State) -> None:
        self._state = state
        self.group_plans = GroupPlans(state)
        self._sizes: dict[GroupKey, GroupSize] = {}
        self._controlled: dict[tuple[type[Controller], str, str], tuple[GroupKey, ...]] = {}
        self._by_key: dict[GroupKey, Group] = {}
        self._by_uid: dict[str, Group] = {}
        # The groups with waiting members; and those of them that have started, with their last `home_mark`.
        self._unfinished: dict[GroupKey, Group] = {}
        self._started: dict[Group, int | None] = {}
        # Rises whenever a running group may have become a possible victim.
        self.version = 0

    def uids(self) -> Iterable[str]:
        return self._by_uid

    def see_pending(self, entry: Pending) -> None:
        if entry.facts.group is None and entry.uid not in self._by_uid:
            return
        ours = entry.called or self._state.settings.serves(entry.pod.spec.scheduler_name)
        self._see(entry.pod, entry.facts.group, Standing.WAITING if ours else Standing.FOREIGN, entry)

    def see_bound(self, pod: kube.Pod, claim: Claim) -> None:
        self._see(pod, None if claim.pod.terminating else claim.pod.group, Standing.BOUND)

    def see_finished(self, pod: kube.Pod) -> None:
        if pod.status.phase == "Succeeded":
            self._see(pod, group_key(pod), Standing.SUCCEEDED)

    def see_foreign(self, pod: kube.Pod) -> None:
        self._see(pod, group_key(pod), Standing.FOREIGN)

    def forget(self, uid: str) -> None:
        if (group := self._by_uid.pop(uid, None)) is not None:
            self.group_plans.drop_hold(uid)
            group.roster.put(uid, None)
            self._changed(group, keeps_plan=False)

    def see_controller(
        self, kind: type[Controller], namespace: str, name: str, seen: Controller | None
    ) -> None:
        old = {key: self._sizes.pop(key) for key in self._controlled.pop((kind, namespace, name), ())}
        if new := seen.groups() if seen else {}:
            self._controlled[kind, namespace, name] = tuple(new)
            self._sizes.update(new)
        for key, _ in old.items() ^ new.items():
            if key in self._unfinished:
                self._unfinished[key].dirty = True

    def node_changed(self, name: str) -> None:
        """Its labels, taints or cards may no longer suit the members planned there."""
        ledger = self._state.ledger
        node = ledger.node(name)
        for claim in [each for each in node.claims.values() if each.kind in (Kind.GROUP, Kind.BINDING)]:
            if (group := self._by_uid.get(claim.pod.uid)) is not None:
                group.dirty, group.checked = True, False
                self.group_plans.drop_hold(claim.pod.uid)
        for group in self._unfinished.values() if node.facts else ():
            for entry in group.roster.waiting.values():
                if not suits(node, entry.pod):
                    withdraw(entry, ledger.rows[name])

    def group_of(self, entry: Pending) -> Group | None:
        """None for a pod that is placed singly."""
        group = self._by_uid.get(entry.uid)
        if group is None or entry.uid not in group.roster.waiting or group.terms(time.time()) is None:
            return None
        return group

    def plans(self, entry: Pending) -> bool:
        return self.group_of(entry) is not None

    def describe(self, entry: Pending) -> tuple[str, Reason | None] | None:
        """Where the pod's group stands, and the reason if that refuses the pod. It books nothing."""
        if (group := self.group_of(entry)) is None:
            return None
        held = self._state.ledger.holds.get(entry.uid)
        if group.planned and held is not None:
            return f"{group} has a plan, which puts this pod on node {held.node}", None
        refusal = group.refusal or (_SURPLUS if group.planned else None)
        return (str(refusal), refusal.reason) if refusal else (f"{group} is about to be planned", None)

    def has_company(self, claim: Claim) -> bool:
        group = self._by_uid.get(claim.pod.uid)
        return group is not None and group.roster.live > 1

    def placed_members(self, uid: str) -> list[Claim]:
        """The members of that pod's group, if it has one, that are bound or about to be."""
        group, claims = self._by_uid.get(uid), self._state.ledger.claims
        members = (claims[each] for each in (group.roster.entrants if group else ()) if each in claims)
        return [claim for claim in members if claim.kind is not Kind.ROOM]

    def filter(self, entry: Pending, candidates: Candidates, now: float) -> Verdict | None:
        """None for a pod that is placed singly."""
        state = self._state
        if (group := self.group_of(entry)) is None:
            self._warn_if_unsized(entry)
            return None
        self._note_candidates(group, entry, candidates)
        if group.is_due(now):
            group.settle(now)
        held = state.ledger.holds.get(entry.uid)
        if group.planned and held is not None and held.node in candidates.names:
            entry.probed = False
            return only(held.node, candidates, _ELSEWHERE)
        return Verdict([], refuse_all(candidates, group.refusal or _SURPLUS))

    def bind_refusal(self, entry: Pending, node: str, *, last: bool) -> Refusal | None:
        """`last`: nothing else is checked before the pod is bound."""
        if (group := self.group_of(entry)) is None:
            return None
        now = time.time()
        if group.dirty and not group.under_way:
            group.settle(now)
        held = self._state.ledger.holds.get(entry.uid)
        if not group.planned or held is None or entry.candidates is None:
            return group.refusal or Reason.GROUP_INCOMPLETE.because(f"{group} has no plan for this pod yet")
        if held.node != node:
            return _ELSEWHERE
        return group.final_refusal(now) if last and not group.under_way else None

    def bind_failed(self, entry: Pending) -> None:
        if (group := self.group_of(entry)) is not None:
            group.dirty, group.checked = True, False
        if group is None or not group.planned:
            self.group_plans.drop_hold(entry.uid)

    def take_over(self, now: float) -> None:
        for group in self._unfinished.values():
            group.take_over(now)

    def settle_started(self, now: float) -> None:
        """Called before any other pod is placed, which gives these groups first claim on their domains."""
        for group, mark in list(self._started.items()):
            if group.has_news(now) and (group.is_due(now) or self._is_home_changed(group, mark, now)):
                group.settle(now)
                self._started[group] = group.home_mark(now)

    async def tend(self) -> None:
        now = time.time()
        due = [group for group in self._unfinished.values() if group.is_due(now)]
        async for group in paced(sorted(due, key=_precedence)):
            if group.roster.waiting and self._state.why_not_ready() is None:
                group.settle(time.time())

    def _see(
        self, pod: kube.Pod, key: GroupKey | None, standing: Standing, entry: Pending | None = None
    ) -> None:
        group = self._by_uid.get(pod.uid)
        if group is not None and group.roster.key != key:
            self.forget(pod.uid)
        if key is None:
            return
        if key not in self._by_key:
            self._by_key[key] = Group(key, self._state, self.group_plans, self._sizes)
        group = self._by_uid[pod.uid] = self._by_key[key]
        was_waiting = pod.uid in group.roster.waiting
        if group.roster.put(pod.uid, self._entrant(pod, key, standing, entry), entry):
            now = time.time()
            if standing is Standing.WAITING and not was_waiting:
                group.note_arrival(now)
            if pod.uid not in group.roster.waiting:
                self.group_plans.drop_hold(pod.uid)
            if standing is Standing.BOUND and was_waiting:
                group.note_progress(now)
            self._changed(group, keeps_plan=standing is Standing.BOUND and was_waiting)

    def _entrant(self, pod: kube.Pod, key: GroupKey, standing: Standing, entry: Pending | None) -> Entrant:
        levels, scheduler = self._state.settings.topology_levels, sys.intern(pod.spec.scheduler_name)
        if standing is not Standing.SUCCEEDED and pinned_by_kueue(pod, levels):
            return Entrant(Standing.PINNED, Membership(), scheduler)
        try:
            says = read_membership(pod, key.kind, levels)
            if standing is Standing.WAITING and entry is not None and isinstance(entry.request, Refusal):
                raise InputError(entry.request)
        except InputError as error:
            refusal = Reason.GROUP_INVALID.because(f"pod {pod.metadata.name}: {error}")
            return Entrant(standing, refusal if standing is Standing.WAITING else Membership(), scheduler)
        return Entrant(standing, says, scheduler)

    def _changed(self, group: Group, *, keeps_plan: bool) -> None:
        roster = group.roster
        # A large group's members bind one by one, and must not each cost a look at the whole plan.
        holds = self._state.ledger.holds
        group.dirty |= not (keeps_plan and group.planned and not holds.keys().isdisjoint(roster.waiting))
        if roster.waiting:
            self._unfinished[roster.key] = group
        else:
            self.version += 1
            self._unfinished.pop(roster.key, None)
            group.rest()
        if roster.waiting and group.started:
            self._started.setdefault(group, None)
        else:
            self._started.pop(group, None)
        if not roster.entrants:
            del self._by_key[roster.key]

    def _is_home_changed(self, group: Group, mark: int | None, now: float) -> bool:
        """A group that lacks room does not rest while its own domain changes."""
        return group.lacks_room and group.home_mark(now) != mark

    def _note_candidates(self, group: Group, entry: Pending, candidates: Candidates) -> None:
        # kube-scheduler first asks about a nominated node alone, which says nothing of the others.
        names, kept = candidates.names, candidates.keep()
        is_nominated = len(names) == 1 and names[0] == entry.pod.status.nominated_node_name
        entry.probed = is_nominated and not entry.probed
        if entry.probed and entry.candidates:
            kept |= entry.candidates
        group.dirty |= kept != entry.candidates and not group.planned
        entry.candidates = kept
        held = self._state.ledger.holds.get(entry.uid)
        if held is None or held.kind is not Kind.GROUP or (entry.probed and held.node not in names):
            return
        if not self._still_fits(entry, held, candidates):
            self._state.ledger.drop(entry.uid)
            group.dirty = True

    def _still_fits(self, entry: Pending, held: Claim, candidates: Candidates) -> bool:
        if held.node not in candidates.names or isinstance(entry.request, Refusal):
            return False
        return self._state.placer.claim(entry.facts, entry.request, held.node, Kind.GROUP, None) == held

    def _warn_if_unsized(self, entry: Pending) -> None:
        pod, levels = entry.pod, self._state.settings.topology_levels
        wants_company = entry.facts.group is not None or has_topology_annotation(pod.metadata.annotations)
        if wants_company and self._state.pending.get(entry.uid) is entry and not pinned_by_kueue(pod, levels):
            self._state.events.warning(entry.facts, "GroupUnsized", UNSIZED_ADVICE)


def _precedence(group: Group) -> tuple[bool, int, float]:
    priority = min((entry.facts.priority for entry in group.roster.waiting.values()), default=0)
    return not group.started, -priority, group.last_arrival
