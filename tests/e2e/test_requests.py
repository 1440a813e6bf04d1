"""What a pod's request books, and what its containers are then given."""

import pytest

from dev.objects import (
    ALLOCATED,
    ASSIGNED_NODE,
    CARD_POLICY,
    REGISTER,
    already_bound,
    annotations_of,
    card,
    container,
    gpu_pod,
    node,
    pod,
)
from dev.polling import eventually

LIMIT = "CUDA_DEVICE_MEMORY_LIMIT_0"
VISIBLE = "NVIDIA_VISIBLE_DEVICES"


@pytest.mark.parametrize("size", [32768, 81920])
async def test_percentage_zero_books_the_whole_memory_until_the_pod_is_gone(start, size):
    cluster = await start(node("n1", size))
    (first,) = await cluster.run(gpu_pod("first", percent=0))
    assert cluster.kubelet.env(first)[LIMIT] == f"{size}m"
    assert await cluster.service.used_memory("n1") == [size]

    await cluster.submit(gpu_pod("second", 30000))
    await cluster.refused("second", "1/1 CardInsufficientMemory")
    await cluster.delete(first)
    (second,) = await cluster.running("second")
    assert cluster.kubelet.env(second)[LIMIT] == "30000m"


async def test_percentage_zero_does_not_fit_a_card_in_use(start):
    cluster = await start(node("n1", 81920))
    await cluster.run(gpu_pod("large", 80000))
    await cluster.submit(gpu_pod("unsized", percent=0))
    await cluster.refused("unsized", "CardInsufficientMemory")


async def test_memory_is_read_as_the_api_server_rewrites_it(start):
    cluster = await start(node("n1", 24000))
    sized, counted = await cluster.run(gpu_pod("sized", "16Gi"), gpu_pod("counted", "3k"))
    assert [cluster.kubelet.env(each)[LIMIT] for each in (sized, counted)] == ["16384m", "3000m"]

    await cluster.submit(gpu_pod("huge", 2**32 + 1), gpu_pod("ambiguous", 1000000))
    await cluster.refused("huge", "too large for any card")
    assert "1M" in await cluster.refused("ambiguous", "nvidia.com/gpumem")


async def test_all_of_the_memory_takes_one_slot_and_only_the_cores_asked_for(start):
    cluster = await start(node("n1", 16000))
    (greedy,) = await cluster.run(gpu_pod("greedy", percent=150, cores=30))
    assert cluster.kubelet.env(greedy) == {VISIBLE: "GPU-n1-0", LIMIT: "16000m", "CUDA_DEVICE_SM_LIMIT": "30"}
    (booked,) = (await cluster.service.nodes())["n1"]["cards"]
    assert (booked["usedSlots"], booked["usedCores"]) == (1, 30)


async def test_a_count_of_zero_is_a_cpu_container_and_no_count_is_refused(start):
    cluster = await start(node("n1"))
    (plain,) = await cluster.run(gpu_pod("plain", 4000, gpus=0))
    assert ALLOCATED not in annotations_of(plain)

    await cluster.submit(pod("countless", container(gpumem=4000)))
    assert "nvidia.com/gpu" in await cluster.refused("countless", "InvalidRequest")


@pytest.mark.parametrize("plugin", [(2, 5), (2, 8), (2, 10)], ids=str)
async def test_each_plugin_finds_every_containers_cards_in_its_position(start, plugin):
    cluster = await start(node("n1", 16000, 16000, legacy_register=plugin < (2, 8)))
    cluster.kubelet.plugin.version = plugin
    between = pod("between", container("before"), container(gpus=1, gpumem=1000), container("after"))
    staged = pod("staged", container(gpus=2, gpumem=3000), init=[container("fetch", gpus=1, gpumem=2000)])
    init_only = pod("init-only", container(), init=[container("fetch", gpus=1, gpumem=500)])
    between, staged, init_only = await cluster.run(between, staged, init_only)

    device = cluster.kubelet.env(between)[VISIBLE]
    assert annotations_of(between)[ALLOCATED] == f";{device},NVIDIA,1000,0:;;"
    assert cluster.kubelet.env(staged, "fetch")[LIMIT] == "2000m"
    assert cluster.kubelet.env(staged)["CUDA_DEVICE_MEMORY_LIMIT_1"] == "3000m"
    assert cluster.kubelet.env(init_only, "fetch")[LIMIT] == "500m"
    await eventually(lambda: cluster.pod("between")["metadata"].get("labels") == {ASSIGNED_NODE: "n1"})


async def test_a_sidecar_is_booked_beside_the_app_container(start):
    cluster = await start(node("n1", 16000))
    sidecar = container("sidecar", gpus=1, gpumem=6000, sidecar=True)
    await cluster.run(pod("both", container(gpus=1, gpumem=8000), init=[sidecar]))
    await cluster.submit(gpu_pod("third", 4000))
    await cluster.refused("third", "CardInsufficientMemory")
    assert await cluster.service.used_memory("n1") == [14000]


async def test_a_pod_recorded_with_no_limit_counts_as_all_of_the_memory(start):
    cluster = await start(node("n1", 32768))
    await cluster.run_already(already_bound(gpu_pod("unlimited", percent=0), "n1", (0, 0, 0)))
    await cluster.submit(gpu_pod("small", 100))
    await cluster.refused("small", "CardInsufficientMemory")
    assert await cluster.service.used_memory("n1") == [32768]
    await eventually(lambda: "default/unlimited" in cluster.service.process.log.read_text(), "a log line")


async def test_too_many_cards_is_refused_with_both_numbers(start):
    cluster = await start(node("n1", *[16000] * 8))
    await cluster.submit(gpu_pod("wide", 1000, gpus=16))
    message = await cluster.refused("wide", "NodeInsufficientDevice")
    cause = message.partition("NodeInsufficientDevice")[2].partition("preemption")[0]
    assert "16" in cause
    assert "8" in cause


async def test_refusals_tally_the_cards_and_a_garbled_node_is_refused_alone(start):
    cluster = await start(
        node("mixed", card(16000, healthy=False), 4000, 4000, 4000),
        node("mig", card(40000, mode="mig")),
        node("garbled", 16000, annotations={REGISTER: '[{"id": "GPU-'}),
    )
    await cluster.submit(gpu_pod("large", 8000))
    for cause in ("1/4 CardNotHealth, 3/4 CardInsufficientMemory", "CardInMigMode", "NodeCardsUnreadable"):
        await cluster.refused("large", cause)
    await cluster.run(gpu_pod("small", 4000))
    assert cluster.placements == {"small": "mixed"}


async def test_spread_passes_over_an_empty_card_that_is_unhealthy(start):
    cluster = await start(node("n1", card(16000, healthy=False), 16000))
    await cluster.run_already(already_bound(gpu_pod("half", 8000), "n1", (1, 8000, 0)))
    (spread,) = await cluster.run(gpu_pod("spread", 4000, annotations={CARD_POLICY: "spread"}))
    assert cluster.kubelet.env(spread)[VISIBLE] == "GPU-n1-1"


async def test_default_memory_sizes_a_pod_with_percentage_zero(start):
    cluster = await start(node("n1", 81920), settings={"defaultMemory": 512})
    _, unsized = await cluster.run(gpu_pod("large", 80000), gpu_pod("unsized", percent=0))
    assert cluster.kubelet.env(unsized)[LIMIT] == "512m"
    assert await cluster.service.used_memory("n1") == [80512]
