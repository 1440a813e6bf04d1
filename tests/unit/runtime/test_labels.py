"""Labels give way to a queue of binds, but never for long."""

import asyncio
import json

import pytest

from dev.objects import ASSIGNED_NODE, gpu_pod, node
from extender.cluster.api import PODS
from extender.cluster.embedded import EmbeddedCluster
from extender.devices.lock import Holder
from extender.model.settings import GpuCluster, Settings
from extender.runtime.runtime import Runtime
from tests.unit.simulation import simulate


async def first_is_labelled(queued, binds, rest):
    """Binds two pods a second while others queue, and then rests for that many seconds."""
    cluster = EmbeddedCluster([node("n", *[16000] * 8)])
    service = Runtime(Settings(), GpuCluster(), cluster)
    running = asyncio.create_task(service.run())
    await asyncio.sleep(1)
    for number in range(binds + queued):
        cluster.put(gpu_pod(f"p{number}", 100))
    for number in range(binds):
        assert await service.binder.bind(Holder("default", f"p{number}"), "", "n") is None
        await asyncio.sleep(0.5)
    await asyncio.sleep(rest)
    running.cancel()
    return ASSIGNED_NODE in json.loads(await cluster.get(PODS, "default", "p0"))["metadata"]["labels"]


@pytest.mark.parametrize(
    ("queued", "binds", "rest", "labelled"),
    [(0, 4, 0, True), (50, 4, 0, False), (50, 4, 2, True), (50, 45, 0, True)],
    ids=["no queue", "a rush", "a lull", "an endless rush"],
)
def test_labels_wait_only_during_a_rush(queued, binds, rest, labelled):
    assert simulate(first_is_labelled(queued, binds, rest)) == labelled
