"""A fault of ours about one object refuses that pod or closes that node, and stops nothing else."""

import ast
from pathlib import Path

import pytest

import extender
from dev.objects import RACK, gpu_pod, in_group, name_of, node
from dev.polling import eventually
from extender.devices.sources import DEFAULT_ALLOCATOR
from extender.engine import nodes
from extender.engine.bind.hand_overs import HandOvers
from extender.engine.cache import cache, pending
from extender.engine.eviction.verb import PreemptVerb
from extender.engine.groups.plans import GroupPlans
from extender.engine.work import finish
from extender.ledger.columns import Columns
from extender.placement.placer import Placer
from extender.workloads.job import JobObject
from tests.explain.served import served
from tests.simulation.test_ab import job_and_pods
from tests.unit.ledgers import decoded, quota, running

CAUSE = "ZeroDivisionError: a fault"
LEVELS = {"topologyLevels": [RACK]}
JOB, JOB_PODS = job_and_pods(1, 1, uid="odd")
ODD = gpu_pod("odd", 1000, uid="odd")


@pytest.fixture
def no_failure_is_logged():
    """Here every test causes one."""


def fail(monkeypatch, owner, name, mark):
    """Has the function fail whenever one of its arguments shows the mark."""
    real = getattr(owner, name)

    def faulty(*arguments, **keywords):
        if any(
            mark in repr(each)
            for each in arguments
            if type(each) not in (Placer, GroupPlans, HandOvers, PreemptVerb)
        ):
            raise ZeroDivisionError("a fault")
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, faulty)


def refusal(site, pod, name):
    with site.service.driver.step() as now:
        return str(site.engine.filter(decoded(pod), [name], now).refused.get(name))


async def serves_others(site):
    other = gpu_pod("other", 1000, namespace="elsewhere", uid="other")
    return await site.filter(other, "n1") == ["n1"] and not await site.bind(other, "n1")


FAULTS = {
    "reading a waiting pod": ((pending, "read_pod", "'odd'"), [ODD], ODD, "n2"),
    "resolving its request": ((pending, "resolve_request", "'odd'"), [ODD], ODD, "n2"),
    "placing it": ((Placer, "under_quota", "'odd'"), [ODD], ODD, "n2"),
    "planning its group": (
        (GroupPlans, "hold", "'odd'"),
        in_group([ODD], "g"),
        in_group([ODD], "g")[0],
        "n2",
    ),
    "reading a bound pod": (
        (DEFAULT_ALLOCATOR, "read_record", "GPU-n2-0"),
        [running("t", "n2", 1000)],
        ODD,
        "n2",
    ),
    "reading a node": (
        (nodes, "read_node", "GPU-n3-0"),
        [node("n3", 8000), running("t", "n3", 1000)],
        ODD,
        "n3",
    ),
    "reading its lock": ((HandOvers, "see_node", "GPU-n3-0"), [node("n3", 8000)], ODD, "n3"),
    "writing its columns": (
        (Columns, "_write_booked", "GPU-n3-0"),
        [node("n3", 8000), running("t", "n3", 1000)],
        ODD,
        "n3",
    ),
    "reading a quota": ((cache, "read_quota", "'team'"), [quota(memory=9000)], ODD, "n2"),
    "reading a Job": ((JobObject, "layout", "'train'"), [JOB, *JOB_PODS], JOB_PODS[0], "n2"),
}


@pytest.mark.parametrize("at_the_start", [True, False])
@pytest.mark.parametrize(("fault", "objects", "pod", "name"), FAULTS.values(), ids=FAULTS)
async def test_a_fault_refuses_with_its_cause(monkeypatch, at_the_start, fault, objects, pod, name):
    fail(monkeypatch, *fault)
    cluster = [node("n1", 8000, rack="r"), node("n2", 8000, rack="r")]
    async with served(*cluster, *(objects if at_the_start else ()), settings=LEVELS) as site:
        for each in () if at_the_start else objects:
            site.cluster.put(each)
        await eventually(lambda: CAUSE in refusal(site, pod, name), f"the refusal of {name_of(pod)}")
        assert await serves_others(site)


async def test_the_pods_of_a_job_that_cannot_be_decoded_wait_until_it_can():
    async with served(
        node("n1", 8000, rack="r"), JOB | {"spec": {"parallelism": "two"}}, *JOB_PODS, settings=LEVELS
    ) as site:
        assert refusal(site, JOB_PODS[0], "n1").startswith("GroupInvalid: Job train cannot be read")
        site.cluster.put(JOB)
        await eventually(lambda: refusal(site, JOB_PODS[0], "n1") == "None")


async def test_a_fault_in_scoring_gives_no_scores_and_the_bind_names_it(monkeypatch):
    fail(monkeypatch, Placer, "allocate", "'odd'")
    async with served(node("n1", 8000), node("n2", 8000), ODD) as site:
        assert site.engine.prioritize(decoded(ODD), ["n1", "n2"], 0) == {"n1": 0, "n2": 0}
        assert CAUSE in await site.bind(ODD, "n2")
        assert await serves_others(site)


async def test_a_fault_in_the_preempt_verb_evicts_nobody(monkeypatch, caplog):
    fail(monkeypatch, PreemptVerb, "_choose", "'odd'")
    async with served(node("n1", 8000), node("n2", 8000), running("t", "n2", 8000, uid="t")) as site:
        urgent = decoded(gpu_pod("odd", 1000, priority=9))
        assert finish(site.engine.preempt(urgent, {"n2": ["t"]}, 0), 0) == {}
        assert CAUSE in caplog.text
        assert await serves_others(site)


def test_only_the_owner_of_holds_puts_and_drops_allocations():
    root = Path(extender.__file__).parent
    users = {
        path.relative_to(root).as_posix()
        for path in root.rglob("*.py")
        for each in ast.walk(ast.parse(path.read_text()))
        if isinstance(each, ast.Attribute)
        and each.attr in ("put", "drop")
        and ast.unparse(each.value).endswith("ledger")
    }
    assert users == {"ledger/holds.py"}
