"""MIG instances: which profile, where, and what is written for the plugin."""

import json

import pytest

from dev.fleet import MIG_ALLOCATIONS, MODE, mig_card, mig_node, with_instance
from dev.objects import (
    CARD_POLICY,
    already_bound,
    card,
    container,
    gpu_pod,
    node,
    pod,
    with_metadata,
)
from extender.devices.hami.booking import binding_annotations
from extender.model.settings import Settings
from extender.placement.fit import allocation_refusal, card_names, fit, named_grants
from loadtest import mig_placement
from tests.unit.ledgers import bound_allocation, decoded, hold, judge, ledger_of, placer_of, quota, request_of

ONE, TWO = mig_node("m"), mig_node("m", mig_card(), mig_card())
SMALL, MEDIUM, LARGE, WHOLE = (container(gpus=1, gpumem=mib) for mib in (4000, 9000, 19000, 40000))


def named(template, name, **fields):
    return template | {"name": name} | fields


def resident(profile, start, card_index=0):
    return with_instance(gpu_pod(f"r{start}-{card_index}", 1000), "m", profile, start, card_index)


def given(asking, *objects):
    """The refusal, or each container's instances as `card:profile@start`."""
    allocation = hold(placer_of(*objects), asking, "m")
    if isinstance(allocation, str):
        return allocation
    return [[f"{use.uuid[-1]}:{use.instances[0]}" for use in grant.cards] for grant in allocation.grants]


@pytest.mark.parametrize(
    ("asks", "expected"),
    [
        ({"gpumem": 4864}, "1g.5gb"),
        ({"gpumem": 4865}, "2g.10gb"),
        ({"gpumem": 4000, "cores": 15}, "1g.5gb"),
        ({"gpumem": 4000, "cores": 30}, "3g.20gb"),
        ({"gpumem": 4000, "cores": 50}, "7g.40gb"),
        ({"percent": 20}, "2g.10gb"),
        ({}, "7g.40gb"),
        ({"percent": 100, "cores": 100}, "7g.40gb"),
    ],
)
def test_the_smallest_profile_that_has_the_memory_and_the_cores(asks, expected):
    assert given(gpu_pod("p", **asks), ONE)[0][0].startswith(f"0:{expected}@")


@pytest.mark.parametrize(
    ("asking", "objects", "refusal"),
    [
        (gpu_pod("p", 40193), [ONE], "1/1 CardInsufficientMemory"),
        (gpu_pod("p"), [mig_node("m", mig_card("1g.5gb", "3g.20gb"))], "1/1 CardInsufficientMemory"),
        (gpu_pod("p", 1, cores=50), [mig_node("m", mig_card("1g.5gb"))], "1/1 CardInsufficientCore"),
        (
            gpu_pod("p", 19000),
            [ONE, resident("1g.5gb", 0), resident("1g.5gb", 6)],
            "1/1 CardMigTopologyInfeasible",
        ),
        (gpu_pod("p", 4000, gpus=8), [ONE], "1/1 AllocatedCardsInsufficientRequest"),
        (pod("p", WHOLE, named(SMALL, "b")), [ONE], "1/1 CardMigTopologyInfeasible"),
        (gpu_pod("p", 1, annotations={MODE: "hami-core"}), [ONE], "1/1 CardTypeMismatch"),
        (gpu_pod("p", 1, annotations={MODE: "mig"}), [node("m", 16000)], "1/1 CardTypeMismatch"),
        (
            gpu_pod("p", 1, annotations={CARD_POLICY: "mutex"}),
            [ONE, resident("1g.5gb", 6)],
            "1/1 ExclusiveDeviceAllocateConflict",
        ),
        (gpu_pod("p", 1), [mig_node("m", mig_card(healthy=False))], "1/1 CardNotHealth"),
    ],
)
def test_refusals(asking, objects, refusal):
    assert given(asking, *objects) == refusal


def test_a_small_and_a_medium_instance_leave_room_for_a_large_one():
    placer = placer_of(ONE)
    allocations = [hold(placer, pod(f"p{at}", each), "m") for at, each in enumerate((SMALL, MEDIUM, LARGE))]
    assert [str(allocation.uses[0].instances[0]) for allocation in allocations] == [
        "1g.5gb@6",
        "2g.10gb@4",
        "3g.20gb@0",
    ]


def test_an_empty_card_is_kept_whole_whatever_the_card_policy():
    assert given(pod("p", SMALL), TWO, resident("3g.20gb", 0, 1)) == [["1:1g.5gb@6"]]


def test_seven_small_instances_fill_a_card_though_their_cores_pass_100():
    assert sorted(given(gpu_pod("p", 4000, gpus=7), ONE)[0]) == [f"0:1g.5gb@{start}" for start in range(7)]


def test_a_pods_containers_are_placed_together():
    asking = pod(
        "p", named(SMALL, "a"), named(MEDIUM, "b"), named(MEDIUM, "c"), named(SMALL, "d"), named(SMALL, "e")
    )
    assert len({each for (each,) in given(asking, ONE)}) == 5


def test_an_init_container_has_an_app_containers_instance_or_a_disjoint_one():
    assert given(pod("p", WHOLE, init=[named(SMALL, "i")]), ONE) == [["0:7g.40gb@0"]] * 2
    assert given(pod("p", SMALL, init=[named(LARGE, "i")]), ONE) == [["0:3g.20gb@0"], ["0:1g.5gb@6"]]
    sidecar = named(SMALL, "s", restartPolicy="Always")
    assert given(pod("p", init=[sidecar, named(SMALL, "i")]), ONE) == [["0:1g.5gb@6"], ["0:1g.5gb@4"]]


def bound_by_us(asking, *objects):
    allocation = hold(placer_of(*objects), asking, "m")
    written = binding_annotations(decoded(asking), "m", allocation.grants, 0)
    return allocation, with_metadata(
        asking | {"spec": asking["spec"] | {"nodeName": "m"}}, annotations=written
    )


def test_what_is_written_for_the_plugin():
    _, bound = bound_by_us(pod("p", container(gpus=2, gpumem=4000), init=[container("cpu")]), ONE)
    annotations = bound["metadata"]["annotations"]
    assert (
        annotations["hami.io/vgpu-devices-to-allocate"] == ";GPU-m-0,NVIDIA,4864,15:GPU-m-0,NVIDIA,4864,15:;"
    )
    assert json.loads(annotations[MIG_ALLOCATIONS]) == [
        {
            "containerIndex": 1,
            "deviceIndex": index,
            "gpuUUID": "GPU-m-0",
            "profile": "1g.5gb",
            "placement": {"start": start, "size": 1},
        }
        for index, start in enumerate((6, 4))
    ]


def test_a_restart_reads_the_instances_back_and_keeps_an_ended_init_containers():
    allocation, bound = bound_by_us(pod("p", SMALL, init=[named(LARGE, "i")]), ONE)
    bound["status"] = {"initContainerStatuses": [{"name": "i", "state": {"terminated": {"exitCode": 0}}}]}
    assert (bound_allocation(bound).grants, bound_allocation(bound).uses) == (
        allocation.grants,
        allocation.uses,
    )
    assert allocation.uses[0].memory == 19968 + 4864
    # An earlier run's manifest is applied again.
    stale = resident("1g.5gb", 0)["metadata"]["annotations"][MIG_ALLOCATIONS]
    assert (
        bound_allocation(with_metadata(bound, annotations={MIG_ALLOCATIONS: stale})).uses == allocation.uses
    )


def test_the_older_form_is_refused_with_the_upgrade_and_its_pods_count():
    old = already_bound(gpu_pod("old", 4000), "m", (0, 4864, 0))
    old["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"] = "GPU-m-0[0-3],NVIDIA,4864,0:;"
    before = node("m", card(40960, mode="mig"))
    assert "upgrade its plugin to 2.10" in given(gpu_pod("p", 1), before, old)
    assert ledger_of(before, old).node("m").loads[0].memory == 4864
    # After the upgrade nothing says where its instance is.
    assert given(gpu_pod("p", 1), TWO, old) == [["1:1g.5gb@6"]]


def test_quota_counts_the_profile_and_not_the_request():
    assert given(gpu_pod("p", 4000), ONE, quota(memory=4500)).endswith("used 0, asked 4864, limit 4500")
    assert given(gpu_pod("p", 4000), ONE, quota(cores=14)).endswith("used 0, asked 15, limit 14")
    assert judge(placer_of(ONE, quota(memory=40192)), gpu_pod("p")).passed == ["m"]


def test_held_instances_are_checked_again():
    asking = pod("p", LARGE)
    allocation, request = hold(placer_of(ONE), asking, "m"), request_of(asking)
    assert allocation_refusal(ledger_of(ONE, resident("1g.5gb", 0)).node("m"), request, allocation) is None
    taken = ledger_of(ONE, resident("1g.5gb", 5)).node("m")
    assert str(allocation_refusal(taken, request, allocation)) == "1/1 CardMigTopologyInfeasible"


@pytest.mark.parametrize(
    "names",
    [
        [["GPU-m-0[7g.40gb@0]"], ["GPU-m-0[1g.5gb@6]"]],
        [["GPU-m-0[1g.5gb@6]"], ["GPU-m-0[1g.5gb@6]"]],
        [["GPU-m-0[2g.10gb@0]"], ["GPU-m-0[1g.5gb@6]"]],
        [["GPU-m-0[1g.5gb@7]"], ["GPU-m-0[1g.5gb@6]"]],
        [["GPU-m-0"], ["GPU-m-0"]],
        [["GPU-m-0[1g.5gb@6]"]],
    ],
)
def test_an_edited_reservation_gets_no_instances_but_the_pods_own(names):
    state, request = ledger_of(ONE).node("m"), request_of(pod("p", SMALL, named(SMALL, "b")), Settings())
    assert named_grants(state, request, card_names(grants := fit(state, request))) == grants
    assert named_grants(state, request, names) is None


@pytest.mark.long
@pytest.mark.parametrize(("cards", "churn"), [(1, 0), (2, 0)])
def test_the_rule_places_more_than_hamis_and_no_more_than_is_possible(cards, churn):
    sequences = [mig_placement.sequence(seed, churn) for seed in range(40)]
    spread, binpack, ours, best = (
        [rule(each, cards) for each in sequences] for rule in mig_placement.RULES.values()
    )
    assert sum(ours) > max(sum(spread), sum(binpack))
    assert all(own <= most for own, most in zip(ours, best, strict=True))


@pytest.mark.parametrize(("count", "gpumem"), [(16, 9000), (32, 4000)])
def test_a_pod_that_needs_every_slice_of_a_large_node_gets_them(count, gpumem):
    asking = pod("p", container(gpus=8, gpumem=19000), container("b", gpus=count, gpumem=gpumem))
    assert list(map(len, given(asking, mig_node("m", *[mig_card()] * 8)))) == [8, count]
