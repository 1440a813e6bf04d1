"""The engine's longest single step under heavy loads. `/healthz` and every call wait for one step at most."""

import gc
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import orjson

from dev.fleet import mig_card, mig_node
from dev.objects import BLOCK, HOSTNAME, MOVABLE, RACK, Json, gpu_pod, in_group, name_of
from extender.engine.decisions import Decision
from extender.engine.effects import Evict, Wake
from extender.engine.engine import Engine, Role
from extender.engine.events import EvictionsEnded, Loaded, ObjectSeen, PodEnded, PodSeen, Woken
from extender.engine.work import Work
from extender.explain.capacity.plan import make_plan
from extender.explain.explain import explain
from extender.model import kube
from extender.model.settings import GpuCluster, Queue, Settings
from loadtest.bench.backlog import timing_plain, waiting_pods
from loadtest.bench.odd_groups import random_group
from loadtest.bench.odd_pods import random_case
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import FullFleet

_RANDOM_PODS = 60
_RANDOM_GROUPS = 20
_MOST_MEMBERS = 2000
_WAITING = 200
# Each is cut short by its throttle.
_PASSES = 20
# MiB that no card has free, but some would without their small pod.
_NEARLY_FITTING = 35000
_MIG_NODES = 20
_SMALL_PROFILES = ("1g.5gb", "2g.10gb", "3g.20gb")
_TARGET = Target(10)
_ABOVE_ALL = FullFleet.LARGE + 1
_OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "model", "uid": "model", "controller": True}
_SETTINGS = Settings(topology_levels=(BLOCK, RACK), queue=Queue(reserve_after=600))
_APP = {"matchLabels": {"app": "model-1"}}
_AWAY = [{"labelSelector": _APP, "topologyKey": HOSTNAME}]
_SPREAD = {"maxSkew": 1, "topologyKey": RACK, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": _APP}
_RULES: list[Json] = [
    {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _AWAY}}},
    {"topologySpreadConstraints": [_SPREAD]},
]


class Stepper:
    """Drives the engine on a clock of its own, and times each step. Every eviction is called off."""

    def __init__(self, fleet: FullFleet) -> None:
        self.engine = engine = Engine(_SETTINGS, GpuCluster(), Role())
        self.size, self.now, self.longest = fleet.size, time.time(), 0.0
        # What has been done, by meter.
        self.counts = Counter[str]()
        nodes = [
            *fleet.nodes(),
            *(mig_node(f"mig-{at}", *[mig_card(*_SMALL_PROFILES)] * 8) for at in range(_MIG_NODES)),
        ]
        self._names = orjson.dumps([name_of(each) for each in nodes])
        for each in nodes:
            engine.see(
                ObjectSeen(kube.Node, "", name_of(each), kube.decode(orjson.dumps(each), kube.Node)), self.now
            )
        for each in fleet.pods():
            each["metadata"]["ownerReferences"] = [_OWNER]
            each["metadata"]["annotations"] |= MOVABLE
            engine.see(PodSeen(kube.decode(orjson.dumps(each), kube.Pod)), self.now)
        engine.see(Loaded(), self.now)
        # As the runtime does before it is ready.
        _ = engine.ledger.columns, engine.ledger.directory
        gc.freeze()
        # The first tick looks at every node's lock, whatever the load.
        self.wait(1)

    def filter(self, pods: Iterable[Json]) -> list[str]:
        """The nodes that pass the last."""
        engine, passed = self.engine, list[str]()
        for pod in (kube.decode(orjson.dumps(each), kube.Pod) for each in pods):
            with self._step():
                engine.see(PodSeen(pod), self.now)
            with self._step():
                names = engine.ledger.directory.look_up(self._names) or ()
                passed = list(engine.filter(pod, names, self.now).passed)
        return passed

    def run(self, work: Work[Any]) -> None:
        try:
            with self._step():
                next(work)
            while True:
                with self._step():
                    work.send(self.now)
        except StopIteration:
            pass

    def wait(self, seconds: float) -> None:
        self.now += seconds
        engine = self.engine
        for chore in (engine.tick, engine.search, engine.make_room, engine.wake):
            self.run(chore(self.now))

    def clear(self) -> None:
        for uid in list(self.engine.waiting):
            with self._step():
                self.engine.see(PodEnded(uid), self.now)
        self.wait(1)

    def require(self, meter: str) -> None:
        if not self.counts.pop(meter, 0):
            raise WrongAnswerError("a load did not cause the work that it is there for", meter)

    @contextmanager
    def _step(self) -> Iterator[None]:
        started = time.process_time()
        try:
            yield
        finally:
            seconds = time.process_time() - started
            self.longest, self.now = max(self.longest, seconds), self.now + seconds
            while self.engine.effects:
                match self.engine.effects.popleft():
                    case Wake(pod):
                        self.engine.see(Woken(pod.uid), self.now)
                    case Decision(act) if act.meter:
                        self.counts[act.meter] += 1
                    case Evict() as plan:
                        self.counts["evictions"] += 1
                        self.engine.see(EvictionsEnded(plan, "it is a benchmark"), self.now)


def _random_pods(stepper: Stepper) -> None:
    chance = random.Random(1)
    for _ in range(_RANDOM_PODS):
        pod = random_case(chance).new_pod()
        pod["spec"] |= chance.choice([{}, {}, *_RULES]) | {"priority": chance.choice((0, 50, _ABOVE_ALL))}
        stepper.filter([pod])
        stepper.wait(1)
        stepper.clear()
    stepper.require("evictions")


def _random_groups(stepper: Stepper) -> None:
    """Each preempts if it may, is explained, and waits until it has cards reserved."""
    chance = random.Random(1)
    for number in range(_RANDOM_GROUPS):
        stepper.filter(members := random_group(chance, f"odd-{number}", chance.choice((0, 50, _ABOVE_ALL))))
        stepper.now += 5
        stepper.filter(members[:1])
        stepper.wait(1)
        first = members[0]["metadata"]
        stepper.run(explain(stepper.engine, first["namespace"], first["name"], stepper.now))
        stepper.wait(600)
        stepper.clear()
    stepper.require("evictions")
    stepper.require("reservations")


def _group(stepper: Stepper, name: str, memory: int, priority: int = 0) -> list[str]:
    size = min(_MOST_MEMBERS, 2 * stepper.size)
    members = [gpu_pod(f"{name}-{at}", memory, uid=f"{name}-{at}", priority=priority) for at in range(size)]
    stepper.filter(members := in_group(members, name))
    stepper.now += 5
    return stepper.filter(members[:1])


def _planned_group(stepper: Stepper) -> None:
    if not _group(stepper, "planned", 10000):
        raise WrongAnswerError("the group was not planned")
    stepper.wait(1)


def _preempting_group(stepper: Stepper) -> None:
    _group(stepper, "preempting", 60000, _ABOVE_ALL)
    stepper.wait(1)
    stepper.require("evictions")


def _backlog(stepper: Stepper) -> None:
    stepper.filter(waiting_pods(_WAITING, least_memory=_NEARLY_FITTING))
    for _ in range(_PASSES):
        stepper.wait(5)
    stepper.wait(600)
    stepper.require("reservations")
    stepper.require("moves")


def _plan(stepper: Stepper) -> None:
    stepper.filter(waiting_pods(_WAITING, least_memory=_NEARLY_FITTING))
    stepper.run(make_plan(stepper.engine, stepper.now))


LOADS: dict[str, Callable[[Stepper], None]] = {
    f"{_RANDOM_PODS} random pods, with priorities and pod rules": _random_pods,
    f"{_RANDOM_GROUPS} random groups of 2 to 32": _random_groups,
    "a group of {members:,} is planned": _planned_group,
    "a group of {members:,} preempts": _preempting_group,
    f"reservations and moves for {_WAITING} pods": _backlog,
    f"`plan` for {_WAITING} pods": _plan,
}


def stalls(bench: Bench) -> Iterator[Row]:
    fleet = FullFleet.of(bench.nodes)
    stepper, members = Stepper(fleet), min(_MOST_MEMBERS, 2 * fleet.size)
    with timing_plain(bench, fleet, bench.source(fleet)) as plain:
        for name, load in LOADS.items():
            stepper.longest = 0
            stepper.counts.clear()
            load(stepper)
            stepper.clear()
            measure = f"The longest step: {name.format(members=members)}"
            beside = statistics.mean(plain() for _ in range(3))
            yield Row(measure, "ms", 1000 * stepper.longest, beside, _TARGET)
