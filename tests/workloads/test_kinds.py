"""Each example, unchanged, behind the real webhook and kube-scheduler."""

import pytest

from tests.e2e.racks import rack
from tests.harness.objects import RACK, name_of
from tests.harness.polling import eventually
from tests.harness.records import node_of
from tests.harness.workloads import operators
from tests.harness.workloads.examples import example
from tests.harness.workloads.stand_ins import EXCLUSIVE_JOBS, LWS, pods_due

# Each example takes four cards. By file: its controller, and how many pods it has.
EXAMPLES = {
    "jobset": (operators.JOB_SET, 5),
    "pytorchjob": (operators.PYTORCH, 4),
    "mpijob": (operators.MPI, 5),
    "mpijob-v1": (operators.MPI_V1, 5),
    "raycluster": (operators.RAY, 5),
    "leaderworkerset": (operators.LWS, 4),
    "podgroup-coscheduling": (None, 4),
    "podgroup-volcano": (None, 4),
}


def needs(*wanted):
    missing = [f"{each.variable}_BINARY" for each in wanted if not each.is_given]
    return pytest.mark.skipif(bool(missing), reason=f"set {' and '.join(missing)}")


async def one_runs_whole(site, count):
    """Returns the names of the one that runs and the one that waits."""
    first = await eventually(
        lambda: next(filter(site.nodes_of, ("left", "right")), None), "a pod to be bound"
    )
    second = "right" if first == "left" else "left"
    await site.until_running(first, count)
    await site.until_told(second, "GroupNotFit")
    assert site.nodes_of(second) == []
    return first, second


def assert_the_stand_in_agrees(site, name):
    real = site.pods(name)
    for workload in (each for each in site.workloads if name_of(each) == name):
        for expected in pods_due(workload, {}):
            labels = expected["metadata"]["labels"]
            labels.pop(LWS + "template-revision-hash", None)
            owner = expected["metadata"]["ownerReferences"][0]["kind"]
            assert any(
                labels.items() <= meta["labels"].items() and meta["ownerReferences"][0]["kind"] == owner
                for meta in (each["metadata"] for each in real.values())
            ), (labels, [each["metadata"]["labels"] for each in real.values()])


@pytest.mark.parametrize("file", EXAMPLES)
async def test_of_two_jobs_with_room_for_one_one_runs_whole_and_then_the_other(site, file):
    (operator, count), left, right = EXAMPLES[file], example(file, "left"), example(file, "right")
    await site.add_nodes(*rack("a", 6, 16000))
    async with site.controller(operator, left[0]):
        # A PodGroup comes after the Job that names it.
        await site.submit(*left[1:], *right[1:])
        if left[1:]:
            await site.until_told("right", "PodGroup right has not been seen")
        await site.submit(left[0], right[0])
        first, second = await one_runs_whole(site, count)
        assert f"{left[0]['kind']} {second}" in site.messages(second)
        assert_the_stand_in_agrees(site, first)
        await site.end(first)
        await site.until_running(second, count)
        await site.end(second)


@needs(operators.JOB_SET)
async def test_each_job_of_an_exclusive_job_set_gets_a_rack(site):
    jobs = [example("jobset", name)[0] for name in ("left", "right")]
    for each in jobs:
        each["spec"]["replicatedJobs"][1]["template"]["metadata"] = {"annotations": {EXCLUSIVE_JOBS: RACK}}
    await site.add_nodes(*rack("a", 1, 16000), *(node for name in "bcd" for node in rack(name, 2, 16000)))
    async with site.real(operators.JOB_SET):
        await site.submit(*jobs)
        first = await eventually(lambda: next(filter(site.nodes_of, ("left", "right")), None))
        second = "right" if first == "left" else "left"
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
async def test_a_stage_that_depends_on_another_binds_whole_after_it(site):
    (staged,) = example("jobset")
    staged["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "driver", "status": "Ready"}]
    await site.add_nodes(*rack("a", 3, 16000))
    async with site.real(operators.JOB_SET):
        await site.submit(staged)
        await site.until_running("llama-driver", 1)
        await site.until_told("llama-worker", "GroupNotFit")
        assert site.nodes_of("llama-worker") == []
        await site.add_nodes(*rack("b", 1, 16000))
        await site.until_running("llama", 5)
        await site.end("llama")
