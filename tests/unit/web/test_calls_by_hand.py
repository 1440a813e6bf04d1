"""Groups and preemption for a caller that plays kube-scheduler against the embedded back end."""

import pytest

from dev.objects import gpu_pod, name_of
from dev.polling import eventually
from extender.cluster.api import PODS
from tests.e2e.racks import rack, workers
from tests.explain.served import RACKS, served
from tests.unit.scheduling import cpu_hog, resident

NODES = ("a1", "a2", "b1")
pytestmark = pytest.mark.parametrize("scheduler", ["cardledger", "default-scheduler"])


def racks(**fields):
    return [*rack("a", 2, 16000, **fields), *rack("b", 1, 16000, **fields)]


def pods_of(site):
    return {name for _, name in site.cluster.stores[PODS.kind].objects}


@pytest.mark.parametrize("in_file", [True, False], ids=["in the file", "brought by calls"])
async def test_a_group_binds_only_once_every_member_was_filtered(scheduler, in_file):
    first, second = members = workers("train", 2, schedulerName=scheduler)
    async with served(*racks(), *(members if in_file else ()), settings=RACKS) as site:
        assert await site.filter(first, *NODES) == []
        assert "GroupIncomplete" in await site.bind(first, "a1")
        assert await site.filter(second, *NODES) == ["a2"]
        assert "NodeNotPlanned" in await site.bind(second, "b1")
        assert await site.bind(second, "a2") == ""
        assert await site.filter(first, *NODES) == ["a1"]
        assert await site.bind(first, "a1") == ""
        assert site.engine.ledger.holds == {}


async def test_a_group_evicts_only_once_every_member_was_filtered(scheduler):
    members = workers("train", 2, schedulerName=scheduler, priority=10)
    tenants = resident("on-a1", 2, "a1"), resident("on-a2", 2, "a2"), resident("on-b1", 1, "b1")
    async with served(*racks(), *tenants, *members, settings=RACKS) as site:
        for member in members:
            assert await site.filter(member, *NODES) == []
            entry = site.pending(name_of(member))
            await eventually(
                lambda entry=entry: site.engine.job_of[entry.uid].notes, "the search for victims"
            )
        await eventually(lambda: pods_of(site) == {"on-b1", "train-0", "train-1"}, "the evictions")
        for member in members:
            (name,) = await site.filter(member, *NODES)
            assert await site.bind(member, name) == ""


async def test_preempt_keeps_adds_and_drops(scheduler):
    hogs = [cpu_hog(f"hog-{name}", 1, name) for name in NODES]
    async with served(*racks(cpu=4), *hogs, resident("low", 2, "a2"), resident("high", 20, "b1")) as site:
        call = {
            "Pod": gpu_pod("urgent", cpu=4, priority=10, schedulerName=scheduler),
            "NodeNameToMetaVictims": {name: {"Pods": [{"UID": f"default/hog-{name}"}]} for name in NODES},
        }
        for _ in range(2):
            reply = (await (await site.client.post("/preempt", json=call)).json())["NodeNameToMetaVictims"]
            assert {name: [pod["UID"] for pod in each["Pods"]] for name, each in reply.items()} == {
                "a1": ["default/hog-a1"],
                "a2": ["default/low", "default/hog-a2"],
            }
