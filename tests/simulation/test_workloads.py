"""Dumps, `ab`, the shadow and its recordings know every kind of workload."""

import pytest

from dev.objects import RACK, REQUIRED_TOPOLOGY
from dev.workloads.examples import example
from extender.model.errors import InputError
from tests.e2e.racks import rack
from tests.simulation.commands import arm_flags, compared, dump_flag
from tests.simulation.test_shadow import HAMI, LEVELS, after, findings, recording, refused
from tests.unit.workloads.builders import first_pods, job_set, role, workload

FILES = ["jobset", "pytorchjob", "mpijob-v1", "raycluster"]
FILES += [f"podgroup-{each}" for each in ("coscheduling", "volcano", "kubernetes")]


def object_and_pods(file):
    *_, maker = (each | {"metadata": each["metadata"] | {"uid": "llama"}} for each in example(file))
    return workload(file), first_pods(maker)


@pytest.mark.parametrize("file", FILES)
def test_ab_places_a_dumps_workload_whole_or_not_at_all(tmp_path, file):
    built, pods = object_and_pods(file)
    flags = arm_flags(tmp_path, {}, {"nodeSelector": {RACK: "a"}})
    nodes = [*rack("a", 3, 16000), *rack("b", 1, 16000)]
    report = compared(*flags, dump_flag(tmp_path, *nodes, built, *pods))
    assert (report["a"]["placed"], report["b"]["placed"]) == (len(pods), 0)
    # Without its object, they are placed singly.
    assert compared(*flags, dump_flag(tmp_path, *nodes, *pods))["b"]["placed"] == len(pods) - 1


def test_a_misspelt_kind_in_the_settings_is_refused(tmp_path):
    flags = arm_flags(tmp_path, {}, {"ignoredWorkloads": ["Jobset"]})
    with pytest.raises(InputError, match=r"b\.yaml: ignoredWorkloads has 'Jobset'; choose from .*JobSet"):
        compared(*flags, dump_flag(tmp_path, *rack("a", 1, 16000)))


@pytest.mark.parametrize("file", [*FILES, "two roles"])
async def test_the_shadow_and_its_recording_keep_a_workload_whole(tmp_path, file):
    if file == "two roles":
        built = job_set(*(role(name, 2, annotations={REQUIRED_TOPOLOGY: RACK}) for name in "xy"))
        pods = first_pods(built)
    else:
        built, pods = object_and_pods(file)
    pods = [each | {"spec": each["spec"] | HAMI} for each in pods]
    nodes = [*rack("a", 2, 16000), *rack("b", 2, 16000)]
    async with recording(tmp_path / "day", *nodes, built, *pods) as site:
        report = await after(site, *map(refused, pods))
    # It judges the four GPU pods. Its own settings name no levels.
    assert findings(report) == {"agreed" if file == "two roles" else "couldPlace": 4}
    flags = arm_flags(tmp_path, LEVELS, LEVELS | {"nodeSelector": {"kubernetes.io/hostname": "a1"}})
    report = compared(*flags, f"--recording={tmp_path / 'day'}")
    assert (report["a"]["placed"], report["b"]["placed"]) == (len(pods), 0)
