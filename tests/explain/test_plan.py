"""`plan`, checked by adding the nodes to the engine that made it."""

import json
import os
import random

import msgspec
import pytest
from msgspec.structs import replace

from dev.fleet import STOCK, mig_node, stock_node
from dev.objects import HOSTNAME, RACK, card, gpu_pod, in_group, node
from dev.pod_rules import apart
from extender.engine.work import finish
from extender.explain.capacity.plan import make_plan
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


# In these queues, room that a pod gives up when kube-scheduler brings it saves a node.
LUCKY = {"binpack": (4, 20), "spread": (22,), "pack": (21, 83, 87, 121)}


@pytest.mark.parametrize("policy", LUCKY)
def test_the_nodes_let_all_pods_bind_and_one_fewer_does_not(policy):
    """`PLAN_QUEUES=100` tries that many queues for each policy."""
    chance, wrong, tried = random.Random(policy), [], 0
    chosen = {*range(int(os.environ.get("PLAN_QUEUES", 4))), *LUCKY[policy]}
    queues = [random_queue(chance) for _ in range(max(chosen) + 1)]
    for number in sorted(chosen):
        objects = [node_like("small", 0), node_like("large", 0), *queues[number]]
        plan = plan_of(settled(*objects, nodePolicy=policy))
        assert number not in LUCKY[policy] or "are enough in any order" in plan.notes[0]
        for option in plan.nodes:
            for count in (option.count, option.count - 1):
                new = [node_like(option.like.removesuffix("-0"), at + 1) for at in range(count)]
                left = waiting(add(settled(*objects, nodePolicy=policy), new))
                wrong += [(number, option, count, left)] * (bool(left) != (count < option.count))
            tried += 1
    print(f"{policy}: {len(wrong)} of {tried} counts are wrong")
    assert tried >= 4
    assert wrong == []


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
    cordoned = node("n1", 8000) | {"spec": {"unschedulable": True}}
    assert [each.count for each in plan_of(settled(cordoned, gpu_pod("p", 1000))).nodes] == [1]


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
