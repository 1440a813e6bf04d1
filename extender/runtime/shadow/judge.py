"""The shadow: follows the GPU pods that another scheduler places, and says what it would have done."""

import logging
import time
from collections import deque
from dataclasses import dataclass
from typing import get_args

from extender.devices.sources import DEFAULT_SOURCE
from extender.engine.effects import Count
from extender.engine.engine import Engine
from extender.ledger.claim import recorded_claim
from extender.ledger.views import as_seen_by
from extender.model import kube
from extender.model.errors import InputError
from extender.model.refusal import Refusal
from extender.runtime.meters import Meters
from extender.runtime.shadow.recorder import Recorder
from extender.runtime.shadow.report import Comparison, Finding, ShadowReport
from extender.simulation.decision import asks_for_gpu, decide
from extender.simulation.outcome import Difference, Outcome, difference, placed
from extender.simulation.steps import (
    Arrival,
    ClusterStep,
    Departure,
    NodeGone,
    NodeSeen,
    QuotaSeen,
    Resident,
    is_schedulable,
)
from extender.simulation.wording import describe
from extender.workloads.kinds import group_key

log = logging.getLogger(__name__)

KEPT_DIFFERENCES = 1000
# What really happened is A, and the shadow is B.
_FINDINGS: dict[Difference | None, Finding] = {
    None: "agreed",
    "node": "differentNode",
    "cards": "differentCards",
    "amounts": "differentAmounts",
    "onlyA": "wouldRefuse",
    "onlyB": "couldPlace",
}


@dataclass(slots=True)
class _Followed:
    bound: bool = False
    refused: bool = False
    # HAMi chooses at filter and binds later: its choice, and ours at that moment.
    early: tuple[tuple[str, str], Outcome] | None = None


class Shadow:
    def __init__(self, engine: Engine, meters: Meters, recorder: Recorder | None) -> None:
        self._engine = engine
        self._meters = meters
        self._recorder = recorder
        self._since = time.time()
        self._pods: dict[str, _Followed] = {}
        # While a list lasts: the pods that it has yet to show, and the refused pods that it has shown.
        self._unlisted: set[str] | None = None
        self._listed_refusals: list[kube.Pod] = []
        self._findings: dict[Finding, int] = dict.fromkeys(get_args(Finding), 0)
        self._differences: deque[Comparison] = deque(maxlen=KEPT_DIFFERENCES)
        for finding in self._findings:
            meters.count(Count("shadow_findings", (finding,), 0))

    def report(self) -> ShadowReport:
        compared = sum(self._findings.values())
        return ShadowReport(self._since, compared, self._findings.copy(), list(self._differences))

    def begin_list(self) -> None:
        self._unlisted, self._listed_refusals = set(self._pods), []

    def see(self, pod: kube.Pod, now: float, *, deleted: bool) -> None:
        if self._unlisted is not None:
            self._unlisted.discard(pod.uid)
        if deleted or pod.finished:
            self._end(pod.uid)
        elif pod.spec.node_name:
            self._see_bound(pod, now)
        elif is_schedulable(pod) and asks_for_gpu(pod):
            self._see_unbound(pod, now)

    def end_list(self, now: float) -> None:
        for uid in self._unlisted or ():
            self._end(uid)
        refused, self._unlisted, self._listed_refusals = self._listed_refusals, None, []
        for pod in refused:
            self._see_unbound(pod, now)

    def _see_bound(self, pod: kube.Pod, now: float) -> None:
        followed = self._pods.setdefault(pod.uid, _Followed())
        if followed.bound:
            return
        early, followed.bound, followed.early = followed.early, True, None
        arrived = self._engine.role.loaded and asks_for_gpu(pod)
        self._record(Arrival(pod) if arrived else Resident(pod))
        # A list does not tell what the cluster was like when each pod was bound.
        if arrived and self._unlisted is None:
            node = self._engine.ledger.node(pod.spec.node_name)
            claim = recorded_claim(pod, pod.spec.node_name, self._engine.settings, node.source)
            ours = (
                early[1]
                if early is not None and early[0] == DEFAULT_SOURCE.early_choice(pod)
                else self._decide(pod, now)
            )
            self._count(pod, placed(claim.node, claim.grants), ours)

    def _see_unbound(self, pod: kube.Pod, now: float) -> None:
        followed, refusal, choice = (
            self._pods.setdefault(pod.uid, _Followed()),
            _refusal_on(pod),
            DEFAULT_SOURCE.early_choice(pod),
        )
        if self._unlisted is not None:
            self._listed_refusals += [pod] if refusal is not None else []
        elif choice is not None:
            if followed.early is None or followed.early[0] != choice:
                followed.early = (choice, self._decide(pod, now))
        # That one member would fit says nothing about its group.
        elif refusal is not None and not followed.refused and group_key(pod) is None:
            followed.refused = True
            self._record(Arrival(pod))
            self._count(pod, Outcome(refusal=refusal), self._decide(pod, now))

    def _end(self, uid: str) -> None:
        followed = self._pods.pop(uid, None)
        if followed is not None and (followed.bound or followed.refused):
            self._record(Departure(uid))

    def _decide(self, pod: kube.Pod, now: float) -> Outcome:
        ledger, placer = self._engine.ledger, self._engine.placer
        entry = self._engine.pending.read(pod, now)
        if isinstance(entry.request, Refusal):
            return Outcome(refusal=str(entry.request))
        view = as_seen_by(ledger, [entry.facts], outrank=False)
        choice = decide(placer, view, pod.spec, placer.under_quota(entry.facts, entry.request))
        return choice if isinstance(choice, Outcome) else placed(*choice)

    def _count(self, pod: kube.Pod, actual: Outcome, ours: Outcome) -> None:
        finding = _FINDINGS[difference(actual, ours)]
        self._findings[finding] += 1
        self._meters.count(Count("shadow_findings", (finding,)))
        if finding != "agreed":
            name = f"{pod.metadata.namespace}/{pod.metadata.name}"
            scheduler = pod.spec.scheduler_name
            self._differences.appendleft(Comparison(name, scheduler, time.time(), finding, actual, ours))
            details = {"pod": name, "finding": finding, "actual": describe(actual), "shadow": describe(ours)}
            log.info("the shadow would have done otherwise", extra=details)

    def see_node(self, name: str, node: kube.Node | InputError | None) -> None:
        self._record(NodeSeen(node) if isinstance(node, kube.Node) else NodeGone(name))

    def see_quota(self, namespace: str, name: str, quota: kube.ResourceQuota | InputError | None) -> None:
        self._record(QuotaSeen(namespace, name, quota if isinstance(quota, kube.ResourceQuota) else None))

    def _record(self, step: ClusterStep) -> None:
        if self._recorder is not None:
            self._recorder.write(step)


def _refusal_on(pod: kube.Pod) -> str | None:
    for condition in pod.status.conditions:
        if (condition.type, condition.status, condition.reason) == ("PodScheduled", "False", "Unschedulable"):
            return condition.message or condition.reason
    return None
