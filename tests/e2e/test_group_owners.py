"""Groups that Jobs, LeaderWorkerSet, Kueue and other controllers make."""

import pytest

from dev import records
from dev.objects import (
    GROUP_NAME,
    GROUP_SIZE,
    HOSTNAME,
    RACK,
    REQUIRED_TOPOLOGY,
    container,
    gpu_pod,
    manifest,
    pod,
    with_metadata,
)
from dev.polling import eventually
from tests.e2e.racks import rack, racks_of, refused_whole, workers

IN_ONE_RACK = {REQUIRED_TOPOLOGY: RACK}


def job(name, parallelism, completions):
    pod_spec = gpu_pod(name, restartPolicy="Never")["spec"]
    spec = {
        "parallelism": parallelism,
        "completions": completions,
        "completionMode": "Indexed",
        "template": {"metadata": {"annotations": IN_ONE_RACK}, "spec": pod_spec},
    }
    return manifest("batch/v1", "Job", name, "default", spec=spec)


async def job_pods(cluster, count):
    return await eventually(lambda: len(cluster.pods) == count and cluster.pods, f"the Job's {count} pods")


def replica_member(index, size, *containers):
    prefix = "leaderworkerset.sigs.k8s.io/"
    labels = {f"{prefix}name": "serve", f"{prefix}group-index": "0", f"{prefix}worker-index": str(index)}
    annotations = {f"{prefix}size": str(size), **IN_ONE_RACK}
    return pod(f"serve-0-{index}", *containers, labels=labels, annotations=annotations)


@pytest.mark.parametrize(("parallelism", "completions"), [(3, 5), (8, 3)])
async def test_a_job_waits_whole_for_a_rack_that_takes_it(start, control_plane, parallelism, completions):
    control_plane.start_controllers()
    cluster = await start(*rack("a", 2, 16000), *rack("b", 2, 16000))
    await cluster.api.create(job("train", parallelism, completions))
    members = await job_pods(cluster, 3)
    assert "2 of 3" in await refused_whole(cluster, members)
    await cluster.add_nodes(*rack("b", 1, 16000, first=3))
    await cluster.running(*members)
    assert racks_of(cluster, members) == {"b"}


async def test_the_last_pod_of_a_job_does_not_wait_for_more(start, control_plane):
    control_plane.start_controllers()
    cluster = await start(*rack("a", 2, 16000))
    await cluster.api.create(job("train", 2, 3))
    for member in await cluster.running(*await job_pods(cluster, 2)):
        await cluster.kubelet.end(member, "Succeeded")
    (last,) = [each for each in await job_pods(cluster, 3) if not records.is_finished(each)]
    await cluster.running(last)


async def test_a_leader_binds_before_its_workers_exist_in_a_rack_that_takes_them(start):
    cluster = await start(*rack("a", 1, 16000), *rack("b", 3, 16000))
    leader, *followers = (replica_member(index, 3, container(gpus=1)) for index in range(3))
    await cluster.run(leader)
    await cluster.run(*followers)
    assert racks_of(cluster, [leader, *followers]) == {"b"}


async def test_a_leader_and_workers_created_together_share_a_rack(start):
    cluster = await start(*rack("a", 2, 16000), *rack("b", 2, 16000))
    followers = [replica_member(index, 3, container(gpus=1)) for index in (1, 2)]
    members = await cluster.run(replica_member(0, 3, container(cpu=1)), *followers)
    assert len(racks_of(cluster, members)) == 1


@pytest.mark.parametrize(
    "labels",
    [
        {"jobset.sigs.k8s.io/jobset-name": "train"},
        {"training.kubeflow.org/job-name": "train"},
        {"ray.io/cluster": "train"},
        {"scheduling.x-k8s.io/pod-group": "train"},
    ],
    ids=["JobSet", "PyTorchJob", "RayJob", "PodGroup"],
)
async def test_a_pod_of_a_group_of_unknown_size_runs_and_is_told_what_to_add(start, labels):
    cluster = await start(*rack("a", 1, 16000))
    (member,) = await cluster.run(gpu_pod("member", labels=labels, annotations=IN_ONE_RACK))
    warning = await cluster.event(member, "GroupUnsized")
    assert warning["type"] == "Warning"
    assert GROUP_NAME in warning["message"]
    assert GROUP_SIZE in warning["message"]


async def test_a_pod_that_kueue_has_pinned_is_placed_singly(start):
    cluster = await start(*rack("a", 2, 16000))
    member = workers("train", 4, nodeSelector={HOSTNAME: "a2"})[0]
    admitted = {"kueue.x-k8s.io/workload": "train"}
    await cluster.run(with_metadata(member, labels={"kueue.x-k8s.io/tas": "true"}, annotations=admitted))
    assert cluster.placements == {"train-0": "a2"}
