"""Groups as preemptors and as victims."""

import pytest

from dev.objects import already_bound, container, gpu_pod, in_group, pod
from tests.e2e.racks import TOO_SMALL, rack, racks_of, refused_whole, workers

pytestmark = pytest.mark.usefixtures("priorities")


def filler(node_name, priority):
    whole = gpu_pod(f"on-{node_name}", 16000, priorityClassName=priority)
    return already_bound(whole, node_name, (0, 16000, 0))


async def test_a_group_evicts_only_in_a_rack_where_all_of_it_then_fits(start):
    cluster = await start(*rack("a", 2, 16000), *rack("b", 2, 16000))
    await cluster.run_already(
        filler("a1", "lowest"), filler("a2", "highest"), filler("b1", "low"), filler("b2", "low")
    )
    members = await cluster.run(*workers("train", 2, priorityClassName="high"))
    assert racks_of(cluster, members) == {"b"}
    assert cluster.removed == {"on-b1", "on-b2"}
    await cluster.until_at_rest()


async def test_a_group_that_would_still_not_fit_evicts_nobody(start):
    cluster = await start(*rack("a", 2, 16000))
    await cluster.run_already(filler("a1", "low"), filler("a2", "highest"))
    await refused_whole(cluster, await cluster.submit(*workers("train", 2, priorityClassName="high")))
    assert not cluster.removed


async def test_a_groups_room_survives_a_restart(start):
    cluster = await start(*rack("a", 2, 16000))
    await cluster.run_already(filler("a1", "low"))
    cluster.kubelet.keep_terminating("on-a1")
    members = await cluster.submit(*workers("train", 2, priorityClassName="high"))
    await cluster.terminating("on-a1")
    await cluster.service.restart()
    await cluster.submit(gpu_pod("newcomer", priorityClassName="low"))
    await cluster.refused("newcomer", "CardInsufficientMemory")
    assert cluster.placements == {"on-a1": "a1"}
    cluster.kubelet.let_go("on-a1")
    await cluster.running(*members)
    assert cluster.removed == {"on-a1"}


async def test_a_running_group_is_the_last_victim_and_goes_whole(start):
    cluster = await start(*rack("a", 2, 16000), *rack("b", 1, 16000))
    await cluster.run_already(filler("b1", "low"))
    await cluster.run(*workers("train", 2, priorityClassName="low"))
    await cluster.run(gpu_pod("first", priorityClassName="high"))
    assert cluster.removed == {"on-b1"}
    await cluster.run(gpu_pod("second", priorityClassName="high"))
    await cluster.gone("train-0", "train-1")


async def test_kube_scheduler_evicts_nobody_for_a_member_whose_group_would_not_fit(start):
    cluster = await start(*rack("a", 1, 16000, cpu=4), TOO_SMALL)
    await cluster.run_already(already_bound(pod("hog", container(cpu=4), priorityClassName="low"), "a1"))
    members = await cluster.submit(*workers("train", 2, cpu=4, priorityClassName="high"))
    await refused_whole(cluster, members, "Insufficient cpu")
    assert not cluster.removed


async def test_a_group_that_lacks_only_cpu_gets_all_of_its_victims(start):
    cluster = await start(*rack("a", 2, 16000, cpu=4))
    hogs = [pod(f"hog-{name}", container(cpu=4), priorityClassName="low") for name in ("a1", "a2")]
    await cluster.run_already(*map(already_bound, hogs, ("a1", "a2")))
    await cluster.run(*workers("train", 2, cpu=4, priorityClassName="high"))
    assert cluster.removed == {"hog-a1", "hog-a2"}
    await cluster.until_at_rest()


async def test_a_group_that_kube_scheduler_would_break_up_for_cpu_goes_whole(start):
    cluster = await start(*rack("a", 2, 16000, cpu=4))
    await cluster.run(*workers("train", 2, cpu=4, priorityClassName="low"))
    await cluster.run(pod("urgent", container(cpu=4), priorityClassName="high"))
    await cluster.gone("train-0", "train-1")


async def test_a_group_that_holds_a_host_port_goes_whole_for_a_pod_that_needs_it(start):
    cluster = await start(*rack("a", 2, 16000))
    holders = [pod(f"holder-{rank}", container(host_port=80), priorityClassName="low") for rank in (0, 1)]
    await cluster.run(*in_group(holders, "holders"))
    await cluster.run(pod("urgent", container(gpus=1, host_port=80), priorityClassName="high"))
    await cluster.gone("holder-0", "holder-1")
    await cluster.until_at_rest()
