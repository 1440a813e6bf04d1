"""One set of settings at work on a run of steps, with the ledger and placer that serve live calls."""

from collections import Counter
from contextlib import suppress

import numpy as np

from extender.ledger.claim import Kind, granted_claim, recorded_claim
from extender.ledger.ledger import Ledger
from extender.model import kube
from extender.model.allocation import Grants
from extender.model.errors import InputError
from extender.model.node import NodeFacts, read_node
from extender.model.pod import PodFacts, read_pod
from extender.model.quota import read_quota
from extender.model.reasons import Reason
from extender.model.request import Request, resolve_request
from extender.model.settings import Settings
from extender.placement.placer import Placer
from extender.placement.policy import Policy
from extender.placement.survey import candidates, passing_cards
from extender.replay.decision import decide, refusal
from extender.replay.outcome import Outcome, placed
from extender.replay.steps import Arrival, Departure, NodeGone, NodeSeen, QuotaSeen, Resident, Step
from extender.replay.trace import TracePod, trace_request

# Stranded memory is averaged over this many of the commonest requests.
_MOST_REQUESTS = 512


class Arm:
    def __init__(self, settings: Settings, baseline: Policy | None = None, *, reasons: bool = True) -> None:
        """A `baseline` stands in for the settings' node policy. Without `reasons` a trace runs faster."""
        self.settings = settings
        self.ledger = Ledger()
        self.placer = Placer(self.ledger)
        if baseline is not None:
            self.placer.policies = {settings.node_policy: baseline}
        self._reasons = reasons
        self._gpu_requests: Counter[Request] = Counter()

    def offer(self, step: Arrival | TracePod) -> Outcome:
        """Places the pod now or not at all: there is no queue."""
        return self._offer_from_trace(step) if isinstance(step, TracePod) else self._offer(step.pod)

    def take(self, step: Step) -> None:
        """Any step but a pod to place."""
        match step:
            case Resident(pod):
                self._settle(pod)
            case Departure(uid):
                self.ledger.drop(uid)
            case NodeFacts():
                self.ledger.set_node(step)
            case NodeSeen(node):
                self.ledger.set_node(read_node(node, self.settings))
            case NodeGone(name):
                self.ledger.remove_node(name)
            case QuotaSeen(namespace, name, quota):
                self.ledger.usage.set_quota(namespace, name, read_quota(quota) if quota else None)

    def memory(self) -> tuple[int, int]:
        """The memory that is booked on all cards, and all that they have."""
        columns = self.ledger.columns
        total = int(columns.memory.sum())
        return total - int(columns.free_memory.sum()), total

    def stranded_memory(self) -> int:
        """The free card memory that an offered GPU pod could not use now, averaged over those pods."""
        free, requests = self.ledger.columns.free_memory, self._gpu_requests.most_common(_MOST_REQUESTS)
        usable = []
        for request, _ in requests:
            cards = np.logical_or.reduce([passing_cards(self.ledger, request, ask) for ask in request.asks])
            usable.append(int(free.sum(where=cards & candidates(self.ledger, request))))
        if not requests:
            return 0
        return round(int(free.sum()) - float(np.average(usable, weights=[count for _, count in requests])))

    def _offer_from_trace(self, pod: TracePod) -> Outcome:
        request = trace_request(pod.shape, self.settings.node_policy, self.settings.card_policy)
        self._count(request)
        choice = self.placer.place(self.ledger, request)
        if choice is None:
            return Outcome(refusal=refusal(self.placer, self.ledger, request) if self._reasons else None)
        return self._book(PodFacts(pod.name, "trace", pod.name), request, *choice)

    def _offer(self, pod: kube.Pod) -> Outcome:
        if (claim := self.ledger.claims.get(pod.uid)) is not None:
            return placed(claim.node, claim.grants)
        try:
            request = resolve_request(pod, self.settings)
        except InputError as error:
            return Outcome(refusal=Reason.INVALID_REQUEST.because(str(error)))
        self._count(request)
        facts = read_pod(pod)
        choice = decide(self.placer, self.ledger, pod.spec, self.placer.under_quota(facts, request))
        return Outcome(refusal=choice) if isinstance(choice, str) else self._book(facts, request, *choice)

    def _count(self, request: Request) -> None:
        self.placer.observe(request)
        if request.asks:
            self._gpu_requests[request] += 1

    def _book(self, pod: PodFacts, request: Request, node: str, grants: Grants) -> Outcome:
        self.ledger.put(granted_claim(pod, node, Kind.BOUND, request, grants))
        return placed(node, grants)

    def _settle(self, pod: kube.Pod) -> None:
        claim = recorded_claim(pod, pod.spec.node_name, Kind.BOUND, self.settings)
        self.ledger.put(claim)
        # As after a restart, `pack` learns from the pods that are bound.
        if claim.grants:
            with suppress(InputError):
                self.placer.observe(resolve_request(pod, self.settings))
