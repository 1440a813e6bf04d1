"""Where a group fits, counted on real cards and with each member deducted in turn."""

import pytest

from dev.objects import (
    BLOCK,
    HOSTNAME,
    RACK,
    already_bound,
    card,
    container,
    gpu_pod,
    in_group,
    node,
    pod,
    with_metadata,
)
from tests.e2e.racks import nodes_of, rack, racks_of, refused_whole, workers

# What one node has, and what takes all of it.
SCARCE = {
    "cpu": ({"cpu": 4}, [16000], {"cpu": 4}),
    "card memory": ({}, [16000], {"gpumem": 16000}),
    "cores": ({}, [16000], {"cores": 60}),
    # The second card lifts the node's allocatable GPUs, so only the count per card can refuse.
    "slots": ({}, [card(16000, slots=1), card(100)], {}),
}


async def test_a_node_with_no_pod_slot_left_holds_no_member(start):
    cluster = await start(
        *rack("a", 1, 16000, cpu=100, pods=1), *rack("a", 1, 16000, cpu=100, pods=1, first=2)
    )
    await cluster.run_already(already_bound(pod("resident"), "a1"))
    members = await cluster.submit(*workers("train", 2, 1000))
    assert "NodeNoPodSlot" in await refused_whole(cluster, members)
    await cluster.delete("resident")
    await cluster.running(*members)
    assert sorted(nodes_of(cluster, members)) == ["a1", "a2"]


@pytest.mark.parametrize("scarce", SCARCE)
@pytest.mark.parametrize("levels", [[BLOCK, RACK, HOSTNAME], [BLOCK, RACK]], ids=["hostname", "no hostname"])
async def test_two_pod_sets_that_each_fit_alone_do_not_fit_together(start, levels, scarce):
    node_fields, cards, request = SCARCE[scarce]
    cluster = await start(*rack("a", 1, *cards, **node_fields), settings={"topologyLevels": levels})

    def pod_set(role):
        return gpu_pod(role, **{"gpumem": 1000, **request}, annotations={"kueue.x-k8s.io/role-hash": role})

    await cluster.run(*in_group([pod_set("alone")], "one-set", required=RACK))
    await cluster.delete("alone")
    await cluster.gone("alone")
    await cluster.until_at_rest()
    members = await cluster.submit(*in_group([pod_set("left"), pod_set("right")], "two-sets", required=RACK))
    await refused_whole(cluster, members)
    await cluster.add_nodes(*rack("a", 1, *cards, first=2, **node_fields))
    await cluster.running(*members)
    assert sorted(nodes_of(cluster, members)) == ["a1", "a2"]


async def test_a_member_that_requests_zero_is_placed_on_a_node_without_the_resource(start):
    cluster = await start(*rack("a", 1, 16000, pods=1), *rack("a", 1, first=2))
    leader = pod("leader", container(gpus=0, cpu=0, memory=0))
    leader["spec"]["containers"][0]["resources"]["limits"]["example.com/fabric"] = "0"
    members = await cluster.run(*in_group([leader, gpu_pod("worker")], "train", required=RACK))
    assert nodes_of(cluster, members) == ["a2", "a1"]


async def test_room_is_counted_card_by_card_and_not_by_node_totals(start):
    cluster = await start(*rack("a", 1, *[10240] * 4))
    members = await cluster.submit(*workers("train", 2, 16000))
    assert "CardInsufficientMemory" in await refused_whole(cluster, members)
    await cluster.add_nodes(*rack("b", 1, 16384, 16384))
    await cluster.running(*members)
    assert nodes_of(cluster, members) == ["b1", "b1"]


async def test_a_group_of_four_with_room_for_three_holds_nothing(start):
    cluster = await start(*rack("a", 3, 16000))
    members = await cluster.submit(*workers("train", 4))
    assert "3 of 4" in await refused_whole(cluster, members)
    await cluster.run(*(gpu_pod(f"single-{i}") for i in range(3)))


async def test_whole_node_pods_go_to_the_rack_that_takes_both(start):
    cluster = await start(*rack("a", 2, 16000, 16000), *rack("b", 2, 16000, 16000))
    await cluster.run_already(already_bound(gpu_pod("resident", 100), "a1", (0, 100, 0)))
    members = await cluster.run(*workers("train", 2, gpus=2))
    assert racks_of(cluster, members) == {"b"}


async def test_the_tightest_rack_is_chosen_and_ranks_follow_the_nodes(start):
    cluster = await start(
        *rack("a", 5, 16000, 16000), *rack("b", 3, 16000, 16000), *rack("c", 2, 16000, 16000)
    )
    members = await cluster.run(*workers("train", 6))
    assert nodes_of(cluster, members) == ["b1", "b1", "b2", "b2", "b3", "b3"]


async def test_a_rack_is_its_whole_label_path_and_follows_label_changes(start):
    cluster = await start(*rack("r", 1, 16000, block="east"), *rack("r", 1, 16000, block="west", first=2))
    members = await cluster.submit(*workers("train", 2))
    await refused_whole(cluster, members)
    await cluster.api.patch("Node", "r2", {"metadata": {"labels": {BLOCK: "east"}}})
    await cluster.running(*members)


async def test_a_preferred_rack_widens_to_the_block(start):
    cluster = await start(*rack("a", 2, 16000), *rack("b", 1, 16000), *rack("c", 2, 16000, block="west"))
    members = await cluster.run(*workers("train", 3, required=None, preferred=RACK))
    assert racks_of(cluster, members) == {"a", "b"}


async def test_a_group_with_no_topology_goes_anywhere(start):
    cluster = await start(*rack("a", 1, 16000), *rack("b", 1, 16000, block="west"))
    members = await cluster.run(*workers("train", 2, required=None))
    assert racks_of(cluster, members) == {"a", "b"}


async def test_each_slice_stays_in_one_rack(start):
    cluster = await start(*rack("a", 3, 16000), *rack("b", 1, 16000), *rack("c", 2, 16000))
    slices = {"kueue.x-k8s.io/podset-slice-required-topology": RACK, "kueue.x-k8s.io/podset-slice-size": "2"}
    members = await cluster.run(*workers("train", 4, required=BLOCK, annotations=slices))
    assert sorted(sorted(racks_of(cluster, pair)) for pair in (members[:2], members[2:])) == [["a"], ["c"]]


async def test_a_leader_with_no_gpu_and_no_annotation_follows_its_workers(start):
    cluster = await start(*rack("a", 3), *rack("b", 2, 16000))
    (leader,) = in_group([pod("leader", container(cpu=2))], "train", size=3)
    ranked_last = with_metadata(leader, labels={"kueue.x-k8s.io/pod-group-pod-index": "2"})
    members = await cluster.run(ranked_last, *workers("train", 2, size=3))
    assert racks_of(cluster, members) == {"b"}


async def test_members_are_planned_only_on_nodes_that_kube_scheduler_offers(start):
    reserved = node("a2", 16000, block="east", rack="a", taints=[{"key": "reserved", "effect": "NoSchedule"}])
    cluster = await start(*rack("a", 1, 16000), reserved, *rack("b", 3, 16000))
    members = await cluster.run(*workers("train", 2))
    assert racks_of(cluster, members) == {"b"}


def with_host_port(members):
    for member in members:
        member["spec"]["containers"][0]["ports"] = [{"containerPort": 9000, "hostPort": 9000}]
    return members


def with_anti_affinity(members):
    term = {"labelSelector": {"matchLabels": {"app": "train"}}, "topologyKey": HOSTNAME}
    for member in members:
        member["metadata"]["labels"]["app"] = "train"
        member["spec"]["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        }
    return members


@pytest.mark.parametrize("keep_apart", [with_host_port, with_anti_affinity])
async def test_members_that_cannot_share_a_node_are_planned_apart(start, keep_apart):
    cluster = await start(*rack("a", 1, 16000, 16000))
    members = await cluster.submit(*keep_apart(workers("train", 2)))
    await refused_whole(cluster, members)
    await cluster.add_nodes(*rack("b", 2, 16000, 16000))
    await cluster.running(*members)
    assert sorted(nodes_of(cluster, members)) == ["b1", "b2"]
