"""The filter and prioritize verbs. Nothing here awaits, so no event comes between a check and its hold."""

import time
from collections.abc import Sequence

from extender.ledger.claim import Kind
from extender.ledger.draft import without
from extender.model import kube
from extender.model.pod import has_soft_preferences
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.placement.candidates import Candidates
from extender.placement.placer import Verdict, only
from extender.placement.refusals import distinct, refuse_all
from extender.service.groups.registry import Groups
from extender.service.pending import Pending
from extender.service.pods import PodTracker
from extender.service.preemption.decider import Preemption
from extender.service.state import State

TOP_SCORE = 10
# The gap below the top score outweighs small plugin scores, but not a user's strong preference.
_RUNNER_UP_SCORE = 5
_KEPT_FOR_PREEMPTOR = Reason.NODE_NOT_PLANNED.because("room is kept for the pod on another node")
# Holds that the pod's next filter call ends.
_SHORT_LIVED = (Kind.SINGLE, Kind.HAMI, Kind.GROUP)


class Verbs:
    def __init__(self, state: State, pods: PodTracker, groups: Groups, preemption: Preemption) -> None:
        self._state = state
        self._pods = pods
        self._groups = groups
        self._preemption = preemption
        # kube-scheduler's next call is to prioritize these very nodes for this pod.
        self._last_ranking: tuple[kube.Pod, list[str]] | None = None

    def filter(self, pod: kube.Pod, names: Sequence[str]) -> Verdict:
        state, now = self._state, time.time()
        self._groups.settle_started(now)
        entry, candidates = self._pods.note_call(pod, now), Candidates(names, state.ledger)
        request = entry.request
        if isinstance(request, Refusal):
            verdict = Verdict([], refuse_all(candidates, request), unresolvable=True)
        else:
            if not entry.observed:
                entry.observed = True
                state.placer.observe(request)
            verdict = self._groups.filter(entry, candidates, now) or self._filter_single(
                entry, request, candidates, now
            )
        self._last_ranking = (pod, verdict.passed)
        if verdict.passed:
            state.pending.mark_awake(entry)
        elif names:
            self._refuse(entry, verdict, now)
        return verdict

    def prioritize(self, pod: kube.Pod, names: list[str]) -> dict[str, int]:
        now = time.time()
        entry = self._pods.note_call(pod, now)
        ranked = self._ranking(entry, pod, names)
        held = self._state.ledger.claims.get(entry.uid)
        if held is not None and held.kind is not Kind.SINGLE and held.node in names:
            top: str | None = held.node
        else:
            top = self._hold_first(entry, ranked, now)
        scores = dict.fromkeys(names, 0)
        others = [name for name in ranked if name != top]
        for place, name in enumerate(others):
            scores[name] = _RUNNER_UP_SCORE - place * (_RUNNER_UP_SCORE + 1) // max(len(others), 6)
        if top is not None:
            scores[top] = TOP_SCORE
        return scores

    def _filter_single(self, entry: Pending, request: Request, candidates: Candidates, now: float) -> Verdict:
        ledger = self._state.ledger
        held = ledger.claims.get(entry.uid)
        if held is not None and held.kind in _SHORT_LIVED:
            ledger.drop(entry.uid)
        elif held is not None and held.kind is Kind.ROOM and held.node in candidates.names:
            outcome = self._state.placer.claim(entry.facts, request, held.node, Kind.ROOM, held.expires)
            if not isinstance(outcome, Refusal):
                ledger.put(outcome)
                return only(held.node, candidates, _KEPT_FOR_PREEMPTOR)
        verdict = self._judge(entry, request, candidates, complete=has_soft_preferences(entry.pod))
        if len(verdict.passed) == 1:
            # kube-scheduler skips prioritize when one node is left.
            self._hold_first(entry, verdict.passed, now)
        elif not verdict.passed:
            entry.candidates = candidates.keep()
        return verdict

    def _judge(self, entry: Pending, request: Request, candidates: Candidates, *, complete: bool) -> Verdict:
        ledger, placer = self._state.ledger, self._state.placer
        request = placer.under_quota(entry.facts, request)
        own = [ledger.claims[entry.uid]] if entry.uid in ledger.claims else []
        tolerations = entry.pod.spec.tolerations
        verdict = placer.judge(without(ledger, own), request, candidates, tolerations, complete=complete)
        if not verdict.passed and (rooms := placer.outranked_rooms(entry.facts.priority)):
            return placer.judge(
                without(ledger, own + rooms), request, candidates, tolerations, complete=complete
            )
        return verdict

    def _ranking(self, entry: Pending, pod: kube.Pod, names: list[str]) -> list[str]:
        """The nodes on which the pod fits, best first."""
        last, self._last_ranking = self._last_ranking, None
        if last is not None and last[0] == pod and set(last[1]) == set(names):
            return last[1]
        if isinstance(entry.request, Refusal):
            return []
        return self._judge(entry, entry.request, Candidates(names, self._state.ledger), complete=True).passed

    def _hold_first(self, entry: Pending, ranked: list[str], now: float) -> str | None:
        """Holds the first of the nodes that still has room, and returns it."""
        state = self._state
        held = state.ledger.claims.get(entry.uid)
        may_hold = (
            not state.shadow
            and entry.uid in state.pending.by_uid
            and (held is None or held.kind is Kind.SINGLE)
            and not self._groups.plans(entry)
        )
        if not may_hold or isinstance(entry.request, Refusal):
            return next(iter(ranked), None)
        expires = now + state.settings.timeouts.hold
        for name in ranked:
            outcome = state.placer.claim(entry.facts, entry.request, name, Kind.SINGLE, expires)
            if not isinstance(outcome, Refusal):
                state.ledger.put(outcome)
                return name
        return None

    def _refuse(self, entry: Pending, verdict: Verdict, now: float) -> None:
        state = self._state
        refusals = distinct(verdict.refused)
        state.meters.refused(refusals)
        if entry.sleep is None:
            state.events.warning(entry.facts, "FilteringFailed", "; ".join(sorted(map(str, refusals))))
        state.pending.put_to_sleep(entry, state.ledger.openings, now)
        self._preemption.consider(entry, just_offered=True)
