"""What spares a search never changes its answer, and a search that is cut short says so."""

import random
from itertools import islice
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings

from dev.objects import CARD_POLICY, card, container, gpu_pod, node, pod
from extender.devices.hami.shares.search import CardSearch
from extender.ledger.views import vacated
from extender.model.refusal import Reason
from extender.placement.candidates import NodeSet
from extender.placement.feasibility import feasible, surely_fitting
from extender.placement.fit import Effort, fit, fits
from extender.placement.groups.filling import Filler
from extender.placement.groups.gang import Member
from extender.placement.node_eviction import NodeEviction, PauseError, Trials
from extender.placement.refusals import NOT_SEARCHED
from extender.placement.victims import Victim, allocations_of
from tests.unit.ledgers import facts_of, judge, ledger_of, placer_of, request_of, running
from tests.unit.placement.test_feasibility_properties import Scene
from tests.unit.random_clusters import randoms
from tests.unit.scheduling import resident, told


def pod_of(*sizes, **fields):
    return pod("p", *(container(f"c{at}", gpus=1, gpumem=size) for at, size in enumerate(sizes)), **fields)


def uneven(count, cards):
    """Nodes whose cards have from 14000 to 15999 MiB free, no two nodes alike."""
    chance = random.Random(1)
    for number in range(count):
        yield node(f"n{number}", *[16000] * cards)
        for at in range(cards):
            yield running(f"t{number}-{at}", f"n{number}", chance.randrange(1, 2000), card=at)


@pytest.mark.long
@given(randoms)
@settings(max_examples=25)
def test_the_bounds_enclose_fit(rng):
    scene = Scene(rng, 40)
    for request in (scene.request() for _ in range(12)):
        outcomes = [fit(state, request) for state in scene.ledger.nodes]
        fitting = np.array([isinstance(each, tuple) for each in outcomes])
        assert [fits(state, request) for state in scene.ledger.nodes] == fitting.tolist()
        assert fitting[surely_fitting(scene.ledger, request)].all()
        assert feasible(scene.ledger, request)[fitting].all()
        with patch.multiple(CardSearch, _lacks_room=lambda *_: False, _leads_nowhere=lambda *_: False):
            assert [fit(state, request) for state in scene.ledger.nodes] == outcomes


def test_too_many_containers_are_refused_after_one_try():
    state, effort = ledger_of(node("n", *[16000] * 7, card(16000, healthy=False))).node("n"), Effort()
    refusal = fit(state, request_of(pod_of(*[9000] * 8)), effort=effort)
    assert str(refusal) == "1/8 CardNotHealth, 7/8 CardInsufficientMemory"
    assert effort.spent <= 2 * 8 * 8


def test_many_nodes_that_are_too_small_for_all_containers_need_no_search():
    placer = placer_of(*uneven(150, 3))
    with patch("extender.placement.refusals.fit", side_effect=AssertionError):
        verdict = judge(placer, pod_of(*[9000] * 4))
    assert set(verdict.refused.values()) == {
        "AllocatedCardsInsufficientRequest: each container fits alone, but not all of them together"
    }


def test_a_search_past_its_budget_says_so_and_goes_on_at_the_next_call():
    placer, asking = placer_of(*uneven(40, 2)), pod_of(9000, 9000, 6000, 6000)
    expected = {name for name in placer.ledger.rows if fits(placer.ledger.node(name), request_of(asking))}
    assert 0 < len(expected) < 40
    left = []
    with patch("extender.placement.placer.SEARCH_BUDGET", 100):
        while not left or left[-1]:
            verdict = judge(placer, asking)
            unsearched = {name for name, text in verdict.refused.items() if text == str(NOT_SEARCHED)}
            assert set(verdict.passed) == expected - unsearched
            assert not left or len(unsearched) < left[-1]
            left.append(len(unsearched))
    assert len(left) > 2


@told
async def test_nobody_is_evicted_for_a_pod_whose_search_is_not_over(story):
    # Only the last node, which is the fullest, has room for both containers.
    nodes = [node(f"n{number}", 16000 + number) for number in range(4)]
    tenants = [resident(f"t{number}", 0, f"n{number}", 2000) for number in range(4)]
    last = [node("last", 80000), resident("large", 0, "last", 60000)]
    with patch("extender.placement.placer.SEARCH_BUDGET", 1):
        await story.start(*nodes, *tenants, *last)
        await story.add(pod_of(8000, 7000, priority=100), wait=0.5)
        assert Reason.NODE_NOT_SEARCHED in story.events("FilteringFailed")["p"]
        await story.wait(15)
    assert (story.pods["p"]["spec"].get("nodeName"), story.cluster.evictions) == ("last", [])


@told
async def test_no_victims_are_sought_on_a_node_that_would_be_too_small_even_if_empty(story):
    sizes = {"small-0": 8000, "small-1": 8000, "large": 16000}
    await story.start(
        *(node(name, size) for name, size in sizes.items()),
        *(resident(f"on-{name}", 0, name, 8000) for name in sizes),
    )
    with patch("extender.engine.eviction.by_node.NodeEviction", wraps=NodeEviction) as sought:
        await story.add(pod_of(6000, 6000, priority=100))
    assert {call.args[0].name for call in sought.call_args_list} == {"large"}
    assert [each.victim for each in story.cluster.evictions] == ["on-large"]


def tight_case(seed):
    """A node, and a pod whose containers need about all that is free."""
    chance = random.Random(seed)
    cards = [card(chance.choice((16000, 24000)), numa=at // 2) for at in range(4)]
    tenants = [running(f"t{at}", "n", chance.randrange(1, 4000), 10 * at, card=at) for at in range(3)]
    sizes = ({"gpumem": chance.randrange(3000, 14000)} if at else {"percent": 30} for at in range(6))
    asks = [
        container(f"c{at}", gpus=chance.choice((1, 1, 2)), cores=chance.choice((0, 20, 50)), **size)
        for at, size in enumerate(sizes)
    ]
    annotations = chance.choice(({}, {CARD_POLICY: "binpack"}, {"nvidia.com/numa-bind": "true"}))
    asking = pod("p", *asks[1:], init=asks[:1], annotations=annotations)
    return ledger_of(node("n", *cards), *tenants).node("n"), request_of(asking)


def test_looking_ahead_spares_steps_and_loses_no_way():
    ways = spared = 0
    for seed in range(60):
        pruned, plain = CardSearch(*tight_case(seed)), CardSearch(*tight_case(seed))
        found = list(islice(pruned, 20))
        with patch.object(CardSearch, "_leads_nowhere", return_value=False):
            assert list(islice(plain, 20)) == found, seed
        ways, spared = ways + bool(found), spared + (not found and pruned.steps < plain.steps)
    assert ways > 10 and spared > 5


def test_a_node_takes_the_same_members_whether_or_not_hopeless_searches_are_spared():
    spared = 0
    for seed in range(150):
        chance, (state, _) = random.Random(seed), tight_case(seed)
        sizes = ({"gpumem": chance.randrange(3000, 14000)}, {"percent": 30}, {"gpumem": 2000, "cores": 60})
        pods = [
            pod(
                f"m{rank}",
                container(gpus=chance.choice((1, 2, 3)), cpu=chance.choice((1, 8)), **chance.choice(sizes)),
                init=[container("first", gpus=1, gpumem=9000)] * (chance.random() < 0.2),
                annotations=chance.choice(
                    ({}, {}, {}, {CARD_POLICY: "mutex"}, {"nvidia.com/numa-bind": "true"})
                ),
            )
            for rank in range(6)
        ]
        members = [Member(facts_of(each), request_of(each), NodeSet(0)) for each in pods]
        pruned, plain = Filler(fit), Filler(fit)
        allocations = pruned.fill(state, members)
        with patch.object(state.allocator, "rules_out", return_value=False):
            assert plain.fill(state, members) == allocations, seed
        spared += pruned.work < plain.work
        assert pruned.fill(state, members) == allocations, seed
    assert spared > 30


def test_a_search_of_one_node_that_is_cut_short_says_so():
    state, request = ledger_of(node("n", 16000, 16000)).node("n"), request_of(pod_of(7000, 7000, 16000))
    assert fits(state, request)
    with patch("extender.devices.hami.shares.search._MOST_STEPS", 2):
        assert "cut short" in str(fit(state, request))


@told
async def test_nodes_whose_lower_pods_would_not_make_room_are_not_searched_until_they_change(story):
    names = [f"n{number}" for number in range(30)]
    await story.start(
        *(node(name, 16000) for name in names),
        *(resident(f"large-{name}", 200, name, 9000) for name in names),
        *(resident(f"small-{name}", 0, name, 7000) for name in names),
    )
    with patch("extender.engine.eviction.by_node.NodeEviction", wraps=NodeEviction) as sought:
        await story.add(gpu_pod("first", 10000, priority=100))
    assert (sought.call_count, story.evicted) == (8, set())
    story.delete("first", "large-n29")
    await story.add(node("late", 16000), resident("on-late", 50, "late", 9000))
    await story.add(*(gpu_pod(f"next-{at}", 10001 + at, priority=100) for at in range(2)))
    assert story.evicted == {"small-n29", "on-late"}


def test_a_search_for_victims_pauses_and_forgets_what_it_knew_of_a_node_that_has_changed():
    ledger = ledger_of(
        node("n", 16000, 16000), *(running(f"t{at}", "n", 7000, card=at % 2) for at in range(4))
    )
    state, request = ledger.node("n"), request_of(pod_of(8000, 8000))
    with patch("extender.placement.node_eviction._EFFORT_AT_ONCE", 1):
        trials = Trials()
    victims = [Victim((allocation,)) for allocation in state.allocations.values()]
    with pytest.raises(PauseError):
        NodeEviction(state, request, {}, trials).cheapest(victims)
    state = vacated(state, allocations_of(victims[:2]))
    assert NodeEviction(state, request, {}, trials).cheapest(victims[2:]) == []


@pytest.mark.long
@pytest.mark.parametrize(("sizes", "nodes"), [((9000,), 30), ((9000, 9000), 1)], ids=["one container", "two"])
@told
async def test_only_a_pod_of_several_containers_has_its_nodes_compared_within_a_budget(story, sizes, nodes):
    names = [f"n{number}" for number in range(30)]
    tenants = (resident(f"t{at}-{name}", 0, name, 4000, card=at % 2) for name in names for at in range(8))
    await story.start(*(node(name, 16000, 16000) for name in names), *tenants)
    with (
        patch("extender.engine.eviction.by_node._ENOUGH_EFFORT", 1),
        patch("extender.engine.eviction.by_node.NodeEviction", wraps=NodeEviction) as sought,
    ):
        await story.add(pod_of(*sizes, priority=100), wait=20)
    assert len({call.args[0].name for call in sought.call_args_list}) == nodes
    assert ("p" in story.placements, len(story.evicted)) == (True, 3 * len(sizes))


@told
async def test_nodes_that_could_only_equal_a_lone_victim_are_passed_over_but_not_a_milder_one(story):
    names = [f"n{number:02}" for number in range(30)]
    await story.start(
        *(node(name, 16000) for name in names),
        *(resident(f"large-{name}", 4 if name == "n29" else 5, name, 9000) for name in names),
        *(resident(f"small-{name}", 0, name, 2000) for name in names),
    )
    with patch("extender.engine.eviction.by_node.NodeEviction", wraps=NodeEviction) as sought:
        await story.add(gpu_pod("urgent", 10000, priority=100), wait=20)
    assert story.evicted == {"large-n29"}
    assert len({call.args[0].name for call in sought.call_args_list}) == 10
