"""Pods through the real kube-scheduler and API server, with stand-ins for the kubelet and the plugin."""

import asyncio
import itertools
import random
import re
import statistics
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import uvloop

from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import Fleet
from tests.harness import records
from tests.harness.api import Api
from tests.harness.control_plane import ControlPlane
from tests.harness.fault_proxy import ANY_WRITE, BINDING, FaultProxy
from tests.harness.kubelet import Kubelet
from tests.harness.mirror import Mirror
from tests.harness.objects import ALLOCATED, ASSIGNED_NODE, LOCK, Json, annotations_of, gpu_pod, name_of
from tests.harness.polling import eventually
from tests.harness.processes import Process
from tests.harness.service import Service, kube_scheduler

_NODES = 1000
_PODS = 1000
_ROUNDS = 3
_PATIENCE_SECONDS = 600
_PODS_FOR_ONE_NODE = 48
_PLUGIN_SECONDS = 0.02
_COUNTED_PODS = 10


def throughput(bench: Bench) -> Iterator[Row]:
    with ControlPlane(bench.folder / "throughput") as plane:
        bound, labelled, alone = uvloop.run(_rates(bench, plane))
    yield Row(
        f"GPU pods bound on {_NODES:,} nodes, beside no extender", "/s", bound, alone, Target(0.5, True)
    )
    yield Row("The same, counted until the last label is written", "/s", labelled, alone)


def one_node(bench: Bench) -> Iterator[Row]:
    with ControlPlane(bench.folder / "one-node") as plane:
        whole, plugin = uvloop.run(_line_times(plane))
    yield Row(
        f"{_PODS_FOR_ONE_NODE} pods for one node, beside the plugin's time", "s", whole, plugin, Target(2)
    )


def writes(bench: Bench) -> Iterator[Row]:
    with ControlPlane(bench.folder / "writes") as plane:
        until_bound, afterwards = uvloop.run(_writes_per_pod(plane))
    yield Row("API writes until a GPU pod is bound", "", until_bound, target=Target(2))
    yield Row("API writes afterwards, events aside", "", afterwards, target=Target(1))


async def _rates(bench: Bench, plane: ControlPlane) -> list[float]:
    """Pods a second: bound with the extender, labelled with it, and bound without."""
    demands = random.Random(1).choices([each for each in bench.mix.demands if each.cards], k=_PODS)
    rounds: list[list[float]] = [[] for _ in range(_ROUNDS)]
    async with plane.api() as api:
        await api.ensure({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "loadtest"}})
        await api.create_all(Fleet(_NODES, 0).nodes())
        for rates, extended in itertools.product(rounds, (True, False)):
            async with _scheduling(plane, plane.kubeconfig, extended=extended) as scheduler:
                # All are waiting before kube-scheduler starts, so creating them is no part of the rate.
                await api.create_all(each.as_pod(f"pod-{number}") for number, each in enumerate(demands))
                seconds = await _seconds_to_bind(api, scheduler)
            rates += [(_PODS - 1) / each for each in seconds]
            await api.request("DELETE", "/api/v1/namespaces/loadtest/pods", {"gracePeriodSeconds": 0})
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


async def _seconds_to_bind(api: Api, scheduler: Process) -> list[float]:
    """From the first Binding to the last, and then to the last label if the pods get cards.

    The plugin here only frees the lock, and at once. Real ones do not share the control plane's cores.
    """
    bound: list[float] = []
    labelled: list[float] = []
    unlabelled: set[str] = set()
    pods = Mirror(api, "Pod")
    async with asyncio.TaskGroup() as unlocks:

        def see(before: Json | None, pod: Json | None) -> None:
            if not (before and pod and (node := records.node_of(pod))):
                return
            if not records.node_of(before):
                bound.append(time.monotonic())
                if ALLOCATED in annotations_of(pod):
                    unlabelled.add(name_of(pod))
                    unlocks.create_task(api.annotate("Node", node, {LOCK: None}))
            elif name_of(pod) in unlabelled and ASSIGNED_NODE in pod["metadata"].get("labels", {}):
                unlabelled.remove(name_of(pod))
                labelled.append(time.monotonic())

        pods.listeners.append(see)
        await pods.load()
        following = unlocks.create_task(pods.follow())
        scheduler.start()
        await eventually(
            lambda: len(bound) == _PODS and not unlabelled, "every pod", timeout=_PATIENCE_SECONDS
        )
        following.cancel()
    return [last - bound[0] for last in (bound[-1], *labelled[-1:])]


class _TimedKubelet(Kubelet):
    def __init__(self, api: Api) -> None:
        super().__init__(api, allocate_seconds=_PLUGIN_SECONDS)
        # When each pod's Allocate began and ended.
        self.spans: list[tuple[float, float]] = []

    async def _allocate(self, node_name: str, pod: Json) -> None:
        began = time.monotonic()
        await super()._allocate(node_name, pod)
        self.spans.append((began, time.monotonic()))

    async def serve(self, name: str, count: int) -> None:
        """Creates that many small pods together, and waits until the plugin has served them."""
        self.spans.clear()
        await self._api.create_all(gpu_pod(f"{name}-{number}", 1000) for number in range(count))
        await eventually(lambda: len(self.spans) == count, "the pods to be served", timeout=_PATIENCE_SECONDS)
        if self.mix_ups:
            raise WrongAnswerError("a container was given the wrong cards", self.mix_ups[0])


async def _line_times(plane: ControlPlane) -> tuple[float, float]:
    """From before the first pod is created until the last is served; and the plugin's part of that."""
    async with plane.api() as api, _TimedKubelet(api) as kubelet:
        await api.create_all(Fleet(1, 0).nodes())
        async with _scheduling(plane, plane.kubeconfig) as scheduler:
            scheduler.start()
            await kubelet.serve("warm-up", 1)
            began = time.monotonic()
            await kubelet.serve("pod", _PODS_FOR_ONE_NODE)
    return kubelet.spans[-1][1] - began, sum(end - start for start, end in kubelet.spans)


async def _writes_per_pod(plane: ControlPlane) -> tuple[float, float]:
    until_bound = afterwards = 0
    async with plane.api() as api, _TimedKubelet(api) as kubelet, FaultProxy(plane) as proxy:
        await api.create_all(Fleet(1, 0).nodes())
        async with _scheduling(plane, proxy.kubeconfig) as scheduler:
            scheduler.start()
            for number in range(_COUNTED_PODS):
                proxy.writes.clear()
                await kubelet.serve(f"pod-{number}", 1)
                # Longer than the service's background work takes to come round.
                await asyncio.sleep(1)
                calls = [write.call for write in proxy.writes if re.match(ANY_WRITE, write.call)]
                bound = calls.index(proxy.landed(BINDING)[0].call) + 1
                until_bound, afterwards = until_bound + bound, afterwards + len(calls) - bound
    return until_bound / _COUNTED_PODS, afterwards / _COUNTED_PODS


@asynccontextmanager
async def _scheduling(
    plane: ControlPlane, kubeconfig: Path, *, extended: bool = True
) -> AsyncIterator[Process]:
    """kube-scheduler on the printed profile, not yet started. `kubeconfig` is the service's."""
    async with AsyncExitStack() as stack:
        service = Service(plane.folder, kubeconfig)
        stack.callback(service.kill)
        if extended:
            await service.start()
        edit = None if extended else lambda profile: profile.pop("extenders")
        scheduler = kube_scheduler(service, plane.kubeconfig, edit=edit)
        stack.callback(scheduler.kill)
        yield scheduler
