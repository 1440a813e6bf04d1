"""The read-only API."""

import asyncio

import pytest
from yarl import URL

from dev.objects import HOSTNAME, REGISTER, card, gpu_pod, node
from extender.runtime.pacing import paced
from tests.explain.served import QUICKLY_STUCK, RACKS, awaiting_plugin
from tests.unit.ledgers import running

ROUTES = ["summary", "nodes", "nodes/n1", "holds", "waiting", "explain/default/p"]


@pytest.fixture
async def racks(serve):
    return await serve(
        node("n10", 8000, block="a", rack="r1"),
        node("n9", card(8000, healthy=False), card(8000, model="NVIDIA H100"), block="a", rack="r1"),
        node("n3", 8000, block="a", rack="r10"),
        node("n4", 8000, block="b", rack="r1", annotations={REGISTER: "[garbled"}),
        node("loose", 8000),
        node("cpu", block="b", rack="r1"),
        running("train", "n10", 3000, 100, namespace="team"),
        settings={"topologyLevels": [*RACKS["topologyLevels"], HOSTNAME]},
    )


async def test_a_card_lists_its_bound_and_held_pods(serve):
    site = await serve(node("n1", 16000), running("a", "n1", 4000, 30, uid="uid-a"))
    await site.filter(gpu_pod("b", 2000, uid="uid-b"), "n1")
    (listed,) = (await site.get("nodes"))["nodes"]
    assert listed == await site.get("nodes/n1")
    (only,) = listed["cards"]
    assert (only["usedMemory"], only["usedCores"], only["usedSlots"]) == (6000, 30, 2)
    assert [(b["uid"], b["memory"], b["state"], b["hold"]) for b in only["bookings"]] == [
        ("uid-a", 4000, "bound", None),
        ("uid-b", 2000, "held", "single"),
    ]
    (hold,) = (await site.get("holds"))["holds"]
    assert (hold["namespace"], hold["pod"], hold["node"], hold["kind"]) == ("default", "b", "n1", "single")


async def test_a_node_shows_its_lock(serve):
    holder, lock = awaiting_plugin("slow", "n1")
    site = await serve(node("n1", 8000, annotations=lock), holder, settings=QUICKLY_STUCK)
    await site.until_stuck("n1")
    shown = await site.get("nodes/n1")
    assert (shown["lock"]["holder"], shown["lock"]["stuck"]) == ("default/slow", True)
    assert shown["refusal"].startswith("NodeLockStuck")


@pytest.mark.parametrize(
    ("query", "names", "total"),
    [
        ({}, ["n9", "n10", "n3", "cpu", "n4", "loose"], 6),
        ({"gpuOnly": "true", "domain": "b"}, ["n4"], 1),
        ({"domain": "a/r1"}, ["n9", "n10"], 2),
        ({"domain": "(unlabelled)"}, ["loose"], 1),
        ({"offset": 1, "limit": 2}, ["n10", "n3"], 6),
        ({"limit": 0}, [], 6),
        ({"search": "team/tr"}, ["n10"], 1),
        ({"search": "h100"}, ["n9"], 1),
        ({"search": "NodeCardsUnreadable"}, ["n4"], 1),
    ],
)
async def test_nodes_are_filtered_sorted_and_paged(racks, query, names, total):
    listing = await racks.get("nodes", **query)
    assert ([each["name"] for each in listing["nodes"]], listing["total"]) == (names, total)


async def test_the_summary_descends_one_level_at_a_time(racks):
    def nodes_by_domain(summary):
        return [(each["name"], each["usage"]["nodes"]) for each in summary["domains"]]

    whole = await racks.get("summary")
    assert whole["usage"] == {
        "nodes": 5,
        "cards": 5,
        "idleCards": 3,
        "cores": 500,
        "usedCores": 100,
        "memory": 40000,
        "usedMemory": 3000,
        "strandedMemory": 5000,
    }
    assert whole["faults"] == {"CardNotHealth": 1, "NodeCardsUnreadable": 1}
    assert nodes_by_domain(whole) == [("a", 3), ("b", 1), ("(unlabelled)", 1)]
    assert nodes_by_domain(await racks.get("summary", domain="a")) == [("a/r1", 2), ("a/r10", 1)]
    for narrowest in ("a/r1", "(unlabelled)", "nowhere"):
        assert nodes_by_domain(await racks.get("summary", domain=narrowest)) == []


async def test_waiting_pods_are_this_schedulers_alone(serve):
    theirs = gpu_pod("theirs", 1, schedulerName="other")
    site = await serve(node("n1", 8000), gpu_pod("one", 1), theirs, gpu_pod("two", 1, priority=7))
    assert [(each["pod"], each["priority"]) for each in (await site.get("waiting"))["pods"]] == [
        ("one", 0),
        ("two", 7),
    ]
    assert [each["pod"] for each in (await site.get("waiting", search="/TW"))["pods"]] == ["two"]
    assert "another scheduler" in (await site.get("explain/default/theirs", 404))["error"]


async def test_nothing_is_reported_before_the_cluster_is_loaded(serve):
    site = await serve(node("n1", 8000), load=False)
    for route in ROUTES:
        assert "still loading" in (await site.get(route, 503))["error"]


async def test_a_stale_view_answers_and_says_so(serve, monkeypatch):
    site = await serve(node("n1", 8000), gpu_pod("p", 1000))
    assert (await site.get("nodes"))["stale"] is None
    monkeypatch.setattr(type(site.service.followers[0]), "fresh", False)
    for route in set(ROUTES) - {"nodes/n1"}:
        assert "stale" in (await site.get(route))["stale"]


@pytest.mark.parametrize(
    ("target", "status", "cause"),
    [
        ("nodes?limit=many", 400, "limit"),
        ("nodes?offset=-1", 400, "offset"),
        (f"waiting?limit={'9' * 5000}", 400, "limit"),
        ("nodes?gpuOnly=perhaps", 400, "gpuOnly"),
        ("nodes?domian=a", 400, "domian"),
        ("holds?%ff=%ff", 400, "unknown field"),
        ("nodes/%ff%00", 404, "no node"),
        ("explain/%0d%0a/%ed%a0%80", 404, "no pod"),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_bad_input_is_refused_with_its_cause(racks, target, status, cause):
    async with racks.client.session.get(URL(f"{racks.url}/api/v1/{target}", encoded=True)) as response:
        assert response.status == status
        assert cause in (await response.json())["error"]


async def test_a_long_listing_survives_nodes_that_vanish_and_readers_that_leave(serve, caplog):
    site = await serve(*(node(f"n{number}", *[8000] * 8) for number in range(400)))
    for path in ("/api/v1/nodes", "/metrics"):
        (await site.client.get(path)).close()
        async with site.client.head(path) as response:
            assert (response.status, await response.read()) == (200, b"")
    async with site.client.get("/api/v1/nodes") as response:
        site.engine.ledger.remove_node("n399")
        assert len((await response.json())["nodes"]) in (399, 400)
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_replies_are_compressed_only_when_asked(racks):
    bodies = {}
    for accepted in ("gzip", "identity"):
        async with racks.client.get("/api/v1/nodes", headers={"Accept-Encoding": accepted}) as response:
            bodies[response.headers.get("Content-Encoding")] = await response.read()
    assert bodies["gzip"] == bodies[None]


async def test_paced_work_lets_other_work_in():
    other = asyncio.create_task(asyncio.sleep(0))
    async for _ in paced(range(10**7)):
        if other.done():
            break
    assert other.done()
