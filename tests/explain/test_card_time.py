"""Who used what, and what goes unused."""

import asyncio

import pytest

from dev.fleet import STOCK, mig_node, stock_node, with_instance
from dev.objects import already_bound, card, gpu_pod, node
from extender.engine.work import finish
from extender.explain.card_time import CardTime
from extender.model import kube
from extender.model.settings import Settings
from extender.simulation.driver import SimulatedCluster, key_of
from tests.simulation.commands import arm_flags, compared, dump_flag
from tests.unit.ledgers import decoded, running


@pytest.fixture
def cluster():
    cluster = SimulatedCluster(Settings())
    cluster.put(decoded(node("n1", 16000, card(80000, model="NVIDIA H100")), kube.Node))
    cluster.put(decoded(running("by-cores", "n1", 4000, 50, namespace="red", uid="a")))
    both_cards = gpu_pod("by-memory", 8000, gpus=2, namespace="blue")
    cluster.put(decoded(already_bound(both_cards, "n1", (0, 8000, 0), (1, 8000, 0))))
    return cluster


def counted(meter, *times):
    for now in times:
        finish(meter.tend(now), now)
    return meter.seconds


def test_a_share_counts_as_the_larger_of_its_memory_and_cores_until_its_pod_ends(cluster):
    meter = CardTime(cluster.engine)
    counted(meter, 0, 60)
    cluster.delete("a")
    assert counted(meter, 100, 1000) == pytest.approx(
        {("red", "NVIDIA L4"): 50, ("blue", "NVIDIA L4"): 500, ("blue", "NVIDIA H100"): 100}
    )


def test_a_deleted_namespace_leaves_no_series_and_no_past_use(cluster):
    for name in ("red", "blue"):
        cluster.put(kube.Namespace(kube.Metadata(name)))
    meter = CardTime(cluster.engine)
    counted(meter, 0, 60)
    cluster.run(60)
    cluster.delete("a")
    assert cluster.engine.teams.past_use(60).keys() == {"red", "blue"}
    assert ("red", "NVIDIA L4") in counted(meter, 1000, 2000)
    cluster.delete(key_of(kube.Namespace(kube.Metadata("red"))))
    assert cluster.engine.teams.past_use(60).keys() == {"blue"}
    assert ("red", "NVIDIA L4") in counted(meter, 3000)
    assert {namespace for namespace, _ in counted(meter, 4000)} == {"blue"}


async def test_mig_instances_and_a_stock_nodes_cards_count_too(serve):
    objects = [mig_node("mig"), with_instance(gpu_pod("a", 19000), "mig", "3g.20gb", 0)]
    objects += [stock_node("stock", 4), gpu_pod("b", gpus=3, nodeName="stock")]
    site = await serve(*objects, settings={"stockNodeSelector": STOCK})
    assert sorted(counted(CardTime(site.engine), 0, 100).values()) == pytest.approx([48.75, 300])


async def test_a_hold_is_no_use(serve):
    site = await serve(node("n1", 8000), running("a", "n1", 1000, namespace="bound"))
    await site.filter(gpu_pod("p", 1000), "n1")
    assert list(counted(CardTime(site.engine), 0, 1)) == [("bound", "NVIDIA L4")]


async def test_fragmented_memory_is_one_measure_live_and_in_ab(serve, tmp_path):
    objects = [node(f"n{at}", 16000) for at in range(3)]
    objects += [running("a", "n0", 12000), running("b", "n1", 9000), running("c", "n2", 9000)]
    objects += [gpu_pod("wide", 8000), gpu_pod("wider", 9000)]
    site = await serve(*objects)
    assert await site.metric("cardledger_stranded_memory_bytes") == 0
    assert await site.metric("cardledger_fragmented_memory_bytes") == 18000 * 2**20
    assert (await site.get("summary"))["fragmentedMemory"] == 18000
    report = await asyncio.to_thread(compared, *arm_flags(tmp_path, {}, {}), dump_flag(tmp_path, *objects))
    assert report["a"]["fragmentedMemory"] == 18000
