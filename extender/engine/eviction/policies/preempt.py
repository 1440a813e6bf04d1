"""Preemption: pods of lower priority go, on the nodes that kube-scheduler has just offered."""

from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import Decision, Motive, warning
from extender.engine.eviction.policies.guarantees import MindsGuarantees
from extender.engine.eviction.policy import Choice
from extender.ledger.allocation import Allocation
from extender.model.pod import why_unschedulable
from extender.model.refusal import Refusal
from extender.model.team import SYSTEM_PRIORITY
from extender.placement.candidates import NodeSet
from extender.placement.rules import rules_for, suits


class Preempt(MindsGuarantees):
    motive = Motive("preemption", "Preempted", "evictions")
    setting = "preemption"
    by_priority_alone = True
    takes_partial_borrowers = False
    takes_only_own = False
    # Victims are evicted only on the strength of an offer that kube-scheduler has just made.
    just_offered = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.victims_below = self.leaving_below = self.priority
        # kube-scheduler never offers such a job a node whose devices are taken.
        self._is_predicted = any(each.is_predicted for each in self.job.members)
        self.minds_teams &= self.priority < SYSTEM_PRIORITY

    def feasible(self, entry: PendingPod) -> NodeSet | None:
        offered, proposed = entry.candidates, entry.proposed
        if entry.is_predicted and (entry.called or why_unschedulable(entry.pod) is not None):
            offered = self._foreseen(entry)
        return offered | proposed if offered and proposed else offered or proposed

    def applies(self) -> bool:
        return True

    def may_go(self, allocation: Allocation) -> bool:
        return not (self.takes_only_own and self._is_guarded(allocation)) and super().may_go(allocation)

    def found_nothing(self, now: float) -> None:
        first = self.job.first
        rules = rules_for(self._ledger, first.facts)
        if rules is not None and rules.unknown is not None:
            self.note(message := f"nobody is evicted: {rules.unknown}")
            self._emit(Decision(warning("PreemptionRefused"), [first.facts], message))
        else:
            kept = "; other teams keep their guarantees" if self.minds_teams else ""
            self.note(f"evicting the pods that may be evicted would not make room{kept}")
        if self.job.spared:
            self._pending.wake_at(first, min(self.job.spared.values()))

    def is_needed(self, choice: Choice, now: float) -> bool:
        is_needed = not self._fits_now(now) and bool(choice.victims or choice.leaving)
        # A group that was just offered is woken by its plan.
        if not (is_needed or (self.just_offered and self.job.group)):
            self._pending.wake_soon(self.job.first, now)
        return is_needed

    def prepare(self, choice: Choice, now: float) -> bool:
        if not (self.just_offered or self._is_predicted):
            self._pending.wake_soon(self.job.first, now)
            return False
        is_unsettled = self._means.proposals.is_unsettled(self.job.members, now)
        if self._withdraw_unsuited(choice) or not super().prepare(choice, now) or is_unsettled:
            self._means.searches.request_again(self.job, now)
            return False
        return True

    def _worded(self, text: str) -> str:
        return f"Preemption: {text}"

    def _fits_now(self, now: float) -> bool:
        """Room may have appeared where the search does not look: on nodes that have no victims."""
        if (group := self.job.group) is not None:
            if group.has_news(now):
                group.settle(now)
            return any(uid in self._ledger.holds for uid in group.members.waiting)
        entry = self.job.first
        nodes = self.feasible(entry) if self._is_predicted else entry.candidates
        if nodes is None or isinstance(entry.request, Refusal):
            return False
        return self._placer.fits_among(entry.facts, entry.request, nodes)

    def _withdraw_unsuited(self, choice: Choice) -> bool:
        """Whether a chosen node was tainted or relabelled after kube-scheduler named it."""
        ledger, found = self._ledger, False
        for each in choice.allocations:
            if (entry := self._pending.get(each.pod.uid)) and not suits(ledger.node(each.node), entry.pod):
                entry.withdraw(ledger.rows[each.node])
                found = True
        return found
