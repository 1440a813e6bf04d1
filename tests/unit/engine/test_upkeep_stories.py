"""Holds that end when they cannot be used, evictions that spare Jobs, and pods that wait quietly."""

import time
from unittest.mock import patch

import pytest

from dev.objects import RACK, REQUIRED_TOPOLOGY, container, gpu_pod, in_group, manifest, node, pod
from extender.cluster.api import EVENTS
from extender.engine.throttle import Throttle
from extender.model.kube import format_time
from extender.workloads.job import Job
from tests.e2e.racks import rack, workers
from tests.unit.engine.eviction.test_preempt import (
    GUARDED,
    HIGH,
    LOW,
    MIDDLE,
    budget,
    two_full_nodes,
    urgent,
)
from tests.unit.scheduling import cpu_hog, resident, told

UNREACHABLE = {"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]}}
IGNORES_EVICTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
pod_or_group = pytest.mark.parametrize("grouped", [False, True])


def party(grouped, gpumem=16000, **fields):
    pods = [urgent(gpumem, **fields)]
    return in_group([*pods, pod("helper", priority=HIGH, **fields)], "urgent") if grouped else pods


def owned(pods, job):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job}
    return [each | {"metadata": each["metadata"] | {"ownerReferences": [owner]}} for each in pods]


def job(name, size, **spec):
    built = manifest("batch/v1", "Job", name, "default", spec={"parallelism": size, **spec})
    return built | {"metadata": built["metadata"] | {"uid": name}}


@pytest.mark.parametrize("tolerations", [[], [{"operator": "Exists"}]])
@pod_or_group
@told
async def test_a_preemptor_chooses_again_at_once_when_its_node_is_unreachable(story, grouped, tolerations):
    await story.start(*two_full_nodes())
    story.cluster.grace = 1000
    await story.add(*party(grouped, tolerations=tolerations))
    story.cluster.grace = 1
    story.change_node("n1", UNREACHABLE)
    await story.wait(8)
    assert story.placements["urgent"] == "n2"


@pod_or_group
@told
async def test_a_hold_ends_when_its_node_is_tainted(story, grouped):
    await story.start(node("n1", 16000))
    story.scheduler.paused = True
    await story.add(*(pods := party(grouped)), wait=0.1)
    for each in pods:
        story.filter(each["metadata"]["name"])
    assert len(story.holds) == len(pods)
    story.taint("n1")
    await story.wait(3)
    assert story.holds == {}
    assert await story.bind("urgent", "n1")


@pod_or_group
@told
async def test_nobody_is_evicted_for_a_pod_whose_binding_is_denied(story, grouped):
    await story.start(*two_full_nodes())
    story.cluster.denies = {"urgent"}
    await story.add(*party(grouped), wait=6)
    assert (story.evicted, story.holds) == (set(), {})
    assert "BindingDenied: the API server will not bind pod default/urgent: the policy" in str(
        story.filter("urgent").refused["n1"]
    )
    story.cluster.denies = set()
    await story.wait(25)
    assert (story.placements["urgent"], story.evicted) == ("n1", {"first"})


@told
async def test_a_denial_that_no_dry_run_shows_costs_one_victim_and_frees_the_card(story):
    await story.start(*two_full_nodes())
    story.cluster.denies, story.cluster.only_with_cards = {"urgent"}, True
    await story.add(urgent(), gpu_pod("next", priority=LOW), wait=20)
    assert (story.placements.get("next"), story.holds) == ("n1", {})
    await story.wait(100)
    assert story.evicted == {"first"}


@told
async def test_a_group_with_a_denied_member_holds_nothing_and_tries_that_member_first(story):
    await story.start(*rack("a", 2, 16000))
    story.scheduler.paused, story.cluster.denies = True, {"train-1"}
    await story.add(*workers("train", 2), wait=0.1)
    story.filter("train-0")
    assert "denied" in await story.bind("train-1", *story.filter("train-1").passed)
    assert story.holds == {}
    story.scheduler.paused = False
    await story.wait(30)
    assert (story.placements, story.holds) == ({}, {})
    story.cluster.denies = set()
    await story.wait(40)
    assert len(story.placements) == 2


@pytest.mark.parametrize(
    "low", [[gpu_pod("low", priority=LOW)], in_group([gpu_pod("low"), pod("its")], "low")]
)
@pod_or_group
@told
async def test_a_lower_pods_hold_is_taken_before_a_running_pod_is_evicted(story, grouped, low):
    await story.start(node("n1", 16000), node("n2", 16000), resident("middle", MIDDLE, "n2"))
    story.scheduler.paused = True
    await story.add(*low, *party(grouped), wait=0.1)
    for name in story.pods.keys() & {"low", "its"}:
        story.filter(name)
    assert story.holds["low"] == "n1"
    story.scheduler.paused = False
    await story.wait(6)
    assert (story.placements["urgent"], story.evicted, story.holds) == ("n1", set(), {})
    assert not story.placements.keys() & {"low", "its"}


@told
async def test_a_pod_in_line_for_the_lock_gives_way_too(story):
    await story.start(node("n1", 16000, 16000), node("n2", 16000), resident("middle", MIDDLE, "n2"))
    story.cluster.hand_over_seconds = 5
    await story.add(gpu_pod("slow", priority=HIGH), gpu_pod("low", priority=LOW), wait=1)
    assert story.holds == {"low": "n1"}
    await story.add(urgent(), wait=15)
    assert (story.placements["urgent"], story.evicted) == ("n1", set())


@told
async def test_a_half_bound_group_finishes_beside_a_victim_and_its_preemptor(story):
    await story.start(
        *rack("a", 2, 16000), resident("victim", LOW, "a1", 8000), resident("stays", HIGH, "a2", 8000)
    )
    story.scheduler.paused, story.cluster.grace = True, 60
    await story.add(*workers("train", 2, 8000, priority=MIDDLE), urgent(8000), wait=0.1)
    story.filter("train-0")
    assert await story.bind("train-1", *story.filter("train-1").passed) is None
    story.filter("urgent")
    await story.wait(1)
    assert story.holds == {"train-0": "a1", "urgent": "a1"}
    story.scheduler.paused = False
    await story.wait(4)
    assert (story.placements["train-0"], story.evicted) == ("a1", {"victim"})


@pytest.mark.parametrize("throttled", ["v1", "v2", "v3"])
@told
async def test_a_busy_api_server_leaves_no_victim_group_half_evicted(story, throttled):
    await story.start(
        *rack("a", 3, 16000), *in_group([resident(f"v{i}", LOW, f"a{i}") for i in (1, 2, 3)], "v")
    )
    story.cluster.throttled[throttled] = 3
    await story.add(urgent(), wait=6)
    assert (story.evicted, story.holds) == ({"v1", "v2", "v3"}, {"urgent": "a1"})


@told
async def test_a_victim_group_goes_whole_though_we_are_killed_halfway(story):
    await story.start(
        *rack("a", 3, 16000), *in_group([resident(f"v{i}", LOW, f"a{i}") for i in (1, 2, 3)], "v")
    )
    story.cluster.eviction_seconds, story.cluster.grace = 1, 60
    await story.add(urgent(nodeSelector={"kubernetes.io/hostname": "a1"}), wait=4.5)
    assert len(story.evicted) == 1
    story.restart()
    await story.wait(20)
    assert story.evicted == {"v1", "v2", "v3"}


@pytest.mark.parametrize(
    ("spec", "spared"),
    [
        ({"backoffLimit": 1}, True),
        ({"backoffLimit": 2}, False),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORES_EVICTIONS}, False),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 0}, True),
    ],
)
@told
async def test_a_job_that_an_eviction_would_fail_is_the_last_resort(story, spec, spared):
    of_job = owned(in_group([resident(f"job-{i}", LOW, f"a{i}") for i in (1, 2)], "job"), "job")
    others = in_group([resident(f"other-{i}", MIDDLE, f"a{i}") for i in (3, 4)], "other")
    await story.start(*rack("a", 4, 16000), job("job", 2, **spec), *of_job, *others)
    await story.add(urgent(2000))
    assert story.evicted == ({"other-3", "other-4"} if spared else {"job-1", "job-2"})


@pytest.mark.parametrize(("other", "victim"), [(MIDDLE, "other"), (HIGH, "fragile")])
@told
async def test_such_a_job_is_spared_from_kube_schedulers_choice_too_while_there_is_another(
    story, other, victim
):
    tenants = *owned([cpu_hog("fragile", LOW, "a1")], "job"), cpu_hog("other", other, "a2")
    await story.start(*rack("a", 2, 16000, cpu=4), job("job", 1, backoffLimit=0), *tenants)
    await story.add(urgent(cpu=4))
    assert story.evicted == {victim}


def of_rack_bound_job(*numbers):
    return owned([gpu_pod(f"job-{at}", annotations={REQUIRED_TOPOLOGY: RACK}) for at in numbers], "job")


@pytest.mark.parametrize(
    ("restarts", "spec", "outcome"),
    [(False, {}, None), (True, {}, "GroupRestarted"), (True, {"backoffLimit": 1}, "GroupNotRestarted")],
)
@told
async def test_a_stranded_group_is_counted_and_may_be_restarted_whole(story, restarts, spec, outcome):
    await story.start(*rack("a", 3, 16000), job("job", 3, **spec), restart_stranded_groups=restarts)
    await story.add(*of_rack_bound_job(0, 1, 2))
    story.taint(story.placements["job-2"])
    story.delete("job-2")
    await story.add(*rack("b", 3, 16000), *of_rack_bound_job(3), wait=100)
    assert (story.service.engine.stranded_groups(), story.evicted) == (1, set())
    await story.wait(35)
    assert [each for each in ("GroupRestarted", "GroupNotRestarted") if story.events(each)] == [
        outcome
    ] * restarts
    assert story.evicted == ({"job-0", "job-1"} if outcome == "GroupRestarted" else set())
    if story.evicted:
        await story.add(*of_rack_bound_job(4, 5))
        assert sorted(story.placements.values()) == ["b1", "b2", "b3"]
        assert story.service.engine.stranded_groups() == 0


@told
async def test_a_member_whose_requests_overflow_stops_nothing_else_at_a_start(story):
    huge = pod("huge", container("one", memory="5Ei"), container("two", memory="5Ei"))
    await story.start(node("n1", 16000, 16000), *in_group([resident("started", LOW, "n1"), huge], "train"))
    await story.add(gpu_pod("next"))
    assert story.placements.keys() == {"started", "next"}
    assert "add up to more than any node can have" in str(story.filter("huge").refused["n1"])


@pytest.mark.long
@pytest.mark.parametrize("obstacle", ["report", "never", "budget", "refused eviction", "denied"])
@pod_or_group
@told
async def test_a_pod_that_waits_for_an_hour_is_quiet(story, grouped, obstacle):
    mode = obstacle if obstacle in ("report", "never") else "evict"
    objects = [budget(0)] * (obstacle == "budget")
    await story.start(node("n1", 16000), resident("first", LOW, "n1", **GUARDED), *objects, preemption=mode)
    story.cluster.refuses = {"first"} if obstacle == "refused eviction" else set()
    story.cluster.denies = {"urgent"} if obstacle == "denied" else set()
    story.scheduler.rest_seconds = 5
    await story.add(*party(grouped))
    answers = set()
    with story.slow_ticks():
        for minute in range(0, 60, 2):
            story.change_node("n1", {"metadata": {"labels": {"minute": str(minute)}}})
            await story.wait(120)
            verdict = story.filter("urgent")
            answers.add((str(verdict.refused["n1"]), verdict.unresolvable))
    events = [
        each for each in story.cluster.every(EVENTS).values() if each["involvedObject"]["name"] == "urgent"
    ]
    assert (story.evicted, [unresolvable for _, unresolvable in answers]) == (set(), [True])
    # Each change to the pod makes kube-scheduler write an event of its own.
    assert len(events) <= 5
    tries, reservation = (
        20 if obstacle in ("refused eviction", "denied") else 2,
        obstacle == "refused eviction",
    )
    assert story.cluster.patches["urgent"] <= tries + reservation


@pytest.mark.parametrize("tenant", [LOW, HIGH], ids=["evicted", "ends"])
@pod_or_group
@told
async def test_no_small_pod_starts_in_an_urgent_ones_way_as_the_card_frees(story, grouped, tenant):
    await story.start(node("n1", 6144), resident("tenant", tenant, "n1", 6000))
    story.cluster.grace = 1000
    await story.add(*party(grouped, 5000))
    story.scheduler.paused = True
    story.delete("tenant")
    await story.add(*(gpu_pod(f"small-{at}", 1000, priority=LOW) for at in range(6)), wait=0.01)
    # kube-scheduler asks about the newcomers first, while the urgent pod is backing off.
    assert sum(bool(story.filter(f"small-{at}").passed) for at in range(6)) == 1
    story.scheduler.paused = False
    await story.wait(6)
    assert (story.placements["urgent"], story.evicted - {"tenant"}) == ("n1", set())


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("has_owner", [False, True])
@told
async def test_a_group_that_never_ran_whole_is_rolled_back(story, has_owner, restart):
    await story.start(*rack("a", 4, 16000), job("job", 4))
    story.cluster.denies = {"job-3"}
    members = (
        of_rack_bound_job(0, 1, 2, 3) if has_owner else in_group([gpu_pod(f"job-{n}") for n in range(4)], "g")
    )
    created = {"creationTimestamp": format_time(time.time())}
    # The denied member's bind is the last to come.
    story.scheduler.paused = True
    await story.add(*(each | {"metadata": each["metadata"] | created} for each in members))
    for name in (*story.pods, *story.pods):
        story.filter(name)
    for name, node_name in sorted(story.holds.items()):
        await story.bind(name, node_name)
    story.scheduler.paused = False
    if restart:
        story.restart()
    await story.wait(100)
    assert story.placements.keys() == {"job-0", "job-1", "job-2"}
    await story.wait(60)
    assert (story.placements, story.holds) == ({}, {})
    assert story.events("GroupRestarted").keys() == {"job-0", "job-1", "job-2"}


@told
async def test_a_started_group_gets_a_node_that_is_uncordoned_before_a_later_pod_does(story):
    await story.start(*rack("a", 2, 16000), job("job", 2))
    await story.add(*of_rack_bound_job(0, 1))
    drained = story.placements["job-1"]
    story.change_node(drained, {"spec": {"unschedulable": True}})
    story.delete("job-1")
    await story.add(*of_rack_bound_job(2))
    await story.add(gpu_pod("a-later"))
    story.scheduler.paused = True
    story.change_node(drained, {"spec": {"unschedulable": False}})
    await story.wait(1)
    assert not story.filter("a-later").passed
    story.scheduler.paused = False
    await story.wait(10)
    assert (story.placements.get("job-2"), "a-later" in story.placements) == (drained, False)


@pytest.mark.long
@pytest.mark.parametrize("how", ["in the background", "in the foreground", "while we are down"])
@told
async def test_the_pods_of_a_deleted_job_neither_evict_nor_bind(story, how):
    running = [resident(f"low-{name}", LOW, name) for name in ("a1", "a2")]
    await story.start(*rack("a", 3, 16000), *running, train := job("job", 8))
    pods = [gpu_pod(f"job-{at}", priority=1000, annotations={REQUIRED_TOPOLOGY: RACK}) for at in range(8)]
    await story.add(*owned(pods, "job"), wait=20)
    if how == "in the foreground":
        story.put(train | {"metadata": train["metadata"] | {"deletionTimestamp": format_time(time.time())}})
    else:
        story.cluster.delete(Job.resources[0], "default", "job")
    if how == "while we are down":
        story.restart()
    await story.wait(60)
    assert (story.evicted, story.placements.keys()) == (set(), {"low-a1", "low-a2"})


@told
async def test_a_groups_wait_is_counted_under_the_cards_of_all_of_its_pods(story):
    await story.start(node("n1", *[16000] * 4), resident("first", LOW, "n1"))
    await story.add(*in_group([pod("head"), gpu_pod("w0", gpus=2), gpu_pod("w1", gpus=2)], "g"))
    story.delete("first")
    await story.wait(10)
    count = story.service.meters.registry.get_sample_value
    labels = {"scheduler": "cardledger", "cards": "2-7"}
    assert count("cardledger_queue_wait_seconds_count", labels) == 1


@told
async def test_a_large_groups_plan_is_charged_to_its_throttle_once(story):
    await story.start(node("n1", 16000))
    story.scheduler.paused = True
    await story.add(*in_group([gpu_pod(f"m{at}") for at in range(201)], "g"), wait=10)
    for name in list(story.pods)[:-1]:
        story.filter(name)
    await story.wait(10)
    with patch.object(Throttle, "charge") as charge:
        assert "GroupNotFit" in str(story.filter("m200").refused["n1"])
    assert charge.call_count == 1
