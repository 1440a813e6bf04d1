"""Pools grow and shrink under an autoscaler. `make autoscaler-test` runs these."""

from dataclasses import replace

import pytest

from dev import records
from dev.autoscalers.interface import Pool
from dev.fleet import mig_card
from dev.objects import GPU_MEMORY, MOVABLE, annotations_of, in_group, manifest, name_of
from dev.polling import eventually
from tests.autoscalers.scene import CARD, L4, replica_set, tolerant


def shares(count, gpumem=11000, name="share", **fields):
    return [tolerant(f"{name}-{at}", gpumem, **fields) for at in range(count)]


async def test_nine_shares_bring_three_nodes_and_the_pool_returns_to_zero(stage):
    scene = await stage(L4)
    pods = await scene.cluster.submit(*shares(9))
    await scene.until_running(9)
    await scene.let_it_launch()
    assert scene.machines.launched == {"l4": 3}
    await scene.cluster.delete(*pods)
    await scene.until_nodes(0)
    assert scene.machines.launched == {"l4": 3}


async def test_pods_that_the_autoscaler_counts_too_are_not_bought_for_twice(stage):
    """From zero it buys for whole cards by itself. Once a node shows its slots, it sees no more need."""
    scene = await stage(L4)
    await scene.cluster.submit(*shares(4, None, "first"))
    await scene.until_running(4)
    await scene.cluster.submit(*shares(3, None, "second"))
    await scene.until_running(7)
    await scene.let_it_launch()
    assert scene.machines.launched == {"l4": 4}


@pytest.mark.parametrize("is_guarded", [True, False])
async def test_a_full_node_is_drained_only_without_the_guard(stage, control_plane, is_guarded):
    control_plane.start_controllers()
    scene = await stage(L4, guardScaleDown=is_guarded)
    await scene.cluster.api.create(replica_set("whole", 4))
    await scene.until_running(4)
    if is_guarded:
        await scene.let_it_remove()
        assert (scene.evicted, len(scene.machines.names), scene.machines.launched) == (set(), 2, {"l4": 2})
    else:
        await scene.until(lambda: scene.evicted, "a pod to be evicted", more=scene.pace.to_remove)


async def test_a_groups_nodes_are_kept_until_the_last_has_come(stage):
    scene = await stage(L4)
    scene.machines.may_register = 2
    await scene.cluster.submit(*in_group(shares(3, CARD, gpus=2), "train"))
    await scene.until(lambda: not scene.machines.may_register, "two nodes to have cards")
    await eventually(lambda: not scene.placeholders, "no more to be asked for")
    await scene.let_it_remove()
    assert (len(scene.machines.names), scene.running) == (3, {})
    assert "is starting" in await scene.explained("share-0")
    scene.machines.may_register = 1
    await scene.until_running(3)
    assert scene.machines.launched == {"l4": 3}


async def test_a_group_gets_the_rest_beside_a_full_node_and_an_empty_one(stage):
    scene = await stage(L4)
    await scene.cluster.submit(*shares(2, CARD, "early", gpus=2))
    await scene.until_running(2)
    await scene.cluster.submit(*in_group(shares(3, CARD, gpus=2), "train"))
    await scene.cluster.delete("early-0")
    await scene.cluster.gone("early-0")
    await scene.until_running(4)
    assert len(scene.machines.names) == 4


async def test_mig_instances_bring_a_node_from_zero(stage):
    scene = await stage(Pool("a100", [mig_card()]))
    await scene.cluster.submit(*shares(4, 9000))
    await scene.until_running(4)
    assert scene.machines.launched == {"a100": 2}


async def test_no_node_comes_for_a_pod_that_it_would_not_help(stage):
    scene = await stage(L4)
    api, hard = scene.cluster.api, {f"limits.{GPU_MEMORY}": "1000"}
    await api.ensure(manifest("v1", "Namespace", "capped"))
    await api.create(manifest("v1", "ResourceQuota", "gpu", "capped", spec={"hard": hard}))
    await api.patch(
        "ResourceQuota",
        "gpu",
        {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}},
        "capped",
        status=True,
    )
    await scene.cluster.submit(
        tolerant("over-quota", 11000, namespace="capped"),
        tolerant("gated", 11000, schedulingGates=[{"name": "example.com/wait"}]),
        tolerant("invalid", 11000, cores=101, annotations={"hami.io/gpu-scheduler-policy": "none"}),
        tolerant("too-large", CARD + 1),
        *in_group(shares(2), "short", size=3),
    )
    await scene.let_it_launch()
    assert not scene.machines.launched
    assert not scene.placeholders


@pytest.mark.parametrize("fault", [{"limit": 1}, {"in_stock": False}], ids=["at-its-limit", "out-of-stock"])
async def test_a_pool_that_gives_no_node_is_left_for_the_next(stage, fault):
    """The time-out is longer than either autoscaler takes to give a node."""
    first, second = replace(L4, **fault), replace(L4, name="spare")
    scene = await stage(first, second, timeouts={"scaleUp": 50})
    pods = await scene.cluster.submit(*shares(8))
    await scene.until_running(8, more=120)
    assert scene.machines.launched == ({"l4": 1, "spare": 1} if first.in_stock else {"spare": 2})
    events = await scene.cluster.api.items("Event", fieldSelector="reason=NodesNotComing")
    about_these = [each for each in events if each["involvedObject"]["uid"] in set(map(records.uid_of, pods))]
    assert "gave no usable node in 50 s" in about_these[0]["message"]


async def test_a_crash_neither_doubles_nor_orphans_the_placeholders(stage):
    scene = await stage(L4)
    await scene.cluster.submit(*shares(9))
    await eventually(lambda: scene.placeholders)
    await scene.cluster.service.restart()
    await scene.until_running(9)
    await scene.let_it_launch()
    assert scene.machines.launched == {"l4": 3}


async def test_a_node_whose_pods_fit_elsewhere_is_emptied_and_removed_once(stage, control_plane):
    control_plane.start_controllers()
    scene = await stage(L4, queue={"moves": "evict"}, timeouts={"scaleDown": 5})
    await scene.cluster.api.create(replica_set("web", 8, 11000, annotations=MOVABLE))
    await scene.until_running(8)
    # Two pods stay on each node.
    by_node = sorted(scene.running, key=scene.running.get)
    for name in by_node[::2]:
        await scene.cluster.api.annotate("Pod", name, {"controller.kubernetes.io/pod-deletion-cost": "-1"})
    await scene.cluster.api.patch("ReplicaSet", "web", {"spec": {"replicas": 4}})
    await scene.until(lambda: len(scene.evicted) == 6, "two pods to be moved")
    await scene.until_nodes(1)
    await scene.let_it_launch()
    assert (len(scene.running), len(scene.evicted), scene.machines.launched) == (4, 6, {"l4": 2})


async def test_an_empty_node_that_is_held_for_a_pod_stays(stage):
    """The pod waits for a volume, between its scoring and its bind."""
    scene = await stage(L4)
    api = scene.cluster.api
    await scene.cluster.submit(*shares(1, name="first"))
    await scene.until_running(1)
    late = {"provisioner": "example.com/slow", "volumeBindingMode": "WaitForFirstConsumer"}
    await api.ensure(manifest("storage.k8s.io/v1", "StorageClass", "slow", **late))
    spec = {
        "storageClassName": "slow",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    await api.create(
        manifest("v1", "PersistentVolumeClaim", claim := f"data-{id(scene)}", "default", spec=spec)
    )
    await scene.cluster.submit(
        tolerant("held", 11000, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": claim}}])
    )
    await eventually(scene.cluster.service.holds)
    await scene.cluster.delete("first-0")
    await scene.let_it_remove()
    (node,) = await api.items("Node")
    assert annotations_of(node)["karpenter.sh/do-not-disrupt"] == "true", name_of(node)
    await scene.cluster.delete("held")
    await scene.until_nodes(0)
