"""What docs/security.md says that a pod's owner can and cannot do, and the limits that it states."""

import json
import time

import pytest

from dev.binaries import REPOSITORY
from dev.objects import already_bound, card_id, gpu_pod, node, pod, with_metadata
from dev.polling import eventually
from extender.cluster.api import PODS
from extender.devices import hami
from extender.model import limits, names
from tests.explain.served import served
from tests.unit.ledgers import running

NODE = node("n1", 16000, 16000)


def devices(index, memory):
    return f"{card_id('n1', index)},NVIDIA,{memory},0:;"


def room(*victims):
    kept = {"node": "n1", "cards": [[card_id("n1", 1)]], "victims": victims, "until": time.time() + 10**6}
    return {names.ROOM_RECORD: json.dumps(kept)}


async def annotate(site, name, annotations):
    """Returns the edited pod, once the service has seen it."""
    edited = await site.cluster.patch(PODS, "default", name, {"metadata": {"annotations": annotations}})
    # The watch keeps its order, so this pod shows after the edit.
    site.cluster.put(pod("marker"))
    await eventually(lambda: site.pending("marker"))
    return json.loads(edited)


async def booked(site):
    """The MiB of each card, or the reason why the node is closed."""
    report = await site.get("nodes/n1")
    if report["refusal"]:
        return report["refusal"].partition(":")[0]
    return [card["usedMemory"] for card in report["cards"]]


@pytest.mark.parametrize(
    ("record", "at_once", "after_a_restart"),
    [
        (devices(0, 1), [8000, 0], [1, 0]),
        (devices(0, 12000), [12000, 0], [12000, 0]),
        (devices(1, 8000), [8000, 8000], [0, 8000]),
        ("garbled", [8000, 0], "NodeBookingUnreadable"),
        (None, [8000, 0], "NodeBookingUnreadable"),
    ],
)
async def test_editing_a_bound_pods_record(record, at_once, after_a_restart):
    async with served(NODE, running("p", "n1", 8000)) as site:
        edited = await annotate(site, "p", {hami.ALLOCATED: record})
        assert await booked(site) == at_once
    async with served(NODE, edited) as site:
        assert await booked(site) == after_a_restart


async def test_a_record_on_a_cpu_pod_books_cards():
    async with served(NODE, already_bound(pod("p"), "n1")) as site:
        await annotate(site, "p", {hami.ALLOCATED: devices(1, 16000)})
        assert await booked(site) == [0, 16000]


async def test_a_record_written_in_advance_counts_for_nothing_and_is_replaced():
    record = dict.fromkeys((hami.ALLOCATED, hami.TO_ALLOCATE), devices(1, 16000))
    async with served(NODE, waiting := gpu_pod("p", 1000, annotations=record)) as site:
        assert await booked(site) == [0, 0]
        assert await site.bind(waiting, "n1") == ""
        assert sorted(await booked(site)) == [0, 1000]


@pytest.mark.parametrize(("settings", "held"), [({}, 16000), ({"hamiSchedulerNames": []}, 0)])
async def test_hamis_annotations_hold_cards_only_under_hamis_name(settings, held):
    choice = {
        hami.ASSIGNED_NODE: "n1",
        hami.ASSIGNED_TIME: str(int(time.time())),
        hami.ALLOCATED: devices(0, 16000),
    }
    async with served(NODE, gpu_pod("p", 1, schedulerName="hami-scheduler"), settings=settings) as site:
        await annotate(site, "p", choice)
        assert await booked(site) == [held, 0]


@pytest.mark.parametrize(("scheduler", "held"), [("cardledger", 0), ("other", 1000)])
async def test_a_forged_room_keeps_no_more_than_the_pods_request(scheduler, held):
    async with served(NODE, gpu_pod("p", 1000, schedulerName=scheduler)) as site:
        await annotate(site, "p", room())
        assert await booked(site) == [0, held]


async def test_a_forged_room_evicts_nobody(monkeypatch):
    monkeypatch.setattr("extender.engine.reservations.nominations.EVICTION_SECONDS", 0)
    victim = already_bound(gpu_pod("victim", 16000, uid="v"), "n1", (1, 16000, 0))
    async with served(NODE, victim, with_metadata(gpu_pod("p", 1000), annotations=room("v"))) as site:
        assert site.pending("p").victims == ("v",)
        await eventually(lambda: not site.engine.ledger.holds)
        assert await booked(site) == [0, 16000]


def test_the_page_states_the_real_limits():
    page = (REPOSITORY / "docs" / "security.md").read_text()
    rows = [
        f"decompressed | {limits.MAX_BODY_BYTES // 2**20} MiB",
        f"review's body | {limits.MAX_REVIEW_BYTES // 2**20} MiB",
        f"nesting | {limits.SAFE_NESTING} levels",
        f"Cards on a node | {limits.MAX_CARDS_PER_NODE} |",
        f"containers in a pod | {limits.MAX_GPU_CONTAINERS} |",
        f"in a group | {limits.MAX_GROUP_SIZE:,} |",
        f"cores | {limits.MAX_CARD_AMOUNT:,} |",
    ]
    assert [row for row in rows if row not in page] == []
