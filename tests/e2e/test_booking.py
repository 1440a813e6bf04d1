"""Bookings under bursts, restarts, and watches that fall behind."""

from dev import records
from dev.objects import CARD_POLICY, GPU, REGISTER, card, gpu_pod, name_of, node, pod
from dev.polling import eventually
from tests.e2e.racks import TOO_SMALL


async def until_placed(cluster, count):
    """Waits until that many pods run, and returns the names of the others."""

    def running():
        return [each for each in cluster.pods if records.phase_of(each) == "Running"]

    await eventually(lambda: len(running()) >= count, f"{count} pods to run")
    return [name_of(each) for each in cluster.pods if not records.node_of(each)]


async def test_three_pods_created_together_get_two_places(start):
    cluster = await start(node("n1", 24000))
    await cluster.submit(*(gpu_pod(f"p{i}", 12000) for i in range(3)))
    (left_over,) = await until_placed(cluster, 2)
    await cluster.still_refused(left_over, "CardInsufficientMemory")
    await cluster.until_at_rest()


async def test_a_burst_fills_a_card_to_its_last_whole_share(start):
    cluster = await start(node("n1", card(46068, slots=30)))
    await cluster.submit(*(gpu_pod(f"p{i}", 2000) for i in range(24)))
    (left_over,) = await until_placed(cluster, 23)
    await cluster.refused(left_over, "CardInsufficientMemory")
    assert await cluster.service.used_memory("n1") == [46000]


async def test_a_mutex_pod_keeps_its_card_across_a_restart(start):
    cluster = await start(node("n1", 16000))
    await cluster.run(gpu_pod("alone", 1000, annotations={CARD_POLICY: "mutex"}))
    await cluster.submit(gpu_pod("before", 1000))
    await cluster.refused("before", "ExclusiveDeviceAllocateConflict")
    await cluster.service.restart()
    await cluster.submit(gpu_pod("after", 1000))
    await cluster.refused("after", "ExclusiveDeviceAllocateConflict")


async def test_a_terminating_pod_keeps_its_card_across_a_restart(start):
    cluster = await start(node("n1", 16000))
    cluster.kubelet.keep_terminating("whole")
    await cluster.run(gpu_pod("whole", terminationGracePeriodSeconds=3600))
    await cluster.delete("whole")
    await cluster.service.restart()
    await cluster.submit(gpu_pod("next", 1000))
    await cluster.refused("next", "CardInsufficientMemory")
    cluster.kubelet.let_go("whole")
    await cluster.running("next")


async def test_a_finished_pod_frees_its_card(start):
    cluster = await start(node("n1", 16000))
    (first,) = await cluster.run(gpu_pod("first"))
    await cluster.submit(gpu_pod("second"))
    await cluster.refused("second", "CardInsufficientMemory")
    await cluster.kubelet.end(first, "Succeeded")
    await cluster.running("second")


async def test_a_plugin_that_registers_again_finds_its_bookings(start):
    registered = node("n1", 16000)
    cluster = await start(registered, TOO_SMALL)
    await cluster.run(gpu_pod("resident", 12000))
    await cluster.api.annotate("Node", "n1", {REGISTER: None})
    await cluster.api.patch("Node", "n1", {"status": {"allocatable": {GPU: "0"}}}, status=True)
    await cluster.submit(gpu_pod("small", 4000), gpu_pod("large", 5000))
    await cluster.refused("small", f"Insufficient {GPU}")

    await cluster.register(registered)
    await cluster.running("small")
    await cluster.refused("large", "CardInsufficientMemory")
    assert await cluster.service.used_memory("n1") == [16000]


async def test_a_taken_pod_slot_stops_filter_and_bind(start):
    cluster = await start(node("n1", 16000, cpu=100, pods=1))
    await cluster.run(pod("resident"))
    (late,) = await cluster.submit(gpu_pod("late", 1000, schedulerName="by-hand"))
    passed, refused = await cluster.service.filter(late, "n1")
    assert not passed
    assert "NodeNoPodSlot" in refused["n1"]
    assert "NodeNoPodSlot" in await cluster.service.bind(late, "n1")
    await cluster.until_at_rest()
    assert not records.node_of(await cluster.api.get("Pod", "late"))


async def test_a_hold_takes_a_pod_slot(start):
    cluster = await start(node("n1", 16000, cpu=100, pods=1))
    held, late = await cluster.submit(*(gpu_pod(n, 1000, schedulerName="by-hand") for n in ("held", "late")))
    assert await cluster.service.filter(held, "n1") == (["n1"], {})
    _, refused = await cluster.service.filter(late, "n1")
    assert "NodeNoPodSlot" in refused["n1"]
    assert "NodeNoPodSlot" in await cluster.service.bind(late, "n1")
    assert await cluster.service.bind(held, "n1") == ""


async def test_a_pod_refused_for_a_hold_is_woken_when_the_hold_expires(start):
    cluster = await start(node("n1", 16000), settings={"timeouts": {"hold": 1}})
    (dropped,) = await cluster.submit(gpu_pod("dropped", schedulerName="by-hand"))
    assert await cluster.service.filter(dropped, "n1") == (["n1"], {})
    await cluster.run(gpu_pod("patient"))
    await cluster.until_at_rest()


async def test_a_pod_replaced_while_the_watch_is_cut_is_booked_by_its_uid(start, proxy):
    cluster = await start(node("n1", 16000), through=proxy)
    await cluster.run(gpu_pod("web", 12000))
    proxy.pause_watch("pods")
    await cluster.delete("web")
    await cluster.gone("web")
    await cluster.submit(gpu_pod("web", 8000))
    await cluster.refused("web", "CardInsufficientMemory")

    proxy.expire_watch("pods")
    proxy.resume_watch("pods")
    await cluster.running("web")
    await cluster.until_at_rest()
    assert await cluster.service.used_memory("n1") == [8000]


async def test_a_late_deletion_of_an_earlier_namesake_frees_nothing(start, proxy):
    cluster = await start(node("n1", 16000), through=proxy)
    await cluster.run(gpu_pod("web", 4000))
    await cluster.until_at_rest()
    proxy.pause_watch("pods")
    await cluster.delete("web")
    await cluster.gone("web")
    (successor,) = await cluster.submit(gpu_pod("web", 12000, schedulerName="by-hand"))
    assert await cluster.service.filter(successor, "n1") == (["n1"], {})

    proxy.resume_watch("pods")

    async def only_the_successor_counts():
        return await cluster.service.used_memory("n1") == [12000]

    await eventually(only_the_successor_counts)
    assert await cluster.service.bind(successor, "n1") == ""
    await cluster.submit(gpu_pod("other", 8000))
    await cluster.refused("other", "CardInsufficientMemory")


async def test_a_pod_is_woken_when_the_service_sees_the_room_after_kube_scheduler(start, proxy):
    cluster = await start(node("n1", 16000), through=proxy)
    await cluster.run(gpu_pod("first"))
    await cluster.submit(gpu_pod("waiting"))
    await cluster.refused("waiting", "CardInsufficientMemory")
    await cluster.until_at_rest()
    proxy.pause_watch("pods")
    await cluster.delete("first")
    await cluster.gone("first")
    # kube-scheduler has now used up the deletion, and would not try again for five minutes.
    await cluster.still_refused("waiting", "CardInsufficientMemory")
    proxy.resume_watch("pods")
    await cluster.running("waiting")


async def test_a_stale_view_is_not_ready_and_binds_nothing(start, proxy):
    cluster = await start(node("n1", 16000), through=proxy, settings={"timeouts": {"stale": 2}})
    (by_hand,) = await cluster.submit(gpu_pod("by-hand", 1000, schedulerName="by-hand"))
    assert await cluster.service.filter(by_hand, "n1") == (["n1"], {})
    outage = proxy.fail(r"GET /api/v1/(pods|nodes)$", 500, times=1000)
    proxy.cut_watch("pods")
    proxy.cut_watch("nodes")

    async def not_ready():
        return not await cluster.service.is_ready()

    await eventually(not_ready)
    assert await cluster.service.bind(by_hand, "n1")
    assert not cluster.placements

    outage.release()
    await cluster.service.until_ready()
    await cluster.run(gpu_pod("afterwards", 1000))
