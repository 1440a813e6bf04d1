"""The daily card-hours: counted once whoever leads, kept for 400 days, and bounded in size."""

import asyncio
import random
from base64 import b64encode

import pytest

from dev.objects import node
from extender.cluster.api import CONFIG_MAPS, ApiError
from extender.cluster.embedded import EmbeddedCluster
from extender.engine.work import finish
from extender.explain.card_time import CardTime
from extender.explain.privacy import EVERYONE
from extender.explain.usage import DAY, DAY_BYTES, OTHERS, Day, packed_day
from extender.model import kube, names
from extender.model.errors import InputError
from extender.model.packed import packed, unpacked
from extender.model.settings import parse_settings
from extender.runtime.usage_record import UsageRecord
from extender.simulation.driver import SimulatedCluster
from tests.unit.ledgers import decoded, running

RED = ("red", "NVIDIA L4")


class Replica:
    """Starts as the service does: it reads the record, and then lists the pods."""

    def __init__(self, cluster, api, lease=("system", "lease")):
        engine = cluster.engine
        self.cluster, self.meter = cluster, CardTime(engine, on_record=True)
        self.record = UsageRecord(api, lease, engine, self.meter, lambda read: engine.see(read, self.now))

    async def start(self, now):
        self.now = now
        await self.record.sync(now, may_count=False)
        for pod in self.cluster.pods.values():
            self.meter.see_pod(pod, now)
        return self

    async def run(self, *times, leads=True):
        """Returns what its own metric has counted."""
        for self.now in times:
            finish(self.meter.tend(self.now), self.now)
            await self.record.sync(self.now, may_count=leads)
        return self.meter.seconds.get(RED, 0)

    def seconds(self, by="team"):
        _, rows = finish(self.meter.totals.report(0, 10**6, [by], EVERYONE, self.now), self.now)
        return {row[by]: round(row["cardHours"] * 3600, 2) for row in rows}


def start_half_a_card(cluster, uid, at):
    pod = running(uid, "n1", 8000, namespace="red", uid=uid)
    cluster.put(decoded(pod | {"status": {"startTime": kube.format_time(at)}}))
    return cluster.pods[uid]


def half_a_card_booked():
    """Since time 1."""
    cluster = SimulatedCluster(parse_settings("teams: {warm: {namespaces: [red]}}"), 1)
    cluster.put(decoded(node("n1", 16000), kube.Node))
    start_half_a_card(cluster, "old", 1)
    return cluster


@pytest.fixture
def alone():
    return half_a_card_booked()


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
    assert second.seconds() == {"warm": 50 + 125}


async def test_a_standby_counts_nothing_until_it_leads_and_then_all_since_the_last_count(alone):
    api = EmbeddedCluster()
    first, second = [await Replica(alone, api).start(100) for _ in range(2)]
    for now in (100, 200):
        await first.run(now)
        assert await second.run(now, leads=False) == 0
    second.meter.see_pod(start_half_a_card(alone, "new", 210), 210)
    assert await second.run(230, 300) == 50 + 45
    assert await first.run(300, leads=False) == 50
    assert first.seconds() == second.seconds() == {"warm": 145}


async def test_two_that_both_think_they_lead_count_each_second_once(alone, monkeypatch):
    api = EmbeddedCluster()
    replicas = [await Replica(alone, api).start(DAY - 50) for _ in range(2)]
    get = api.get

    async def slow_get(*arguments):
        seen = await get(*arguments)
        await asyncio.sleep(0)
        return seen

    monkeypatch.setattr(api, "get", slow_get)
    for now in range(DAY - 50, DAY + 60, 20):
        replicas.reverse()
        totals = await asyncio.gather(*(each.run(now) for each in replicas))
    assert sum(totals) == 50
    assert (await Replica(alone, api).start(now)).seconds("day") == {"1970-01-01": 25, "1970-01-02": 25}


@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("failing", range(3), ids=["the day's end", "its archive", "the next day"])
async def test_a_write_with_no_reply_loses_and_doubles_nothing(alone, monkeypatch, landed, failing):
    api, writes = EmbeddedCluster(), iter(range(3))
    replica, patch = await Replica(alone, api).start(DAY - 100), api.patch
    await replica.run(DAY - 100)

    async def unanswered(*arguments):
        if next(writes) != failing:
            return await patch(*arguments)
        if landed:
            await patch(*arguments)
        raise ApiError(None, "no answer")

    with monkeypatch.context() as broken, pytest.raises(ApiError):
        broken.setattr(api, "patch", unanswered)
        await replica.run(DAY + 100)
    assert "no answer" in replica.meter.totals.note
    assert await replica.run(DAY + 200) == 150
    assert replica.seconds("day") == {"1970-01-01": 50, "1970-01-02": 100}


async def test_400_days_are_kept_in_a_fixed_number_of_objects(alone):
    api = EmbeddedCluster()
    await (await Replica(alone, api).start(100)).run(100, 250 * DAY, 500 * DAY + 100)
    days = (await Replica(alone, api).start(500 * DAY + 100)).seconds("day")
    assert list(days.values()) == [DAY / 2] * 400 + [50]
    stored = api.stores[CONFIG_MAPS.kind]
    assert len(stored.objects) == 16
    assert max(len(stored.load(key)["binaryData"]) for key in stored.objects) == 30


def test_a_day_of_too_many_accounts_loses_only_the_names_of_the_smallest():
    chance = random.Random(0)
    spaces = [f"project-{chance.getrandbits(32):08x}" for _ in range(6000)]
    seconds = {(space if at % 2 else "big", space, "NVIDIA L4"): at + 0.5 for at, space in enumerate(spaces)}
    content = packed_day(Day(1, 0, []), seconds, DAY_BYTES)
    kept = unpacked(content, Day).by_account
    assert len(content) <= DAY_BYTES
    assert sum(kept.values()) == sum(seconds.values())
    assert {each[1] for each in kept} > {OTHERS, *spaces[-1500:]}
    assert sum(kept[each] for each in kept if each[0] == "big") == sum(list(seconds.values())[::2])


async def test_the_teams_past_use_goes_to_the_next_leader(alone):
    api = EmbeddedCluster()
    await (await Replica(alone, api).start(100)).run(100, 1001)
    before = alone.engine.teams.past_use(1001)
    alone.now = 1001
    alone.delete("old")
    alone.restart()
    assert alone.engine.teams.past_use(1001) == {}
    await Replica(alone, api).start(1001)
    assert alone.engine.teams.past_use(1001) == pytest.approx(before, abs=1) == {"warm": 498}


@pytest.mark.parametrize("content", [b"garbled", packed({"version": 2}), packed(Day(1, 9, [], 9 * DAY))])
async def test_a_record_that_cannot_be_read_or_is_from_the_future_is_left_as_it_is(alone, content):
    data, api = {"today": b64encode(content).decode()}, EmbeddedCluster()
    await api.create(CONFIG_MAPS, "system", {"metadata": {"name": "lease.usage"}, "binaryData": data})
    replica = Replica(alone, api)
    with pytest.raises(InputError):
        await replica.run(100)
    assert "cannot be kept up to date" in replica.meter.totals.note
    assert api.stores[CONFIG_MAPS.kind].load(("system", "lease.usage"))["binaryData"] == data


@pytest.mark.parametrize("text", ["soon", "nan", "-5", "1e18"])
async def test_a_garbled_time_on_the_lease_starts_the_count_anew(alone, text):
    metadata = {"namespace": "system", "name": "lease.standby", "annotations": {names.COUNTED_TO: text}}
    api = EmbeddedCluster([{"kind": "Lease", "metadata": metadata}])
    assert await (await Replica(alone, api).start(100)).run(100, 200) == 50


def test_prometheus_first_sees_an_account_at_0(alone):
    meter = CardTime(alone.engine)
    for now in 0, 100:
        finish(meter.tend(now), now)
    assert [meter.for_scrape()[RED] for _ in range(2)] == [0, 50]
