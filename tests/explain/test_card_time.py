"""Who used what, and what goes unused."""

import asyncio

import pytest

from dev.fleet import STOCK, mig_node, stock_node, with_instance
from dev.objects import already_bound, card, gpu_pod, node
from extender.cluster.api import ApiError
from extender.cluster.embedded import EmbeddedCluster
from extender.engine.work import finish
from extender.explain.card_time import CardTime
from extender.model import kube, names
from extender.model.settings import Settings
from extender.runtime.card_time_record import CardTimeRecord
from extender.simulation.driver import SimulatedCluster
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


RED = ("red", "NVIDIA L4")


class Replica:
    """Starts as the service does: it reads the record, and then lists the pods."""

    def __init__(self, cluster, api):
        self.cluster, self.meter = cluster, CardTime(cluster.engine, on_record=True)
        self.record = CardTimeRecord(api, ("system", "lease"), self.meter)

    async def start(self, now):
        await self.record.sync(may_count=False)
        for pod in self.cluster.pods.values():
            self.meter.see_pod(pod, now)
        return self

    async def run(self, *times, leads=True):
        for now in times:
            counted(self.meter, now)
            await self.record.sync(may_count=leads)
        return self.meter.seconds.get(RED, 0)


def start_half_a_card(cluster, uid, at):
    pod = running(uid, "n1", 8000, namespace="red", uid=uid)
    cluster.put(decoded(pod | {"status": {"startTime": kube.format_time(at)}}))
    return cluster.pods[uid]


@pytest.fixture
def alone():
    """Half a card has been booked since time 1."""
    cluster = SimulatedCluster(Settings())
    cluster.put(decoded(node("n1", 16000), kube.Node))
    start_half_a_card(cluster, "old", 1)
    return cluster


async def test_a_restart_counts_the_gap_and_a_pod_that_started_in_it_from_its_start(alone):
    api = EmbeddedCluster()
    assert await (await Replica(alone, api).start(100)).run(100, 200) == 50
    start_half_a_card(alone, "new", 260)
    alone.restart()
    second = await Replica(alone, api).start(300)
    assert await second.run(300) == 50 + 20
    alone.delete("new")
    assert await second.run(310, leads=False) == 70
    assert await second.run(400) == 70 + 10 + 45


async def test_a_standby_counts_nothing_until_it_leads_and_then_all_since_the_last_count(alone):
    api = EmbeddedCluster()
    first, second = [await Replica(alone, api).start(100) for _ in range(2)]
    for now in (100, 200):
        await first.run(now)
        assert await second.run(now, leads=False) == 0
    second.meter.see_pod(start_half_a_card(alone, "new", 210), 210)
    assert await second.run(230, 300) == 50 + 45
    assert await first.run(300, leads=False) == 50


async def test_two_that_both_think_they_lead_count_each_second_once(alone, monkeypatch):
    api = EmbeddedCluster()
    replicas = [await Replica(alone, api).start(100) for _ in range(2)]
    get = api.get

    async def slow_get(*arguments):
        seen = await get(*arguments)
        await asyncio.sleep(0)
        return seen

    monkeypatch.setattr(api, "get", slow_get)
    for now in range(100, 201, 10):
        replicas.reverse()
        totals = await asyncio.gather(*(each.run(now) for each in replicas))
    assert totals == [25, 25]


@pytest.mark.parametrize("landed", [True, False])
async def test_a_write_with_no_reply_loses_and_doubles_nothing(alone, monkeypatch, landed):
    api = EmbeddedCluster()
    replica, patch = await Replica(alone, api).start(100), api.patch
    await replica.run(100)

    async def unanswered(*arguments):
        if landed:
            await patch(*arguments)
        raise ApiError(None, "no answer")

    with monkeypatch.context() as broken, pytest.raises(ApiError):
        broken.setattr(api, "patch", unanswered)
        await replica.run(200)
    assert await replica.run(300) == 100


@pytest.mark.parametrize("text", ["soon", "nan", "-5", "1e18"])
async def test_a_garbled_record_starts_the_count_anew(alone, text):
    metadata = {"namespace": "system", "name": "lease.standby", "annotations": {names.COUNTED_TO: text}}
    api = EmbeddedCluster()
    api.put({"kind": "Lease", "metadata": metadata})
    assert await (await Replica(alone, api).start(100)).run(100, 200) == 50


def test_prometheus_first_sees_an_account_at_0(alone):
    meter = CardTime(alone.engine)
    counted(meter, 0, 100)
    assert [meter.for_scrape()[RED] for _ in range(2)] == [0, 50]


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
