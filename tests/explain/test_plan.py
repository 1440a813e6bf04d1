"""`plan`, checked by adding the nodes to the engine that made it."""

import gc
import json
import os
import random

import msgspec
import pytest
from msgspec.structs import replace

from dev.fleet import STOCK, mig_node, stock_node
from dev.objects import HOSTNAME, RACK, card, card_id, gpu_pod, in_group, node, with_metadata
from dev.pod_rules import apart
from extender.engine.work import finish
from extender.explain.capacity.plan import make_plan
from extender.ledger.ledger import Ledger
from extender.model import kube
from extender.model.settings import parse_settings
from extender.simulation.driver import SimulatedCluster
from tests.explain.served import RACKS
from tests.explain.test_commands import run
from tests.unit.ledgers import decoded, quota, running

KINDS = {"Node": kube.Node, "Pod": kube.Pod, "ResourceQuota": kube.ResourceQuota}
SHAPES = {
    "small": {"cards": [16000] * 2, "cpu": 16, "rack": "r1"},
    "large": {"cards": [card(40000, model="NVIDIA A100")] * 4, "cpu": 32, "rack": "r2"},
}


def node_like(shape, number):
    fields = dict(SHAPES[shape])
    return node(f"{shape}-{number}", *fields.pop("cards"), block="a", **fields)


class Cluster(SimulatedCluster):
    def on_refused(self, pod, verdict):
        """As kube-scheduler does. It is how the queue learns of a pod that is offered no node."""
        if not pod.status.conditions:
            refused = kube.Condition(type="PodScheduled", status="False", reason="Unschedulable")
            self.put(replace(pod, status=replace(pod.status, conditions=(refused,))))


def settled(*objects, **settings):
    cluster = Cluster(parse_settings(json.dumps(RACKS | settings)))
    return add(cluster, objects)


def add(cluster, objects):
    for each in objects:
        cluster.put(decoded(each, KINDS[each["kind"]]))
    cluster.run(10)
    return cluster


def plan_of(cluster):
    return finish(make_plan(cluster.engine, cluster.now), cluster.now)


def waiting(cluster):
    return {f"{pod.metadata.namespace}/{pod.metadata.name}" for pod in cluster.waiting.values()}


def random_queue(chance):
    pods = []
    for at in range(chance.randint(8, 20)):
        size = {"gpumem": chance.choice([3000, 9000, 15000]), "gpus": chance.choice([1, 1, 2])}
        fields = {"cores": chance.choice([0, 0, 60]), "cpu": chance.choice([1, 6])}
        if chance.random() < 0.15:
            members = [gpu_pod(f"g{at}-{rank}", **size, **fields) for rank in range(chance.randint(2, 4))]
            pods += in_group(members, f"g{at}", **chance.choice([{}, {"required": RACK}]))
        else:
            shy = {"labels": {"app": "shy"}, **apart("shy")} if chance.random() < 0.2 else {}
            pods.append(gpu_pod(f"p{at}", **size, **fields, **shy))
    return pods


def waiting_after(objects, new, policy, *, together):
    cluster = settled(*objects, nodePolicy=policy)
    for nodes in [new] if together else ([each] for each in new):
        add(cluster, nodes)
    return waiting(cluster)


@pytest.mark.long
@pytest.mark.parametrize("policy", ["binpack", "spread", "pack"])
def test_the_nodes_let_all_pods_bind_however_they_join_and_one_fewer_may_not(policy):
    """`PLAN_QUEUES=100` tries that many queues for each policy."""
    chance, too_few, too_many, tried = random.Random(policy), [], [], 0
    for number in range(int(os.environ.get("PLAN_QUEUES", 4))):
        objects = [node_like("small", 0), node_like("large", 0), *random_queue(chance)]
        for option in plan_of(settled(*objects, nodePolicy=policy)).nodes:
            new = [node_like(option.like.removesuffix("-0"), at + 1) for at in range(option.count)]
            if any(waiting_after(objects, new, policy, together=each) for each in (True, False)):
                too_few.append((number, option))
            if not any(waiting_after(objects, new[:-1], policy, together=each) for each in (True, False)):
                too_many.append((number, option))
            tried += 1
    print(f"{policy}: of {tried} counts, {len(too_few)} are too low and {len(too_many)} too high")
    assert tried >= 4
    assert too_few == []
    assert len(too_many) <= tried // 20


def test_a_pod_behind_a_reservation_has_no_room_and_may_take_the_first_new_node():
    nodes = [node(name, *[80000] * 8, rack="r") for name in ("n1", "n2")]
    members = in_group([gpu_pod(f"m{rank}", gpus=8) for rank in range(2)], "train")
    residents = [running(f"on-{name}", name, 80000) for name in ("n1", "n2")]
    cluster = settled(*nodes, *residents, *members, queue={"reserveAfter": 0})
    plan = plan_of(add(cluster, [gpu_pod("behind", 60000)]))
    assert plan.starting == []
    (option,) = plan.nodes
    for at in range(option.count):
        assert waiting(cluster)
        add(cluster, [node(f"new-{at}", *[80000] * 8, rack="r")])
    assert not waiting(cluster)


@pytest.mark.parametrize("what", ["node", "cards"])
def test_what_is_cordoned_is_to_be_uncordoned_before_anything_is_bought(what):
    def cordoned(name, size):
        if what == "node":
            return node(name, size) | {"spec": {"unschedulable": True}}
        return with_metadata(node(name, size), annotations={"hami.io/device-cordon": card_id(name, 0)})

    nodes = cordoned("large", 80000), cordoned("small", 8000), node("open", 16000)
    plan = plan_of(settled(*nodes, gpu_pod("first", 60000), gpu_pod("second", 60000)))
    assert msgspec.to_builtins(plan.uncordon) == [{"nodes": ["large"], "pods": ["default/first"]}]
    assert ([(each.like, each.count) for each in plan.nodes], plan.unhelped) == ([("large", 1)], [])


@pytest.mark.parametrize(("deadline", "is_soon"), [(600, True), (7200, False)])
def test_a_job_whose_blocker_must_end_soon_needs_no_node(deadline, is_soon):
    blocker = running("blocker", "n1", 16000, activeDeadlineSeconds=deadline, terminationGracePeriodSeconds=0)
    plan = plan_of(settled(node("n1", 16000), blocker, gpu_pod("next", 9000), queue={"reserveAfter": 3600}))
    assert [(each.by, each.pods) for each in plan.soon] == [
        (kube.format_time(600), ["default/next"])
    ] * is_soon
    assert [each.count for each in plan.nodes] == [1] * (not is_soon)


def test_a_plan_changes_nothing_in_the_engine():
    objects = [node_like("small", 0), node_like("large", 0), *random_queue(random.Random(5))]
    cluster = settled(*objects, queue={"reserveAfter": 0})
    ledger = cluster.engine.ledger

    def state():
        loads = [(each.name, each.loads.copy(), each.allocations.copy()) for each in ledger.nodes]
        reserved = [(each.key, each.waits.copy(), each.owners.copy()) for each in ledger.reservations]
        return (
            loads,
            reserved,
            ledger.columns.free_memory.tolist(),
            list(cluster.engine.job_of),
            ledger.openings,
        )

    before = state()
    assert plan_of(cluster).nodes
    assert ledger.reservations
    assert (state(), list(cluster.engine.effects)) == (before, [])


def test_moves_come_before_nodes():
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
    movable = running("web", "n1", 4000, annotations={"cardledger.io/movable": "true"})
    movable["metadata"]["ownerReferences"] = [owner]
    objects = [node("n1", 16000), node("n2", 16000), movable, running("fixed", "n2", 4000)]
    plan = plan_of(settled(*objects, gpu_pod("first", 16000), gpu_pod("second", 15000)))
    assert msgspec.to_builtins(plan.moves) == [
        {"pods": ["default/first"], "moves": [{"pod": "default/web", "from": "n1", "to": "n2"}]}
    ]
    assert [(each.count, each.pods) for each in plan.nodes] == [(1, 1)]
    assert "queue.moves" in plan.notes[0]


def test_mig_and_stock_nodes_are_shapes_too():
    pods = [gpu_pod(f"p{at}", 9000) for at in range(10)]
    plan = plan_of(settled(mig_node("mig"), stock_node("stock", 2), *pods, stockNodeSelector=STOCK))
    assert {each.like: each.count for each in plan.nodes} == {"mig": 3}
    wholes = [gpu_pod(f"p{at}", gpus=2) for at in range(3)]
    plan = plan_of(settled(stock_node("stock", 2), *wholes, stockNodeSelector=STOCK))
    assert {each.like: each.count for each in plan.nodes} == {"stock": 2}


def test_pods_that_no_node_would_help_are_listed_apart_with_their_cause():
    pods = {
        "no shape of node could hold it": [gpu_pod("huge", 99000)],
        "nodeSelector": [gpu_pod("pinned", 9000, nodeSelector={HOSTNAME: "n1"})],
        "over quota": [gpu_pod("second", 9000, namespace="capped")],
        "is not ready": in_group([gpu_pod("lonely", 9000)], "trio", size=3),
        "InvalidRequest": [gpu_pod("garbled", "plenty")],
        "gate example.com/wait": [gpu_pod("gated", 9000, schedulingGates=[{"name": "example.com/wait"}])],
    }
    cluster = settled(
        node("n1", 16000),
        running("full", "n1", 16000),
        quota(namespace="capped", memory=10000),
        gpu_pod("first", 9000, namespace="capped"),
        *(each for (each,) in pods.values()),
    )
    plan = plan_of(cluster)
    assert [(each.like, each.count, each.pods) for each in plan.nodes] == [("n1", 1, 1)]
    causes = {name.partition("/")[2]: each.cause for each in plan.unhelped for name in each.pods}
    assert len(causes) == len(pods)
    for words, (each,) in pods.items():
        assert words in causes[each["metadata"]["name"]]


def test_a_shape_that_helps_only_some_is_offered_only_where_none_helps_all():
    full = [node("l4", 8000), node("h100", card(80000, model="NVIDIA H100"))]
    full += [running("a", "l4", 8000), running("b", "h100", 80000), gpu_pod("large", 70000)]
    assert [each.like for each in plan_of(settled(*full, gpu_pod("any", 4000))).nodes] == ["h100"]
    choosy = gpu_pod("choosy", 4000, annotations={"nvidia.com/use-gputype": "L4"})
    leaves = {each.like: each.leaves for each in plan_of(settled(*full, choosy)).nodes}
    assert leaves == {"l4": ["default/large"], "h100": ["default/choosy"]}


def test_new_nodes_join_the_rack_with_room_and_do_not_inherit_a_cordon():
    nodes = [node(name, 8000, block="a", rack=name[0]) for name in ("a1", "b1", "b2")]
    members = in_group([gpu_pod(f"m{rank}", 8000) for rank in range(3)], "trio", required=RACK)
    (option,) = plan_of(settled(*nodes, *members)).nodes
    assert (option.like[0], option.count) == ("b", 1)
    cordoned, full = node("n1", 8000) | {"spec": {"unschedulable": True}}, running("full", "n1", 8000)
    assert [each.count for each in plan_of(settled(cordoned, full, gpu_pod("p", 1000))).nodes] == [1]


async def test_the_command_prints_the_plan_and_books_nothing(serve):
    site = await serve(node("n1", 8000), *(gpu_pod(f"p{at}", 6000) for at in range(3)))
    before = await site.get("nodes")
    assert (await run("plan", "--url", site.url)).splitlines() == [
        "Have room already",
        "  - default/p0",
        "",
        "Nodes to add",
        "  - 2 nodes like n1, for 2 pods: 1 x NVIDIA L4 (8000 MiB), 64 CPU and 256 GiB of memory",
    ]
    (option,) = json.loads(await run("plan", "--json", "--url", site.url))["nodes"]
    assert (option["like"], option["count"]) == ("n1", 2)
    assert await site.get("nodes") == before
    assert await run("plan", "--url", (await serve()).url) == "No pod is waiting.\n"


def test_its_copies_of_the_cluster_go_without_the_garbage_collector():
    pods = [gpu_pod(f"p{at}", 16000) for at in range(6)]
    cluster = settled(node_like("small", 0), *pods[:3], *in_group(pods[3:], "train"))
    gc.collect()
    gc.disable()
    try:
        before = sum(isinstance(each, Ledger) for each in gc.get_objects())
        assert plan_of(cluster).nodes
        assert sum(isinstance(each, Ledger) for each in gc.get_objects()) == before
    finally:
        gc.enable()
