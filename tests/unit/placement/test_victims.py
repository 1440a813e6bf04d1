"""Whom to evict, on one node and for a whole group."""

import random
from contextlib import suppress
from itertools import combinations
from unittest.mock import Mock

import numpy as np
import pytest

from dev.objects import container, gpu_pod, node, pod
from extender.engine.work import finish
from extender.ledger.views import Snapshot, vacated
from extender.placement.fit import fits
from extender.placement.groups.check import RunningQuota, unfit_members
from extender.placement.groups.eviction import GroupEviction
from extender.placement.node_eviction import NodeEviction, PauseError, Trials
from extender.placement.placer import Placer
from extender.placement.victims import (
    Harm,
    Victim,
    allocations_of,
    cost,
    within_budgets,
)
from tests.unit.exhaustive import random_case
from tests.unit.gangs import cluster, planner_for
from tests.unit.ledgers import ledger_of, request_of, running


def victim(ledger, *names, budgets=None):
    return Victim(
        tuple(ledger.allocations[f"default/{name}"] for name in names), Harm(len(names) > 1), budgets or {}
    )


def cheapest(state, request, victims, budgets, to_beat=None):
    trials = Trials()
    while True:
        with suppress(PauseError):
            return NodeEviction(state, request, budgets, trials, to_beat=to_beat).cheapest(victims)


def evicted(ledger, wanted, victims, budgets=None):
    chosen = cheapest(ledger.node("n1"), request_of(wanted), victims, budgets or {})
    return chosen and {allocation.pod.name for allocation in allocations_of(chosen)}


def test_a_lower_top_priority_beats_fewer_victims():
    pods = [
        running("large", "n1", 16000, priority=5),
        *(running(n, "n1", 8000, card=1, priority=1) for n in "ab"),
    ]
    ledger = ledger_of(node("n1", 16000, 16000), *pods)
    assert evicted(ledger, gpu_pod("urgent"), [victim(ledger, name) for name in ("large", "a", "b")]) == {
        "a",
        "b",
    }


def test_a_group_goes_last_and_whole():
    members = [running(name, "n1", 8000, priority=1) for name in "ab"]
    ledger = ledger_of(node("n1", 16000, 16000), *members, running("single", "n1", 16000, card=1, priority=5))
    group = victim(ledger, "a", "b")
    assert evicted(ledger, gpu_pod("urgent", 4000), [group, victim(ledger, "single")]) == {"single"}
    assert evicted(ledger, gpu_pod("urgent", 4000), [group]) == {"a", "b"}


@pytest.mark.parametrize(("allowed", "expected"), [(2, {"a", "b"}), (1, None)])
def test_a_budget_limits_the_victims_together(allowed, expected):
    ledger = ledger_of(node("n1", 16000), *(running(name, "n1", 8000) for name in "ab"))
    guarded = [victim(ledger, name, budgets={"web": 1}) for name in "ab"]
    assert evicted(ledger, gpu_pod("urgent"), guarded, {"web": allowed}) == expected


def random_victims(rng, ledger):
    allocations, victims = rng.sample(list(ledger.allocations.values()), len(ledger.allocations)), []
    while allocations:
        taken = tuple(allocations.pop() for _ in range(min(len(allocations), rng.choice([1, 1, 1, 1, 2]))))
        if rng.random() < 0.9:
            budgets = {"web": len(taken)} if rng.random() < 0.25 else {}
            is_optional = rng.random() < 0.25
            victims.append(Victim(taken, Harm(len(taken) > 1 and not is_optional), budgets, is_optional))
    return victims, {"web": rng.randint(0, 2)}


def crowded_node(rng):
    cards, pods = rng.randint(1, 3), []
    for index in range(cards):
        for share in rng.choice([(4, 4, 8), (2, 6, 7), (16,), (5, 9), (3, 3)]):
            fields = {"card": index, "cpu": rng.randint(0, 1), "priority": rng.randint(1, 3)}
            pods.append(running(f"p{len(pods)}", "n1", share * 1000, share * rng.randint(0, 6), **fields))
    return ledger_of(node("n1", *[16000] * cards, cpu=9), *pods)


def test_on_a_node_the_pod_then_fits_and_no_other_victims_are_cheaper():
    evictions = 0
    for seed in range(250):
        rng = random.Random(seed)
        ledger = crowded_node(rng)
        asks = [
            container(
                name, gpus=rng.choice([1, 1, 2]), gpumem=rng.randint(3, 12) * 1000, cores=rng.choice([0, 50])
            )
            for name in rng.choice(["a", "a", "ab"])
        ]
        request, state = request_of(pod("urgent", *asks, container(cpu=rng.randint(0, 8)))), ledger.node("n1")
        victims, budgets = random_victims(rng, ledger)
        subsets = (each for size in range(len(victims) + 1) for each in combinations(victims, size))
        working = [
            s
            for s in subsets
            if within_budgets(s, budgets) and fits(vacated(state, allocations_of(s)), request)
        ]
        chosen = cheapest(state, request, victims, budgets)
        if chosen is None:
            assert working == [], seed
            continue
        evictions += bool(chosen)
        assert set(chosen) in map(set, working), seed
        assert not any(set(other) < set(chosen) for other in working), seed
        assert cost(chosen)[:5] == min(cost(other)[:5] for other in working), seed
    assert evictions > 80


def test_a_node_is_passed_over_only_if_it_cannot_beat_the_best():
    passed_over, rival = 0, None
    for seed in range(300):
        rng = random.Random(seed)
        state = crowded_node(rng).node("n1")
        asks = (container(name, gpus=1, gpumem=rng.randint(5, 14) * 1000) for name in rng.choice(["a", "ab"]))
        request, victims = (
            request_of(pod("urgent", *asks)),
            [Victim((c,)) for c in state.allocations.values()],
        )
        if not (exact := cheapest(state, request, victims, {})):
            continue
        hurried = cheapest(state, request, victims, {}, rival)
        assert fits(vacated(state, allocations_of(hurried)), request), seed
        assert hurried == exact or min(cost(exact), cost(hurried)) >= rival, seed
        passed_over, rival = passed_over + (set(hurried) != set(exact)), cost(exact)
    assert passed_over > 30


def test_a_group_then_fits_whole_and_no_victim_could_be_spared():
    evictions = 0
    for seed in range(300):
        case = random_case(seed, mixed=seed % 2)
        ledger = cluster(*case.objects)
        gang, quota = case.gang(ledger), RunningQuota(ledger.usage)
        victims, budgets = random_victims(random.Random(seed), ledger)
        everywhere = np.ones(len(ledger.nodes), np.bool_)
        eviction = GroupEviction(Mock(return_value=(ledger, everywhere)), gang, Placer(ledger).fit, quota)
        found = finish(eviction.cheapest(victims, budgets), 0)
        if found is None:
            unguarded = allocations_of(each for each in victims if not each.budgets)
            assert planner_for(Snapshot(ledger, unguarded), gang).plan() is None, seed
            continue
        chosen, allocations = found
        evictions += bool(chosen)
        assert within_budgets(chosen, budgets), seed
        assert len(allocations) == len(gang.members), seed
        assert (
            unfit_members(Snapshot(ledger, allocations_of(chosen)), gang.members, allocations, quota) == {}
        ), seed
        for spared in chosen:
            rest = allocations_of(each for each in chosen if each is not spared)
            assert planner_for(Snapshot(ledger, rest), gang).plan() is None, seed
    assert evictions > 15
