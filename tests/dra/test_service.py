"""Pods with claims, behind the real kube-scheduler and claim controller."""

import pytest

from dev import dra, dra_recount
from dev.dra import HAMI, by_name, claiming, dra_node, request, template
from dev.objects import (
    GPU,
    GPU_MEMORY,
    HOSTNAME,
    MOVABLE,
    RACK,
    gpu_pod,
    guarantee,
    in_group,
    manifest,
    name_of,
    node,
    with_metadata,
)
from dev.polling import eventually

ONE, TWO = template("one", request()), template("two", request(count=2))
HIGH = {"priorityClassName": "high"}


def whole(name, cards, **fields):
    return dra_node(name, **fields), dra.nvidia_slice(name, cards)


def share(mebibytes, **fields):
    return template(f"m{mebibytes}", request(HAMI, memory=mebibytes, cores=10), **fields)


async def agrees(cluster):
    async def is_equal():
        slices, claims = await cluster.api.items("ResourceSlice"), await cluster.api.items("ResourceClaim")
        assert not dra_recount.ledger_differences(await cluster.service.nodes(), slices, claims)
        return True

    await eventually(is_equal, "the ledger to equal the claims")


async def held(cluster, kind):
    async def holds():
        return [each for each in await cluster.service.holds() if each["kind"] == kind]

    return await eventually(holds, f"a hold of kind {kind}")


async def test_a_group_starts_whole_in_one_rack_or_not_at_all(start):
    a, b = {"block": "x", "rack": "a"}, {"block": "x", "rack": "b"}
    cluster = await start(*whole("a1", 2, **a), *whole("b1", 2, **b), ONE)
    members = await cluster.submit(
        *in_group([claiming(f"m{at}", "one") for at in range(3)], "g", required=RACK)
    )
    for each in members:
        await cluster.refused(each, "Group")
    await cluster.still_refused("m0", "GroupNotFit")
    assert not cluster.placements
    assert not [each for each in await cluster.api.items("ResourceClaim") if dra_recount.results_of(each)]

    await cluster.add_nodes(dra_node("b2", **b))
    await cluster.api.create(dra.nvidia_slice("b2", 1))
    await cluster.running(*members)
    assert sorted(cluster.placements.values()) == ["b1", "b1", "b2"]
    await cluster.service.restart()
    await agrees(cluster)


async def test_members_of_unequal_shares_are_bound_in_an_order_that_first_fit_can_follow(start):
    cluster = await start(dra_node("n"), dra.hami_slice("n", 2, idle=1), share(6000), share(10000))
    sizes = ["m6000", "m6000", "m10000", "m10000"]
    await cluster.run(*in_group([claiming(f"m{at}", size) for at, size in enumerate(sizes)], "g"))
    await agrees(cluster)
    assert await cluster.service.used_memory("n") == [0, 16000, 16000]


async def test_preemption_needs_no_filter_call_and_frees_a_shared_claim_only_whole(start):
    cluster = await start(*whole("n", 2, cpu=2), dra.claim("both", request()), ONE)
    await cluster.run(
        *(claiming(name, by_name("both")) for name in ("s1", "s2")), claiming("alone", "one", cpu=2)
    )
    await agrees(cluster)

    await cluster.run(claiming("first", "one", cpu=1, **HIGH))
    assert cluster.removed == {"alone"}
    await cluster.run(claiming("second", "one", **HIGH))
    assert cluster.removed == {"alone", "s1", "s2"}
    await agrees(cluster)


@pytest.mark.parametrize("cpu", [64, 2], ids=["short of devices", "short of CPU too"])
async def test_a_jobs_pods_with_a_volume_preempt_together(start, cpu):
    storage = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = storage | {"capacity": {"storage": "1Gi"}, "nfs": {"server": "nfs.example.com", "path": "/"}}
    data = manifest("v1", "PersistentVolumeClaim", "data", "default", spec=storage | {"volumeName": "data"})
    data["spec"]["resources"] = {"requests": {"storage": "1Gi"}}
    cluster = await start(*whole("n1", 2, cpu=cpu), *whole("n2", 2, cpu=cpu), ONE, TWO)
    await cluster.api.ensure(manifest("v1", "PersistentVolume", "data", spec=volume))
    await cluster.api.ensure(with_metadata(data, annotations={"pv.kubernetes.io/bind-completed": "yes"}))
    await cluster.run(*(claiming(f"low{at}", "one", cpu=1) for at in range(4)))
    mounted = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    spec = claiming("x", "two", cpu=1, restartPolicy="Never", **mounted, **HIGH)["spec"]
    shape = {"parallelism": 2, "completions": 2, "completionMode": "Indexed", "template": {"spec": spec}}
    await cluster.api.create(manifest("batch/v1", "Job", "train", "default", spec=shape))

    await eventually(
        lambda: sum(name.startswith("train") for name in cluster.placements) == 2, "the Job to start"
    )
    assert len(cluster.removed) == 4


async def test_first_fit_cannot_break_a_reservation(start):
    cluster = await start(
        dra_node("n"), dra.hami_slice("n", 2, idle=1), *map(share, (2000, 8000, 9000, 16000))
    )
    await cluster.run(claiming("early", "m8000", activeDeadlineSeconds=600))
    await cluster.run(claiming("late", "m9000"))
    await cluster.submit(claiming("large", "m16000"))
    await held(cluster, "reserved")
    (card,) = (each for each in (await cluster.service.nodes())["n"]["cards"] if len(each["bookings"]) > 1)
    assert card["index"] == 1

    # The last card has room for it, but the allocator would put it on the reserved one.
    await cluster.submit(claiming("small", "m2000"))
    await cluster.refused("small", "NodeReserved")
    await cluster.delete("early")
    await cluster.running("large", "small")
    await agrees(cluster)
    assert await cluster.service.used_memory("n") == [0, 16000, 11000]


async def test_freed_devices_go_to_the_oldest_job(start):
    cluster = await start(*whole("n", 2), ONE, TWO)
    await cluster.run(claiming("a", "one"), claiming("b", "one"))
    await cluster.submit(claiming("large", "two"))
    await held(cluster, "reserved")
    await cluster.submit(claiming("small", "one"))
    await cluster.delete("a")
    await cluster.refused("small", "NodeReserved")
    await cluster.delete("b")
    await cluster.running("large")
    assert "small" not in cluster.placements
    assert (
        "needs 1 device; n has 0 free"
        in (await cluster.service.get("/api/v1/explain/default/small"))["summary"]
    )


async def test_a_quota_counts_a_shared_claim_once_and_a_guarantee_reclaims(start):
    hard = {"hard": {f"limits.{GPU_MEMORY}": str(2 * dra.CARD_MEMORY)}}
    cluster = await start(
        *whole("n", 3),
        ONE,
        dra.claim("both", request()),
        manifest("v1", "ResourceQuota", "gpu", "default", spec=hard),
    )
    await cluster.run(*(claiming(name, by_name("both")) for name in ("s1", "s2")))
    await cluster.run(claiming("own", "one"))
    await cluster.submit(claiming("over", "one"))
    await cluster.refused("over", "ResourceQuotaNotFit")
    await cluster.delete("s1")
    await cluster.gone("s1")
    await cluster.still_refused("over", "ResourceQuotaNotFit")
    await cluster.api.delete("ResourceQuota", "gpu")
    await cluster.running("over")

    await cluster.api.ensure(manifest("v1", "Namespace", "owed"))
    await cluster.api.create_all(
        [
            template("one", request(), namespace="owed"),
            guarantee("owed", dra.CARD_MEMORY),
            guarantee("default", 0),
        ]
    )
    await cluster.run(claiming("due", "one", namespace="owed"))
    assert len(cluster.removed - {"s1"}) == 1


async def test_a_move_gathers_devices(start):
    cluster = await start(*whole("n1", 2), *whole("n2", 2), ONE, TWO)
    await cluster.run(claiming("fixed", "one", nodeSelector={HOSTNAME: "n2"}))
    prefers = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["n1"]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [prefers]}}
    web = {
        "metadata": {"labels": {"app": "web"}, "annotations": MOVABLE},
        "spec": claiming("x", "one", affinity=affinity)["spec"],
    }
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": web}
    await cluster.api.create(manifest("apps/v1", "ReplicaSet", "web", "default", spec=spec))
    await eventually(lambda: sorted(cluster.placements.values()) == ["n1", "n2"])

    await cluster.run(claiming("large", "two"))
    await eventually(lambda: sorted(cluster.placements.values()) == ["n1", "n2", "n2"])
    assert cluster.placements["large"] == "n1"


async def test_what_cannot_be_judged_evicts_nobody_and_other_devices_are_left_alone(start):
    odd = f"device.attributes['{dra.NVIDIA}'].uuid.startsWith('GPU-n')"
    cluster = await start(
        *whole("n", 1),
        dra.resource_slice("n", "nic.example.com", [{"name": "eth0"}]),
        template("odd", request(dra.NVIDIA, odd)),
        template("nic", request("nic.example.com")),
    )
    await cluster.run(claiming("low", "odd", "nic"))
    await agrees(cluster)
    await cluster.submit(claiming("urgent", "odd", **HIGH), claiming("network", "nic", **HIGH))
    for name in ("urgent", "network"):
        await cluster.refused(name, "cannot allocate all claims")
    explanation = await cluster.service.get("/api/v1/explain/default/urgent")
    assert "No pod is evicted for it, and no room is kept, because the selector" in " ".join(
        explanation["notes"]
    )
    assert not await cluster.service.holds()
    assert not cluster.removed


async def test_a_mapped_resource_takes_devices_and_shares_keep_working(start):
    cluster = await start(*whole("dra", 2), node("hami", 16000))
    on_dra = {"nodeSelector": {HOSTNAME: "dra"}}
    await cluster.run(gpu_pod("count", gpus=2, **on_dra))
    await agrees(cluster)
    await cluster.run(gpu_pod("urgent", **on_dra, **HIGH))
    assert cluster.removed == {"count"}

    await cluster.run(gpu_pod("share", 4000, schedulerName="cardledger.shares"))
    (stray,) = await cluster.submit(gpu_pod("stray", 4000))
    event = await cluster.event(stray, "DeviceClassRefusesShares")
    assert f"DeviceClass {dra.NVIDIA} maps {GPU}" in event["message"]
    assert name_of(stray) not in cluster.placements
