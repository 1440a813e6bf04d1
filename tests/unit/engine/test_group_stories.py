"""Groups through their whole life, in simulated time."""

import pytest

from dev.objects import (
    GROUP_NAME,
    RACK,
    REQUIRED_TOPOLOGY,
    container,
    gpu_pod,
    manifest,
    name_of,
    node,
    pod,
    with_metadata,
)
from tests.e2e.racks import rack, workers
from tests.unit.scheduling import resident, told

LWS = "leaderworkerset.sigs.k8s.io/"


def racks_of(story, members):
    return {name and name[0] for name in story.nodes_of(members)}


def renamed(members, prefix):
    return [each | {"metadata": each["metadata"] | {"name": prefix + name_of(each)}} for each in members]


def job(parallelism, completions=None, **status):
    spec = {"parallelism": parallelism, "completions": completions}
    built = manifest("batch/v1", "Job", "train", "default", spec=spec, status=status)
    built["metadata"]["uid"] = "job"
    return built


def job_pods(*indexes):
    members = [gpu_pod(f"train-{index}", annotations={REQUIRED_TOPOLOGY: RACK}) for index in indexes]
    for member in members:
        member["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "train", "uid": "job"}]
    return members


def replica_member(index, size, *, gpus=1, required=RACK):
    labels = {f"{LWS}name": "serve", f"{LWS}group-index": "0", f"{LWS}worker-index": str(index)}
    annotations = {f"{LWS}size": str(size)} | ({REQUIRED_TOPOLOGY: required} if required else {})
    return pod(f"serve-{index}", container(gpus=gpus), labels=labels, annotations=annotations)


async def planned_but_unbound(story, members):
    """Every member has a hold, and kube-scheduler comes no more."""
    story.scheduler.paused = True
    await story.add(*members, wait=0.1)
    for member in members:
        story.filter(name_of(member))
    assert story.holds.keys() == set(map(name_of, members))


@told
async def test_a_group_that_reuses_a_finished_groups_name_binds_whole(story):
    await story.start(*rack("a", 1, 16000), *rack("b", 2, 16000))
    await story.add(*workers("train", 2))
    story.succeed("train-0", "train-1")
    first, second = again = renamed(workers("train", 2), "again-")
    await story.add(first, wait=20)
    assert (story.placements, story.holds) == ({}, {})
    await story.add(second)
    assert racks_of(story, again) == {"b"}


@told
async def test_a_jobs_second_wave_is_placed_together(story):
    await story.start(*rack("a", 1, 16000), *rack("b", 3, 16000), job(3, 5))
    await story.add(*job_pods(0, 1, 2))
    story.succeed("train-0", "train-1", "train-2")
    await story.add(*job_pods(3), wait=1)
    await story.add(*job_pods(4), wait=3)
    assert racks_of(story, job_pods(3, 4)) == {"b"}


@pytest.mark.parametrize(
    "status", [{"succeeded": 3}, {"failedIndexes": "0,1-2"}], ids=["succeeded", "failed"]
)
@told
async def test_a_job_whose_finished_pods_were_deleted_still_runs_its_last(story, status):
    await story.start(*rack("a", 1, 16000), job(3, 4, **status))
    await story.add(*job_pods(3))
    assert story.placements == {"train-3": "a1"}


@told
async def test_a_job_that_is_shrunk_to_what_fits_runs(story):
    await story.start(*rack("a", 2, 16000), job(3))
    await story.add(*job_pods(0, 1, 2))
    assert story.placements == {}
    story.delete("train-2")
    await story.add(job(2))
    assert racks_of(story, job_pods(0, 1)) == {"a"}


@told
async def test_members_that_a_shrunk_job_no_longer_has_places_for_lose_their_holds(story):
    await story.start(*rack("a", 3, 16000), job(3))
    await planned_but_unbound(story, job_pods(0, 1, 2))
    await story.add(job(2), wait=1)
    assert len(story.holds) == 2


@told
async def test_a_gated_surplus_member_does_not_hold_the_others_back(story):
    await story.start(*rack("a", 3, 16000))
    gated, *others = workers("train", 3, size=2)
    gated["spec"]["schedulingGates"] = [{"name": "example.com/wait"}]
    await story.add(gated, *others)
    assert racks_of(story, others) == {"a"}


@told
async def test_surplus_members_follow_one_by_one_and_strand_nobody(story):
    await story.start(*rack("a", 3, 16000))
    await story.add(*workers("train", 4, size=2), wait=8)
    assert (len(story.placements), story.holds, story.events("GroupStranded")) == (3, {}, {})


@told
async def test_a_pod_that_leaves_its_group_keeps_no_hold(story):
    await story.start(*rack("a", 2, 16000))
    await planned_but_unbound(story, workers("train", 2))
    story.cluster.change("train-0", {"metadata": {"labels": {GROUP_NAME: None}}})
    await story.wait(1)
    assert story.holds == {}


@told
async def test_holds_end_when_no_member_binds_and_the_group_starts_over(story):
    await story.start(*rack("a", 2, 16000))
    await planned_but_unbound(story, members := workers("train", 2))
    await story.wait(story.settings.timeouts.group + 1)
    assert story.holds == {}
    story.scheduler.paused = False
    await story.wait(4)
    assert racks_of(story, members) == {"a"}


@told
async def test_members_of_two_served_scheduler_names_stay_in_one_rack(story):
    await story.start(*rack("a", 2, 16000), extra_scheduler_names=("old-name",))
    first, second = workers("train", 2)
    first["spec"]["schedulerName"] = "old-name"
    await story.add(first, second, *rack("b", 1, 16000, first=3))
    story.delete("train-1")
    await story.add(*rack("a", 2, 16000, first=3), second)
    assert racks_of(story, [first, second]) == {"a"}


@told
async def test_a_call_about_the_nominated_node_alone_leaves_the_plan_as_it_is(story):
    await story.start(*rack("a", 2, 16000), *rack("b", 1, 16000))
    await planned_but_unbound(story, workers("train", 2))
    holds = story.holds
    story.cluster.change("train-0", {"status": {"nominatedNodeName": "b1"}})
    assert story.filter("train-0", "b1").passed == []
    assert story.holds == holds
    # The full call follows, and shows that kube-scheduler has no other node.
    assert story.filter("train-0", "b1").passed == []
    assert story.holds == {}


@told
async def test_a_node_that_no_longer_matches_a_members_selector_is_not_planned_again(story):
    await story.start(*rack("a", 3, 16000, labels={"pool": "ours"}))
    await planned_but_unbound(story, workers("train", 2, nodeSelector={"pool": "ours"}))
    story.change_node("a1", {"metadata": {"labels": {"pool": "theirs"}}})
    await story.wait(1)
    assert set(story.holds.values()) == {"a2", "a3"}


@told
async def test_a_caller_that_asks_again_at_once_finds_the_room_that_has_appeared(story):
    await story.start(*rack("a", 2, 16000), resident("tenant", 0, "a1"))
    story.scheduler.paused = True
    await story.add(*workers("train", 2), wait=0.1)
    assert [story.filter(name).passed for name in ("train-0", "train-1")] == [[], []]
    story.delete("tenant")
    await story.wait(0.000001)
    assert story.filter("train-0").passed == ["a1"]


@told
async def test_a_leader_with_no_annotation_goes_where_its_workers_can_follow(story):
    await story.start(node("c1", cpu=1, pods=1, block="east", rack="c"), *rack("a", 2, 16000))
    leader, *followers = replica_member(0, 3, gpus=0, required=None), *(replica_member(i, 3) for i in (1, 2))
    await story.add(leader, wait=8)
    await story.add(*followers)
    assert racks_of(story, [leader, *followers]) == {"a"}


@told
async def test_workers_bind_whole_though_their_leader_went_ahead(story):
    await story.start(*rack("a", 3, 16000))
    await story.add(replica_member(0, 3), wait=8)
    await planned_but_unbound(story, [replica_member(index, 3) for index in (1, 2)])
    story.delete("serve-2")
    story.scheduler.paused = False
    await story.wait(20)
    assert story.placements.keys() == {"serve-0"}


@told
async def test_a_leader_worker_set_that_restarts_may_move_to_another_rack(story):
    await story.start(*rack("a", 2, 16000))
    await story.add(*(members := [replica_member(index, 2) for index in (0, 1)]))
    story.taint("a2")
    story.delete("serve-0", "serve-1")
    await story.add(*rack("b", 2, 16000), *members)
    assert racks_of(story, members) == {"b"}


@told
async def test_a_started_group_goes_on_without_members_that_never_come(story):
    await story.start(*rack("a", 3, 16000))
    await story.add(*(members := workers("train", 3)))
    story.delete("train-1", "train-2")
    await story.add(members[1], wait=3)
    assert "train-1" in story.holds
    await story.wait(6)
    assert story.placements.keys() == {"train-0", "train-1"}


@pytest.mark.parametrize("room", [1, 0], ids=["fits", "stranded"])
@told
async def test_a_standby_that_takes_over_gives_a_started_group_first_claim_and_warns_of_nothing(story, room):
    first, second = workers("train", 2)
    await story.start(
        *rack("a", 1 + room, 16000), with_metadata(resident("train-0", 0, "a1"), **metadata(first))
    )
    story.replica.kill()
    story.scheduler.paused, story.replica = True, story.new_replica(standby=True)
    await story.add(second, wait=story.settings.timeouts.group + 1)
    assert story.events("GroupStranded") == {}
    story.service.engine.role.active = True
    await story.wait(1)
    assert (len(story.holds), len(story.events("GroupStranded"))) == (room, 1 - room)


def metadata(member):
    return {key: member["metadata"][key] for key in ("labels", "annotations")}
