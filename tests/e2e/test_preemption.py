"""Evicting pods of lower priority for card memory, and keeping the room that they leave."""

from contextlib import AsyncExitStack

import pytest

from dev.fault_proxy import EVICTION
from dev.objects import (
    RECORD,
    already_bound,
    annotations_of,
    container,
    gpu_pod,
    manifest,
    node,
    pod,
)
from dev.polling import eventually
from dev.workloads.examples import crd_for, install, remove
from tests.e2e.racks import TOO_SMALL

pytestmark = pytest.mark.usefixtures("priorities")


def resident(name, priority, node_name, gpumem, *, card=0, **fields):
    return already_bound(
        gpu_pod(name, gpumem, priorityClassName=priority, **fields), node_name, (card, gpumem, 0)
    )


def urgent(gpumem, **fields):
    return gpu_pod("urgent", gpumem, **{"priorityClassName": "high", **fields})


async def test_a_low_priority_pod_is_evicted_for_card_memory(start):
    cluster = await start(node("n1", 16000))
    (victim,) = await cluster.run(gpu_pod("victim", 12000, priorityClassName="low"))
    (preemptor,) = await cluster.run(urgent(8000))
    assert cluster.removed == {"victim"}
    assert "urgent" in (await cluster.event(victim, "Preempted"))["message"]
    assert "victim" in (await cluster.event(preemptor, "Preempting"))["message"]
    await cluster.until_at_rest()


async def test_the_lowest_top_priority_comes_before_the_fewest_victims(start):
    cluster = await start(node("n1", 16000), node("n2", 16000), node("n3", 16000))
    await cluster.run_already(
        resident("one-middle", "middle", "n1", 16000),
        *(resident(f"two-low-{i}", "low", "n2", 8000) for i in range(2)),
        *(resident(f"four-low-{i}", "low", "n3", 4000) for i in range(4)),
    )
    await cluster.run(urgent(16000))
    assert cluster.removed == {"two-low-0", "two-low-1"}


async def test_no_victim_is_needless(start):
    cluster = await start(node("n1", 16000, 4000))
    await cluster.run_already(
        resident("small", "lowest", "n1", 2000),
        resident("large", "low", "n1", 12000),
        resident("other-card", "lowest", "n1", 4000, card=1),
        already_bound(pod("no-card", priorityClassName="lowest"), "n1"),
    )
    await cluster.run(urgent(10000))
    assert cluster.removed == {"large"}


async def test_nothing_is_evicted_unless_the_pod_would_then_fit_an_offered_node(start):
    cluster = await start(
        node("n1", 16000), node("tainted", 16000, taints=[{"key": "x", "effect": "NoSchedule"}])
    )
    await cluster.run_already(
        resident("equal", "high", "n1", 10000),
        resident("too-small", "low", "n1", 6000),
        resident("out-of-reach", "low", "tainted", 16000),
    )
    await cluster.submit(urgent(8000))
    await cluster.still_refused("urgent", "CardInsufficientMemory")
    assert not cluster.removed


async def test_a_pod_that_never_preempts_waits(start):
    cluster = await start(node("n1", 16000))
    await cluster.run_already(resident("batch", "low", "n1", 12000))
    await cluster.submit(urgent(8000, priorityClassName="patient"))
    await cluster.still_refused("urgent", "CardInsufficientMemory")
    assert not cluster.removed


@pytest.mark.parametrize("has_kueue", [True, False])
async def test_a_pod_with_kueues_labels_is_no_victim_where_kueues_api_is_served(start, api, has_kueue):
    cluster = await start(node("n1", 16000), node("n2", 16000))
    crd = crd_for(manifest("kueue.x-k8s.io/v1beta2", "Workload", "any"))
    admitted = {"labels": {"kueue.x-k8s.io/managed": "true", "kueue.x-k8s.io/queue-name": "team"}}
    await cluster.run_already(
        resident("queued", "lowest", "n1", 12000, **admitted), resident("plain", "middle", "n2", 12000)
    )
    async with AsyncExitStack() as stack:
        if has_kueue:
            await install(api, crd)
            stack.push_async_callback(remove, api, crd)
        await cluster.service.restart()
        await cluster.run(urgent(8000))
    await cluster.service.restart()
    assert cluster.removed == {"plain" if has_kueue else "queued"}


async def test_a_disruption_budget_turns_the_choice_to_another_pod(start, control_plane):
    control_plane.start_controllers()
    cluster = await start(node("n1", 16000), node("n2", 16000))
    await cluster.run_already(
        resident("guarded", "lowest", "n1", 12000, labels={"app": "guarded"}),
        resident("exposed", "middle", "n2", 12000),
    )
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    await cluster.api.create(manifest("policy/v1", "PodDisruptionBudget", "guarded", "default", spec=spec))

    async def budget_counted():
        return (await cluster.api.get("PodDisruptionBudget", "guarded"))["status"]["currentHealthy"]

    await eventually(budget_counted)
    await cluster.run(urgent(8000))
    await cluster.submit(gpu_pod("second", 12000, priorityClassName="high"))
    await cluster.still_refused("second", "CardInsufficientMemory")
    assert cluster.removed == {"exposed"}
    await cluster.until_at_rest()


async def evicting(start, **start_fields):
    """A cluster in which `urgent` has evicted `victim`, which lingers. `spare` could be evicted too."""
    cluster = await start(node("n1", 16000), node("n2", 16000), **start_fields)
    cluster.kubelet.keep_terminating("victim")
    await cluster.run_already(
        resident("victim", "lowest", "n1", 12000), resident("spare", "low", "n2", 16000)
    )
    await cluster.submit(urgent(16000))
    await cluster.terminating("victim")
    return cluster


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
async def test_the_room_is_kept_from_a_newcomer_and_nobody_else_is_evicted(start, restart):
    cluster = await evicting(start)
    assert "n1" in annotations_of(cluster.pod("urgent"))[RECORD]
    if restart:
        await cluster.service.restart()
    # It would fit beside the victim even now.
    await cluster.submit(gpu_pod("newcomer", 4000, priorityClassName="lowest"))
    await cluster.refused("newcomer", "CardInsufficientMemory")
    await cluster.still_refused("urgent", "nodes are available")
    cluster.kubelet.let_go("victim")
    await cluster.running("urgent")
    assert cluster.placements == {"urgent": "n1", "spare": "n2"}
    assert cluster.removed == {"victim"}


async def test_a_pod_of_higher_priority_may_take_the_room(start):
    cluster = await evicting(start)
    await cluster.run(gpu_pod("dearer", 4000, priorityClassName="highest"))
    assert cluster.placements["dearer"] == "n1"
    cluster.kubelet.let_go("victim")
    await cluster.running("urgent")
    assert cluster.placements == {"dearer": "n1", "urgent": "n2"}


async def test_the_room_ends_with_its_pod(start):
    cluster = await evicting(start)
    await cluster.submit(gpu_pod("newcomer", 4000, priorityClassName="lowest"))
    await cluster.refused("newcomer", "CardInsufficientMemory")
    await cluster.delete("urgent")
    await cluster.running("newcomer")
    await cluster.until_at_rest()


async def test_the_room_times_out(start):
    cluster = await evicting(start, settings={"timeouts": {"room": 2}})
    # kube-scheduler no longer offers this pod anything, so it cannot claim the room again.
    for name in ("n1", "n2"):
        await cluster.api.patch("Node", name, {"spec": {"taints": [{"key": "x", "effect": "NoSchedule"}]}})
    await cluster.run(
        gpu_pod("newcomer", 4000, priorityClassName="lowest", tolerations=[{"operator": "Exists"}])
    )
    assert cluster.placements["newcomer"] == "n1"


async def test_a_refused_eviction_makes_the_pod_choose_again(start, proxy):
    cluster = await start(node("n1", 16000), node("n2", 16000), through=proxy)
    await cluster.run_already(
        resident("first", "lowest", "n1", 12000), resident("second", "low", "n2", 12000)
    )
    refusal = proxy.fail(r"POST .*/first/eviction$", 429, times=100)
    await cluster.run(urgent(8000))
    assert refusal.struck
    assert cluster.removed == {"second"}
    await cluster.until_at_rest()


async def test_report_mode_names_the_victim_and_evicts_nothing(start, proxy):
    cluster = await start(node("n1", 16000), settings={"preemption": "report"}, through=proxy)
    await cluster.run_already(resident("batch", "low", "n1", 12000))
    (preemptor,) = await cluster.submit(urgent(8000))
    assert "batch" in (await cluster.event(preemptor, "PreemptionReported"))["message"]
    await cluster.run(gpu_pod("newcomer", 4000, priorityClassName="lowest"))
    assert not cluster.removed
    assert not proxy.landed(EVICTION)


async def test_preemption_can_be_turned_off(start):
    cluster = await start(node("n1", 16000), settings={"preemption": "never"})
    await cluster.run_already(resident("batch", "low", "n1", 12000))
    await cluster.submit(urgent(8000))
    await cluster.still_refused("urgent", "CardInsufficientMemory")
    assert not cluster.removed


def cpu_hog(name, priority, node_name):
    return already_bound(pod(name, container(cpu=4), priorityClassName=priority), node_name)


async def test_kube_scheduler_preempts_for_cpu_only_where_the_cards_fit(start):
    cluster = await start(node("full-card", 16000, cpu=4), node("free-card", 16000, cpu=4))
    await cluster.run_already(
        cpu_hog("cheap", "lowest", "full-card"),
        resident("untouchable", "highest", "full-card", 16000),
        cpu_hog("dear", "middle", "free-card"),
    )
    await cluster.run(urgent(8000, cpu=4))
    assert cluster.removed == {"dear"}


async def test_kube_scheduler_is_given_the_further_victims_that_the_cards_need(start):
    cluster = await start(node("n1", 16000, cpu=4))
    await cluster.run_already(
        cpu_hog("hog", "low", "n1"),
        resident("sharer", "low", "n1", 12000),
        resident("small", "low", "n1", 1000),
    )
    cluster.kubelet.keep_terminating("hog", "sharer")
    await cluster.submit(urgent(8000, cpu=4))
    for victim in ("hog", "sharer"):
        await cluster.terminating(victim)
    cluster.kubelet.let_go("hog", "sharer")
    await cluster.running("urgent")
    assert cluster.removed == {"hog", "sharer"}


async def test_one_pod_never_costs_victims_on_two_nodes(start):
    cluster = await start(node("short-of-cpu", 16000, cpu=4), node("short-of-memory", 16000))
    await cluster.run_already(
        cpu_hog("hog", "low", "short-of-cpu"), resident("sharer", "low", "short-of-memory", 12000)
    )
    cluster.kubelet.keep_terminating("hog", "sharer")
    await cluster.submit(urgent(8000, cpu=4))
    await eventually(lambda: cluster.removed, "an eviction")
    await cluster.still_refused("urgent", "nodes are available")
    cluster.kubelet.let_go("hog", "sharer")
    await cluster.running("urgent")
    assert len(cluster.removed) == 1


async def test_nothing_is_evicted_while_kube_schedulers_own_victims_terminate(start):
    cluster = await start(node("short-of-cpu", 16000, cpu=4), TOO_SMALL)
    await cluster.run_already(cpu_hog("hog", "low", "short-of-cpu"))
    cluster.kubelet.keep_terminating("hog")
    await cluster.submit(urgent(8000, cpu=4))
    await cluster.terminating("hog")
    await cluster.run(resident("sharer", "lowest", "short-of-memory", 12000))
    await cluster.add_nodes(node("short-of-memory", 16000))
    await cluster.still_refused("urgent", "CardInsufficientMemory")
    cluster.kubelet.let_go("hog")
    await cluster.running("urgent")
    assert cluster.removed == {"hog"}


@pytest.mark.parametrize("phase", ["Pending", "Running"])
async def test_a_budget_that_allows_nothing_lets_a_pod_go_that_is_not_ready(start, phase):
    cluster = await start(node("n1", 16000))
    await cluster.run_already(resident("guarded", "lowest", "n1", 12000, labels={"app": "guarded"}))
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]}
    await cluster.api.patch("Pod", "guarded", {"status": status}, status=True)
    policy = "AlwaysAllow" if phase == "Running" else "IfHealthyBudget"
    spec = {
        "minAvailable": 1,
        "selector": {"matchLabels": {"app": "guarded"}},
        "unhealthyPodEvictionPolicy": policy,
    }
    await cluster.api.create(manifest("policy/v1", "PodDisruptionBudget", "guarded", "default", spec=spec))
    await cluster.run(urgent(8000))
    assert cluster.removed == {"guarded"}
