"""Two replicas of the chart's pod, on kube-scheduler's real Lease."""

import asyncio
import gzip
import json
import time
from base64 import b64decode
from collections import Counter

import pytest

from dev import records, recount
from dev.auditor import Auditor
from dev.chart.local_pod import LocalPod
from dev.chart.release import Release, dry_run, running, until_routed, users_gpu_pod
from dev.fault_proxy import ANY_CALL, FaultProxy
from dev.objects import name_of, node
from dev.polling import eventually

SCHEDULER = "kube-scheduler"


async def lead(release: Release, replica: LocalPod) -> str:
    replica.start("extender")
    replica.start(SCHEDULER)
    await replica.until_ready()
    return await eventually(release.lease_holder)


async def test_leader_stops_during_a_burst(api, kubelet, release):
    auditor = Auditor(kubelet)
    auditor.know(*await api.create_all(node(name, 16000, 16000) for name in ("n1", "n2")))
    await release.install()
    leader = await release.new_pod(behind_service=False)
    first_holder = await lead(release, leader)
    await release.run()
    await until_routed(api, "cardledger")

    kubelet.allocate_seconds = 0.1
    # They fill every card exactly, so one pod booked twice would leave another Pending.
    created = await api.create_all(users_gpu_pod(f"p{index}", 2000) for index in range(32))
    await eventually(lambda: len(auditor.bound) >= 4)
    # Held here, the rest of the burst cannot finish before the leader is gone.
    for name in ("n1", "n2"):
        kubelet.stall(name)
    await asyncio.to_thread(leader.processes[SCHEDULER].terminate)
    leader.kill()
    assert len(auditor.bound) < len(created)
    kubelet.allocate_seconds = 0
    for name in ("n1", "n2"):
        kubelet.resume(name)

    for pod in created:
        await running(api, pod)
    assert await release.lease_holder() != first_holder
    assert Counter(map(name_of, auditor.bound)) == Counter(map(name_of, created))
    assert not auditor.complaints
    assert not recount.locks_left(await api.items("Node"))


async def test_card_time_goes_on_from_where_a_killed_replica_left_it(api, kubelet, release):
    await api.create(node("n1", 16000))
    await release.install()
    replica = await release.run()
    await until_routed(api, "cardledger")
    await running(api, await api.create(users_gpu_pod("half", 8000)))

    async def stored() -> dict:
        found = await api.find("ConfigMap", "cardledger.usage", release.namespace) or {}
        today = found.get("binaryData", {}).get("today")
        return json.loads(gzip.decompress(b64decode(today))) if today else {"countedTo": 0}

    async def counted_to() -> float:
        return (await stored())["countedTo"]

    async def is_counted_past(moment: float) -> bool:
        return await counted_to() > moment

    # The count begins with the first leader's first write.
    await eventually(counted_to)
    running_by = time.time()
    await eventually(lambda: is_counted_past(running_by))
    first = await stored()
    replica.processes["extender"].kill()
    left_at = await counted_to()
    replica.start("extender")
    await replica.until_ready()

    async def has_counted_the_gap() -> bool:
        await eventually(lambda: is_counted_past(left_at))
        seconds = await replica.metric("cardledger_card_seconds_total")
        assert seconds == pytest.approx((await counted_to() - left_at) / 2)
        return True

    await eventually(has_counted_the_gap)
    await release.uninstall()
    kept = await stored()
    ((team, _, _, seconds),) = kept["seconds"]
    in_all = sum(each[-1] for each in first["seconds"]) + (kept["countedTo"] - first["countedTo"]) / 2
    assert seconds == pytest.approx(min(in_all, kept["countedTo"] % 86400 / 2), abs=0.1)
    assert kept["pastUse"][team] > 0


async def test_sigterm_drains_the_binds_in_flight(api, kubelet, release):
    await api.create(node("n1", 16000))
    await release.install()
    replica = await release.run()
    await until_routed(api, "cardledger")

    kubelet.stall("n1")
    created = await api.create_all(users_gpu_pod(name) for name in ("first", "second"))

    async def one_waits_behind_the_other() -> bool:
        bound = [pod for pod in await api.items("Pod") if records.node_of(pod)]
        return len(bound) == 1 and await replica.metric("cardledger_binds_waiting") == 1

    await eventually(one_waits_behind_the_other)
    # The kubelet stops kube-scheduler first, so only the extender is left to finish the bind.
    await asyncio.to_thread(replica.processes[SCHEDULER].terminate)

    async def stands_by() -> bool:
        return await replica.metric("cardledger_leader") == 0

    await eventually(stands_by)
    stopping = asyncio.create_task(asyncio.to_thread(replica.processes["extender"].terminate))

    async def is_draining() -> bool:
        return await replica.status("/readyz") == 503

    await eventually(is_draining)
    kubelet.resume("n1")
    assert await stopping == 0
    for pod in created:
        await running(api, pod)


async def test_stale_leader_goes_on_admitting_and_gives_the_lease_to_a_ready_standby(
    api, control_plane, kubelet, release
):
    await api.create(node("n1", 16000))
    await release.install({"settings": {"timeouts": {"stale": 3}}})
    async with FaultProxy(control_plane) as proxy:
        leader = await release.new_pod(extender_server=proxy.url)
        first_holder = await lead(release, leader)
        await until_routed(api, "cardledger")

        async def is_stale() -> bool:
            return await leader.status("/readyz") == 503

        async def is_told_to_step_down() -> bool:
            return not await leader.passes(SCHEDULER, "livenessProbe")

        proxy.fail(r"GET /api/v1/pods$", 500, times=10_000)
        proxy.cut_watch("pods")
        await eventually(is_stale)
        assert await leader.passes("extender", "readinessProbe")
        assert await leader.passes("extender", "livenessProbe")
        assert not await is_told_to_step_down()
        created = await api.create(users_gpu_pod("waiting"))

        standby = await release.new_pod(behind_service=False)
        standby.start("extender", hostname="standby")
        standby.start(SCHEDULER)
        await standby.until_ready()
        await eventually(is_told_to_step_down)
        assert await standby.passes(SCHEDULER, "livenessProbe")

        # What the kubelet does about a failed liveness probe.
        await asyncio.to_thread(leader.processes[SCHEDULER].terminate)
        assert await release.lease_holder() != first_holder
        await running(api, created)

        proxy.fail(ANY_CALL, 500, times=10_000)
        assert (await dry_run(api, users_gpu_pod("later")))["spec"]["schedulerName"] == "cardledger"
