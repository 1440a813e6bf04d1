"""A second install, or HAMi, binds to the same nodes."""

import asyncio
import time

import pytest

from dev import records
from dev.objects import ALLOCATED, ASSIGNED_NODE, gpu_pod, node
from dev.polling import eventually
from dev.service import Service

# How long a wrong bind is given to happen while the pod watch is held back.
CHANCE_SECONDS = 0.5


@pytest.fixture
async def second(proxy, tmp_path):
    """Another install, which sees the cluster through the proxy."""
    service = Service(tmp_path, proxy.kubeconfig, {"schedulerName": "second"}, name="second")
    try:
        yield await service.start()
    finally:
        service.kill()


async def until_passed(service, pod):
    async def passed():
        return (await service.filter(pod, "n1"))[0]

    await eventually(passed, "filter to pass the node")


@pytest.mark.parametrize("node_watch", ["current", "behind", "relisted"])
async def test_a_writer_whose_pod_watch_lags_does_not_over_book(start, proxy, second, node_watch):
    cluster = await start(node("n1", 16000))
    (loser,) = await cluster.submit(gpu_pod("loser", 12000, schedulerName="second"))
    await until_passed(second, loser)
    proxy.pause_watch("pods")
    if node_watch != "current":
        proxy.pause_watch("nodes")
    await cluster.run(gpu_pod("winner", 12000))
    if node_watch == "relisted":
        # The second install never sees the lock come and go, only a newer node that is free.
        lists = proxy.lists["nodes"]
        proxy.expire_watch("nodes")
        proxy.resume_watch("nodes")
        await eventually(lambda: proxy.lists["nodes"] > lists, "the nodes to be listed again")

    binding = asyncio.create_task(second.bind(loser, "n1"))
    await asyncio.wait([binding], timeout=CHANCE_SECONDS)
    proxy.heal()
    assert await binding
    await cluster.until_at_rest()
    assert cluster.placements == {"winner": "n1"}


async def test_two_racing_writers_fill_a_node_exactly(start, proxy, second):
    cluster = await start(node("n1", 16000, 16000))
    proxy.watch_lag["pods"] = 0.2
    theirs = await cluster.submit(*(gpu_pod(f"second-{i}", 4000, schedulerName="second") for i in range(6)))
    await until_passed(second, theirs[0])

    async def offer(pod):
        if not records.node_of(cluster.pod(pod["metadata"]["name"])) and (await second.filter(pod, "n1"))[0]:
            await second.bind(pod, "n1")

    async def full():
        await asyncio.gather(*map(offer, theirs))
        return sum(records.phase_of(each) == "Running" for each in cluster.pods) >= 8

    await asyncio.gather(cluster.submit(*(gpu_pod(f"first-{i}", 4000) for i in range(6))), eventually(full))
    await cluster.until_at_rest()
    assert len(cluster.placements) == 8


@pytest.mark.parametrize(("scheduler", "counts"), [("hami-scheduler", True), ("another-scheduler", False)])
async def test_an_allocation_on_an_unbound_pod_counts_only_for_hami(start, scheduler, counts):
    cluster = await start(node("n1", 16000, 4000))
    allocation = {
        ASSIGNED_NODE: "n1",
        ALLOCATED: "GPU-n1-0,NVIDIA,12000,0:;",
        "hami.io/vgpu-time": str(int(time.time())),
    }
    await cluster.submit(gpu_pod("theirs", 12000, schedulerName=scheduler, annotations=allocation))
    # Once this later pod has been seen running, the service has seen the earlier one too.
    await cluster.run(gpu_pod("marker", 4000, annotations={"nvidia.com/use-gpuuuid": "GPU-n1-1"}))
    await cluster.submit(gpu_pod("ours", 8000))
    if counts:
        await cluster.refused("ours", "CardInsufficientMemory")
        await cluster.delete("theirs")
    await cluster.running("ours")
