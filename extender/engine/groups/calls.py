"""Answers kube-scheduler's calls for a group's members, from the group's plan."""

from dataclasses import dataclass

from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import Decision, warning
from extender.engine.feasible import leans, note_withheld
from extender.engine.groups.group import Group
from extender.engine.groups.plans import GroupPlans
from extender.engine.groups.registry import Groups
from extender.ledger.allocation import Kind
from extender.model.refusal import Reason, Refusal
from extender.placement.candidates import Candidates
from extender.placement.placer import Verdict, only
from extender.placement.refusals import refuse_all
from extender.workloads.catalog import opts_out
from extender.workloads.pod_group import UNSIZED_ADVICE
from extender.workloads.topology import has_topology_annotation, pinned_by_kueue

_ELSEWHERE = Reason.NODE_NOT_PLANNED.because("the plan of the pod's group has another node for it")
_SURPLUS = Reason.GROUP_INCOMPLETE.because("the pod waits until the members planned before it are bound")


@dataclass
class MemberCalls(Part):
    _plans: GroupPlans
    _groups: Groups

    def filter(self, entry: PendingPod, candidates: Candidates, now: float) -> Verdict | None:
        """None for a pod that is placed singly."""
        if (group := self._groups.group_of(entry, now)) is None:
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
        if (group := self._groups.group_of(entry, now)) is None:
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
        if (group := self._groups.group_of(entry, now)) is not None:
            group.dirty, group.checked = True, False
        if group is None or not group.planned:
            self._plans.drop_hold(entry.uid)

    def describe(self, entry: PendingPod, now: float) -> tuple[str, Reason | None] | None:
        """Where the pod's group stands, and the reason if that refuses the pod. It books nothing."""
        if (group := self._groups.group_of(entry, now)) is None:
            return None
        held = self._ledger.holds.get(entry.uid)
        if group.planned and held is not None:
            return f"{group} has a plan, which puts this pod on node {held.node}", None
        refusal = group.refusal or (_SURPLUS if group.planned else None)
        return (str(refusal), refusal.reason) if refusal else (f"{group} is about to be planned", None)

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
        if group.started and not (entry.probed or is_early):
            note_withheld(self._ledger, entry)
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
        pod, group = entry.pod, self._groups.by_uid.get(entry.uid)
        if self._pending.get(entry.uid) is not entry:
            return
        if group is None:
            is_unsized = entry.facts.group is None and has_topology_annotation(pod.metadata.annotations)
            is_unsized &= not (opts_out(pod.metadata) or pinned_by_kueue(pod, self._settings.topology_levels))
        else:
            is_unsized = entry.uid in group.members.waiting and not group.members.is_left_alone(entry.uid)
        if is_unsized:
            cause = (
                group.readiness.why_unread() if group and not group.members.workload.sized_by_pods else None
            )
            message = "; ".join(filter(None, (cause, UNSIZED_ADVICE)))
            self._emit(Decision(warning("GroupUnsized"), [entry.facts], message))
