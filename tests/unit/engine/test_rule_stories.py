"""Groups and preemptors whose pods carry Kubernetes' own rules, in simulated time."""

from collections import Counter

import pytest

from dev import pod_rules
from dev.objects import BLOCK, HOSTNAME, RACK, gpu_pod, in_group, manifest, name_of, node, pod
from dev.pod_rules import apart, near, spread
from tests.e2e.racks import rack, workers
from tests.unit.scheduling import cpu_hog, resident, told

LOW, MIDDLE, HIGH = 1, 5, 10
TRAIN, LAUNCHER, DATA = ({"labels": {"app": app}} for app in ("train", "launcher", "data"))
VOLUME = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def one_per_node(pods, rule):
    return pod_rules.one_per_node(pods, "train", rule)


each_rule = pytest.mark.parametrize("rule", ["anti-affinity", "port", "spread"])


def full(names, priority=LOW):
    return [resident(f"on-{name}-{card}", priority, name, card=card) for name in names for card in (0, 1)]


@each_rule
@told
async def test_of_two_interleaved_groups_that_exclude_each_other_one_runs_whole(story, rule):
    await story.start(*rack("a", 6, 16000, 16000))
    first, second = (one_per_node(workers(name, 6, **TRAIN), rule) for name in ("first", "second"))
    await story.add(*(each for pair in zip(first, second, strict=True) for each in pair), wait=8)
    assert Counter(name.partition("-")[0] for name in story.placements) in ({"first": 6}, {"second": 6})
    assert story.holds == {}
    story.delete(*story.placements)
    await story.wait(8)
    assert len(set(story.placements.values())) == 6


@each_rule
@told
async def test_a_single_pod_keeps_clear_of_a_groups_holds(story, rule):
    await story.start(*rack("a", 2, 16000, 16000), *rack("b", 1, 16000, 16000))
    story.scheduler.paused = True
    await story.add(
        *one_per_node([*workers("train", 2, **TRAIN), gpu_pod("single", **TRAIN)], rule), wait=0.1
    )
    story.filter("train-0"), story.filter("train-1")
    assert story.filter("single").passed == ["b1"]


@told
async def test_a_pod_with_no_rules_keeps_clear_of_a_hold_that_repels_it(story):
    await story.start(*rack("a", 2, 16000, 16000))
    story.scheduler.paused = True
    await story.add(gpu_pod("shy", **apart("train", RACK)), gpu_pod("plain", **TRAIN), wait=0.1)
    story.filter("shy", "a1")
    assert {str(each) for each in story.filter("plain").refused.values()} == {"PodAntiAffinityConflict"}
    story.delete("shy")
    await story.wait(1)
    assert story.cluster.patches["plain"] == 1


@told
async def test_a_group_with_hard_spread_takes_the_rack_in_which_all_can_bind(story):
    await story.start(*rack("a", 2, 16000, 16000), *rack("b", 4, 16000, 16000))
    await story.add(*(group := workers("train", 4, **TRAIN, **spread("train"))), wait=8)
    assert sorted(story.nodes_of(group)) == ["b1", "b2", "b3", "b4"]


@told
async def test_a_group_whose_spread_cannot_be_met_binds_nobody(story):
    await story.start(*rack("a", 2, 16000, 16000), *rack("b", 3, 16000, 16000))
    await story.add(*workers("train", 4, **TRAIN, **spread("train")), wait=8)
    assert (story.placements, story.holds) == ({}, {})
    assert "TopologySpreadExceeded" in str(*set(story.filter("train-0").refused.values()))


@pytest.mark.parametrize("fields", [{}, VOLUME], ids=["plain", "volume"])
@pytest.mark.parametrize("keys", [(RACK,), (RACK, HOSTNAME)])
@told
async def test_members_wait_for_the_nodes_that_others_open(story, keys, fields):
    await story.start(*rack("a", 2, *[16000] * 4), *rack("b", 2, *[16000] * 4))
    group = workers("train", 8, required=BLOCK, **TRAIN, **spread("train", *keys), **fields)
    await story.add(*reversed(group), wait=15)
    assert Counter(name[0] for name in story.nodes_of(group)) == {"a": 4, "b": 4}


def launched(key=HOSTNAME, priority=0, **fields):
    followers = [
        gpu_pod(f"worker-{at}", priority=priority, **near("launcher", key), **fields) for at in (0, 1)
    ]
    return in_group([*followers, pod("launcher", priority=priority, **LAUNCHER)], "train")


@pytest.mark.parametrize("key", [HOSTNAME, RACK])
@told
async def test_workers_that_require_their_launcher_bind_beside_it(story, key):
    await story.start(*rack("a", 1, 16000), *rack("b", 1, 16000, 16000))
    await story.add(*(group := launched(key)), wait=8)
    assert story.nodes_of(group) == ["b1"] * 3


@told
async def test_a_launcher_does_not_bind_where_its_workers_cannot_follow(story):
    await story.start(*rack("a", 2, 16000))
    await story.add(*launched(), wait=8)
    assert (story.placements, story.holds) == ({}, {})


@told
async def test_a_group_evicts_for_workers_that_follow_their_launcher(story):
    await story.start(*rack("a", 2, 16000, 16000), *full(["a1"]), *full(["a2"], MIDDLE))
    await story.add(*(group := launched(priority=HIGH)), wait=20)
    assert (story.nodes_of(group), story.evicted) == (["a1"] * 3, {"on-a1-0", "on-a1-1"})


@told
async def test_a_worker_whose_volume_nobody_has_judged_refuses_its_group(story):
    await story.start(*rack("a", 1, 16000, 16000), *full(["a1"]))
    await story.add(*launched(priority=HIGH, **VOLUME), wait=8)
    assert ("launcher" in story.placements, story.evicted) == (False, set())
    assert "PodRuleUnknown: pod default/worker-0 claims a volume" in str(
        story.filter("launcher").refused["a1"]
    )


@told
async def test_a_namespace_selector_is_refused_until_the_namespace_is_known(story):
    await story.start(*rack("a", 2, 16000, 16000))
    rule = apart("train", namespaceSelector={"matchLabels": {"team": "red"}})
    await story.add(*(group := workers("train", 2, **TRAIN, **rule)))
    assert story.placements == {}
    assert "PodRuleUnknown" in str(story.filter("train-0").refused["a1"])
    await story.add(
        manifest("v1", "Namespace", "") | {"metadata": {"name": "default", "labels": {"team": "red"}}}
    )
    assert sorted(story.nodes_of(group)) == ["a1", "a2"]


@pytest.mark.long
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("count", [4, 8])
@each_rule
@told
async def test_replicas_that_exclude_each_other_evict_one_pod_each(story, rule, count, grouped):
    nodes = rack("a", 8, 16000, 16000)
    await story.start(*nodes, *full(map(name_of, nodes)))
    replicas = one_per_node([gpu_pod(f"urgent-{at}", priority=HIGH, **TRAIN) for at in range(count)], rule)
    await story.add(*(in_group(replicas, "urgent") if grouped else replicas), wait=18)
    assert None not in story.nodes_of(replicas)
    assert len(story.evicted) == count


@told
async def test_replicas_for_which_kube_scheduler_evicts_take_a_rack_each(story):
    nodes = [*rack("a", 2, 16000, cpu=4), *rack("b", 1, 16000, cpu=4)]
    await story.start(*nodes, *(cpu_hog(f"hog-{name}", LOW, name) for name in map(name_of, nodes)))
    replicas = [
        gpu_pod(f"urgent-{at}", cpu=4, priority=HIGH, **TRAIN, **apart("train", RACK)) for at in (0, 1)
    ]
    await story.add(*replicas, wait=20)
    assert ({name[0] for name in story.nodes_of(replicas)}, len(story.evicted)) == ({"a", "b"}, 2)


def urgent(grouped, **fields):
    pods = [gpu_pod("urgent", priority=HIGH, **fields)]
    return in_group([*pods, pod("helper", priority=HIGH)], "urgent") if grouped else pods


@pytest.mark.parametrize("grouped", [False, True])
@told
async def test_the_pod_that_a_preemptor_requires_is_never_its_victim(story, grouped):
    await story.start(node("n1", 16000), resident("data", LOW, "n1", **DATA))
    await story.add(*urgent(grouped, **near("data")), wait=20)
    assert (story.evicted, story.holds) == (set(), {})


@pytest.mark.parametrize("grouped", [False, True])
@told
async def test_a_dearer_victim_goes_in_place_of_the_one_that_is_required(story, grouped):
    tenants = resident("data", LOW, "n1", **DATA), resident("other", MIDDLE, "n1", card=1)
    await story.start(node("n1", 16000, 16000), *tenants)
    await story.add(*urgent(grouped, **near("data")), wait=15)
    assert (story.placements["urgent"], story.evicted) == ("n1", {"other"})


@told
async def test_one_of_two_pods_that_would_do_as_company_may_go(story):
    tenants = resident("data-0", MIDDLE, "n1", **DATA), resident("data-1", LOW, "n1", card=1, **DATA)
    await story.start(node("n1", 16000, 16000), *tenants)
    await story.add(*urgent(False, **near("data")), wait=15)
    assert (story.placements["urgent"], story.evicted) == ("n1", {"data-1"})


@pytest.mark.parametrize("count", [1, 2])
@each_rule
@told
async def test_an_eviction_frees_what_a_rule_needs_and_no_more(story, rule, count):
    holders = one_per_node(
        [cpu_hog(f"holder-{name}", MIDDLE, name, 0, **TRAIN) for name in ("a1", "a2")], rule
    )
    await story.start(*rack("a", 2, 16000, 16000), *holders, resident("bystander", LOW, "a1"))
    party = one_per_node([gpu_pod(f"urgent-{at}", priority=HIGH, **TRAIN) for at in range(count)], rule)
    await story.add(*(in_group(party, "urgent") if count > 1 else party), wait=18)
    assert story.evicted == {f"holder-{name}" for name in story.nodes_of(party)}


@each_rule
@told
async def test_a_preemptor_chooses_again_when_another_scheduler_breaks_its_rule(story, rule):
    await story.start(*rack("a", 2, 16000), resident("first", LOW, "a1"), resident("second", MIDDLE, "a2"))
    story.cluster.grace = 100
    await story.add(*one_per_node(urgent(False, **TRAIN), rule))
    await story.add(*one_per_node([cpu_hog("intruder", HIGH, "a1", 0, **TRAIN)], rule), wait=25)
    assert story.holds == {"urgent": "a2"}


@each_rule
@told
async def test_the_final_check_stops_a_plan_that_a_newcomer_has_broken(story, rule):
    await story.start(*rack("a", 2, 16000))
    story.scheduler.paused = True
    await story.add(*one_per_node(workers("train", 2, **TRAIN), rule), wait=0.1)
    story.filter("train-0"), story.filter("train-1")
    other = story.holds["train-1"]
    await story.add(*one_per_node([cpu_hog("intruder", HIGH, other, 0, **TRAIN)], rule), wait=0.01)
    assert "GroupNotFit" in await story.bind("train-0", story.holds["train-0"])


@told
async def test_nobody_is_evicted_for_a_pod_whose_rule_cannot_be_judged(story):
    await story.start(node("n1", 16000), resident("first", LOW, "n1"), cpu_hog("data", HIGH, "n1", 0, **DATA))
    await story.add(*urgent(False, **apart("data", namespaceSelector={"matchLabels": {"team": "red"}})))
    assert story.evicted == set()
    assert "PodRuleUnknown: a namespaceSelector" in story.events("PreemptionRefused")["urgent"]
