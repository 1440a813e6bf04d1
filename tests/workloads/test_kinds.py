"""Each example, unchanged, behind the real webhook and kube-scheduler."""

import pytest

from dev.binaries import REPOSITORY
from dev.objects import GPU, RACK, name_of
from dev.polling import eventually
from dev.records import node_of
from dev.workloads import operators
from dev.workloads.examples import example, path_of
from dev.workloads.stand_ins import EXCLUSIVE_JOBS, JOB_SET, LWS, inner_workload, pods_due
from extender.model.names import PLACE_TOGETHER
from extender.workloads.kinds import WORKLOADS
from tests.e2e.racks import rack
from tests.workloads.site import is_ours

# Each example takes four cards. By file: its controllers, and how many pods it has.
EXAMPLES = {
    "jobset": ([operators.JOB_SET], 5),
    "trainjob": ([operators.JOB_SET, operators.TRAINER], 4),
    "pytorchjob": ([operators.training_operator("pytorchjob")], 4),
    "tfjob": ([operators.training_operator("tfjob")], 5),
    "xgboostjob": ([operators.training_operator("xgboostjob")], 5),
    "paddlejob": ([operators.training_operator("paddlejob")], 4),
    "jaxjob": ([operators.training_operator("jaxjob")], 4),
    "mpijob": ([operators.MPI], 5),
    "mpijob-v1": ([operators.training_operator("mpijob")], 5),
    "raycluster": ([operators.RAY], 5),
    "rayjob": ([operators.RAY], 5),
    "rayservice": ([operators.RAY], 5),
    "leaderworkerset": ([operators.LWS], 4),
    "podgroup-coscheduling": ([], 4),
    "podgroup-volcano": ([], 4),
}


def needs(*wanted):
    missing = [f"{each.variable}_BINARY" for each in wanted if not each.is_given]
    return pytest.mark.skipif(bool(missing), reason=f"set {' and '.join(missing)}")


async def assert_the_stand_in_agrees(site, name):
    """Every pod that it would make has a real one with those labels and that kind of owner."""
    real = [each["metadata"] for each in site.pods(name).values()]
    for submitted in [each for each in site.workloads if name_of(each) == name]:
        workload = inner_workload(submitted) or submitted
        for inner in await site.inner_of(submitted):
            assert inner["metadata"]["ownerReferences"][0]["uid"] == submitted["metadata"]["uid"]
            identity = {key: inner["metadata"][key] for key in ("name", "uid")}
            workload = workload | {"metadata": workload["metadata"] | identity}
        for expected in (each["metadata"] for each in pods_due(workload, {})):
            labels, owner = expected["labels"], expected["ownerReferences"][0]["kind"]
            labels.pop(LWS + "template-revision-hash", None)
            assert any(
                labels.items() <= each["labels"].items() and each["ownerReferences"][0]["kind"] == owner
                for each in real
            ), (labels, [each["labels"] for each in real])


def test_each_kind_has_an_example_and_each_example_a_test():
    files = {each.stem for each in (REPOSITORY / "config" / "workloads").iterdir()}
    assert files == {*EXAMPLES, "podgroup-kubernetes"}
    shown = {(each["apiVersion"].split("/")[0], each["kind"]) for file in files for each in example(file)}
    for workload in WORKLOADS.values():
        assert {(each.api.split("/")[1], each.kind) for each in workload.resources} <= shown
        assert set(workload.parents) <= {kind for _, kind in shown}


@pytest.mark.parametrize("file", EXAMPLES)
async def test_of_two_jobs_with_room_for_one_one_runs_whole_and_then_the_other(site, file):
    (wanted, count), left, right = EXAMPLES[file], example(file, "left"), example(file, "right")
    await site.add_nodes(*rack("a", 6, 16000))
    async with site.controller(wanted, left[0]), site.run_in_turn(left, right, count) as first:
        await assert_the_stand_in_agrees(site, first)
        if file == "rayjob":
            submitters = await eventually(lambda: [p for p in site.pods().values() if not is_ours(p)])
            assert [each["metadata"]["ownerReferences"][0]["name"] for each in submitters] == [first]


@needs(operators.JOB_SET, operators.TRAINER)
async def test_a_train_job_opts_out_through_a_runtime_patch(site):
    (job,) = example("trainjob")
    template = {"metadata": {"annotations": {PLACE_TOGETHER: "false"}}}
    job["spec"]["runtimePatches"] = [
        {"manager": "example.com/me", "trainingRuntimeSpec": {"template": template}}
    ]
    await site.add_nodes(*rack("a", 3, 16000))
    async with site.real(operators.JOB_SET, operators.TRAINER):
        await site.submit(job)
        await eventually(lambda: len(site.nodes_of("llama")) == 3, "three of four pods to be bound")
        await site.end("llama")


@needs(operators.JOB_SET)
async def test_a_job_set_that_restarts_waits_whole_again(site):
    (job,) = example("jobset")
    job["spec"]["failurePolicy"] = {"maxRestarts": 1}
    job["spec"]["replicatedJobs"][1]["template"]["spec"]["backoffLimit"] = 0
    await site.add_nodes(*rack("a", 4, 16000))
    async with site.real(operators.JOB_SET):
        await site.submit(job)
        await site.until_running("llama", 5)
        await site.api.patch("Node", "a1", {"spec": {"unschedulable": True}})
        await site.kubelet.end(next(iter(site.pods("llama-worker").values())), "Failed")

        async def waits_whole():
            await site.collect_deleted("Job")
            attempts = [
                each["metadata"]["labels"][JOB_SET + "restart-attempt"] for each in site.pods().values()
            ]
            return attempts == ["1"] * 5 and "GroupNotFit: JobSet llama" in site.messages("llama")

        await eventually(waits_whole, "the second attempt to wait")
        assert site.nodes_of("llama") == []
        await site.add_nodes(*rack("b", 1, 16000))
        await site.until_running("llama", 5)
        await site.end("llama")


@needs(operators.JOB_SET)
async def test_each_job_of_an_exclusive_job_set_gets_a_rack(site):
    jobs = [example("jobset", name)[0] for name in ("left", "right")]
    for each in jobs:
        each["spec"]["replicatedJobs"][1]["template"]["metadata"] = {"annotations": {EXCLUSIVE_JOBS: RACK}}
    await site.add_nodes(*rack("a", 1, 16000), *(node for name in "bcd" for node in rack(name, 2, 16000)))
    async with site.real(operators.JOB_SET):
        await site.submit(*jobs)
        first, second = await site.first_and_second()
        await site.until_running(first, 5)
        racks = [{node[0] for node in site.nodes_of(f"{first}-worker-{index}")} for index in (0, 1)]
        assert [len(each) for each in racks] == [1, 1]
        assert racks[0] != racks[1]
        assert site.nodes_of(second) == []
        await site.end(first)
        await site.until_running(second, 5)
        await site.end(second)


@needs(operators.LWS)
@pytest.mark.parametrize("exclusive", [{}, {LWS + "exclusive-topology": RACK}], ids=["plain", "exclusive"])
async def test_four_replicas_of_two_pods_on_four_cards(site, exclusive):
    (serve,) = example("leaderworkerset", "serve")
    serve["metadata"]["annotations"] = exclusive
    serve["spec"]["replicas"], serve["spec"]["leaderWorkerTemplate"]["size"] = 4, 2
    await site.add_nodes(*rack("a", 2, 16000), *rack("b", 2, 16000))
    async with site.real(operators.LWS):
        await site.submit(serve)
        await eventually(lambda: len(site.nodes_of("serve")) == 4, "four pods to be bound")
        assert sorted(len(site.nodes_of(f"serve-{index}")) for index in range(4)) == [0, 0, 2, 2]
        await site.end("serve")


@needs(operators.LWS)
async def test_a_rollout_replaces_a_replica_whole_on_a_full_cluster(site):
    (serve,) = example("leaderworkerset", "serve")
    both = serve["spec"]["leaderWorkerTemplate"]
    await site.add_nodes(*rack("a", 4, 16000))
    async with site.real(operators.LWS):
        await site.submit(serve)
        await site.until_running("serve", 4)
        both["workerTemplate"]["spec"]["containers"][0]["image"] = "newer"
        await site.api.request("PATCH", path_of(serve), {"spec": {"leaderWorkerTemplate": both}})
        await site.until_told("serve", "GroupNotFit: LeaderWorkerSet serve-0")
        assert node_of(site.pods()["serve-0"]) is None
        # The garbage collector would do this, as the old leader owned them.
        await site.api.delete("StatefulSet", "serve-0")
        for name in site.pods("serve-0-"):
            await site.api.delete("Pod", name)
        await eventually(lambda: node_of(site.pods()["serve-0"]), "the new leader to be bound")
        await site.until_running("serve", 4)
        assert {each["spec"]["containers"][0]["image"] for each in site.pods().values()} == {"newer"}
        await site.end("serve")


@needs(*EXAMPLES["pytorchjob"][0])
async def test_a_job_starts_on_min_available_with_its_master_and_then_grows(site):
    (job,) = example("pytorchjob")
    job["spec"]["runPolicy"] = {"schedulingPolicy": {"minAvailable": 2}}
    await site.add_nodes(*rack("a", 1, 16000))
    async with site.real(*EXAMPLES["pytorchjob"][0]):
        await site.submit(job)
        await site.until_told("llama", "GroupNotFit")
        assert site.nodes_of("llama") == []
        await site.add_nodes(*rack("b", 1, 16000))
        await eventually(lambda: len(site.nodes_of("llama")) == 2, "the minimum to be bound")
        assert site.nodes_of("llama-master")
        await site.add_nodes(*rack("c", 2, 16000))
        await site.until_running("llama", 4)
        await site.end("llama")


@needs(operators.LWS)
async def test_each_subgroup_gets_a_rack(site):
    (serve,) = example("leaderworkerset", "serve")
    serve["metadata"]["annotations"] = {LWS + "subgroup-exclusive-topology": RACK}
    serve["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 2}
    await site.add_nodes(*rack("a", 1, 16000), *rack("b", 4, 16000), *rack("c", 2, 16000))
    async with site.real(operators.LWS):
        await site.submit(serve)
        await site.until_running("serve", 4)
        by_rank = "".join(node_of(pod)[0] for _, pod in sorted(site.pods().items()))
        assert by_rank in ("bbcc", "ccbb")
        await site.end("serve")


@needs(operators.JOB_SET)
async def test_a_stage_that_depends_on_another_is_placed_with_it(site):
    (staged,) = example("jobset")
    staged["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "driver", "status": "Ready"}]
    await site.add_nodes(*rack("a", 3, 16000))
    async with site.real(operators.JOB_SET):
        await site.submit(staged)
        await site.until_told("llama-driver", "GroupNotFit")
        assert site.nodes_of("llama") == []
        await site.add_nodes(*rack("b", 1, 16000))
        await site.until_running("llama", 5)
        await site.end("llama")


async def one_runs_and_then_the_other(site, left, right):
    """Each has two pods of eight cards, of which the second is created once the first is ready."""
    await site.add_nodes(*rack("a", 2, *[16000] * 8))
    await site.submit(left, right)
    first, second = await site.first_and_second()
    await site.until_running(first, 2)
    await site.until_told(second, "GroupNotFit")
    assert site.nodes_of(second) == []
    await site.end(first)
    await site.until_running(second, 2)
    await site.end(second)


@needs(operators.JOB_SET, operators.TRAINER)
async def test_of_two_train_jobs_on_the_mpi_runtime_one_runs_whole(site):
    jobs = [example("trainjob", name)[0] for name in ("left", "right")]
    for each in jobs:
        each["spec"]["runtimeRef"]["name"] = "deepspeed-distributed"
        each["spec"]["trainer"] |= {"numNodes": 2, "resourcesPerNode": {"limits": {GPU: 8}}}
    async with site.real(operators.JOB_SET, operators.TRAINER):
        await one_runs_and_then_the_other(site, *jobs)


async def test_of_two_mpi_jobs_whose_launcher_is_a_worker_one_runs_whole(site):
    jobs = [example("mpijob", name)[0] for name in ("left", "right")]
    for each in jobs:
        worker = each["spec"]["mpiReplicaSpecs"]["Worker"] | {"replicas": 1}
        worker["template"]["spec"]["containers"][0]["resources"]["limits"][GPU] = 8
        each["spec"] |= {
            "runLauncherAsWorker": True,
            "mpiReplicaSpecs": {"Launcher": worker, "Worker": worker},
        }
    async with site.controller([operators.MPI], jobs[0]):
        await one_runs_and_then_the_other(site, *jobs)


@needs(operators.MPI)
async def test_a_launcher_that_awaits_every_worker_overrules_min_available(site):
    (job,) = example("mpijob")
    job["spec"]["runPolicy"] = {"schedulingPolicy": {"minAvailable": 4}}
    await site.add_nodes(*rack("a", 3, 16000))
    async with site.real(operators.MPI):
        await site.submit(job)
        await site.until_told("llama", "GroupNotFit")
        assert site.nodes_of("llama") == []
        await site.add_nodes(*rack("b", 1, 16000))
        await site.until_running("llama", 5)
        await site.end("llama")


@needs(*EXAMPLES["pytorchjob"][0])
async def test_an_elastic_job_runs_on_the_cards_that_there_are(site):
    (job,) = example("pytorchjob")
    worker = job["spec"]["pytorchReplicaSpecs"]["Worker"] | {"replicas": 4}
    job["spec"] |= {
        "pytorchReplicaSpecs": {"Worker": worker},
        "elasticPolicy": {"minReplicas": 2, "maxReplicas": 4},
    }
    await site.add_nodes(*rack("a", 3, 16000))
    async with site.real(*EXAMPLES["pytorchjob"][0]):
        await site.submit(job)
        await eventually(lambda: len(site.nodes_of("llama")) == 3, "three of four workers to be bound")
        assert site.nodes_of("llama-worker-0")
        await site.end("llama")


@needs(operators.LWS)
@pytest.mark.parametrize("apart_by", ["subgroups of one", "the host's network"])
async def test_a_leader_waits_for_workers_that_must_stay_apart(site, apart_by):
    (serve,) = example("leaderworkerset", "serve")
    both = serve["spec"]["leaderWorkerTemplate"]
    both["size"] = 3
    if apart_by == "subgroups of one":
        serve["metadata"]["annotations"] = {LWS + "subgroup-exclusive-topology": RACK}
        both["subGroupPolicy"] = {"subGroupSize": 1}
    else:
        both["workerTemplate"]["spec"]["hostNetwork"] = True
        both["workerTemplate"]["spec"]["containers"][0]["ports"] = [{"containerPort": 8000}]
    await site.add_nodes(*rack("a", 1, 16000, 16000), *rack("b", 1, 16000, 16000))
    async with site.real(operators.LWS):
        await site.submit(serve)
        await site.until_told("serve", "GroupNotFit")
        assert site.nodes_of("serve") == []
        await site.add_nodes(*rack("c", 1, 16000))
        await site.until_running("serve", 3)
        assert site.nodes_of("serve") == ["a1", "b1", "c1"]
        await site.end("serve")


@needs(operators.LWS)
async def test_a_leader_behind_the_partition_waits_for_the_workers_of_its_own_revision(site):
    (serve,) = example("leaderworkerset", "serve")
    both = serve["spec"]["leaderWorkerTemplate"]
    both["size"], both["leaderTemplate"] = (
        2,
        {"spec": {"containers": [{"name": "leader", "image": "busybox"}]}},
    )
    limits = both["workerTemplate"]["spec"]["containers"][0]["resources"]["limits"]
    limits[GPU] = 2
    await site.add_nodes(*rack("a", 1, 16000))
    async with site.real(operators.LWS):
        await site.submit(serve)
        await site.until_told("serve", "GroupNotFit")
        limits[GPU] = 1
        rollout = {"type": "RollingUpdate", "rollingUpdateConfiguration": {"partition": 1}}
        spec = {"replicas": 2, "leaderWorkerTemplate": both, "rolloutStrategy": rollout}
        await site.api.request("PATCH", path_of(serve), {"spec": spec})
        # The older leader is first in the queue, and must not take the card that only the newer can use.
        await site.until_running("serve-1", 2)
        assert site.nodes_of("serve-0") == []
        await site.add_nodes(*rack("b", 1, 16000, 16000))
        await site.until_running("serve-0", 2)
        await site.end("serve")
