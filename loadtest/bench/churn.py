"""What must not grow with the cluster's past or with a group's size. The engine runs in this process."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import orjson

from extender.engine.effects import Charge
from extender.engine.engine import Engine
from extender.engine.role import Role
from extender.model import kube
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.settings import GpuCluster, Settings
from loadtest.bench.driver import in_turns
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import CARD_MEMORY, CARDS, Fleet
from tests.harness.objects import Json, gpu_pod, in_group, name_of, node

T = TypeVar("T")

_COME_AND_GONE = 3000
# kube-scheduler's pace with pods that are refused.
_SECONDS_PER_MEMBER = 0.01


class _Cluster:
    def __init__(self, fleet: Fleet) -> None:
        self.engine = Engine(Settings(), GpuCluster(), Role())
        self._names, self._now, self._count = orjson.dumps(fleet.names()), 0.0, 0
        for each in fleet.nodes():
            self.engine.nodes.see(name_of(each), _decoded(each, kube.Node), 0)
        for each in fleet.pods():
            self.engine.pods.see(_decoded(each, kube.Pod), 0)
        self.engine.finish_loading(0)

    def filter(self, pod: kube.Pod) -> Sequence[str]:
        engine, started = self.engine, time.process_time()
        engine.pods.see(pod, self._now)
        passed = engine.verbs.filter(
            pod, engine.ledger.directory.look_up(self._names) or (), self._now
        ).passed
        seconds = time.process_time() - started
        self._now += seconds + _SECONDS_PER_MEMBER
        while engine.effects:
            if isinstance(effect := engine.effects.popleft(), Charge):
                effect.throttle.charge(seconds, self._now)
        return passed

    def place(self) -> float:
        """The CPU seconds from a pod's arrival to its hold."""
        self._count += 1
        pod = _decoded(gpu_pod(f"plain-{self._count}", 8000), kube.Pod)
        started = time.process_time()
        self.engine.verbs.prioritize(pod, self.filter(pod), self._now)
        seconds = time.process_time() - started
        self.engine.pods.end(pod.uid, self._now)
        return seconds

    def gather(self, size: int) -> float:
        """The CPU seconds until a group has its plan."""
        self._count += 1
        name = f"group-{self._count}"
        members = in_group([gpu_pod(f"{name}-{rank}", 1000) for rank in range(size)], name)
        pods, started = [_decoded(each, kube.Pod) for each in members], time.process_time()
        for pod in pods:
            self.filter(pod)
        self._now += 5
        is_planned, seconds = self.filter(pods[0]), time.process_time() - started
        if not is_planned:
            raise WrongAnswerError("the group was not planned")
        for pod in pods:
            self.engine.pods.end(pod.uid, self._now)
        return seconds


def churn(bench: Bench) -> Iterator[Row]:
    fresh, aged = _Cluster(Fleet.of(bench.nodes)), _Cluster(Fleet.of(bench.nodes))
    for stamp in range(_COME_AND_GONE):
        taint = {
            "key": "DeletionCandidateOfClusterAutoscaler",
            "value": str(stamp),
            "effect": "PreferNoSchedule",
        }
        brief = node(f"brief-{stamp}", *[CARD_MEMORY] * CARDS, taints=[taint])
        aged.engine.nodes.see(name_of(brief), _decoded(brief, kube.Node), 0)
        if not aged.engine.ledger.columns.taint_set.any():
            raise WrongAnswerError("the taint was not counted")
        aged.engine.nodes.see(name_of(brief), None, 0)
    after, before = np.median(in_turns(bench.samples // 4, aged.place, fresh.place), axis=1)
    measure = f"Placing after {_COME_AND_GONE:,} tainted nodes have come and gone, beside before"
    yield Row(measure, "ms", after, before, Target(1.1))


def large_group(bench: Bench) -> Iterator[Row]:
    size, cluster = min(MAX_GROUP_SIZE, 10 * bench.nodes), _Cluster(Fleet.of(bench.nodes))
    small = partial(cluster.gather, size // 10)
    first, large, last = sum(small() for _ in range(5)), cluster.gather(size), sum(small() for _ in range(5))
    yield Row(
        f"A group of {size:,} arrives, beside 10 of {size // 10:,}", "s", large, first + last, Target(1.5)
    )


def _decoded(built: Json, kind: type[T]) -> T:
    return kube.decode(orjson.dumps(built), kind)
