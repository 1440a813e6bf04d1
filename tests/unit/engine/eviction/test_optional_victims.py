"""Pods beyond their group's minimum as victims, in simulated time."""

import pytest

from dev.objects import (
    HOSTNAME,
    RACK,
    REQUIRED_TOPOLOGY,
    already_bound,
    gpu_pod,
    guarantee,
    in_group,
    name_of,
    node,
)
from dev.workloads.examples import example
from tests.e2e.racks import rack
from tests.unit.scheduling import resident, told
from tests.unit.workloads.builders import first_pods, pytorch, ray
from tests.unit.workloads.playing import run

OPTIONAL = {"llama-worker-1", "llama-worker-2"}


@pytest.mark.parametrize(("urgent", "evicted"), [(1, 1), (2, 2), (3, 4)])
@told
async def test_pods_beyond_the_minimum_are_evicted_first_and_alone(story, urgent, evicted):
    await story.start(node("n", *[16000] * 4))
    await run(story, pytorch(minimum=2))
    await story.add(gpu_pod("urgent", gpus=urgent, priority=100), wait=20)
    assert "urgent" in story.placements
    assert len(story.evicted) == evicted
    assert ("llama-master-0" in story.evicted) == (evicted == 4)


@told
async def test_a_multi_host_replica_is_evicted_whole_and_alone(story):
    await story.start(*rack("a", 4, 16000))
    await run(story, ray(2))
    await story.add(
        gpu_pod("urgent", priority=100, nodeSelector={HOSTNAME: story.placements["llama-gpu-1-0"]}), wait=20
    )
    assert story.evicted == {"llama-gpu-1-0", "llama-gpu-1-1"}


@pytest.mark.parametrize(
    ("mode", "evicted"), [("Pod", 1), ("PodGroup", 4), ({"single": {}}, 1), ({"all": {}}, 4)]
)
@told
async def test_a_pod_group_may_ask_to_be_evicted_only_whole(story, mode, evicted):
    group, job = example("podgroup-kubernetes")
    group["spec"] = {"schedulingPolicy": {"gang": {"minCount": 2}}, "disruptionMode": mode}
    job["metadata"]["uid"] = "job"
    await story.start(node("n", *[16000] * 4), group)
    await run(story, job)
    await story.add(gpu_pod("urgent", priority=100), wait=20)
    assert len(story.evicted) == evicted


async def start_beside_single_pods(story, taken, free, built, priority=0):
    await story.start(*taken, *free, *(resident(f"on-{n}", priority, n) for n in map(name_of, taken)))
    await run(story, built)
    assert len(story.placements) >= len(taken) + len(free)


@pytest.mark.parametrize("name", ["a", "z"])
@told
async def test_they_go_before_single_pods_of_their_priority(story, name):
    await start_beside_single_pods(story, rack(name, 3, 16000), rack("m", 4, 16000), pytorch(minimum=2))
    for number in range(3):
        await story.add(gpu_pod(f"urgent-{number}", priority=100), wait=20)
        assert len(story.evicted) == number + 1
        assert len(story.evicted & OPTIONAL) == min(number + 1, 2)
    assert (story.evicted - OPTIONAL).pop().startswith("on-")


@told
async def test_they_are_found_behind_more_nodes_than_a_search_looks_at(story):
    taken, built = rack("a", 105, 16000), pytorch(minimum=2)
    members = (already_bound(pod, f"m{at + 1}", (0, 16000, 0)) for at, pod in enumerate(first_pods(built)))
    singles = (resident(f"on-{each}", 0, each) for each in map(name_of, taken))
    await story.start(*taken, *rack("m", 4, 16000), built, *singles, *members)
    await story.add(gpu_pod("urgent", priority=100), wait=3)
    assert len(story.evicted) == len(story.evicted & OPTIONAL) == 1


@told
async def test_a_single_pod_of_a_lower_priority_goes_before_them(story):
    await start_beside_single_pods(story, rack("a", 1, 16000), rack("m", 4, 16000), pytorch(minimum=2), -1)
    await story.add(gpu_pod("urgent", priority=100), wait=20)
    assert story.evicted == {"on-a1"}


@told
async def test_two_of_them_go_before_one_single_pod_on_the_same_node(story):
    await story.start(node("n", *[16000] * 6))
    await story.add(gpu_pod("single", gpus=2))
    await run(story, pytorch(minimum=2))
    await story.add(gpu_pod("urgent", gpus=2, priority=100), wait=20)
    assert story.evicted == OPTIONAL


@told
async def test_a_whole_replica_goes_before_a_single_pod(story):
    await start_beside_single_pods(story, rack("a", 3, 16000), rack("m", 4, 16000), ray(2))
    await story.add(gpu_pod("urgent", priority=100), wait=20)
    assert story.evicted == {"llama-gpu-1-0", "llama-gpu-1-1"}


@pytest.mark.parametrize("topology", [{}, {REQUIRED_TOPOLOGY: RACK}], ids=["anywhere", "in one rack"])
@told
async def test_a_group_takes_them_first_too(story, topology):
    taken = [each for name in "abcdefghijkl" for each in rack(name, 2, 16000)]
    await start_beside_single_pods(story, taken, rack("m", 4, 16000), pytorch(minimum=2))
    urgent = [gpu_pod(f"urgent-{index}", priority=100, annotations=topology) for index in range(2)]
    await story.add(*in_group(urgent, "urgent"), wait=30)
    assert story.evicted == OPTIONAL
    assert {"urgent-0", "urgent-1"} <= story.placements.keys()


@pytest.mark.parametrize("layout", ["another node", "the same node"])
@told
async def test_a_guarantee_is_reclaimed_from_them_first(story, layout):
    nodes = (
        [node("a", 16000), node("m", *[16000] * 4)] if layout == "another node" else [node("a", *[16000] * 5)]
    )
    await story.start(*nodes, resident("single", 0, "a"), guarantee("default", 0), guarantee("owner", 16000))
    await run(story, pytorch(minimum=2))
    story.scheduler.paused = True
    story.put(owed := gpu_pod("owed", namespace="owner"))
    await story.wait(1)
    assert story.filter(name_of(owed)).passed == []
    await story.wait(5)
    story.filter(name_of(owed))
    await story.wait(5)
    assert len(story.evicted) == len(story.evicted & OPTIONAL) == 1
