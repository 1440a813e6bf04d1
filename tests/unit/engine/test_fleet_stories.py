"""Groups, preemption and the hand-over on MIG and stock nodes, in simulated time."""

import asyncio
import random

import pytest

from dev import instances
from dev.fleet import MIG_ALLOCATIONS, STOCK, mig_card, mig_node, stock_node, with_instance
from dev.objects import (
    ASSIGNED_NODE,
    BLOCK,
    RACK,
    already_bound,
    annotations_of,
    gpu_pod,
    in_group,
    name_of,
    node,
    pod,
    with_metadata,
)
from dev.records import uid_of
from dev.room import needless_waits
from extender.engine.effects import Record, Wake
from extender.model.settings import parse_settings
from tests.unit.ledgers import quota
from tests.unit.scheduling import told

FLEET = {"stock_node_selector": STOCK}


def small(start, priority=0):
    return with_instance(gpu_pod(f"r{start}", 4000, priority=priority), "m", "1g.5gb", start)


def on_stock(name, node_name, gpus, priority=0):
    return already_bound(gpu_pod(name, gpus=gpus, priority=priority), node_name) | {
        "status": {"phase": "Running"}
    }


def members(count, **fields):
    return in_group([gpu_pod(f"g{rank}", **fields) for rank in range(count)], "g", required=RACK)


@told
async def test_only_the_instances_in_the_way_are_evicted_and_a_restart_keeps_their_place(story):
    await story.start(mig_node("m"), small(0), small(1), small(2), small(5))
    await story.add(gpu_pod("urgent", 19000, priority=100))
    assert story.evicted == {"r5"}
    story.restart()
    await story.add(gpu_pod("low", 4000, gpus=2), wait=20)
    assert story.evicted == {"r5"}
    assert instances.instances_of(story.pods["urgent"])["main"][0][1:] == ("3g.20gb", 4, 4)
    assert "low" not in story.placements


@told
async def test_no_pod_is_bound_while_a_mig_pod_terminates_there(story):
    await story.start(mig_node("m"), small(0))
    story.cluster.grace = 30
    story.cluster.terminate("r0")
    await story.add(gpu_pod("p", 4000), wait=25)
    assert "p" not in story.placements
    assert "default/r0 is terminating" in str(story.filter("p").refused["m"])
    await story.wait(8)
    assert story.placements == {"p": "m"}


@told
async def test_a_mig_pod_is_not_patched_until_it_is_admitted(story):
    await story.start(mig_node("m"))
    story.cluster.hand_over_seconds = 8
    await story.add(gpu_pod("p", 4000), wait=6)
    assert (story.placements, story.cluster.patches["p"]) == ({"p": "m"}, 0)
    await story.wait(4)
    assert story.pods["p"]["metadata"]["labels"][ASSIGNED_NODE] == "m"


@pytest.mark.parametrize("effect", [Record, Wake])
@pytest.mark.parametrize("on_its_way", [0, 3], ids=["sent in the admission", "sent before the Binding"])
@told
async def test_a_write_meant_for_a_waiting_pod_leaves_it_alone_once_it_is_bound(story, effect, on_its_way):
    await story.start(mig_node("m"))
    story.scheduler.paused, story.cluster.hand_over_seconds = True, 30
    await story.add(gpu_pod("p", 4000))
    waiting, patch = story.service.engine.waiting.get(uid_of(story.pods["p"])).facts, story.cluster.patch

    async def slow_patch(resource, namespace, name, change):
        await asyncio.sleep(on_its_way if name == "p" else 0)
        return await patch(resource, namespace, name, change)

    def send():
        with story.service.driver.step():
            story.service.engine.effects.append(effect(waiting))

    story.cluster.patch = slow_patch
    if on_its_way:
        send()
    assert await story.bind("p", "m") is None
    as_bound = story.pods["p"]
    if not on_its_way:
        send()
    await story.wait(10)
    is_sent = bool(on_its_way) or effect is Wake
    assert (story.cluster.patches["p"], story.pods["p"]) == (is_sent, as_bound)


@told
async def test_a_garbled_annotation_on_any_pod_closes_a_mig_node_and_no_other(story):
    garbled = (
        with_metadata(already_bound(pod(f"on-{name}"), name), annotations={MIG_ALLOCATIONS: "[{"})
        for name in "mn"
    )
    await story.start(mig_node("m"), node("n", 16000), *garbled)
    story.scheduler.paused = True
    await story.add(gpu_pod("p", 4000))
    verdict = story.filter("p")
    assert verdict.passed == ["n"]
    assert f"{MIG_ALLOCATIONS} cannot be read" in str(verdict.refused["m"])


@told
async def test_a_group_takes_instances_of_one_card_whole_or_not_at_all(story):
    await story.start(mig_node("m", block="x", rack="a"), small(0))
    await story.add(*(group := members(3, gpumem=9000)))
    assert story.nodes_of(group) == [None] * 3
    story.delete("r0")
    await story.wait(8)
    assert story.nodes_of(group) == ["m"] * 3


@told
async def test_a_group_spans_stock_and_shared_nodes_of_one_rack_within_its_quota(story):
    nodes = [stock_node("s", 2, 16000, block="x", rack="a"), node("n", 16000, block="x", rack="a")]
    await story.start(*nodes, stock_node("far", 2, 16000, block="x", rack="b"), quota(memory=47999), **FLEET)
    await story.add(*(group := members(3)))
    assert story.nodes_of(group) == [None] * 3
    await story.add(quota(memory=48000), wait=8)
    assert sorted(story.nodes_of(group)) == ["n", "s", "s"]
    on_s = [annotations_of(story.pods[name]) for name, where in story.placements.items() if where == "s"]
    assert [key for each in on_s for key in each if key.startswith("hami.io")] == []
    assert story.cluster.patches["s"] == 0


@told
async def test_preemption_on_a_stock_node_frees_just_enough_cards_and_keeps_them(story):
    await story.start(stock_node("s", 4), on_stock("one", "s", 1), on_stock("two", "s", 2), **FLEET)
    await story.add(gpu_pod("urgent", gpus=3, priority=100))
    story.restart()
    await story.add(gpu_pod("low"), wait=20)
    assert (story.evicted, story.placements) == ({"two"}, {"one": "s", "urgent": "s"})


@told
async def test_an_urgent_group_evicts_across_stock_nodes(story):
    nodes = [stock_node(name, 2, block="x", rack="a") for name in ("s", "t")]
    await story.start(*nodes, on_stock("a", "s", 2), on_stock("b", "t", 1), **FLEET)
    await story.add(*(group := members(2, gpus=2, priority=100)), wait=30)
    assert (story.evicted, sorted(story.nodes_of(group))) == ({"a", "b"}, ["s", "t"])


@told
async def test_a_mig_node_is_closed_for_as_long_as_a_running_pods_annotation_is_garbled(story):
    await story.start(mig_node("m"), resident := small(0))
    story.scheduler.paused = True
    await story.add(gpu_pod("p", 4000))
    for text, passed in (("[{", []), (annotations_of(resident)[MIG_ALLOCATIONS], ["m"])):
        story.cluster.change("r0", {"metadata": {"annotations": {MIG_ALLOCATIONS: text}}})
        await asyncio.sleep(1)
        assert story.filter("p").passed == passed


@told
async def test_an_urgent_group_of_fixed_instances_evicts_only_their_user(story):
    def fixed(name, count, **fields):
        amounts = {"nvidia.com/mig-1g.5gb": str(count)}
        return pod(name, {"name": "main", "resources": {"limits": amounts, "requests": amounts}}, **fields)

    mixed = stock_node("s", 1, instances={"1g.5gb": 4}, block="x", rack="a")
    await story.start(mixed, on_stock("card", "s", 1), already_bound(fixed("pair", 2), "s"), **FLEET)
    await story.add(*in_group([fixed(f"g{rank}", 1, priority=100) for rank in range(3)], "g"), wait=30)
    assert (story.evicted, set(story.placements)) == ({"pair"}, {"card", "g0", "g1", "g2"})


@pytest.mark.parametrize("kind", ["mig", "stock"])
@told
async def test_cards_drain_for_a_large_pod_that_small_ones_would_starve(story, kind):
    fleet, size, large = {
        "mig": ([mig_node("m"), small(0), small(6)], {"gpumem": 4000}, gpu_pod("large")),
        "stock": (
            [stock_node("m", 3), on_stock("r0", "m", 1), on_stock("r6", "m", 1)],
            {},
            gpu_pod("large", gpus=3),
        ),
    }[kind]
    await story.start(*fleet, queue=parse_settings("queue: {reserveAfter: 5}").queue, **FLEET)
    await story.add(large, wait=15)
    for number, ending in enumerate(("r0", "r6")):
        await story.add(gpu_pod(f"later-{number}", **size))
        story.delete(ending)
    await story.wait(8)
    assert story.placements == {"large": "m"}


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
@told
async def test_after_random_pods_groups_and_restarts_nothing_waits_that_would_fit(story, seed):
    chance, place = random.Random(seed), {"block": "x", "rack": "a"}
    nodes = [
        mig_node("m", mig_card(), mig_card(), **place),
        stock_node("s", 3, **place),
        node("n", 16000, **place),
    ]
    await story.start(*nodes, node_policy=chance.choice(["binpack", "spread", "pack"]), **FLEET)
    story.cluster.grace, units = 3, []
    for number in range(14):
        size = chance.choice(
            [
                {"gpumem": 4000},
                {"gpumem": 9000},
                {"gpumem": 19000},
                {"gpumem": 4000, "gpus": 2},
                {},
                {"gpus": 2},
            ]
        )
        size["priority"] = chance.choice([0, 0, 10, 100])
        unit = [gpu_pod(f"p{number}-{rank}", **size) for rank in range(chance.choice([1, 1, 2, 3]))]
        units.append(unit)
        await story.add(*(unit if len(unit) == 1 else in_group(unit, f"g{number}", required=RACK)), wait=2)
        if chance.random() < 0.3:
            story.delete(*story.pods.keys() & set(map(name_of, units.pop(chance.randrange(len(units))))))
        if chance.random() < 0.1:
            story.restart()
    await story.wait(40)
    assert needless_waits(nodes, list(story.pods.values()), {"topologyLevels": [BLOCK, RACK]}) == []
    assert story.holds == {}
    for unit in units:
        assert len({name in story.placements for name in map(name_of, unit) if name in story.pods}) <= 1
