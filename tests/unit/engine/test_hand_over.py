"""A node takes one GPU pod at a time, in simulated time. The story plays the kubelet and the plugin."""

import time
from collections import Counter
from unittest.mock import patch

import pytest

from dev.objects import (
    ALLOCATED,
    ASSIGNED_NODE,
    BIND_PHASE,
    LOCK,
    TO_ALLOCATE,
    annotations_of,
    card,
    container,
    gpu_pod,
    in_group,
    node,
    pod,
    with_metadata,
)
from dev.records import lock_of
from extender.cluster.api import NODES, PODS
from extender.devices.lock import Holder, format_lock
from extender.explain.nodes import faults_of
from tests.unit.ledgers import worded
from tests.unit.scheduling import resident, told

PULLING = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]}
REJECTED = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
SLOW_PLUGIN_SECONDS = 2


def small(*names):
    return [gpu_pod(name, 100) for name in names]


def burst(count):
    return small(*(f"p{number:03}" for number in range(count)))


def set_lock(story, holder, *, age=0):
    text = holder and format_lock(Holder("default", holder), time.time() - age)
    story.change_node("n", {"metadata": {"annotations": {LOCK: text}}})


def serve(story, name, phase="success"):
    story.cluster.change(name, {"metadata": {"annotations": {BIND_PHASE: phase, TO_ALLOCATE: ";;"}}})


def report(story, name, status):
    story.cluster.change(name, {"status": status})


def holder(story):
    return (lock_of(story.nodes["n"]) or "").rpartition(",")[2]


def faults(story):
    return {fault.value for fault in faults_of(story.replica.ledger.node("n"))}


async def first_is_bound(story, *others, **settings):
    story.cluster.hand_over_seconds = None
    await story.start(node("n", 16000, 16000), **settings)
    await story.add(*small("first"), wait=1)
    await story.add(*small(*others), wait=1)
    assert story.placements.keys() == {"first"}


async def seconds_until_bound(story, name):
    began = time.time()
    while name not in story.placements:
        assert time.time() < began + 200
        await story.wait(0.25)
    return time.time() - began


@pytest.mark.parametrize("restart", [False, True])
@told
async def test_the_next_pod_waits_for_the_kubelets_report(story, restart):
    await first_is_bound(story, "second")
    serve(story, "first")
    set_lock(story, None)
    if restart:
        story.restart()
    await story.wait(15)
    assert (story.placements.keys(), holder(story)) == ({"first"}, "")
    report(story, "first", PULLING)
    assert await seconds_until_bound(story, "second") < 3


@told
async def test_another_writers_pod_is_waited_for_too(story):
    theirs = with_metadata(resident("theirs", 0, "n", 100), annotations={BIND_PHASE: "allocating"})
    await story.start(node("n", 16000), theirs)
    await story.add(*small("ours"), wait=10)
    assert "ours" not in story.placements
    report(story, "theirs", PULLING)
    assert await seconds_until_bound(story, "ours") < 1


@told
async def test_a_silent_kubelet_closes_its_node_and_age_frees_nothing(story):
    await first_is_bound(story, "second")
    serve(story, "first")
    set_lock(story, None)
    await story.wait(900)
    assert worded(story.filter("second").refused) == {
        "n": "NodeAdmissionStuck: the kubelet has not reported on pod default/first"
    }
    assert (story.placements.keys(), faults(story)) == ({"first"}, {"NodeAdmissionStuck"})
    report(story, "first", PULLING)
    assert await seconds_until_bound(story, "second") < 3


@pytest.mark.parametrize("bind_phase", ["success", "allocating"])
@told
async def test_a_served_lock_is_cleared_only_when_overdue(story, bind_phase):
    await first_is_bound(story, "second")
    serve(story, "first", bind_phase)
    await story.wait(20)
    report(story, "first", PULLING)
    await story.wait(5)
    assert holder(story) == "first"
    assert await seconds_until_bound(story, "second") < 25


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("mishap", ["force delete", "admission error"])
@told
async def test_a_mishap_pauses_the_node_under_its_lock(story, mishap, restart):
    await first_is_bound(story, "second")
    if restart:
        story.replica.kill()
    story.delete("first") if mishap == "force delete" else report(story, "first", REJECTED)
    if restart:
        story.restart()
    await story.wait(4.5)
    assert (holder(story), faults(story)) == ("first", {"NodePaused"})
    assert await seconds_until_bound(story, "second") < 4
    assert faults(story) == set()


@told
async def test_pauses_double_to_a_minute_and_start_anew_after_an_admission(story):
    names = [f"p{number}" for number in range(8)]
    await first_is_bound(story, *names)
    pauses = []
    for current, following in zip(["first", *names], names, strict=False):
        if current == "p5":
            set_lock(story, None)
        report(story, current, PULLING if current == "p5" else REJECTED)
        pauses.append(await seconds_until_bound(story, following))
    assert pauses == pytest.approx([5, 10, 20, 40, 60, 60, 0, 5], abs=2.5)
    assert story.events("BindingFailed") == {}


@pytest.mark.parametrize(("register_says", "waits"), [(True, 30), (False, 60)])
@told
async def test_a_node_pauses_when_allocatable_falls_before_the_register_changes(story, register_says, waits):
    await story.start(node("n", 16000, 16000))
    story.change_node("n", {"status": {"allocatable": {"nvidia.com/gpu": "10"}}})
    await story.add(*small("p"), wait=30)
    assert (story.placements, faults(story)) == ({}, {"NodePaused"})
    if register_says:
        story.change_node("n", node("n", card(16000, healthy=False), 16000))
    assert 30 + await seconds_until_bound(story, "p") == pytest.approx(waits, abs=2)
    assert not register_says or "GPU-n-1," in annotations_of(story.pods["p"])[ALLOCATED]


@told
async def test_a_card_that_the_register_names_first_pauses_nothing(story):
    await story.start(node("n", 16000, 16000))
    failed = node("n", card(16000, healthy=False), 16000)
    story.change_node("n", {"metadata": failed["metadata"]})
    story.change_node("n", {"status": failed["status"]})
    await story.add(*small("p"), wait=1)
    assert story.placements == {"p": "n"}


@pytest.mark.long
@pytest.mark.parametrize("as_group", [False, True])
@told
async def test_a_long_line_moves_at_the_plugins_pace_and_nothing_fails(story, as_group):
    story.cluster.hand_over_seconds = SLOW_PLUGIN_SECONDS
    await story.start(node("n", *[16000] * 8))
    await story.add(*(in_group(burst(70), "g") if as_group else burst(70)), wait=30)
    waiting = [await story.replica.explain(name) for name in story.pods.keys() - story.placements]
    last = max(waiting, key=lambda each: each.queue_place)
    assert last.queue_place == pytest.approx(70 - len(story.placements), abs=1)
    assert f"number {last.queue_place} of" in last.summary
    await story.wait(70 * SLOW_PLUGIN_SECONDS * 1.05 - 30)
    assert len(story.placements) == 70
    assert story.events("BindingFailed") == {}
    assert as_group or story.events("FilteringFailed") == {}
    assert all("waits its turn" in error for error in story.scheduler.bind_errors)
    times = [int(annotations_of(each)["hami.io/bind-time"]) for each in story.pods.values()]
    assert as_group or times == sorted(times)


@told
async def test_a_burst_goes_round_a_slow_node(story):
    story.cluster.hand_over_seconds = SLOW_PLUGIN_SECONDS
    await story.start(*(node(f"n{number}", *[16000] * 8) for number in range(4)))
    await story.add(*burst(80), wait=60)
    assert len(story.placements) == 80
    assert max(Counter(story.placements.values()).values()) < 30


@told
async def test_a_pod_that_only_waits_its_turn_evicts_nobody(story):
    story.cluster.hand_over_seconds = None
    await story.start(node("n", 16000), node("full", 16000), resident("low", 0, "full"))
    await story.add(*small("first"), wait=1)
    story.delete("first")
    await story.add(gpu_pod("urgent", 8000, priority=100), wait=10)
    assert (story.placements["urgent"], story.evicted) == ("n", set())


@told
async def test_a_lock_outside_the_node_selector_is_left_alone(story):
    await story.start(
        node("n", 16000), gpu_pod("p", schedulerName="another-scheduler"), node_selector={"a": "b"}
    )
    set_lock(story, "p")
    await story.wait(600)
    assert (holder(story), story.cluster.patches) == ("p", {})


@told
async def test_hamis_lock_and_choice_age_from_when_we_saw_them(story):
    story.scheduler.paused = True
    await story.start(node("n", 16000))
    behind = str(int(time.time() - 360))
    choice = {ASSIGNED_NODE: "n", ALLOCATED: "GPU-n-0,NVIDIA,100,0:;", "hami.io/vgpu-time": behind}
    story.put(gpu_pod("theirs", 100, schedulerName="hami-scheduler", annotations=choice))
    set_lock(story, "theirs", age=360)
    await story.wait(290)
    assert (holder(story), story.holds) == ("theirs", {"theirs": "n"})
    await story.wait(15)
    assert (holder(story), story.holds) == ("", {})


@pytest.mark.parametrize("step", [-3600, 3600])
@told
async def test_a_step_of_the_wall_clock_changes_no_hold(story, step):
    story.scheduler.paused = True
    await story.start(node("n", 16000), *small("p"))
    story.filter("p")
    unstepped = time.time
    with patch("time.time", lambda: unstepped() + step):
        await story.wait(29)
        assert story.holds == {"p": "n"}
        await story.wait(2)
        assert story.holds == {}


@told
async def test_a_hold_outlasts_slow_volumes_until_kube_scheduler_gives_up(story):
    story.scheduler.paused = True
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    await story.start(node("n", 16000), gpu_pod("p", volumes=volumes))
    story.filter("p")
    await story.wait(300)
    assert story.holds == {"p": "n"}
    report(
        story, "p", {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}]}
    )
    await story.wait(31)
    assert story.holds == {}


@told
async def test_labels_that_keep_failing_hold_up_no_other(story):
    await story.start(node("n", 16000))
    story.cluster.failing_patches = {f"p{number:03}" for number in range(4)}
    await story.add(*burst(8), wait=10)
    labelled = {name for name, each in story.pods.items() if ASSIGNED_NODE in each["metadata"]["labels"]}
    assert labelled == story.pods.keys() - story.cluster.failing_patches
    story.cluster.failing_patches = set()
    await story.wait(10)
    assert all(each["metadata"]["labels"][ASSIGNED_NODE] == "n" for each in story.pods.values())


@pytest.mark.parametrize("earlier_node", ["n", "elsewhere"])
@told
async def test_an_earlier_runs_record_applied_again_frees_nothing(story, earlier_node):
    await story.start(node("n", 16000))
    await story.add(gpu_pod("copy", 12000))
    stale = {ASSIGNED_NODE: earlier_node, ALLOCATED: f"GPU-{earlier_node}-0,NVIDIA,100,0:;"}
    story.cluster.change(
        "copy", {"metadata": {"annotations": stale, "labels": {ASSIGNED_NODE: earlier_node}}}
    )
    story.restart()
    await story.add(gpu_pod("second", 12000))
    assert worded(story.filter("second").refused) == {"n": "1/1 CardInsufficientMemory"}
    assert story.pods["copy"]["metadata"]["labels"][ASSIGNED_NODE] == "n"


@told
async def test_another_schedulers_pod_with_another_nodes_record_closes_its_node(story):
    moved = resident("copy", 0, "elsewhere", 12000)
    await story.start(node("n", 16000), moved | {"spec": moved["spec"] | {"nodeName": "n"}}, *small("p"))
    assert "made for node 'elsewhere'" in worded(story.filter("p").refused)["n"]


@told
async def test_a_bound_pod_that_cannot_be_decoded_closes_its_node_until_it_ends(story):
    odd = resident("odd", 0, "n", 100)
    odd["spec"]["tolerations"] = "all"
    await story.start(node("n", 16000), odd, *small("p"))
    assert worded(story.filter("p").refused)["n"].startswith("NodeBookingUnreadable: pod default/odd")
    story.cluster.delete(PODS, "default", "odd")
    assert await seconds_until_bound(story, "p") < 3


@pytest.mark.parametrize("keep", [False, True])
@told
async def test_a_setting_keeps_an_init_containers_share(story, keep):
    await story.start(node("n", 16000), keep_init_shares=keep)
    await story.add(
        pod("staged", container(gpus=1, gpumem=1000), init=[container("load", gpus=1, gpumem=15000)])
    )
    report(
        story,
        "staged",
        {"initContainerStatuses": [{"name": "load", "state": {"terminated": {"exitCode": 0}}}]},
    )
    story.scheduler.paused = True
    await story.add(gpu_pod("second", 15000))
    assert bool(story.filter("second").passed) != keep


@told
async def test_a_deleted_node_leaves_no_queue_behind(story):
    await first_is_bound(story)
    story.cluster.delete(NODES, None, "n")
    story.delete("first")
    await story.wait(700)
    assert story.service.engine.lock_queues == {}


@told
async def test_a_new_node_wakes_the_refused_pods_that_fit_there(story):
    await story.start(node("n", 8000))
    await story.add(gpu_pod("fits", 12000), gpu_pod("too-large", 20000), wait=10)
    story.scheduler.paused = True
    story.cluster.patches.clear()
    await story.add(node("new", 16000), wait=3)
    assert story.cluster.patches == {"fits": 1}
