"""MIG instances and stock devices in `explain`, `top` and the metrics."""

import json

import pytest

from dev.fleet import MIG_ALLOCATIONS, MODE, STOCK, mig_node, stock_node, with_instance
from dev.objects import already_bound, gpu_pod, node
from tests.explain.test_commands import run


def fleet():
    made = with_instance(gpu_pod("small", 4000), "m", "1g.5gb", 0)
    (entry,) = json.loads(made["metadata"]["annotations"][MIG_ALLOCATIONS])
    entry |= {"migUUID": "MIG-a", "gpuInstanceID": 9, "computeInstanceID": 0}
    made["metadata"]["annotations"][MIG_ALLOCATIONS] = json.dumps([entry])
    return [
        mig_node("m"),
        stock_node("s", 2, 16000, instances={"1g.5gb": 3}),
        stock_node("t", 1, 16000, replicas=4),
        made,
        with_instance(gpu_pod("medium", 9000), "m", "2g.10gb", 4),
        already_bound(gpu_pod("pair", gpus=2), "s"),
        already_bound(gpu_pod("turn"), "t"),
        gpu_pod("large", 19000, annotations={MODE: "mig"}),
        gpu_pod("share", 1000, nodeSelector=STOCK),
    ]


@pytest.fixture
async def site(serve):
    return await serve(*fleet(), settings={"stockNodeSelector": STOCK})


async def test_what_a_pod_has(site):
    assert [(await site.explain(name))["place"]["text"] for name in ("medium", "pair", "turn")] == [
        "2g.10gb at slice 4 of card 0",
        "2 whole cards (nvidia.com/gpu), chosen by the kubelet",
        "1 replica (nvidia.com/gpu), chosen by the kubelet",
    ]


async def test_why_a_pod_waits_for_an_instance(site):
    told = await site.explain("large")
    assert "needs 1 3g.20gb instance; m has room for 0" in told["summary"]
    assert "It would fit on m if it asked for nvidia.com/gpumem: 9856." in told["remedies"]
    assert "It would fit on m once default/medium ends." in told["remedies"]


async def test_why_a_share_is_kept_off_stock_nodes(site):
    told = await site.explain("share")
    assert "the pod asks for a share" in told["summary"]
    assert "Ask for a count alone, with no memory or cores: it would then fit on t." in told["remedies"]


async def test_top(site):
    rows = [" ".join(line.split()) for line in (await run("top", "--url", site.url)).splitlines()]
    assert rows[2].endswith("GPU-m-0 MIG room: 4 x 1g.5gb or 1 x 2g.10gb")
    assert "default/medium 9856 29 1 2g.10gb at slice 4" in rows
    kinds = [row.split()[0] for row in rows if "nvidia.com/" in row]
    assert kinds == ["card", "card", "instances", "replicas"]
    assert (await site.get("summary"))["usage"]["cards"] == 4


async def test_metrics(site):
    assert await site.metric("cardledger_mig_instances", profile="2g.10gb", state="booked") == 1
    assert await site.metric("cardledger_mig_instances", profile="1g.5gb", state="free") == 4
    assert await site.metric("cardledger_stock_devices", unit="card", state="booked") == 2
    assert await site.metric("cardledger_stock_devices", unit="replica", state="free") == 3
    assert await site.metric("cardledger_stock_devices", unit="instance", state="free") == 3
    assert await site.metric("cardledger_overbooked_cards") == 0
    ((labels, _),) = (await site.metrics())["hami_node_gpu_mig_instance_info"]
    assert (labels["mig_uuid"], labels["profile"], labels["gpu_instance_id"]) == ("MIG-a", "1g.5gb", "9")


async def test_a_cordon_that_names_no_card_is_reported(serve):
    site = await serve(node("n", 16000, annotations={"hami.io/device-cordon": "0"}))
    assert "has '0', which is no card's UUID" in await run("top", "--url", site.url)


async def test_a_whole_card_is_no_remedy_for_a_pod_that_needs_more_than_it_has(serve):
    site = await serve(stock_node("t", 2), gpu_pod("huge", 204800), settings={"stockNodeSelector": STOCK})
    assert [each for each in (await site.explain("huge"))["remedies"] if "count alone" in each] == []
