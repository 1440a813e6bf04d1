"""ResourceQuota on card memory and cores, against what is really booked."""

import pytest

from dev import records
from dev.objects import already_bound, container, gpu_pod, manifest, name_of, node, pod
from dev.polling import eventually
from tests.e2e.racks import rack, refused_whole, workers

MEMORY = "limits.nvidia.com/gpumem"
CORES = "limits.nvidia.com/gpucores"
OVER_QUOTA = "ResourceQuotaNotFit"


async def add_quota(cluster, hard, name="team", **spec):
    """Returns once the service enforces it, which a pod that is far too large reveals."""
    await cluster.api.create(manifest("v1", "ResourceQuota", name, "default", spec={"hard": hard, **spec}))
    probe = gpu_pod("probe", 16000, cores=99, schedulerName="by-hand", uid="probe", priorityClassName="low")
    nodes = await cluster.service.nodes()

    async def enforced():
        _, refused = await cluster.service.filter(probe, *nodes)
        return any(OVER_QUOTA in reason for reason in refused.values())

    await eventually(enforced)


async def test_every_card_and_container_counts(start):
    cluster = await start(node("n1", 16000, 16000))
    await add_quota(cluster, {MEMORY: "3000"})
    two_containers = pod("two-containers", *(container(name, gpus=1, gpumem=2000) for name in "ab"))
    for each in await cluster.submit(gpu_pod("two-cards", 2000, gpus=2), two_containers):
        message = await cluster.refused(each, OVER_QUOTA)
        assert "4000" in message
        assert "3000" in message
    assert not cluster.placements


async def test_percentages_and_whole_cards_count_as_what_they_book(start):
    cluster = await start(node("n1", 16000, 16000))
    await add_quota(cluster, {MEMORY: "10000"})
    await cluster.run(gpu_pod("half", percent=50))
    await cluster.submit(gpu_pod("quarter", percent=25), gpu_pod("whole"))
    message = await cluster.refused("quarter", OVER_QUOTA)
    assert [amount for amount in ("8000", "4000", "10000") if amount not in message] == []
    await cluster.refused("whole", OVER_QUOTA)


@pytest.mark.parametrize("hard", [{MEMORY: "6000"}, {CORES: "30"}], ids=["memory", "cores"])
async def test_a_burst_does_not_overshoot_and_freed_usage_wakes_the_next(start, hard):
    cluster = await start(*(node(f"n{i}", 16000) for i in range(4)))
    await add_quota(cluster, hard)
    await cluster.submit(*(gpu_pod(f"p{i}", 2000, cores=10) for i in range(8)))
    await eventually(lambda: len(cluster.placements) >= 3, "three pods to be bound")
    for each in cluster.pods:
        if not records.node_of(each):
            await cluster.refused(each, OVER_QUOTA)
    first, _, _ = await cluster.running(*cluster.placements)
    await cluster.delete(first)
    await cluster.gone(first)
    await eventually(lambda: len(cluster.placements) >= 3, "a fourth pod to be bound")
    await cluster.until_at_rest()
    assert len(cluster.auditor.bound) == 4


async def test_zero_blocks_one_namespace_until_the_quota_is_raised(start):
    cluster = await start(node("n1", 16000))
    await cluster.api.ensure(manifest("v1", "Namespace", "neighbours"))
    await cluster.api.create(
        manifest("v1", "ResourceQuota", "roomy", "default", spec={"hard": {MEMORY: "64k"}})
    )
    await add_quota(cluster, {MEMORY: "0"})
    await cluster.run(gpu_pod("neighbour", 1000, namespace="neighbours"), pod("no-card"))
    await cluster.until_at_rest()
    await cluster.submit(gpu_pod("blocked", 1000))
    await cluster.still_refused("blocked", OVER_QUOTA)
    # kube-scheduler does not watch quotas, so only the service can wake the pod.
    await cluster.api.patch("ResourceQuota", "team", {"spec": {"hard": {MEMORY: "1000"}}})
    await cluster.running("blocked")


@pytest.mark.usefixtures("priorities")
async def test_a_scoped_quota_counts_and_limits_only_its_pods(start):
    cluster = await start(node("n1", 16000, 16000))
    only_low = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["low"]}]}
    await add_quota(cluster, {MEMORY: "2000"}, scopeSelector=only_low)
    await cluster.run(gpu_pod("outside", 8000, priorityClassName="middle"))
    await cluster.run(gpu_pod("within", 2000, priorityClassName="low"))
    await cluster.submit(gpu_pod("over", 1, priorityClassName="low"))
    await cluster.refused("over", OVER_QUOTA)


@pytest.mark.usefixtures("priorities")
async def test_a_pod_over_quota_evicts_nobody(start):
    cluster = await start(node("n1", 16000))
    await cluster.api.ensure(manifest("v1", "Namespace", "neighbours"))
    await add_quota(cluster, {MEMORY: "4000"})
    batch = gpu_pod("batch", 12000, namespace="neighbours", priorityClassName="low")
    await cluster.run_already(already_bound(batch, "n1", (0, 12000, 0)))
    (urgent,) = await cluster.submit(gpu_pod("urgent", 8000, priorityClassName="high"))
    await cluster.still_refused(urgent, OVER_QUOTA)
    assert not cluster.removed
    await cluster.api.delete("ResourceQuota", "team")
    await cluster.running(urgent)
    assert cluster.removed == {name_of(batch)}


async def test_a_group_counts_whole_against_the_quota(start):
    cluster = await start(*rack("a", 3, 16000))
    await add_quota(cluster, {MEMORY: "8000"})
    members = await cluster.submit(*workers("train", 3, 4000))
    await refused_whole(cluster, members, OVER_QUOTA)
    await cluster.api.patch("ResourceQuota", "team", {"spec": {"hard": {MEMORY: "12000"}}})
    await cluster.running(*members)
