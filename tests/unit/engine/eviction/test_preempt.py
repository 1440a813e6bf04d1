"""Preemption from the refusal to the bind, in simulated time."""

import pytest

from dev.objects import (
    HOSTNAME,
    RECORD,
    annotations_of,
    container,
    gpu_pod,
    in_group,
    manifest,
    node,
    pod,
)
from extender.cluster.api import PODS
from extender.devices.lock import Holder
from extender.model import kube
from extender.model.settings import PreemptionExempt, Timeouts
from tests.e2e.racks import rack, workers
from tests.unit.ledgers import decoded, quota
from tests.unit.scheduling import cpu_hog, resident, told

LOW, MIDDLE, HIGH = 1, 5, 10
GUARDED = {"labels": {"app": "guarded"}}


def urgent(gpumem=16000, **fields):
    return gpu_pod("urgent", gpumem, priority=HIGH, **fields)


def budget(allowed):
    fields = {
        "spec": {"selector": {"matchLabels": GUARDED["labels"]}},
        "status": {"disruptionsAllowed": allowed},
    }
    return manifest("policy/v1", "PodDisruptionBudget", "guarded", "default", **fields)


def two_full_nodes():
    return (
        node("n1", 16000),
        node("n2", 16000),
        resident("first", LOW, "n1"),
        resident("second", MIDDLE, "n2"),
    )


@told
async def test_victims_that_outstay_the_room_are_still_the_only_ones(story):
    await story.start(*two_full_nodes(), timeouts=Timeouts(room=10))
    story.cluster.grace = 40
    await story.add(urgent(), wait=20)
    assert story.holds == {}
    story.change_node("n2", {"metadata": {"labels": {"wakes": "every pod"}}})
    await story.wait(25)
    assert (story.placements["urgent"], story.evicted) == ("n1", {"first"})


@told
async def test_a_pod_chooses_again_when_its_victims_node_is_lost(story):
    await story.start(*two_full_nodes(), timeouts=Timeouts(room=10))
    story.cluster.grace = 1000
    await story.add(urgent())
    story.cluster.grace = 1
    story.taint("n1")
    await story.wait(15)
    assert story.placements["urgent"] == "n2"


@told
async def test_a_lagging_watch_costs_no_second_victim(story):
    await story.start(*two_full_nodes())
    story.scheduler.paused = True
    await story.add(urgent(), wait=0.1)
    story.replica.lag(PODS, 8)
    story.scheduler.paused = False
    await story.wait(7)
    assert (story.holds, story.cluster.patches["urgent"]) == ({"urgent": "n1"}, 1)
    await story.wait(10)
    assert (story.placements["urgent"], story.evicted) == ("n1", {"first"})


@told
async def test_a_pod_of_any_scheduler_name_keeps_its_room_through_changes_to_it(story):
    await story.start(node("n1", 16000), *(resident(name, LOW, "n1", 8000) for name in ("one", "two")))
    story.cluster.eviction_seconds = 0.5
    await story.add(urgent(schedulerName="default-scheduler"), wait=1.2)
    story.cluster.change("urgent", {"metadata": {"annotations": {RECORD: None}}})
    await story.wait(1.2)
    assert (story.holds, story.evicted) == ({"urgent": "n1"}, {"one", "two"})


@told
async def test_a_standby_keeps_a_groups_rooms_however_long_the_victims_take(story):
    await story.start(*rack("a", 2, 16000), resident("victim", LOW, "a1"))
    standby, story.cluster.grace = story.new_replica(standby=True), 60
    await story.add(*workers("train", 2, priority=HIGH), wait=30)
    story.restart(standby)
    story.scheduler.paused = True
    await story.wait(20)
    assert set(story.holds.values()) == {"a1", "a2"}


@told
async def test_a_group_never_evicts_its_own_members(story):
    leader, worker = in_group([resident("leader", LOW, "a1"), urgent()], "train")
    await story.start(*rack("a", 1, 16000), leader)
    await story.add(worker)
    assert await story.preempt("urgent", a1=["leader"]) == {}
    await story.wait(4)
    assert story.evicted == set()


@told
async def test_a_group_that_is_still_being_bound_becomes_a_victim_once_it_runs(story):
    await story.start(*rack("a", 2, 16000))
    story.scheduler.paused = True
    await story.add(*workers("train", 2, priority=LOW), urgent(nodeSelector={HOSTNAME: "a2"}), wait=0.1)
    story.filter("train-0")
    (name,) = story.filter("train-1").passed
    await story.service.binder.bind(Holder("default", "train-1"), "", name)
    story.filter("urgent", "a2")
    await story.wait(1)
    assert story.evicted == set()
    story.scheduler.paused = False
    await story.wait(4)
    assert story.evicted == {"train-0", "train-1"}


@told
async def test_a_victim_group_goes_whole_though_the_preemptor_is_deleted_halfway(story):
    await story.start(
        *rack("a", 3, 16000), *in_group([resident(f"v{i}", LOW, f"a{i}") for i in (1, 2, 3)], "v")
    )
    story.cluster.eviction_seconds = 1
    await story.add(urgent(), wait=4.5)
    assert len(story.evicted) == 1
    story.delete("urgent")
    await story.wait(4)
    assert len(story.evicted) == 3


@told
async def test_nobody_is_evicted_on_the_strength_of_an_eviction_that_is_then_refused(story):
    tenants = resident("refused", LOW, "n1", 12000), resident("small", MIDDLE, "n1", 4000)
    await story.start(node("n1", 16000), *tenants)
    story.cluster.refuses, story.cluster.eviction_seconds = {"refused"}, 1
    await story.add(urgent(8000), gpu_pod("next", 8000, priority=HIGH), wait=10)
    assert story.evicted == set()


@told
async def test_a_victim_whose_eviction_was_refused_is_tried_again(story):
    await story.start(node("n1", 16000), resident("first", LOW, "n1"))
    story.cluster.refuses = {"first"}
    await story.add(urgent())
    assert (story.holds, RECORD in annotations_of(story.pods["urgent"])) == ({}, False)
    story.cluster.refuses = set()
    await story.wait(35)
    assert story.placements == {"urgent": "n1"}


@told
async def test_one_refusal_among_several_victims_costs_no_pod(story):
    await story.start(node("n1", 16000), *(resident(name, LOW, "n1", 8000) for name in ("one", "two")))
    for name in ("one", "two"):
        story.cluster.refuses = {name}
        await story.add(urgent())
        story.delete("urgent")
    assert story.evicted == set()


@told
async def test_a_budget_that_opens_lets_the_waiting_pod_preempt(story):
    await story.start(node("n1", 16000), resident("guarded", LOW, "n1", **GUARDED), budget(0))
    await story.add(urgent())
    assert story.evicted == set()
    await story.add(budget(1))
    assert story.evicted == {"guarded"}


@pytest.mark.parametrize(
    "exempt",
    [
        PreemptionExempt(namespaces=("default",)),
        PreemptionExempt(pod_selectors=(decoded({"matchLabels": GUARDED["labels"]}, kube.LabelSelector),)),
    ],
)
@told
async def test_exempt_pods_are_neither_our_victims_nor_kube_schedulers(story, exempt):
    tenants = resident("sharer", LOW, "n1", **GUARDED), cpu_hog("hog", LOW, "n2", **GUARDED)
    await story.start(node("n1", 16000), node("n2", 16000, cpu=4), *tenants, preemption_exempt=exempt)
    await story.add(urgent(cpu=4))
    assert story.evicted == set()


@told
async def test_nobody_is_evicted_on_a_node_that_was_tainted_since_the_offer(story):
    await story.start(*two_full_nodes())
    story.scheduler.paused = True
    await story.add(urgent(), wait=0.1)
    story.taint("n1")
    await story.wait(0.1)
    story.filter("urgent", "n1", "n2")
    await story.wait(1)
    assert story.evicted == {"second"}


@told
async def test_a_group_that_fits_by_the_end_of_its_search_evicts_nobody(story):
    tenants = resident("victim", LOW, "a1"), resident("finishing", HIGH, "b1")
    await story.start(*rack("a", 2, 16000), *rack("b", 2, 16000), *tenants)
    story.scheduler.paused = True
    await story.add(*workers("train", 2, priority=HIGH), wait=0.1)
    story.delete("finishing")
    story.filter("train-0")
    story.filter("train-1")
    await story.wait(1)
    assert (story.evicted, set(story.holds.values())) == (set(), {"b1", "b2"})


@told
async def test_a_group_that_holds_a_host_port_goes_whole_for_a_pod_that_needs_the_port(story):
    holders = in_group([cpu_hog(f"v{i}", LOW, f"a{i}", 0, host_port=80) for i in (1, 2)], "v")
    await story.start(*rack("a", 2, 16000), *holders)
    await story.add(pod("urgent", container(gpus=1, host_port=80), priority=HIGH), wait=15)
    assert (story.placements.keys(), story.evicted) == ({"urgent"}, {"v1", "v2"})


@told
async def test_a_group_evicts_nobody_for_cards_on_nodes_where_its_port_stays_taken(story):
    tenants = [
        each
        for name in ("a1", "a2")
        for each in (
            resident(f"sharer-{name}", LOW, name),
            cpu_hog(f"holder-{name}", HIGH, name, 0, host_port=80),
        )
    ]
    await story.start(*rack("a", 2, 16000), *tenants)
    members = [pod(f"train-{i}", container(gpus=1, host_port=80), priority=HIGH) for i in (0, 1)]
    await story.add(*in_group(members, "train"), wait=15)
    assert story.evicted == set()


@told
async def test_a_refused_eviction_makes_even_a_pod_that_no_patch_wakes_choose_again(story):
    groups = [
        in_group([cpu_hog(f"{n}-{i}", level, n, 2) for i in (0, 1)], n)
        for n, level in (("a1", LOW), ("a2", MIDDLE))
    ]
    await story.start(*rack("a", 2, cpu=4), *groups[0], *groups[1])
    story.cluster.refuses = {"a1-1"}
    await story.add(pod("urgent", container(cpu=4), priority=HIGH))
    assert story.evicted == {"a2-0", "a2-1"}


@told
async def test_when_kube_scheduler_evicts_for_one_member_the_others_places_are_kept_too(story):
    await story.start(*rack("a", 2, 16000, cpu=4), cpu_hog("hog", LOW, "a1"))
    story.scheduler.paused = True
    await story.add(*workers("train", 2, cpu=4, priority=HIGH), wait=0.1)
    for name in ("train-0", "train-1"):
        story.filter(name, "a2")
    assert await story.preempt("train-0", a1=["hog"]) == {"a1": ["hog"]}
    story.cluster.terminate("hog")
    story.cluster.change("train-0", {"status": {"nominatedNodeName": "a1"}})
    await story.wait(8)
    assert story.holds == {"train-0": "a1", "train-1": "a2"}


@pytest.mark.parametrize(("host_port", "victims"), [(None, {"sharer"}), (80, {"sharer", "hog"})])
@told
async def test_kube_schedulers_victim_is_spared_if_an_added_one_frees_the_cpu_too(story, host_port, victims):
    tenants = cpu_hog("hog", LOW, "n1", 2, host_port=host_port), resident("sharer", MIDDLE, "n1", cpu=2)
    await story.start(node("n1", 16000, cpu=4), *tenants)
    await story.add(pod("urgent", container(gpus=1, cpu=2, host_port=host_port), priority=HIGH), wait=15)
    assert (story.placements["urgent"], story.evicted) == ("n1", victims)


@told
async def test_a_groups_search_waits_for_the_nodes_that_kube_scheduler_names_for_its_last_member(story):
    tenants = (
        cpu_hog("hog", LOW, "a1"),
        resident("sharer", LOW, "a2", 12000),
        resident("stays", HIGH, "a2", 4000),
    )
    await story.start(*rack("a", 2, 16000, cpu=4), *tenants)
    await story.add(*workers("train", 2, 8000, cpu=1, priority=HIGH))
    assert story.evicted == {"hog"}


@told
async def test_two_members_are_not_each_given_victims_for_the_whole_group(story):
    await story.start(*rack("a", 3, 16000, cpu=4), cpu_hog("one", LOW, "a1"), cpu_hog("two", LOW, "a2"))
    story.scheduler.paused = True
    await story.add(*workers("train", 2, cpu=4, priority=HIGH), wait=0.1)
    for name in ("train-0", "train-1"):
        story.filter(name, "a3")
    assert await story.preempt("train-0", a1=["one"]) == {"a1": ["one"]}
    assert await story.preempt("train-1", a2=["two"]) == {}


@pytest.mark.parametrize(("allowed", "answer"), [(1, {}), (2, {"n1": ["sharer", "hog"]})])
@told
async def test_victims_added_to_kube_schedulers_share_their_budget(story, allowed, answer):
    tenants = cpu_hog("hog", LOW, "n1", **GUARDED), resident("sharer", MIDDLE, "n1", **GUARDED)
    await story.start(node("n1", 16000, cpu=4), *tenants, budget(allowed))
    story.scheduler.paused = True
    await story.add(urgent(cpu=4), wait=0.1)
    assert await story.preempt("urgent", n1=["hog"]) == answer


@pytest.mark.parametrize(
    ("settings", "fields", "objects"),
    [
        ({"preemption": "report"}, {}, []),
        ({"preemption": "never"}, {}, []),
        ({}, {"preemptionPolicy": "Never"}, []),
        ({}, {}, [quota(memory=16000)]),
    ],
    ids=["report", "never", "policy", "quota"],
)
@told
async def test_no_victims_are_added_for_a_pod_that_may_not_evict(story, settings, fields, objects):
    tenants = cpu_hog("hog", LOW, "n1"), resident("sharer", LOW, "n1")
    await story.start(node("n1", 16000, cpu=4), *tenants, *objects, **settings)
    await story.add(urgent(cpu=4, **fields))
    assert (await story.preempt("urgent", n1=["hog"]), story.evicted) == ({}, set())


@pytest.mark.parametrize("mode", ["evict", "report", "never"])
@told
async def test_in_every_mode_kube_scheduler_preempts_for_cpu_and_the_cards_are_kept(story, mode):
    await story.start(node("n1", 16000, cpu=4), cpu_hog("hog", LOW, "n1"), preemption=mode)
    await story.add(urgent(cpu=4))
    await story.add(gpu_pod("newcomer", priority=MIDDLE), wait=12)
    assert (story.placements, story.evicted) == ({"urgent": "n1"}, {"hog"})


@told
async def test_two_pods_share_the_room_of_one_victim(story):
    await story.start(*two_full_nodes())
    await story.add(urgent(8000), gpu_pod("next", 8000, priority=HIGH), wait=15)
    assert (story.placements, story.evicted) == ({"urgent": "n1", "next": "n1", "second": "n2"}, {"first"})
