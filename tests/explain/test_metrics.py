"""`/metrics`."""

import asyncio
import re

import pytest

from dev.binaries import REPOSITORY
from dev.objects import ALLOCATED, card, container, gpu_pod, node, pod
from dev.polling import eventually
from extender.devices.lock import Holder
from tests.explain.served import ODD_TEXT, awaiting_plugin
from tests.unit.ledgers import quota, running

MIB = 2**20


async def test_hamis_names_labels_and_units(serve):
    quotas = [quota("loose", memory=90000, cores=200), quota("tight", memory=9000)]
    site = await serve(node("n1", 16000), running("a", "n1", 4000, 30), *quotas)
    await site.filter(gpu_pod("only-held", 1000), "n1")
    place = {"zone": "vGPU", "node": "n1", "device_uuid": "GPU-n1-0"}
    device = place | {"device_index": "0", "device_type": "NVIDIA L4"}
    booking = place | {"namespace": "default", "pod": "a", "container_index": "0"}
    memory, cores = (
        {"zone": "vGPU", "namespace": "default", "quota_name": f"nvidia.com/{name}"}
        for name in ("gpumem", "gpucores")
    )
    series = {name[5:]: each for name, each in (await site.metrics()).items() if name.startswith("hami_")}
    assert series.pop("build_info")[0][0]["version"].startswith("cardledger-")
    assert series == {
        "gpu_memory_limit_bytes": [(device, 16000 * MIB)],
        "gpu_core_limit_ratio": [(device, 100)],
        "gpu_core_allocated_ratio": [(device, 30)],
        "gpu_shared_count": [(device, 1)],
        "node_gpu_memory_allocated_ratio": [(device, 0.25)],
        "gpu_memory_allocated_bytes": [(device | {"device_cores": "100"}, 4000 * MIB)],
        "node_gpu_overview": [(device | {"device_cores": "100", "device_memory_limit": "16000"}, 4000 * MIB)],
        "vgpu_memory_allocated_bytes": [(booking, 4000 * MIB)],
        "vgpu_core_allocated_ratio": [(booking, 30)],
        "resource_quota_limit": [(memory, 9000), (cores, 200)],
        "resource_quota_used": [(memory | {"limit": "9000"}, 5000), (cores | {"limit": "200"}, 30)],
    }


async def test_a_later_scrape_shows_what_has_changed(serve):
    site, wanted = await serve(node("n1", 8000), node("n2", 8000)), gpu_pod("p", 1000)
    await site.filter(wanted, "n1")
    assert await site.metric("hami_gpu_shared_count", node="n1") == 0
    await site.bind(wanted, "n1")
    site.engine.ledger.remove_node("n2")
    assert await site.metric("hami_gpu_shared_count") == 1
    assert await site.metric("hami_vgpu_memory_allocated_bytes", pod="p") == 1000 * MIB


async def test_containers_sum_to_their_card(serve):
    sizes = {"init": 5000, "one": 1000, "two": 2000}
    first, *apps = (container(name, gpus=1, gpumem=size) for name, size in sizes.items())
    record = "".join(f"GPU-n1-0,NVIDIA,{size},0:;" for size in sizes.values())
    site = await serve(
        node("n1", 8000), pod("p", *apps, init=[first], nodeName="n1", annotations={ALLOCATED: record})
    )
    series = (await site.metrics())["hami_vgpu_memory_allocated_bytes"]
    assert {labels["container_index"]: value / MIB for labels, value in series} == {
        "0": 2000,
        "1": 1000,
        "2": 2000,
    }
    assert await site.metric("hami_gpu_memory_allocated_bytes") == 5000 * MIB


async def test_odd_text_stays_inside_its_label(serve):
    site = await serve(node("n1", card(8000, model=f"NVIDIA {ODD_TEXT}")), running(ODD_TEXT, "n1", 1000))
    assert await site.metric("hami_gpu_shared_count", device_type=f"NVIDIA {ODD_TEXT}") == 1
    assert await site.metric("hami_vgpu_memory_allocated_bytes", pod=ODD_TEXT) == 1000 * MIB


async def test_gauges_follow_the_ledger_and_name_the_arm(serve):
    site = await serve(
        node("n1", 8000, 8000, card(8000, healthy=False)),
        running("compute", "n1", 1000, 100),
        running("too-large", "n1", 9000, card=1),
        node("n2", 8000),
        settings={"schedulerName": "arm-b"},
    )
    await site.filter(gpu_pod("held", 1000), "n2")
    await site.filter(gpu_pod("refused", 99000), "n2")
    expected = [
        ("ready", {}, 1),
        ("leader", {}, 1),
        ("holds", {"kind": "single"}, 1),
        ("holds", {"kind": "room"}, 0),
        ("waiting_pods", {}, 2),
        ("stranded_memory_bytes", {}, 7000 * MIB),
        ("overbooked_cards", {}, 1),
        ("faulty_nodes", {"reason": "CardNotHealth"}, 1),
        ("refusals_total", {"reason": "CardInsufficientMemory"}, 1),
        ("call_seconds_count", {"verb": "filter"}, 2),
    ]
    for name, labels, value in expected:
        assert await site.metric(f"cardledger_{name}", scheduler="arm-b", **labels) == value, name
    ages = (await site.metrics())["cardledger_watch_age_seconds"]
    assert {"nodes", "pods"} <= {labels["resource"] for labels, _ in ages}


async def test_a_bind_in_line_is_counted_and_explained(serve):
    holder, lock = awaiting_plugin("slow", "n1")
    site, wanted = await serve(node("n1", 8000, annotations=lock), holder), gpu_pod("p", 1000)
    await site.filter(wanted, "n1")
    binding = asyncio.create_task(site.bind(wanted, "n1"))
    await eventually(lambda: site.metric("cardledger_binds_waiting"))
    told = await site.explain("p")
    assert "has been held by default/slow" in told["notes"][0]
    assert "number 1 of 1 in line for n1" in told["summary"]
    site.cluster.start(Holder("default", "slow"), "n1", has_cards=True)
    assert await binding == ""
    assert await site.metric("cardledger_binds_waiting") == 0


@pytest.mark.parametrize("role", [{"standby": True}, {"shadow": True}, {"load": False}], ids=str)
async def test_only_a_loaded_leader_reports_hamis_series(serve, role):
    series = await (await serve(node("n1", 8000), **role)).metrics()
    assert series["cardledger_ready"] == [({"scheduler": "cardledger"}, role.get("load", True))]
    assert [name for name in series if name.startswith("hami_")] == []


async def test_nodes_of_another_scheduler_are_left_out(serve):
    nodes = [node("ours", 8000, labels={"pool": "new"}), node("theirs", 8000)]
    series = await (await serve(*nodes, settings={"nodeSelector": {"pool": "new"}})).metrics()
    assert [labels["node"] for labels, _ in series["hami_gpu_shared_count"]] == ["ours"]


async def test_the_manual_lists_exactly_what_is_served(serve):
    served = set()
    for shadow in (False, True):
        async with (await serve(node("n1", 8000), shadow=shadow)).client.get("/metrics") as response:
            served |= set(
                re.findall(r"^# TYPE ((?:cardledger|hami)_\w+)", await response.text(), re.MULTILINE)
            )
    listed = re.findall(
        r"`((?:cardledger|hami)_\w+)`", (REPOSITORY / "docs/reference/metrics.md").read_text()
    )
    assert set(listed) == served
