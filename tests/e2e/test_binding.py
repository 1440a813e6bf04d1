"""The bind call, and the node lock by which the device plugin learns which pod it serves."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from dev import records
from dev.fault_proxy import ANY_WRITE, BINDING, NODE_WRITE
from dev.objects import ASSIGNED_NODE, LOCK, gpu_pod, name_of, node
from dev.polling import eventually

LIMIT = "CUDA_DEVICE_MEMORY_LIMIT_0"


def by_hand(name, gpumem):
    """A pod that kube-scheduler ignores, so that the test makes the calls."""
    return gpu_pod(name, gpumem, schedulerName="by-hand")


def lock_value(pod_name, age=timedelta()):
    return f"{datetime.now(UTC) - age:%Y-%m-%dT%H:%M:%SZ},default,{pod_name}"


async def until_held(cluster, pod_name):
    async def held():
        return pod_name in {hold["pod"] for hold in await cluster.service.holds()}

    await eventually(held, f"{pod_name} to have a hold")


async def test_bind_is_idempotent_by_uid(start):
    cluster = await start(node("n1", 16000), node("n2", 16000))
    (web,) = await cluster.submit(by_hand("web", 4000))
    await cluster.service.filter(web, "n1")
    assert await asyncio.gather(cluster.service.bind(web, "n1"), cluster.service.bind(web, "n1")) == ["", ""]
    await cluster.running(web)
    assert await cluster.service.bind(web, "n1") == ""
    assert await cluster.service.bind(web, "n2")
    await cluster.until_at_rest()
    assert [await cluster.service.used_memory(name) for name in ("n1", "n2")] == [[4000], [0]]


async def test_bind_for_an_earlier_uid_leaves_its_namesake_alone(start):
    cluster = await start(node("n1", 16000))
    (earlier,) = await cluster.submit(by_hand("web", 4000))
    await cluster.service.filter(earlier, "n1")
    await cluster.delete(earlier)
    await cluster.submit(by_hand("web", 8000))
    assert await cluster.service.bind(earlier, "n1")
    await cluster.until_at_rest()
    assert not records.node_of(await cluster.api.get("Pod", "web"))


async def test_bind_follows_the_node_that_it_is_given(start):
    cluster = await start(node("held", 16000), node("given", 24000))
    (web,) = await cluster.submit(gpu_pod("web", percent=50, schedulerName="by-hand"))
    await cluster.service.filter(web, "held")
    assert await cluster.service.used_memory("held") == [8000]
    assert await cluster.service.bind(web, "given") == ""
    await cluster.running(web)
    assert cluster.kubelet.env(web)[LIMIT] == "12000m"
    assert await cluster.service.used_memory("held") == [0]
    assert "given" in (await cluster.event(web, "BindingSucceed"))["message"]


@pytest.mark.parametrize(("count", "allocate_seconds"), [(48, 0.02), (3, 1)])
async def test_pods_for_one_node_wait_in_line_and_none_fails(start, count, allocate_seconds):
    cluster = await start(node("n1", *[16000] * 8))
    cluster.kubelet.allocate_seconds = allocate_seconds
    pods = await cluster.run(*(gpu_pod(f"p{i}", 100 + i) for i in range(count)))
    assert [cluster.kubelet.env(each)[LIMIT] for each in pods] == [f"{100 + i}m" for i in range(count)]
    failures = await cluster.api.items("Event", fieldSelector="reason=FailedScheduling")
    uids = {records.uid_of(each) for each in pods}
    assert [event["message"] for event in failures if event["involvedObject"]["uid"] in uids] == []
    await cluster.until_at_rest()


@pytest.mark.parametrize("fate", ["deleted", "failed"])
async def test_the_next_pod_binds_when_the_holder_never_reaches_allocate(start, fate):
    cluster = await start(node("n1", 16000))
    cluster.kubelet.stall("n1")
    (holder,) = await cluster.submit(gpu_pod("holder", 1000))
    await cluster.bound(holder)
    await cluster.submit(gpu_pod("next", 2000))
    await until_held(cluster, "next")
    await (cluster.delete(holder) if fate == "deleted" else cluster.kubelet.end(holder, "Failed"))
    await cluster.bound("next")
    assert (await cluster.lock("n1")).endswith(",default,next")
    cluster.kubelet.resume("n1")
    await cluster.running("next")


async def test_a_lock_whose_pod_does_not_exist_is_cleared(start):
    cluster = await start(node("n1", 16000, annotations={LOCK: lock_value("long-gone")}))
    await cluster.run(gpu_pod("next", 1000))
    await cluster.until_at_rest()


async def test_a_failed_bind_leaves_the_lock_of_a_pod_with_a_similar_name(start):
    cluster = await start(node("n1", 16000))
    cluster.kubelet.stall("n1")
    (holder,) = await cluster.submit(gpu_pod("web-1", 1000))
    await cluster.bound(holder)
    lock = await cluster.lock("n1")
    (web,) = await cluster.submit(by_hand("web", 2000))
    await cluster.service.filter(web, "n1")
    binding = asyncio.create_task(cluster.service.bind(web, "n1"))
    await cluster.delete(web)
    assert await binding
    assert lock.endswith(",default,web-1")
    assert await cluster.lock("n1") == lock
    cluster.kubelet.resume("n1")
    await cluster.running(holder)


async def test_age_never_frees_the_lock_of_a_pod_that_awaits_allocate(start):
    cluster = await start(node("n1", 16000), settings={"timeouts": {"stuckLock": 1}})
    cluster.kubelet.stall("n1")
    (first,) = await cluster.submit(gpu_pod("first", 1000))
    await cluster.bound(first)
    aged = lock_value("first", age=timedelta(hours=1))
    await cluster.api.annotate("Node", "n1", {LOCK: aged})
    await cluster.service.restart()
    (probe,) = await cluster.submit(by_hand("probe", 100))

    async def stuck():
        return "NodeLockStuck" in (await cluster.service.filter(probe, "n1"))[1].get("n1", "")

    await eventually(stuck)
    (second,) = await cluster.submit(gpu_pod("second", 2000))
    assert "default/first" in await cluster.still_refused(second, "NodeLockStuck")
    assert await cluster.lock("n1") == aged

    cluster.kubelet.resume("n1")
    await cluster.running(first, second)
    assert [cluster.kubelet.env(each)[LIMIT] for each in (first, second)] == ["1000m", "2000m"]


async def test_two_writes_bind_a_pod_and_the_label_follows(start, proxy):
    cluster = await start(node("n1", 16000), through=proxy)
    await cluster.run(gpu_pod("web", 1000))
    await eventually(lambda: len(proxy.landed(ANY_WRITE)) >= 3, "the label")
    lock, binding, label = proxy.landed(ANY_WRITE)
    assert lock.call == "PATCH /api/v1/nodes/n1"
    assert binding.call == "POST /api/v1/namespaces/default/pods/web/binding"
    assert ASSIGNED_NODE.encode() in label.body


async def test_a_failed_bind_leaves_no_booking_and_no_lock(start, proxy):
    cluster = await start(node("n1", 16000), through=proxy)
    for write in (NODE_WRITE, BINDING):
        (web,) = await cluster.submit(by_hand("web", 4000))
        await cluster.service.filter(web, "n1")
        fault = proxy.fail(write, 403, times=100)
        assert await cluster.service.bind(web, "n1")
        fault.release()
        await cluster.until_at_rest()
        assert await cluster.service.used_memory("n1") == [0]
        assert (await cluster.event(web, "BindingFailed"))["type"] == "Warning"
        await cluster.delete(web)


async def test_a_write_that_landed_without_a_reply_is_counted_once(start, proxy):
    cluster = await start(node("n1", 16000), through=proxy)
    for number, write in enumerate((NODE_WRITE, BINDING), 1):
        fault = proxy.lose_reply(write)
        await cluster.run(gpu_pod(f"p{number}", 4000))
        await cluster.until_at_rest()
        assert fault.upstream_statuses in ([200], [201])
        assert await cluster.service.used_memory("n1") == [4000 * number]


async def test_a_binding_that_arrives_after_its_lock_was_cleared_is_rejected(start, proxy):
    cluster = await start(node("n1", 16000), through=proxy)
    delayed = proxy.hold(BINDING)
    (slow,) = await cluster.submit(by_hand("slow", 12000))
    await cluster.service.filter(slow, "n1")
    call = asyncio.create_task(cluster.service.bind(slow, "n1"))
    await eventually(lambda: delayed.struck, "the Binding to be sent")
    assert (await cluster.lock("n1")).endswith(",default,slow")
    cluster.service.kill()
    await asyncio.gather(call, return_exceptions=True)
    await cluster.service.start()

    cluster.kubelet.stall("n1")
    (prompt,) = await cluster.submit(gpu_pod("prompt", 8000))
    await cluster.bound(prompt)
    delayed.release()
    assert await eventually(lambda: delayed.upstream_statuses, "the late Binding's fate") == [409]
    cluster.kubelet.resume("n1")
    await cluster.running(prompt)
    assert cluster.kubelet.env(prompt)[LIMIT] == "8000m"
    assert cluster.placements == {name_of(prompt): "n1"}


async def test_a_label_lost_to_a_crash_is_repaired(start, proxy):
    cluster = await start(node("n1", 16000), through=proxy)
    lost = proxy.fail(r"PATCH .*/pods/web$", 500, times=100)
    (web,) = await cluster.run(gpu_pod("web", 1000))
    cluster.service.kill()
    assert not web["metadata"].get("labels")
    lost.release()
    await cluster.service.start()
    await eventually(lambda: cluster.pod("web")["metadata"].get("labels") == {ASSIGNED_NODE: "n1"})


async def test_a_burst_locks_only_as_many_nodes_as_it_is_writing_to(start, proxy):
    names = [f"n{i}" for i in range(40)]
    cluster = await start(*(node(name, 16000) for name in names), through=proxy)
    pods = await cluster.submit(*(by_hand(f"on-{name}", 1000) for name in names))
    slow = proxy.hold(BINDING, times=len(names))
    binds = asyncio.gather(*map(cluster.service.bind, pods, names))

    async def all_in_flight():
        return len(await cluster.service.holds()) == len(names) and slow.struck >= 32

    await eventually(all_in_flight)
    assert sum(map(bool, map(records.lock_of, await cluster.api.items("Node")))) == 32
    slow.release()
    assert await binds == [""] * len(names)
    await cluster.until_at_rest()
