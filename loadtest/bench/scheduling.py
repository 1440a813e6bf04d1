"""Pods through the real kube-scheduler and API server, with stand-ins for the kubelet and the plugin."""

import asyncio
import re
import time
from collections.abc import Iterator

import uvloop

from dev.api import Api
from dev.control_plane import ControlPlane
from dev.fault_proxy import ANY_WRITE, BINDING, FaultProxy
from dev.kubelet import Kubelet
from dev.objects import Json, gpu_pod
from dev.polling import eventually
from loadtest.bench.rows import Bench, Row, Target
from loadtest.bench.schedulers import with_cardledger
from loadtest.books import WrongAnswerError
from loadtest.clusters import Fleet

_PATIENCE_SECONDS = 600
_PODS_FOR_ONE_NODE = 48
_PLUGIN_SECONDS = 0.02
_COUNTED_PODS = 10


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
        async with with_cardledger(plane, plane.kubeconfig) as schedulers:
            schedulers.kube_scheduler.start()
            await kubelet.serve("warm-up", 1)
            began = time.monotonic()
            await kubelet.serve("pod", _PODS_FOR_ONE_NODE)
    return kubelet.spans[-1][1] - began, sum(end - start for start, end in kubelet.spans)


async def _writes_per_pod(plane: ControlPlane) -> tuple[float, float]:
    until_bound = afterwards = 0
    async with plane.api() as api, _TimedKubelet(api) as kubelet, FaultProxy(plane) as proxy:
        await api.create_all(Fleet(1, 0).nodes())
        async with with_cardledger(plane, proxy.kubeconfig) as schedulers:
            schedulers.kube_scheduler.start()
            for number in range(_COUNTED_PODS):
                proxy.writes.clear()
                await kubelet.serve(f"pod-{number}", 1)
                # Longer than the service's background work takes to come round.
                await asyncio.sleep(1)
                calls = [write.call for write in proxy.writes if re.match(ANY_WRITE, write.call)]
                bound = calls.index(proxy.landed(BINDING)[0].call) + 1
                until_bound, afterwards = until_bound + bound, afterwards + len(calls) - bound
    return until_bound / _COUNTED_PODS, afterwards / _COUNTED_PODS
