"""Placeholders and guards, on the whole service in simulated time. tests/autoscalers has the autoscalers."""

import asyncio
import json
import time
import weakref

import msgspec
import pytest

from dev.fleet import STOCK, mig_card, stock_node
from dev.objects import (
    GPU_MEMORY,
    MOVABLE,
    RACK,
    already_bound,
    annotations_of,
    gpu_pod,
    in_group,
    manifest,
    name_of,
    node,
    pod,
    with_metadata,
)
from dev.pod_rules import Judge
from dev.records import node_of
from extender.cluster.api import NODES, ApiError
from extender.explain.capacity.plan import make_plan
from extender.ledger.ledger import Ledger
from extender.model.errors import InputError
from extender.model.guards import NODE_GUARDS, POD_GUARDS
from extender.model.kube import format_time
from extender.model.node_pools import NodePool
from extender.model.settings import Queue, Timeouts, parse_settings
from tests.unit.queueing import owned
from tests.unit.scheduling import resident, told

CARD = 23034
SHAPE = {"cards": 2, "model": "NVIDIA L4", "cardMemory": CARD, "cpu": 48, "memory": "192Gi"}


def pool(name="l4", **fields):
    return msgspec.convert({"selector": {"pool": name}, "shape": SHAPE, **fields}, NodePool)


def of_pool(name, *cards, pool="l4", labels=(), **fields):
    made = node(name, *cards, labels={"pool": pool, **dict(labels)}, **fields)
    made["metadata"]["creationTimestamp"] = format_time(time.time())
    return made


def full(name, **fields):
    return [
        of_pool(name, CARD, CARD, **fields),
        *(resident(f"{name}-{at}", 0, name, CARD, card=at) for at in (0, 1)),
    ]


def shares(count, gpumem=11000, **fields):
    return [gpu_pod(f"share-{at}", gpumem, **fields) for at in range(count)]


def placeholders(story):
    return [each for name, each in story.pods.items() if name.startswith("cardledger-placeholder")]


def bought(story, pool="l4"):
    """How many of the pool's placeholders fit no node, by a judge that shares no code with the product."""
    placed, left = [(each, node_of(each)) for each in story.pods.values() if node_of(each)], 0
    for each in placeholders(story):
        assert each["status"]["conditions"][0]["reason"] == "Unschedulable"
        if each["spec"]["nodeSelector"].get("pool") == pool:
            judge = Judge(each, story.nodes.values(), placed)
            fitting = list(filter(judge.passes, story.nodes))
            placed += [(each, name) for name in fitting[:1]]
            left += not fitting
    return left


async def plan_of(story):
    driver = story.service.driver
    return await driver.run(make_plan(story.service.engine, driver.now()))


@told
async def test_nodes_are_asked_for_as_they_are_missing_and_never_once_more(story):
    await story.start(node_pools=(pool(),))
    await story.add(*shares(9), wait=6)
    assert (len(placeholders(story)), bought(story)) == (3, 3)
    (asked,) = (plan := await plan_of(story)).asked
    assert (asked.pool, asked.count, len(asked.starts), plan.nodes, plan.unhelped) == (
        "pool=l4",
        3,
        9,
        [],
        [],
    )
    step = (await story.replica.explain("share-0")).next_step
    assert (
        step
        == f"Wait. The autoscaler has yet to give 3 nodes of pool pool=l4, asked for since {asked.since}."
    )
    assert "3 nodes" in story.events("NodesAskedFor")["share-8"]
    for number in range(3):
        for cards in ((), (CARD, CARD)):
            story.put(of_pool(f"new-{number}", *cards))
            # An autoscaler may look at any moment, also between a bind and our next count.
            for _ in range(30):
                await story.wait(0.2)
                assert bought(story) <= 2 - number
            assert bought(story) == 2 - number
    assert (len(story.placements), placeholders(story)) == (9, [])


@pytest.mark.parametrize(
    ("there", "pods", "nodes"),
    [
        (lambda: full("a"), shares(5), 2),
        (lambda: full("a"), shares(3, None), 2),
        (lambda: [of_pool("empty", CARD, CARD), *full("a")], in_group(shares(3, CARD, gpus=2), "g"), 2),
        (lambda: [of_pool("no-cards-yet")], shares(5), 1),
        (lambda: [of_pool("no-cards-yet")], shares(4), 0),
        (lambda: [of_pool("cordoned", CARD, CARD) | {"spec": {"unschedulable": True}}], shares(4), 1),
        (lambda: [node("elsewhere", CARD)], shares(6), 1),
    ],
    ids=["shares", "whole cards", "a group", "one starting", "enough starting", "a cordon", "room elsewhere"],
)
@told
async def test_the_count_is_of_what_is_missing(story, there, pods, nodes):
    await story.start(*there(), node_pools=(pool(),))
    await story.add(*pods, wait=10)
    assert (bought(story), bool(placeholders(story))) == (nodes, bool(nodes))
    story.delete(*map(name_of, pods))
    await story.wait(3)
    assert not placeholders(story)


@told
async def test_plan_buys_the_same_without_the_setting(story):
    pods = [gpu_pod(f"p{at}", 3000 * (1 + at % 7), gpus=1 + at % 2) for at in range(20)]
    await story.start(*full("a"), *pods)
    await story.wait(5)
    (purchase,) = (await plan_of(story)).nodes
    story.settings = msgspec.structs.replace(story.settings, node_pools=(pool(shape=None),))
    story.restart()
    await story.wait(10)
    assert bought(story) == purchase.count > 5


@told
async def test_instances_and_stock_cards_are_counted_from_zero(story):
    mig = SHAPE | {"cards": 1, "cardMemory": 40960, "migProfiles": mig_card()["migProfiles"]}
    pools = pool("mig", shape=mig), pool("stock", shape=SHAPE | {"labels": STOCK})
    await story.start(node_pools=pools, stock_node_selector=STOCK)
    whole = [gpu_pod(f"whole-{at}", nodeSelector=STOCK) for at in range(5)]
    await story.add(*shares(4, 9000), *whole, wait=6)
    assert (bought(story, "mig"), bought(story, "stock")) == (2, 3)
    await story.add(with_metadata(stock_node("s", 2, CARD), labels={"pool": "stock"}), wait=10)
    assert (len(story.placements), bought(story, "stock")) == (2, 2)


@told
async def test_no_node_is_asked_for_a_pod_that_it_would_not_help(story):
    quota = manifest(
        "v1", "ResourceQuota", "gpu", "default", spec={"hard": {f"limits.{GPU_MEMORY}": "50000"}}
    )
    await story.start(quota, node_pools=(pool(),))
    await story.add(
        gpu_pod("over-quota", CARD, gpus=3),
        gpu_pod("gated", 1000, schedulingGates=[{"name": "wait"}]),
        gpu_pod("invalid", "lots"),
        gpu_pod("too-large", CARD + 1),
        gpu_pod("elsewhere", 1000, nodeSelector={"pool": "h100"}),
        pod("no-cards"),
        *in_group([gpu_pod("short", 1000)], "short", size=2),
        wait=30,
    )
    assert not placeholders(story)
    await story.add(*shares(9), wait=6)
    assert bought(story) == 1


@told
async def test_a_pool_at_its_limit_leaves_the_rest_to_the_next_and_says_so(story):
    await story.start(*full("a"), node_pools=(pool(maxNodes=2), pool("spare", maxNodes=1)))
    await story.add(*shares(9), wait=6)
    assert (bought(story), bought(story, "spare")) == (1, 1)
    assert "Pool pool=l4 may have only 2 nodes" in (await story.replica.explain("share-8")).notes[0]
    story.delete(*map(name_of, shares(9)))
    await story.add(*in_group(shares(3, CARD, gpus=2), "too-many"), wait=10)
    assert not placeholders(story)


@pytest.mark.long
@pytest.mark.parametrize("dud", [False, True], ids=["no node", "a node that never has cards"])
@told
async def test_a_pool_that_gives_nothing_is_given_up_on_time_across_a_restart(story, dud):
    await story.start(node_pools=(pool(), pool("spare")), timeouts=Timeouts(scale_up=100))
    await story.add(*shares(5), wait=5)
    await story.add(*[of_pool("dud")] * dud, wait=45)
    before = [each["metadata"]["uid"] for each in placeholders(story)]
    story.restart()
    await story.wait(40)
    assert [each["metadata"]["uid"] for each in placeholders(story)] == before
    await story.wait(30)
    assert (bought(story), bought(story, "spare")) == (0, 2)
    told = await story.replica.explain("share-4")
    assert ("pool=spare" in told.next_step, "pool=l4 gave no usable" in told.notes[0]) == (True, True)
    assert "pool=l4 gave no usable" in story.events("NodesNotComing")["share-4"]
    await story.wait(75)
    assert bought(story, "spare") == 2
    await story.wait(40)
    assert (bought(story), bought(story, "spare")) == (2, 0)


@told
async def test_a_pod_is_told_that_no_node_came(story):
    await story.start(node_pools=(pool(),), timeouts=Timeouts(scale_up=20))
    await story.add(*shares(1), wait=30)
    assert not placeholders(story)
    assert "gave no usable node in 20 s" in story.events("NodesNotComing")["share-0"]
    plan = await plan_of(story)
    assert (plan.nodes[0].pool, "It is asked again at" in plan.notes[0]) == ("pool=l4", True)


@told
async def test_nodes_in_the_wrong_racks_are_not_bought_again_and_again(story):
    await story.start(node_pools=(pool(),))
    await story.add(*in_group(shares(2, CARD, gpus=2), "train", required=RACK), wait=6)
    assert bought(story) == 2
    await story.add(*(of_pool(f"n{at}", CARD, CARD, block="a", rack=f"r{at}") for at in range(2)), wait=20)
    assert not placeholders(story)
    assert "a rack rules out" in (await story.replica.explain("share-0")).scale_up


@told
async def test_a_pod_that_kube_scheduler_keeps_from_the_new_node_moves_on_to_the_next_pool(story):
    """As when its volume is in another zone."""
    await story.start(node_pools=(pool(), pool("spare")))
    story.scheduler.paused = True
    await story.add(
        *shares(1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]), wait=6
    )
    assert bought(story) == 1
    await story.add(of_pool("wrong-zone", CARD, CARD), wait=220)
    assert not guards_of(story.nodes["wrong-zone"], NODE_GUARDS)
    story.cluster.delete(NODES, None, "wrong-zone")
    await story.wait(10)
    assert (bought(story), bought(story, "spare")) == (0, 1)


@told
async def test_a_refused_placeholder_is_told_of_and_holds_up_no_move(story):
    async def refuse(resource, namespace, body):
        if resource.kind == "Pod":
            raise ApiError(403, "exceeded quota: pods")
        return await create(resource, namespace, body)

    create, story.cluster.create = story.cluster.create, refuse
    await story.start(*scattered(), node_pools=(pool(),), queue=Queue(moves="evict"))
    await story.add(gpu_pod("whole", CARD), wait=12)
    assert "exceeded quota: pods" in story.events("NodesNotComing")["whole"]
    assert story.evicted == {"mover"}


def scattered():
    mover = owned(resident("mover", 0, "a", 9000, annotations=MOVABLE))
    return [node("a", CARD), node("b", CARD), mover, resident("fixed", 0, "b", 9000)]


@told
async def test_nobody_is_moved_while_a_node_is_coming(story):
    await story.start(
        *scattered(), node_pools=(pool(),), queue=Queue(moves="evict"), timeouts=Timeouts(scale_up=90)
    )
    await story.add(gpu_pod("whole", CARD), wait=85)
    assert (bought(story), story.evicted) == (1, set())
    await story.wait(20)
    assert (bought(story), story.evicted) == (0, {"mover"})


@told
async def test_a_standby_asks_for_nothing_and_a_new_leader_clears_what_is_left(story):
    await story.start(node_pools=(pool(),))
    standby = story.new_replica(standby=True)
    await story.add(*shares(5), wait=6)
    story.replica.kill()
    story.delete("share-0")
    await asyncio.sleep(10)
    assert len(placeholders(story)) == 2
    story.restart(standby)
    await story.wait(4)
    assert len(placeholders(story)) == 1


def guards_of(each, guards=POD_GUARDS):
    return {key: value for key, value in annotations_of(each).items() if key in guards}


@pytest.mark.parametrize("is_on", [True, False])
@told
async def test_pods_on_shared_cards_are_guarded_unless_they_say_otherwise(story, is_on):
    own = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    there = [
        resident("old", 0, "n", 1000),
        resident("hamis", 0, "n", 1000, schedulerName="hami-scheduler"),
        resident("anothers", 0, "n", 1000, schedulerName="another-scheduler"),
        resident("willing", 0, "n", 1000, annotations=own),
        owned(resident("daemon", 0, "n", 1000), "DaemonSet"),
        already_bound(pod("no-cards"), "n"),
        already_bound(gpu_pod("on-stock"), "s"),
    ]
    await story.start(
        node("n", CARD), stock_node("s", 1), *there, stock_node_selector=STOCK, guard_scale_down=is_on
    )
    story.cluster.failing_patches.add("new")
    await story.add(gpu_pod("new", 1000))
    guards = POD_GUARDS if is_on else {}
    assert {name: found for name, each in story.pods.items() if (found := guards_of(each))} == {
        **(dict.fromkeys(("old", "hamis", "new"), guards) if is_on else {}),
        "willing": guards | own,
    }


@told
async def test_a_reserved_node_is_guarded_until_the_next_leader_finds_it_free(story):
    own = {"karpenter.sh/do-not-disrupt": "true"}
    nodes = [node("empty", CARD, annotations=own), node("busy", CARD), node("other", 1000)]
    await story.start(*nodes, resident("last", 0, "busy"), queue=Queue(reserve_after=0))
    await story.add(*in_group(shares(2, CARD), "train"), wait=10)
    assert [guards_of(each, NODE_GUARDS) for each in story.nodes.values()] == [NODE_GUARDS, NODE_GUARDS, {}]
    versions = story.cluster.stores[NODES.kind].version
    story.restart()
    await story.wait(20)
    assert story.cluster.stores[NODES.kind].version == versions
    story.delete("share-0", "share-1")
    story.restart()
    await story.wait(12)
    assert [guards_of(each, {*NODE_GUARDS, "cardledger.io/guarded"}) for each in story.nodes.values()] == [
        own,
        {},
        {},
    ]


@told
async def test_a_new_node_is_guarded_until_kube_scheduler_brings_its_pod(story):
    await story.start(node_pools=(pool(),))
    await story.add(*shares(1), wait=6)
    story.scheduler.paused = True
    await story.add(of_pool("new", CARD, CARD), wait=8)
    for _ in range(20):
        await story.wait(5)
        assert (guards_of(story.nodes["new"], NODE_GUARDS), placeholders(story)) == (NODE_GUARDS, [])
    story.scheduler.paused = False
    await story.wait(20)
    assert (story.placements, guards_of(story.nodes["new"], NODE_GUARDS)) == ({"share-0": "new"}, {})


@pytest.mark.parametrize(
    ("pools", "complaint"),
    [
        ([{"selector": {}}], r"nodePools\[0\].selector"),
        ([{"selector": {"a": "b"}}] * 2, "one selector twice"),
        ([{"selector": {"kubernetes.io/hostname": "n"}}], "no new node could match"),
        ([{"selector": {"a": "b"}, "maxNodes": -1}], "nodePools.maxNodes is '-1'"),
        ([{"selector": {"a": "b"}, "shape": SHAPE | {"memory": "lots"}}], "memory is 'lots'"),
        ([{"selector": {"a": "b"}, "shape": SHAPE | {"gpus": 2}}], "unknown key 'nodePools.shape.gpus'"),
    ],
)
def test_a_bad_pool_is_named(pools, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_settings(json.dumps({"nodePools": pools}))


@told
async def test_a_count_keeps_no_copy_of_the_cluster_for_each_pool(story, monkeypatch):
    alive, counts, fork = weakref.WeakSet(), [], Ledger.fork

    def counting(ledger):
        alive.add(made := fork(ledger))
        counts.append(len(alive))
        return made

    monkeypatch.setattr(Ledger, "fork", counting)
    await story.start(node_pools=(*(pool(f"full-{at}", maxNodes=1) for at in range(10)), pool()))
    await story.add(*(each for at in range(10) for each in full(f"n{at}", pool=f"full-{at}")))
    await story.add(*shares(2), wait=6)
    assert bought(story) == 1
    assert max(counts) <= 3
