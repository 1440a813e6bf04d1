"""Time and memory must not grow with the cluster's past. The service runs in a new process, with no HTTP."""

import asyncio
import itertools
import multiprocessing
import os
import random
import statistics
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import orjson
import uvloop

from dev.objects import manifest, name_of, node, with_metadata
from extender.cluster import store
from extender.cluster.api import NAMESPACES, NODES, PODS
from extender.cluster.embedded import EmbeddedCluster
from extender.devices.lock import Holder
from extender.model import kube
from extender.model.settings import GpuCluster, Settings
from extender.runtime.runtime import Runtime
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import CARD_MEMORY, CARDS, Fleet
from loadtest.serving import memory
from loadtest.workload import NAMESPACE

# For each of the fleet's nodes. On 5,000, 100,000 pods come and go, and 3,000 nodes and namespaces.
_PODS_PER_NODE = 20
_BRIEF_NODES_PER_NODE = 0.6
_LIVING_PODS = 200
_LIVING_NODES = 10
_REPLICAS = 10


class _Service:
    def __init__(self, bench: Bench) -> None:
        fleet = Fleet.of(bench.nodes)
        self._cluster = EmbeddedCluster(itertools.chain(fleet.nodes(), fleet.pods()))
        self._runtime = Runtime(Settings(), GpuCluster(), self._cluster)
        self._running = asyncio.create_task(self._runtime.run())
        self._names, self._demands, self._chance = (
            orjson.dumps(fleet.names()),
            bench.mix.demands,
            random.Random(1),
        )
        self._numbers = itertools.count()
        self._pods, self._nodes = deque[Holder](), deque[str]()
        self.open_namespace(NAMESPACE)

    def open_namespace(self, name: str) -> None:
        """The next pods go there. The one before goes with its last pod."""
        self._cluster.put(manifest("v1", "Namespace", name))
        self._namespace = name

    async def warm_up(self) -> None:
        await self._runtime.ready.wait()
        for _ in range(2 * _LIVING_PODS):
            await self.place()

    async def place(self) -> float:
        """The CPU milliseconds for a pod from its arrival to its start, and for an older one's end."""
        number, runtime, engine = next(self._numbers), self._runtime, self._runtime.engine
        built = self._chance.choice(self._demands).as_pod(name := f"brief-{number}")
        built = with_metadata(built, labels={"app": f"brief-{number // _REPLICAS}"})
        built["metadata"]["namespace"] = namespace = self._namespace
        started, pod = time.process_time(), kube.decode_pod(self._cluster.put(built))
        with runtime.driver.step() as now:
            passed = engine.filter(
                pod, runtime.engine.ledger.directory.look_up(self._names) or (), now
            ).passed
            engine.prioritize(pod, passed, now)
        if passed and (error := await runtime.binder.bind(Holder(namespace, name), pod.uid, passed[0])):
            raise WrongAnswerError("a bind failed", error)
        self._pods.append(Holder(namespace, name))
        if len(self._pods) > _LIVING_PODS:
            ended = self._pods.popleft()
            self._cluster.delete(PODS, ended.namespace, ended.name)
            if ended.namespace != self._pods[0].namespace:
                await _let_watches_run()
                self._cluster.delete(NAMESPACES, None, ended.namespace)
        await _let_watches_run()
        return 1000 * (time.process_time() - started)

    async def replace_a_node(self, stamp: int) -> None:
        """As an autoscaler does, with a taint that holds the time."""
        taint = {
            "key": "DeletionCandidateOfClusterAutoscaler",
            "value": str(stamp),
            "effect": "PreferNoSchedule",
        }
        self._cluster.put(brief := node(f"brief-{stamp}", *[CARD_MEMORY] * CARDS, taints=[taint]))
        await _let_watches_run()
        if not self._runtime.engine.ledger.columns.taint_set.any():
            raise WrongAnswerError("the taint was not counted")
        self._nodes.append(name_of(brief))
        await self.remove_nodes(down_to=_LIVING_NODES)

    async def remove_nodes(self, *, down_to: int) -> None:
        while len(self._nodes) > down_to:
            self._cluster.delete(NODES, None, self._nodes.popleft())
        await _let_watches_run()


async def _let_watches_run() -> None:
    for _ in range(6):
        await asyncio.sleep(0)


def churn(bench: Bench) -> Iterator[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield from process.submit(_in_own_loop, bench).result()


def _in_own_loop(bench: Bench) -> list[Row]:
    # The watch history stands in for the API server's, and is no part of the service's memory.
    store.HISTORY = 100
    return uvloop.run(_age(bench))


async def _age(bench: Bench) -> list[Row]:
    pods, nodes = _PODS_PER_NODE * bench.nodes, int(_BRIEF_NODES_PER_NODE * bench.nodes)
    await (aged := _Service(bench)).warm_up()
    at_start = memory(os.getpid(), "VmRSS")
    for stamp in range(nodes):
        await aged.replace_a_node(stamp)
        aged.open_namespace(f"brief-{stamp}")
        for _ in range(pods * stamp // nodes, pods * (stamp + 1) // nodes):
            await aged.place()
    await aged.remove_nodes(down_to=0)
    at_end = memory(os.getpid(), "VmRSS")
    await (fresh := _Service(bench)).warm_up()
    turns = [(await aged.place(), await fresh.place()) for _ in range(bench.samples)]
    after, before = map(statistics.median, zip(*turns, strict=True))
    past = f"after {pods:,} pods, and {nodes:,} tainted nodes and namespaces, came and went"
    return [
        Row(f"A pod {past}, beside a fresh start", "ms", after, before, Target(1.1)),
        Row("Resident memory then, beside that after warming up", "MiB", at_end, at_start, Target(1.1)),
    ]
