"""A group from its first member to its last, and what can happen in between."""

import pytest

from dev import records
from dev.fault_proxy import ANY_WRITE, BINDING
from dev.objects import BLOCK, GROUP_SIZE, RACK, REQUIRED_TOPOLOGY, gpu_pod, name_of, with_metadata
from dev.polling import eventually
from tests.e2e.racks import nodes_of, rack, racks_of, refused_whole, workers


async def test_nothing_binds_until_the_last_member_arrives(start):
    cluster = await start(*rack("a", 3, 16000))
    *early, last = workers("train", 3)
    await refused_whole(cluster, await cluster.submit(*early), "GroupIncomplete")
    await cluster.submit(last)
    await cluster.running(*early, last)
    await cluster.until_at_rest()


async def test_a_gated_member_holds_the_whole_group_back(start):
    cluster = await start(*rack("a", 2, 16000))
    free, gated = workers("train", 2)
    gated["spec"]["schedulingGates"] = [{"name": "example.com/wait"}]
    await cluster.submit(free, gated)
    await refused_whole(cluster, [free], "GroupIncomplete")
    await cluster.api.patch("Pod", name_of(gated), {"spec": {"schedulingGates": None}})
    await cluster.running(free, gated)


async def test_a_member_of_another_scheduler_counts_and_is_not_planned(start):
    cluster = await start(*rack("a", 2, 16000))
    *ours, theirs = workers("train", 3)
    theirs["spec"]["schedulerName"] = "another-scheduler"
    await cluster.submit(*ours, theirs)
    await cluster.running(*ours)
    await cluster.until_at_rest()
    assert nodes_of(cluster, [theirs]) == [None]


async def test_two_groups_with_room_for_one_run_in_turn(start):
    cluster = await start(*rack("a", 4, 16000))
    groups = {name: workers(name, 3) for name in ("red", "blue")}
    await cluster.submit(*(member for pair in zip(*groups.values(), strict=True) for member in pair))
    first = next(iter(await eventually(lambda: cluster.placements, "either group to start"))).split("-")[0]
    winners = await cluster.running(*groups.pop(first))
    (losers,) = groups.values()
    await refused_whole(cluster, losers)
    await cluster.delete(*winners)
    await cluster.running(*losers)


@pytest.mark.parametrize(
    ("annotations", "named"),
    [
        ({REQUIRED_TOPOLOGY: "example.com/aisle"}, "example.com/aisle"),
        ({GROUP_SIZE: "several"}, "several"),
    ],
)
async def test_a_group_that_cannot_be_read_waits_with_the_cause(start, annotations, named):
    cluster = await start(*rack("a", 2, 16000))
    members = await cluster.submit(*(with_metadata(m, annotations=annotations) for m in workers("train", 2)))
    assert named in await refused_whole(cluster, members, "GroupInvalid")


@pytest.mark.parametrize(
    ("annotations", "named"), [({REQUIRED_TOPOLOGY: BLOCK}, [BLOCK, RACK]), ({GROUP_SIZE: "17"}, ["17"])]
)
async def test_members_that_disagree_wait_with_the_cause(start, annotations, named):
    cluster = await start(*rack("a", 2, 16000))
    first, second = workers("train", 2)
    members = await cluster.submit(first, with_metadata(second, annotations=annotations))
    message = await refused_whole(cluster, members, "GroupInvalid")
    assert [each for each in named if each not in message] == []


async def test_a_replacement_joins_the_bound_members_and_the_succeeded_still_count(start):
    cluster = await start(*rack("a", 3, 16000))
    members = workers("train", 3)
    done, lost, _ = await cluster.run(*members)
    await cluster.add_nodes(*rack("b", 1, 16000))
    await cluster.kubelet.end(done, "Succeeded")
    await cluster.delete(lost)
    await cluster.gone(lost)
    await cluster.run(members[1])
    assert racks_of(cluster, members) == {"a"}


async def test_a_replacement_with_no_room_beside_its_group_gets_a_warning(start):
    cluster = await start(*rack("a", 2, 16000))
    members = workers("train", 2)
    await cluster.run(*members)
    await cluster.add_nodes(*rack("b", 2, 16000))
    await cluster.api.delete("Node", cluster.placements["train-1"])
    await cluster.delete("train-1")
    await cluster.gone("train-1")
    (replacement,) = await cluster.submit(members[1])
    assert (await cluster.event(replacement, "GroupStranded"))["type"] == "Warning"
    assert nodes_of(cluster, [replacement]) == [None]
    await cluster.add_nodes(*rack("a", 1, 16000, first=3))
    assert await cluster.bound(replacement) == "a3"


async def test_after_a_crash_the_rest_have_first_claim_on_their_rack(start):
    cluster = await start(*rack("a", 2, 16000, 16000))
    for name in ("a1", "a2"):
        cluster.kubelet.stall(name)
    members = await cluster.submit(*workers("train", 4))
    await eventually(lambda: len(cluster.placements) == 2, "one member on each node")
    cluster.service.kill()
    for name in ("a1", "a2"):
        cluster.kubelet.resume(name)
    await cluster.service.start()
    await cluster.submit(gpu_pod("newcomer", nodeSelector={RACK: "a"}))
    await cluster.add_nodes(*rack("b", 1, 16000, 16000))

    await cluster.running(*members)
    assert racks_of(cluster, members) == {"a"}
    await cluster.refused("newcomer", "CardInsufficientMemory")
    await cluster.until_at_rest()


async def test_a_bind_that_fails_once_leaves_each_member_counted_once(start, proxy):
    cluster = await start(*rack("a", 2, 16000), through=proxy)
    fault = proxy.fail(BINDING, 403)
    await cluster.run(*workers("train", 4, 8000))
    await cluster.until_at_rest()
    assert fault.struck == 1
    assert [await cluster.service.used_memory(name) for name in ("a1", "a2")] == [[16000], [16000]]


async def test_a_member_whose_planned_node_is_tainted_takes_another_in_the_rack(start, proxy):
    cluster = await start(*rack("a", 3, 16000), *rack("b", 4, 16000), through=proxy)
    first, last = workers("train", 2)
    await cluster.submit(first)
    await cluster.refused(first, "GroupIncomplete")
    # With every write held back, nothing wakes the first member before the taint is there.
    writes = proxy.hold(ANY_WRITE, times=100)
    await cluster.submit(last)

    async def planned_node():
        return {hold["pod"]: hold["node"] for hold in await cluster.service.holds()}.get("train-0")

    planned = await eventually(planned_node)
    await cluster.api.patch(
        "Node", planned, {"spec": {"taints": [{"key": "broken", "effect": "NoSchedule"}]}}
    )
    writes.release()

    members = await cluster.running(first, last)
    assert records.node_of(members[0]) != planned
    assert racks_of(cluster, members) == {"a"}
    await cluster.until_at_rest()
