"""Workloads that are turned off, and those that began before their kind was read."""

import pytest

from dev.objects import (
    HOSTNAME,
    RACK,
    REQUIRED_TOPOLOGY,
    already_bound,
    gpu_pod,
    name_of,
    with_metadata,
)
from dev.workloads.examples import example
from extender.model.names import PLACE_TOGETHER
from tests.e2e.racks import rack
from tests.unit.scheduling import told
from tests.unit.workloads.builders import first_pods, job_set, pytorch, role
from tests.unit.workloads.playing import run

IN_ONE_RACK = {REQUIRED_TOPOLOGY: RACK}
# Each example, and the name of its kind in `ignoredWorkloads`.
KINDS = {
    "jobset": "JobSet",
    "pytorchjob": "PyTorchJob",
    "tfjob": "TFJob",
    "xgboostjob": "XGBoostJob",
    "paddlejob": "PaddleJob",
    "jaxjob": "JAXJob",
    "mpijob": "MPIJob",
    "mpijob-v1": "MPIJob",
    "raycluster": "RayCluster",
    "leaderworkerset": "LeaderWorkerSet",
    "podgroup-coscheduling": "CoschedulingPodGroup",
    "podgroup-volcano": "VolcanoPodGroup",
    "podgroup-kubernetes": "KubernetesPodGroup",
}


@pytest.mark.parametrize("file", KINDS)
@pytest.mark.parametrize("how", ["setting", "annotation"])
@told
async def test_a_workload_that_is_turned_off_takes_what_room_there_is(story, file, how):
    objects = [each | {"metadata": each["metadata"] | {"uid": "llama"}} for each in example(file)]
    if how == "annotation":
        objects[0] = with_metadata(objects[0], annotations={PLACE_TOGETHER: "false"})
    await story.start(*rack("a", 1, 16000), ignored_workloads=(KINDS[file],) * (how == "setting"))
    await run(story, *objects, seconds=2)
    assert any(
        "limits" in story.pods[name]["spec"]["containers"][0]["resources"] for name in story.placements
    )
    assert (story.holds, story.events("GroupUnsized")) == ({}, {})


async def start_in_two_racks(story, built, nodes):
    """With all of its pods but the last running there. Returns that one."""
    *bound, last = first_pods(built)
    running = (already_bound(pod, node, (0, 16000, 0)) for pod, node in zip(bound, nodes, strict=True))
    await story.start(*rack("a", 3, 16000), *rack("b", 2, 16000), built, *running)
    return last


@told
async def test_a_role_that_began_with_a_rack_for_each_job_keeps_them_so(story):
    built = job_set(role("x", 2, 2, annotations=IN_ONE_RACK))
    last = await start_in_two_racks(story, built, ("a1", "a2", "b1"))
    await story.add(gpu_pod("other", nodeSelector={HOSTNAME: "b2"}))
    await story.add(last, wait=20)
    assert name_of(last) not in story.placements
    story.delete("other")
    await story.wait(10)
    assert (story.placements[name_of(last)], story.evicted) == ("b2", set())


@told
async def test_a_role_that_began_pod_by_pod_in_two_racks_gets_its_last_pod(story):
    built = pytorch(workers=4, annotations=IN_ONE_RACK)
    last = await start_in_two_racks(story, built, ("a1", "a2", "a3", "b1"))
    await story.add(last, wait=20)
    assert (len(story.placements), story.evicted) == (5, set())
