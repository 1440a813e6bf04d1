"""The cost of a member must not grow with its group's size. The engine runs in this process."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

import orjson

from dev.objects import Json, gpu_pod, in_group, name_of
from extender.engine.effects import Charge
from extender.engine.engine import Engine, Role
from extender.engine.events import Loaded, ObjectSeen, PodEnded, PodSeen
from extender.model import kube
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.settings import GpuCluster, Settings
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import Fleet

T = TypeVar("T")

# kube-scheduler's pace with pods that are refused.
_SECONDS_PER_MEMBER = 0.01


class _Cluster:
    def __init__(self, fleet: Fleet) -> None:
        self.engine = Engine(Settings(), GpuCluster(), Role())
        self._names, self._now, self._count = orjson.dumps(fleet.names()), 0.0, 0
        for each in fleet.nodes():
            self.engine.see(ObjectSeen(kube.Node, "", name_of(each), _decoded(each, kube.Node)), 0)
        for each in fleet.pods():
            self.engine.see(PodSeen(_decoded(each, kube.Pod)), 0)
        self.engine.see(Loaded(), 0)

    def filter(self, pod: kube.Pod) -> Sequence[str]:
        engine, started = self.engine, time.process_time()
        engine.see(PodSeen(pod), self._now)
        passed = engine.filter(pod, engine.ledger.directory.look_up(self._names) or (), self._now).passed
        seconds = time.process_time() - started
        self._now += seconds + _SECONDS_PER_MEMBER
        while engine.effects:
            if isinstance(effect := engine.effects.popleft(), Charge):
                effect.throttle.charge(seconds, self._now)
        return passed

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
            self.engine.see(PodEnded(pod.uid), self._now)
        return seconds


def large_group(bench: Bench) -> Iterator[Row]:
    size, cluster = min(MAX_GROUP_SIZE, 10 * bench.nodes), _Cluster(Fleet.of(bench.nodes))
    small = partial(cluster.gather, size // 10)
    first, large, last = sum(small() for _ in range(5)), cluster.gather(size), sum(small() for _ in range(5))
    yield Row(
        f"A group of {size:,} arrives, beside 10 of {size // 10:,}", "s", large, first + last, Target(1.5)
    )


def _decoded(built: Json, kind: type[T]) -> T:
    return kube.decode(orjson.dumps(built), kind)
