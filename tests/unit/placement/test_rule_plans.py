"""Plans for groups with pod rules, against a search of every order and node by the harness's own judge."""

import random
from collections import Counter

import pytest

from dev.objects import HOSTNAME, RACK, already_bound, container, gpu_pod, name_of, pod
from dev.pod_rules import Judge, apart, near, on_port, spread
from extender.ledger.allocation import Kind
from extender.model.group import Slices
from tests.e2e.racks import rack
from tests.unit.gangs import ANYWHERE, IN_BLOCK, IN_RACK, cluster, gang_of, plan, planner_for
from tests.unit.ledgers import add, facts_of

APPS = ("launcher", "worker", "other")


def random_pod(rng, name, app):
    whom, key = rng.choice((app, app, *APPS)), rng.choice((HOSTNAME, RACK))
    rules = rng.choice(
        ({}, {}, apart(whom, key), near(whom, key), spread(whom, key), spread(whom, HOSTNAME, RACK, skew=2))
    )
    built = pod(name, container(cpu=1), labels={"app": app}, **rules)
    return on_port(built) if rng.random() < 0.1 else built


def random_case(rng):
    nodes = [each for name in "ab" for each in rack(name, rng.randint(1, 2), cpu=rng.randint(1, 4))]
    tenants = [(random_pod(rng, f"t{at}", rng.choice(APPS)), name_of(each)) for at, each in enumerate(nodes)]
    worker = random_pod(rng, "", "worker")
    members = [
        worker | {"metadata": worker["metadata"] | {"name": f"w{at}"}} for at in range(rng.randint(2, 3))
    ]
    members += [random_pod(rng, "launcher", "launcher")] * (rng.random() < 0.6)
    return nodes, rng.sample(tenants, rng.randint(0, 2)), members, rng.choice((IN_RACK, ANYWHERE))


def open_nodes(member, nodes, tenants, placed, topology):
    judge, used = Judge(member, nodes, tenants + placed), Counter(name for _, name in tenants + placed)
    return [
        name
        for each in nodes
        if used[name := name_of(each)] < int(each["status"]["allocatable"]["cpu"])
        and (topology is ANYWHERE or all(other[0] == name[0] for _, other in placed))
        and judge.passes(name)
    ]


def can_all_bind(members, nodes, tenants, placed, topology):
    kinds = {each["metadata"]["labels"]["app"]: each for each in members}.values()
    return not members or any(
        can_all_bind([m for m in members if m is not each], nodes, tenants, [*placed, (each, name)], topology)
        for each in kinds
        for name in open_nodes(each, nodes, tenants, placed, topology)
    )


@pytest.mark.long
def test_a_plan_is_found_if_one_exists_and_kube_scheduler_would_pass_it():
    outcomes = Counter()
    for seed in range(1000):
        nodes, tenants, members, topology = random_case(random.Random(seed))
        ledger = cluster(*nodes, *(already_bound(*each) for each in tenants))
        planner = planner_for(ledger, gang_of(ledger, members, topology))
        allocations, placed, by_name = planner.plan(), [], {name_of(each): each for each in members}
        assert (allocations is not None) == can_all_bind(members, nodes, tenants, [], topology), seed
        for allocation in allocations or ():
            assert allocation.node in open_nodes(
                by_name[allocation.pod.name], nodes, tenants, placed, topology
            ), seed
            placed.append((by_name[allocation.pod.name], allocation.node))
        assert allocations or "pods fit" in planner.refusal(["block", "rack"]).detail
        outcomes[allocations is not None] += 1
    assert min(outcomes[True], outcomes[False]) > 200


def test_spread_members_keep_their_slices():
    ledger = cluster(*rack("a", 3, 16000, 16000), *rack("b", 2, 16000, 16000))
    pods = [gpu_pod(f"w{at}", labels={"app": "train"}, **spread("train")) for at in range(4)]
    assert plan(ledger, pods, IN_BLOCK, slices=Slices(1, 2)) == ["a1", "a2", "b1", "b2"]


def test_a_launcher_goes_straight_to_the_one_node_of_many_that_takes_its_workers():
    ledger = cluster(*rack("a", 2000, 16000), *rack("z", 1, *[16000] * 8))
    pods = [
        pod("launcher", labels={"app": "launcher"}),
        *(gpu_pod(f"w{at}", **near("launcher")) for at in range(8)),
    ]
    assert set(plan(ledger, pods, ANYWHERE)) == {"z1"}


def test_racks_that_cannot_meet_a_spread_use_up_none_of_the_planners_work():
    small = [each for number in range(60) for each in rack(f"r{number}x", 15, *[16000] * 4)]
    pods = [gpu_pod(f"w{at}", labels={"app": "train"}, **spread("train")) for at in range(16)]
    assert plan(cluster(*small), pods).startswith("GroupNotFit: 15 of 16 pods fit")
    assert {name[0] for name in plan(cluster(*small, *rack("z", 16, *[16000] * 4)), pods)} == {"z"}


def test_the_index_follows_labels_and_forgets_pods_that_end():
    ledger = cluster(*rack("a", 1))
    shy = on_port(pod("shy", labels={"app": "web"}, **apart("web")))
    index, selector = ledger.neighbours, facts_of(shy).rules.anti_affinity[0].selector
    assert list(index.maybe_selected(selector)) == []
    for app, found in (("web", ["default/shy"]), ("db", [])):
        add(ledger, already_bound(shy | {"metadata": shy["metadata"] | {"labels": {"app": app}}}, "a1"))
        assert list(index.maybe_selected(selector)) == found
    assert ledger.drop("default/shy").kind is Kind.BOUND
    assert (list(index.on_port(8080)), list(index.maybe_repelling(facts_of(shy)))) == ([], [])
