"""Teams and maintenance behind the real kube-scheduler, which itself counts and preempts on stock nodes."""

import pytest

from dev.fleet import STOCK, stock_node
from dev.objects import card, gpu_pod, manifest, node
from dev.pod_rules import apart
from dev.polling import eventually
from tests.unit.queueing import owned

LIMITS = {"H100": {"guarantee": 1}, "all": {"cap": 2}}
TEAMS = {"stockNodeSelector": STOCK, "teams": {"lab": {"namespaces": ["lab", "lab-dev"], "cards": LIMITS}}}


@pytest.fixture(autouse=True)
async def namespaces(api, priorities):
    for name in "lab", "lab-dev":
        await api.ensure(manifest("v1", "Namespace", name))


def replica(name, priority, **fields):
    return owned(gpu_pod(name, priorityClassName=priority, **fields))


async def test_a_guarantee_comes_back_from_a_higher_priority_and_then_holds_against_it(start):
    cluster = await start(stock_node("s", 2), settings=TEAMS)
    await cluster.run(replica("web", "middle", labels={"app": "web"}), replica("kept", "high"))
    cluster.kubelet.keep_terminating("web")
    await cluster.submit(replica("owed", "low", namespace="lab", **apart("web", namespaces=["default"])))
    await cluster.terminating("web")
    await cluster.submit(replica("web-again", "middle"))
    await cluster.refused("web-again", "")
    cluster.kubelet.let_go("web")
    await cluster.running("owed")
    # kube-scheduler would evict the lowest priority.
    await cluster.run(replica("urgent", "highest"))
    assert cluster.removed == {"web", "kept"}
    for name, rule in ("web", "reclaim"), ("kept", "preemption"):
        assert (
            f"The rule was {rule}"
            in (await cluster.service.get(f"/api/v1/explain/default/{name}"))["summary"]
        )


async def test_priority_makes_room_under_the_cap_of_a_team_of_two_namespaces(start):
    cluster = await start(stock_node("s", 2), node("n", card(16000)), settings=TEAMS)
    stock = {"nodeSelector": STOCK}
    await cluster.run(
        replica("a", "lowest", namespace="lab", **stock), replica("b", "low", namespace="lab", **stock)
    )
    await cluster.submit(replica("more", "lowest", namespace="lab-dev"))
    await cluster.refused("more", "TeamCapReached")
    await cluster.run(replica("elsewhere", "high", namespace="lab-dev"))
    await cluster.run(replica("there", "high", namespace="lab-dev", **stock))
    assert cluster.placements == {"elsewhere": "n", "there": "s"}


async def test_a_node_due_for_maintenance_takes_only_pods_that_end_in_time(start, api):
    cluster = await start(node("n", 16000), settings=TEAMS)
    await api.annotate("Node", "n", {"cardledger.io/maintenance-at": "2999-01-05T08:00:00Z"})
    await eventually(cluster.service.holds)
    await cluster.submit(gpu_pod("endless", 1000))
    await cluster.refused("endless", "NodeMaintenance")
    await cluster.run(gpu_pod("short", 1000, activeDeadlineSeconds=600))
    await api.annotate("Node", "n", {"cardledger.io/maintenance-at": None})
    await cluster.running("endless")
