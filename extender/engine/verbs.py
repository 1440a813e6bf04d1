"""kube-scheduler's filter, prioritize and preempt calls."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat

from extender.engine.bind.hand_overs import HandOvers
from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import REFUSED, REFUSED_AGAIN, Decision
from extender.engine.eviction.proposals import VictimsByNode
from extender.engine.eviction.verb import PreemptVerb
from extender.engine.groups.calls import MemberCalls
from extender.engine.groups.registry import Groups
from extender.engine.pods import Pods
from extender.engine.queue.order import Order
from extender.engine.queue.queue import Queue
from extender.engine.reservations.store import Reservations
from extender.engine.work import Work, failure
from extender.ledger.allocation import Kind
from extender.ledger.directory import Listing, Listings
from extender.ledger.holds import Transition
from extender.ledger.views import views_for
from extender.model import kube
from extender.model.pod import has_soft_preferences
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.placement.candidates import Candidates
from extender.placement.placer import Verdict, only
from extender.placement.refusals import NOT_SEARCHED, distinct, refuse_all
from extender.placement.rules import narrowed

TOP_SCORE = 10
# The gap below the top score outweighs small plugin scores, but not a user's strong preference.
_RUNNER_UP_SCORE = 5
_SEARCH_ON_SECONDS = 1
# Bounds a refusal's work. Further nodes with reservations give their cards' own reasons.
_NAMED_NODES = 32
_RESERVED_ELSEWHERE = Reason.NODE_NOT_PLANNED.because("room is kept for the pod on another node")


@dataclass
class Verbs(Part):
    _hand_overs: HandOvers
    _groups: Groups
    _members: MemberCalls
    _order: Order
    _reservations: Reservations
    _preempt: PreemptVerb
    _pods: Pods
    _queue: Queue
    # kube-scheduler's next call is to prioritize these very nodes for this pod.
    _last_ranking: tuple[kube.Pod, Sequence[str]] | None = None

    def filter(self, pod: kube.Pod, names: Sequence[str], now: float) -> Verdict:
        self._groups.settle_started(now)
        candidates = Candidates(names, self._ledger)
        try:
            verdict = self._filter(self._pods.note_call(pod, now), candidates, now)
        except Exception as error:
            refusal = failure(f"pod {pod.metadata.name}", error)
            verdict = Verdict([], refuse_all(candidates, refusal), unresolvable=True)
        self._last_ranking = (pod, verdict.passed)
        if not verdict.passed and self._outranks_someone(pod):
            # kube-scheduler would look for victims on nodes where it misses nothing, and list that error in
            # a new order each time. Each new message changes the pod, which makes it try again at once.
            return Verdict([], verdict.refused, unresolvable=True)
        return verdict

    def prioritize(self, pod: kube.Pod, names: Sequence[str], now: float) -> Mapping[str, int]:
        try:
            return self._prioritize(pod, names, now)
        # The bind's own check then refuses the pod, with the cause.
        except Exception as error:
            failure(f"pod {pod.metadata.name}", error)
            return dict.fromkeys(names, 0)

    def _prioritize(self, pod: kube.Pod, names: Sequence[str], now: float) -> Mapping[str, int]:
        entry = self._pods.note_call(pod, now)
        ranked = self._ranking(entry, pod, names)
        return _scores(names, ranked, self._top(entry, names, ranked, now))

    def narrow(self, pod: kube.Pod, verdict: Verdict, now: float) -> Verdict:
        """Passes the best node alone where nothing could outvote it, which saves the prioritize call."""
        entry, passed = self._pending.get(pod.uid), verdict.passed
        # A pod that comes again may have lost its one node to another extender, so it then gets a choice.
        if (
            len(passed) < 2
            or entry is None
            or entry.narrowed
            or self._role.shadow
            or has_soft_preferences(pod)
        ):
            return verdict
        entry.narrowed, top = True, self._top(entry, passed, passed, now)
        return verdict if top is None else Verdict([top], verdict.refused)

    def _top(self, entry: PendingPod, names: Sequence[str], ranked: Sequence[str], now: float) -> str | None:
        held = self._ledger.allocations.get(entry.uid)
        if held is not None and held.kind is not Kind.SINGLE and held.node in names:
            return held.node
        return self._hold_first(entry, ranked, now)

    def preempt(self, pod: kube.Pod, proposed: VictimsByNode, now: float) -> Work[VictimsByNode]:
        try:
            entry = self._pods.note_call(pod, now)
            if pod.spec.preemption_policy == "Never" or self._hand_overs.queue_of(entry.uid):
                return {}
            return (yield from self._preempt.answer(entry, proposed, now))
        except Exception as error:
            failure(f"pod {pod.metadata.name}", error)
            return {}

    def _outranks_someone(self, pod: kube.Pod) -> bool:
        return bool(pod.spec.priority > self._ledger.columns.lowest_priority.min())

    def _filter(self, entry: PendingPod, candidates: Candidates, now: float) -> Verdict:
        self._queue.before_filter(entry, now)
        request = entry.request
        if isinstance(request, Refusal):
            verdict = Verdict([], refuse_all(candidates, request), unresolvable=True)
            return self._refuse(entry, verdict, now)
        if not entry.observed:
            entry.observed = True
            self._placer.observe(request)
        verdict = self._members.filter(entry, candidates, now) or self._filter_single(
            entry, request, candidates, now
        )
        if not verdict.passed:
            return self._refuse(entry, self._naming_reservations(entry, verdict), now)
        if request.asks and not (verdict := self._hand_overs.admit(entry.facts, verdict, now)).passed:
            # It only waits its turn, which is nothing to warn of or to evict for.
            self._pending.put_to_sleep(entry, now)
            return verdict
        self._pending.mark_awake(entry)
        if len(verdict.passed) == 1 or entry.uid in self._order.by_uid:
            # kube-scheduler skips prioritize when one node is left. A pod whose turn it is must not lose it.
            self._hold_first(entry, verdict.passed, now)
        return verdict

    def _filter_single(
        self, entry: PendingPod, request: Request, candidates: Candidates, now: float
    ) -> Verdict:
        self._holds.end(Transition.FILTER_AGAIN, entry.uid)
        if entry.denial is not None and now < entry.denial.until:
            entry.candidates = None
            return Verdict([], refuse_all(candidates, entry.denial.refusal))
        reserved = self._ledger.nominations.get(entry.uid)
        if reserved is not None and reserved.node in candidates.names:
            outcome = self._placer.allocate(entry.facts, request, reserved.node)
            if not isinstance(outcome, Refusal):
                self._holds.reserve(Kind.NOMINATED, outcome)
                return only(reserved.node, candidates, _RESERVED_ELSEWHERE)
        verdict = self._judge(entry, request, candidates, complete=has_soft_preferences(entry.pod))
        if not verdict.passed:
            entry.candidates = candidates.keep()
        return verdict

    def _judge(
        self, entry: PendingPod, request: Request, candidates: Candidates, *, complete: bool
    ) -> Verdict:
        request, tolerations = self._placer.under_quota(entry.facts, request), entry.pod.spec.tolerations
        for view in views_for(self._ledger, [entry.facts]):
            # kube-scheduler has judged the bound pods, and knows nothing of holds.
            left, closed = narrowed(view, entry.facts, candidates) if self._ledger.holds else (candidates, {})
            verdict = self._placer.judge(view, request, left, tolerations, complete=complete)
            if closed:
                verdict = Verdict(verdict.passed, {**verdict.refused, **closed})
            if verdict.passed:
                break
        return verdict

    def _ranking(self, entry: PendingPod, pod: kube.Pod, names: Sequence[str]) -> Sequence[str]:
        """The nodes on which the pod fits, best first."""
        last, self._last_ranking = self._last_ranking, None
        if last is not None and last[0] == pod and _same_nodes(last[1], names):
            return last[1]
        if isinstance(entry.request, Refusal):
            return []
        return self._judge(entry, entry.request, Candidates(names, self._ledger), complete=True).passed

    def _hold_first(self, entry: PendingPod, ranked: Sequence[str], now: float) -> str | None:
        """Holds the first of the nodes that still has room, and returns it."""
        may_hold = (
            not self._role.shadow
            and entry.uid in self._pending.by_uid
            and self._holds.allows(Transition.SCORE, entry.uid)
            and self._groups.group_of(entry, now) is None
        )
        if not may_hold or isinstance(entry.request, Refusal):
            return next(iter(ranked), None)
        entry.held_under = entry.pod.status.conditions
        for name in ranked:
            if not isinstance(allocation := self._placer.allocate(entry.facts, entry.request, name), Refusal):
                self._holds.put(
                    Transition.SCORE, allocation, now + self._settings.timeouts.hold + entry.volume_seconds
                )
                return name
        return None

    def _naming_reservations(self, entry: PendingPod, verdict: Verdict) -> Verdict:
        """Tells a pod that is refused idle cards why they are kept."""
        ledger = self._ledger
        if entry.facts.group is not None or not ledger.reservations:
            return verdict
        request = self._placer.under_quota(entry.facts, entry.asked)
        names = list(dict.fromkeys(held.node for each in ledger.reservations for held in each.held))
        refusals = {
            name: self._reservations.refusal(ledger.node(name), request) for name in names[:_NAMED_NODES]
        }
        named = {name: refusal for name, refusal in refusals.items() if refusal and name in verdict.refused}
        return Verdict([], {**verdict.refused, **named}) if named else verdict

    def _refuse(self, entry: PendingPod, verdict: Verdict, now: float) -> Verdict:
        if not (refusals := distinct(verdict.refused)):
            return verdict
        # A call about its nominated node alone says nothing of the node that it queues for.
        if (queue := self._hand_overs.queue_of(entry.uid)) and queue.node in verdict.refused:
            self._hand_overs.leave(entry.uid)
        reasons = sorted({reason.value for refusal in refusals for reason in refusal.reasons})
        if entry.sleep is None:
            self._emit(
                Decision(REFUSED, [entry.facts], "; ".join(sorted(map(str, refusals))), labels=reasons)
            )
        else:
            self._emit(Decision(REFUSED_AGAIN, labels=reasons))
        self._pending.put_to_sleep(entry, now)
        if (denial := entry.denied_at(now)) is not None:
            self._pending.wake_at(entry, denial.until)
        if NOT_SEARCHED in refusals:
            # It may yet fit as things are, so nothing is evicted or reserved for it.
            entry.candidates = None
            self._pending.wake_at(entry, now + _SEARCH_ON_SECONDS)
            return verdict
        self._queue.see_refusal(entry, refusals, now)
        return verdict


def _same_nodes(passed: Sequence[str], offered: Sequence[str]) -> bool:
    if isinstance(passed, Listing) and isinstance(offered, Listing) and passed.is_same(offered):
        return True
    return set(passed) == set(offered)


def _scores(offered: Sequence[str], ranked: Sequence[str], top: str | None) -> Mapping[str, int]:
    """The runners-up fall into equal bands, of which the last scores 0, as do the nodes that do not fit."""
    others = ranked[1:] if ranked and ranked[0] == top else [name for name in ranked if name != top]
    count = _RUNNER_UP_SCORE + 1
    starts = [math.ceil(band * max(len(others), count) / count) for band in range(count + 1)]
    spans = {_RUNNER_UP_SCORE - band: slice(*ends) for band, ends in enumerate(pairwise(starts))}
    if isinstance(ranked, Listing) and isinstance(others, Listing) and len(ranked) == len(offered):
        return Listings({TOP_SCORE: ranked[:1], **{score: others[span] for score, span in spans.items()}})
    scores = dict.fromkeys(offered, 0)
    for score, span in spans.items():
        scores.update(zip(others[span], repeat(score)))
    return scores if top is None else scores | {top: TOP_SCORE}
