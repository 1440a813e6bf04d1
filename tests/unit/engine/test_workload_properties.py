"""Random workloads come, lose pods and go, across restarts. Each binds whole, and nothing is left behind."""

import os
import random

import pytest

from dev.objects import RACK, REQUIRED_TOPOLOGY, name_of, with_metadata
from dev.workloads.stand_ins import EXCLUSIVE_JOBS, LWS, pods_due
from tests.e2e.racks import rack
from tests.unit.scheduling import told
from tests.unit.workloads.builders import job_set, lws, ours, pytorch, role, template, workload

SEEDS = range(int(os.environ.get("WORKLOAD_SEEDS", "3")))


def random_workload(chance, name):
    """It, and how many of its pods must run if any does."""
    size, topology = chance.randint(2, 3), chance.choice([{}, {REQUIRED_TOPOLOGY: RACK}])
    roles = (role("x", size, annotations=topology), role("y", 2, annotations=topology))
    serving = {
        "worker": template(1, topology),
        "annotations": chance.choice([{}, {LWS + "exclusive-topology": RACK}]),
    }
    built, minimum = chance.choice(
        [
            (job_set(*roles), size + 2),
            (with_metadata(job_set(role("x", size, 2)), annotations={EXCLUSIVE_JOBS: RACK}), 2 * size),
            (pytorch(workers=size + 1, minimum=size, annotations=topology), size),
            (lws(size, **serving), size),
            (workload("raycluster", enableInTreeAutoscaling=True), 3),
            (workload("mpijob"), 5),
        ]
    )
    return built | {"metadata": built["metadata"] | {"name": name, "uid": name}}, minimum


async def reconcile(story, workloads, seconds):
    for _ in range(seconds):
        await story.add(*(pod for each in workloads for pod in ours(pods_due(each, story.pods))), wait=1)


@pytest.mark.parametrize("seed", SEEDS)
@told
async def test_workloads_run_whole(story, seed):
    chance, live, damaged = random.Random(seed), {}, set()
    await story.start(*(each for name in "abc" for each in rack(name, 1, *[16000] * 3)))
    for step in range(10):
        deed, name = chance.choice(["add", "add", "add", "end", "lose", "restart"]), f"w{step}"
        if deed == "add":
            live[name] = random_workload(chance, name)
            story.put(live[name][0])
        elif deed == "end" and live:
            del live[ended := chance.choice(sorted(live))]
            story.delete(*(each for each in story.pods if each.startswith(ended)))
        elif deed == "lose" and story.placements:
            story.delete(lost := chance.choice(sorted(story.placements)))
            damaged.add(lost.partition("-")[0])
        else:
            story.restart()
        await reconcile(story, [each for each, _ in live.values()], chance.choice([1, 3]))
    await reconcile(story, [each for each, _ in live.values()], 12)
    for built, minimum in live.values():
        running = sum(each.startswith(name_of(built)) for each in story.placements)
        assert name_of(built) in damaged or running == 0 or running >= minimum, (built, story.placements)
    story.delete(*story.pods)
    await story.wait(1)
    assert story.holds == {}
    assert not story.service.engine.groups
