"""The shadow: follows the GPU pods that another scheduler places, and says what it would have done."""

import logging
from collections import deque
from dataclasses import dataclass
from typing import get_args

from extender.devices.hami.booking import early_choice
from extender.engine.view import EngineView
from extender.engine.work import failure
from extender.ledger.allocation import recorded_allocation
from extender.model import kube
from extender.model.group import GroupKey
from extender.model.pod import is_schedulable
from extender.runtime.meters import Meters
from extender.runtime.shadow.dry_run import Answer, dry_run
from extender.runtime.shadow.recorder import Recorder
from extender.runtime.shadow.report import Comparison, Finding, ShadowReport
from extender.runtime.shadow.ties import is_tie
from extender.simulation.outcome import Difference, Outcome, difference, placed
from extender.simulation.steps import as_new, asks_for_gpu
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
    group: GroupKey | None
    bound: bool = False
    refused: bool = False
    # HAMi chooses at filter and binds later: its choice, and the comparison at that moment.
    early: tuple[tuple[str, str], Comparison] | None = None
    # From the dry run for another member of its group; and whether that member had a node.
    answer: tuple[Answer, bool] | None = None


class Shadow:
    def __init__(self, engine: EngineView, meters: Meters, recorder: Recorder | None, now: float) -> None:
        self._engine, self._meters, self._recorder, self._since = engine, meters, recorder, now
        self._pods: dict[str, _Followed] = {}
        self._waiting_members: dict[GroupKey, dict[str, kube.Pod]] = {}
        # While a list lasts: the pods that it has yet to show, and the refused pods that it has shown.
        self._unlisted: set[str] | None = None
        self._listed_refusals: list[kube.Pod] = []
        self._findings: dict[Finding, int] = dict.fromkeys(get_args(Finding), 0)
        self._differences: deque[Comparison] = deque(maxlen=KEPT_DIFFERENCES)
        for finding in self._findings:
            meters.add("shadow_findings", finding, amount=0)

    def report(self) -> ShadowReport:
        compared = sum(self._findings.values())
        return ShadowReport(self._since, compared, self._findings.copy(), list(self._differences))

    def begin_list(self) -> None:
        self._unlisted, self._listed_refusals = set(self._pods), []

    def see(self, pod: kube.Pod, now: float, *, deleted: bool) -> None:
        if self._unlisted is not None:
            self._unlisted.discard(pod.uid)
        try:
            self._stop_waiting(pod.uid)
            pod = self._engine.inventory.joined(pod)
            if deleted or pod.finished:
                self._end(pod.uid)
            elif pod.spec.node_name:
                self._see_bound(pod, now)
            elif is_schedulable(pod) and (asks_for_gpu(pod, self._engine.settings) or group_key(pod)):
                self._see_unbound(pod, now)
        # The engine sees the pod next, and must do so even if it cannot be judged.
        except Exception as error:
            failure(f"pod {pod.metadata.name}", error)

    def end_list(self, now: float) -> None:
        for uid in self._unlisted or ():
            self._end(uid)
        refused, self._unlisted, self._listed_refusals = self._listed_refusals, None, []
        for pod in refused:
            self.see(pod, now, deleted=False)

    def _see_bound(self, pod: kube.Pod, now: float) -> None:
        followed = self._pods.setdefault(pod.uid, _Followed(group_key(pod)))
        if followed.bound:
            return
        early, followed.bound, followed.early = followed.early, True, None
        arrived = self._engine.role.loaded and bool(
            asks_for_gpu(pod, self._engine.settings) or followed.group
        )
        if self._recorder:
            self._recorder.see_pod(pod, self._engine, offered=arrived)
        # A list does not tell what the cluster was like when each pod was bound.
        if arrived and self._unlisted is None and asks_for_gpu(pod, self._engine.settings):
            is_as_chosen = early is not None and early[0] == early_choice(pod)
            self._count(early[1] if early and is_as_chosen else self._compare(pod, pod.spec.node_name, now))

    def _see_unbound(self, pod: kube.Pod, now: float) -> None:
        followed = self._pods.setdefault(pod.uid, _Followed(None))
        followed.group, choice = group_key(pod), early_choice(pod)
        if followed.group is not None:
            self._waiting_members.setdefault(followed.group, {})[pod.uid] = pod
        if self._unlisted is not None:
            self._listed_refusals += [pod] if _refusal_on(pod) else []
        elif choice is not None:
            if followed.early is None or followed.early[0] != choice:
                followed.early = (choice, self._compare(pod, choice[0], now))
        elif _refusal_on(pod) and not followed.refused:
            followed.refused = True
            if self._recorder:
                self._recorder.see_pod(pod, self._engine, offered=True)
            if asks_for_gpu(pod, self._engine.settings):
                self._count(self._compare(pod, None, now))

    def _stop_waiting(self, uid: str) -> None:
        if (key := self._pods[uid].group if uid in self._pods else None) in self._waiting_members and key:
            self._waiting_members[key].pop(uid, None)
            if not self._waiting_members[key]:
                del self._waiting_members[key]

    def _end(self, uid: str) -> None:
        self._stop_waiting(uid)
        followed = self._pods.pop(uid, None)
        if self._recorder and followed and (followed.bound or followed.refused):
            self._recorder.see_end(uid)

    def _answer(self, pod: kube.Pod, now: float, *, has_node: bool) -> Answer:
        """A group is judged as a whole, when the first of its waiting members is placed or refused."""
        followed = self._pods[pod.uid]
        known, followed.answer = followed.answer, None
        if known is not None and known[1] == has_node:
            return known[0]
        members = self._waiting_members.get(followed.group, {}) if followed.group else {}
        others = (each for uid, each in members.items() if uid != pod.uid)
        answers = dry_run(self._engine, [as_new(pod), *others], now)
        for uid in answers.keys() - {pod.uid}:
            self._pods[uid].answer = answers[uid], has_node
        return answers[pod.uid]

    def _compare(self, pod: kube.Pod, node: str | None, now: float) -> Comparison:
        engine, (ours, planned, victims) = self._engine, self._answer(pod, now, has_node=node is not None)
        state = engine.ledger.node(node or "")
        theirs = (
            state.adopted(recorded_allocation(pod, node, engine.settings, state.allocator)) if node else None
        )
        actual = placed(theirs) if theirs else Outcome(refusal=_refusal_on(pod))
        finding = "wouldPreempt" if victims else _FINDINGS[difference(actual, ours)]
        # A plan gives its nodes no scores.
        may_tie = finding == "differentCards" or (finding == "differentNode" and not planned)
        if (
            may_tie
            and theirs
            and ours.node
            and is_tie(engine, engine.read(as_new(pod), now), ours.node, theirs)
        ):
            finding = "tie"
        name = f"{pod.metadata.namespace}/{pod.metadata.name}"
        return Comparison(name, pod.spec.scheduler_name, now, finding, actual, ours, list(victims))

    def _count(self, each: Comparison) -> None:
        self._findings[each.finding] += 1
        self._meters.add("shadow_findings", each.finding)
        if each.finding not in ("agreed", "tie"):
            self._differences.appendleft(each)
            outcomes = {"actual": describe(each.actual), "shadow": describe(each.shadow)}
            log.info(
                "the shadow would have done otherwise",
                extra={"pod": each.pod, "finding": each.finding, **outcomes},
            )


def _refusal_on(pod: kube.Pod) -> str | None:
    for condition in pod.status.conditions:
        if (condition.type, condition.status, condition.reason) == ("PodScheduled", "False", "Unschedulable"):
            return condition.message or condition.reason
    return None
