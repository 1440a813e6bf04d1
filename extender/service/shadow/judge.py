"""The shadow: follows the GPU pods that another scheduler places, and says what it would have done."""

import logging
import time
from collections import deque
from dataclasses import dataclass
from typing import get_args

import msgspec
from prometheus_client import Counter

from extender.cluster.api import NODES, PODS, QUOTAS
from extender.devices import hami
from extender.ledger.claim import Kind, recorded_claim
from extender.ledger.draft import without
from extender.model import kube
from extender.model.kube import Resource
from extender.model.refusal import Refusal
from extender.replay.decision import asks_for_gpu, decide
from extender.replay.outcome import Difference, Outcome, difference, placed
from extender.replay.steps import (
    Arrival,
    ClusterStep,
    Departure,
    NodeGone,
    NodeSeen,
    QuotaSeen,
    Resident,
    is_schedulable,
)
from extender.replay.wording import describe
from extender.service.follower import Mirror
from extender.service.mirror import NamedMirror
from extender.service.shadow.recorder import Recorder
from extender.service.shadow.report import Comparison, Finding, ShadowReport
from extender.service.state import State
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
    """A mirror of pods that runs ahead of the ledger's, and so meets each with the cluster as it was."""

    def __init__(self, state: State, recorder: Recorder | None) -> None:
        self._state = state
        self._recorder = recorder
        self._since = time.time()
        self._pods: dict[str, _Followed] = {}
        # While a list lasts: the pods that it has yet to show, and the refused pods that it has shown.
        self._unlisted: set[str] | None = None
        self._listed_refusals: list[kube.Pod] = []
        self._findings: dict[Finding, int] = dict.fromkeys(get_args(Finding), 0)
        self._differences: deque[Comparison] = deque(maxlen=KEPT_DIFFERENCES)
        text, labels = "The shadow's comparisons, by finding", ("scheduler", "finding")
        counter = Counter("shadow_findings", text, labels, "cardledger", registry=state.meters.registry)
        self._counters = {
            each: counter.labels(state.settings.scheduler_name, each) for each in self._findings
        }

    def tap(self, mirrors: dict[Resource, Mirror]) -> None:
        """Has the shadow see what these mirrors see."""
        mirrors[PODS] = _Tap(self, mirrors[PODS])
        if self._recorder is not None:
            mirrors[NODES] = _Tap(NamedMirror(kube.Node, self._see_node), mirrors[NODES])
            mirrors[QUOTAS] = _Tap(NamedMirror(kube.ResourceQuota, self._see_quota), mirrors[QUOTAS])

    def report(self) -> ShadowReport:
        compared = sum(self._findings.values())
        return ShadowReport(self._since, compared, self._findings.copy(), list(self._differences))

    def begin_list(self) -> None:
        self._unlisted, self._listed_refusals = set(self._pods), []

    def apply(self, raw: msgspec.Raw) -> str:
        pod = kube.decode(raw, kube.Pod)
        if self._unlisted is not None:
            self._unlisted.discard(pod.uid)
        if pod.finished:
            self._end(pod.uid)
        elif pod.spec.node_name:
            self._see_bound(pod)
        elif is_schedulable(pod) and asks_for_gpu(pod):
            self._see_unbound(pod)
        return pod.metadata.resource_version

    def delete(self, raw: msgspec.Raw) -> str:
        pod = kube.decode(raw, kube.Pod)
        self._end(pod.uid)
        return pod.metadata.resource_version

    def end_list(self) -> None:
        for uid in self._unlisted or ():
            self._end(uid)
        refused, self._unlisted, self._listed_refusals = self._listed_refusals, None, []
        for pod in refused:
            self._see_unbound(pod)

    def _see_bound(self, pod: kube.Pod) -> None:
        followed = self._pods.setdefault(pod.uid, _Followed())
        if followed.bound:
            return
        early, followed.bound, followed.early = followed.early, True, None
        arrived = self._state.loaded and asks_for_gpu(pod)
        self._record(Arrival(pod) if arrived else Resident(pod))
        # A list does not tell what the cluster was like when each pod was bound.
        if arrived and self._unlisted is None:
            node, card_policy = self._state.ledger.node(pod.spec.node_name), self._state.settings.card_policy
            claim = recorded_claim(pod, pod.spec.node_name, Kind.BOUND, card_policy, source=node.source)
            ours = early[1] if early is not None and early[0] == _choice_on(pod) else self._decide(pod)
            self._count(pod, placed(claim.node, claim.grants), ours)

    def _see_unbound(self, pod: kube.Pod) -> None:
        followed, refusal, choice = (
            self._pods.setdefault(pod.uid, _Followed()),
            _refusal_on(pod),
            _choice_on(pod),
        )
        if self._unlisted is not None:
            self._listed_refusals += [pod] if refusal is not None else []
        elif all(choice):
            if followed.early is None or followed.early[0] != choice:
                followed.early = (choice, self._decide(pod))
        # That one member would fit says nothing about its group.
        elif refusal is not None and not followed.refused and group_key(pod) is None:
            followed.refused = True
            self._record(Arrival(pod))
            self._count(pod, Outcome(refusal=refusal), self._decide(pod))

    def _end(self, uid: str) -> None:
        followed = self._pods.pop(uid, None)
        if followed is not None and (followed.bound or followed.refused):
            self._record(Departure(uid))

    def _decide(self, pod: kube.Pod) -> Outcome:
        ledger, placer = self._state.ledger, self._state.placer
        entry = self._state.pending.read(pod, time.time())
        if isinstance(entry.request, Refusal):
            return Outcome(refusal=str(entry.request))
        view = without(ledger, [ledger.claims[pod.uid]] if pod.uid in ledger.claims else [])
        choice = decide(placer, view, pod.spec, placer.under_quota(entry.facts, entry.request))
        return choice if isinstance(choice, Outcome) else placed(*choice)

    def _count(self, pod: kube.Pod, actual: Outcome, ours: Outcome) -> None:
        finding = _FINDINGS[difference(actual, ours)]
        self._findings[finding] += 1
        self._counters[finding].inc()
        if finding != "agreed":
            name = f"{pod.metadata.namespace}/{pod.metadata.name}"
            scheduler = pod.spec.scheduler_name
            self._differences.appendleft(Comparison(name, scheduler, time.time(), finding, actual, ours))
            details = {"pod": name, "finding": finding, "actual": describe(actual), "shadow": describe(ours)}
            log.info("the shadow would have done otherwise", extra=details)

    def _see_node(self, _namespace: str, name: str, node: kube.Node | None) -> None:
        self._record(NodeGone(name) if node is None else NodeSeen(node))

    def _see_quota(self, namespace: str, name: str, quota: kube.ResourceQuota | None) -> None:
        self._record(QuotaSeen(namespace, name, quota))

    def _record(self, step: ClusterStep) -> None:
        if self._recorder is not None:
            self._recorder.write(step)


class _Tap:
    """`watcher` sees each object before `mirror` does, and the end of a list once `mirror` is up to date."""

    def __init__(self, watcher: Mirror, mirror: Mirror) -> None:
        self._watcher = watcher
        self._mirror = mirror

    def begin_list(self) -> None:
        self._watcher.begin_list()
        self._mirror.begin_list()

    def apply(self, raw: msgspec.Raw) -> str:
        self._watcher.apply(raw)
        return self._mirror.apply(raw)

    def delete(self, raw: msgspec.Raw) -> str:
        self._watcher.delete(raw)
        return self._mirror.delete(raw)

    def end_list(self) -> None:
        self._mirror.end_list()
        self._watcher.end_list()


def _choice_on(pod: kube.Pod) -> tuple[str, str]:
    annotations = pod.metadata.annotations
    return annotations.get(hami.ASSIGNED_NODE, ""), annotations.get(hami.ALLOCATED, "")


def _refusal_on(pod: kube.Pod) -> str | None:
    for condition in pod.status.conditions:
        if (condition.type, condition.status, condition.reason) == ("PodScheduled", "False", "Unschedulable"):
            return condition.message or condition.reason
    return None
