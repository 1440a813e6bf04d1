"""Where the planner puts a group, and what it says when it cannot."""

import pytest

from dev.objects import CARD_POLICY, RACK, card, container, gpu_pod, node, pod
from extender.model.group import Slices
from extender.placement.groups.check import RunningQuota, unfit_members
from tests.unit.gangs import (
    ANYWHERE,
    IN_BLOCK,
    LEVELS,
    NEAR_RACK,
    alike,
    cluster,
    gang_of,
    plan,
    planner_for,
    shares,
)
from tests.unit.ledgers import add, quota, running, worded


def host(name, *cards, block="east", **fields):
    """`a1` stands in rack `a`."""
    return node(name, *cards, block=block, rack=name[0], **fields)


def cpu_pods(count):
    return [pod(f"worker-{rank}", container(cpu=1)) for rank in range(count)]


@pytest.mark.parametrize(("topology", "expected"), [(IN_BLOCK, [3, 3, 0, 1]), (ANYWHERE, [3, 1, 2, 1])])
@pytest.mark.parametrize(
    "names", [("a1", "a2", "a3", "a4"), ("a1", "b1", "c1", "d1")], ids=["nodes", "racks"]
)
def test_seven_pods_are_dealt_as_in_kueue(names, topology, expected):
    ledger = cluster(*(host(name, cpu=room) for name, room in zip(names, (3, 3, 2, 1), strict=True)))
    assert shares(plan(ledger, cpu_pods(7), topology), *names) == expected


def test_unconstrained_takes_the_smallest_node_that_holds_everything():
    ledger = cluster(host("a1", cpu=1), host("a2", cpu=9), host("b1", cpu=4))
    assert plan(ledger, cpu_pods(3), ANYWHERE) == ["b1"] * 3


def test_the_nodes_of_all_chosen_racks_are_pooled():
    ledger = cluster(host("a1", cpu=3), host("a2", cpu=1), host("a3", cpu=1), host("b1", cpu=3))
    assert shares(plan(ledger, cpu_pods(6), IN_BLOCK), "a1", "a2", "a3", "b1") == [3, 0, 0, 3]


def test_the_tightest_rack_is_taken_and_ranks_follow_the_nodes():
    racks = {"a": 4, "b": 2, "c": 1}
    ledger = cluster(
        *(host(f"{rack}{i}", 16000, 16000) for rack, size in racks.items() for i in range(size, 0, -1))
    )
    assert plan(ledger, alike(4)) == ["b1", "b1", "b2", "b2"]


def test_a_preferred_rack_widens_to_the_block_and_then_to_the_cluster():
    ledger = cluster(host("a1", cpu=2), host("b1", cpu=1), host("c1", cpu=2, block="west"))
    assert set(plan(ledger, cpu_pods(3), NEAR_RACK)) == {"a1", "b1"}
    assert set(plan(ledger, cpu_pods(5), NEAR_RACK)) == {"a1", "b1", "c1"}


def test_a_node_without_the_labels_takes_only_unconstrained_groups():
    ledger = cluster(node("bare", 16000))
    assert plan(ledger, alike(1), ANYWHERE) == ["bare"]
    assert "NodeTopologyLabelMissing" in plan(ledger, alike(1), NEAR_RACK)


def test_room_is_counted_card_by_card():
    ledger = cluster(host("a1", *[10240] * 4))
    assert plan(ledger, alike(2, 16000)) == (
        f"GroupNotFit: 0 of 2 pods fit in {RACK} east/a, the roomiest; "
        "then CardInsufficientMemory on 1 of 1 nodes"
    )
    add(ledger, host("b1", 16384, 16384), settings=LEVELS)
    assert plan(ledger, alike(2, 16000)) == ["b1", "b1"]


def test_the_card_policy_gives_way_where_it_would_strand_a_member():
    ledger = cluster(host("a1", 16000, 16000, 16000))
    assert plan(ledger, alike(3, 8000, gpus=2, annotations={CARD_POLICY: "binpack"})) == ["a1"] * 3


def test_a_short_last_slice_can_rearrange_the_cards_of_the_whole_ones():
    ledger = cluster(host("a1", 16000, 16000, 16000))
    pods = alike(3, 8000, gpus=2, annotations={CARD_POLICY: "binpack"})
    assert plan(ledger, pods, IN_BLOCK, slices=Slices(1, 2)) == ["a1"] * 3


def test_the_refusal_counts_what_fits_in_the_roomiest_rack_and_names_what_ran_out():
    ledger = cluster(host("a1", 16000), host("b1", 16000, 16000, cpu=1), host("b2", 16000))
    refusal = plan(ledger, alike(4, cpu=1))
    assert f"2 of 4 pods fit in {RACK} east/b" in refusal
    assert "CardInsufficientMemory on 1 of 2 nodes, NodeInsufficientResource (cpu) on 1 of 2 nodes" in refusal


def test_each_member_is_planned_only_where_it_was_offered():
    ledger = cluster(host("a1", 16000), host("a2", 16000), host("a3", 16000))
    offers = {0: ["a1", "a2"], 1: ["a2", "a3"], 2: ["a1"]}
    assert plan(ledger, alike(3), offers=offers) == ["a2", "a3", "a1"]
    assert "not offered by kube-scheduler" in plan(ledger, alike(3), offers={**offers, 1: ["a2"]})


def test_a_leader_stays_near_its_workers_when_the_domain_is_wide():
    ledger = cluster(host("a1", cpu=2), host("b1", 16000, 16000), host("c1", cpu=2))
    assert plan(ledger, [pod("leader", container(cpu=2)), *alike(2)], IN_BLOCK) == ["b1"] * 3


def test_anti_affinity_on_a_wider_label_allows_one_member_for_each_value():
    term = {"labelSelector": {"matchLabels": {"app": "train"}}, "topologyKey": RACK}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    ledger = cluster(host("a1", 16000), host("a2", 16000), host("b1", 16000))
    pods = alike(3, 1000, labels={"app": "train"}, affinity=apart)
    assert plan(ledger, pods[:2], IN_BLOCK) == ["a1", "b1"]
    assert "GroupMemberConflict" in plan(ledger, pods, IN_BLOCK)


def test_slices_are_whole_even_where_single_seats_would_add_up():
    ledger = cluster(host("a1", cpu=3), host("b1", cpu=1), host("c1", cpu=2))
    assert plan(ledger, cpu_pods(4), IN_BLOCK, slices=Slices(1, 2)) == ["a1", "a1", "c1", "c1"]
    assert f"but not in slices of 2 per {RACK}" in plan(ledger, cpu_pods(6), IN_BLOCK, slices=Slices(1, 2))


def test_the_rest_join_the_bound_members_and_their_slice():
    ledger = cluster(host("a1", cpu=1), host("b1", cpu=4), host("c1", cpu=2))
    assert plan(ledger, cpu_pods(2), bound=["b1"]) == ["b1", "b1"]
    assert "2 of 3 pods fit" in plan(ledger, cpu_pods(2), bound=["a1"])
    assert plan(ledger, cpu_pods(3), IN_BLOCK, slices=Slices(1, 2), bound=["a1"]) == ["a1", "c1", "c1"]


def test_a_group_counts_whole_against_a_quota():
    ledger = cluster(host("a1", 16000, 16000), quota(memory=10000), running("earlier", "a1", 1000))
    assert plan(ledger, alike(3, 3000)) == ["a1"] * 3
    assert plan(ledger, alike(4, 3000)).endswith("used 1000, asked 12000, limit 10000")


def test_a_share_goes_to_the_rack_whose_cards_keep_it_within_the_quota():
    ledger = cluster(host("a1", 80000), host("b1", 16000, 16000), quota(memory=16000))
    assert plan(ledger, alike(2, percent=50)) == ["b1", "b1"]


def final_check(ledger, *pods):
    """Plans each pod alone, as if the others were not there, and checks the plans as one."""
    allocations = [planner_for(ledger, gang_of(ledger, [each])).plan()[0] for each in pods]
    return lambda: worded(
        unfit_members(ledger, gang_of(ledger, pods).members, allocations, RunningQuota(ledger.usage))
    )


@pytest.mark.parametrize(
    ("scarce", "asked", "reason"),
    [
        (host("a1", 16000, cpu=4), {"gpumem": 1000, "cpu": 4}, "NodeInsufficientResource: cpu"),
        (host("a1", 16000, cpu=100, pods=1), {"gpumem": 1000}, "NodeNoPodSlot"),
        (host("a1", 16000), {"gpumem": 9000}, "1/1 CardInsufficientMemory"),
        (host("a1", 16000), {"gpumem": 1000, "cores": 60}, "1/1 CardInsufficientCore"),
        (host("a1", card(16000, slots=1), card(100)), {"gpumem": 1000}, "1/2 CardTimeSlicingExhausted"),
    ],
)
def test_the_final_check_deducts_each_member_in_turn(scarce, asked, reason):
    ledger, pods = cluster(scarce), [gpu_pod("left", **asked), gpu_pod("right", **asked)]
    assert final_check(ledger, *pods)() == {"default/right": reason}
    assert "1 of 2 pods fit" in plan(ledger, pods)


def test_the_final_check_sees_a_pod_slot_taken_since_the_plan():
    ledger = cluster(host("a1", 16000, cpu=100, pods=1))
    check = final_check(ledger, gpu_pod("member", 1000))
    assert check() == {}
    add(ledger, running("squatter", "a1", 1))
    assert check() == {"default/member": "NodeNoPodSlot"}


def test_the_final_check_counts_cards_and_not_node_totals():
    ledger = cluster(host("a1", 16384, 16384))
    check = final_check(ledger, gpu_pod("member", 16000))
    add(ledger, host("a1", *[10240] * 4), settings=LEVELS)
    assert check() == {"default/member": "1/4 CardInsufficientMemory"}


def test_a_request_of_zero_passes_on_a_node_without_the_resource():
    idle = pod("idle", container(gpus=0, cpu=0))
    idle["spec"]["containers"][0]["resources"]["limits"]["example.com/fabric"] = "0"
    assert final_check(cluster(host("a1", cpu=0)), idle)() == {}
