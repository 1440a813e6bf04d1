"""A group's search for victims, while the cluster changes between its steps."""

import itertools
import random
from collections import Counter
from unittest.mock import patch

import pytest

from dev import recount
from dev.objects import BLOCK, RACK, name_of, node
from extender.engine.engine import Engine
from extender.engine.events import Loaded, ObjectSeen, PodEnded, PodSeen
from extender.engine.eviction.policies.preempt import Preempt
from extender.engine.role import Role
from extender.model import kube
from extender.model.settings import GpuCluster, Settings
from extender.placement.groups.sections import planner_for
from extender.placement.victims import allocations_of
from tests.e2e.racks import rack, workers
from tests.unit.ledgers import decoded
from tests.unit.scheduling import resident

NOW, CARD, URGENT = 1_800_000_000, 16000, 10
PLANNER = "extender.placement.groups.eviction.planner_for"


class Racks:
    """Nodes of two cards. A pod's UID is its name."""

    def __init__(self, racks, size):
        self.engine = Engine(Settings(topology_levels=(BLOCK, RACK)), GpuCluster(), Role())
        self.nodes, self.pods, self._numbers = {}, {}, itertools.count()
        for name in racks:
            for each in rack(name, size, CARD, CARD):
                self.put_node(each)
        self.engine.see(Loaded(), NOW)

    def put_node(self, each):
        self.nodes[name_of(each)] = each
        self.engine.see(ObjectSeen(kube.Node, "", name_of(each), decoded(each, kube.Node)), NOW)

    def delete_node(self, name):
        for uid in [uid for uid, each in self.pods.items() if each["spec"]["nodeName"] == name]:
            self.end(uid)
        del self.nodes[name]
        self.engine.see(ObjectSeen(kube.Node, "", name, None), NOW)

    def start(self, node_name, card, gpumem, priority):
        if self.engine.ledger.node(node_name).loads[card].memory + gpumem <= CARD:
            name = f"p{next(self._numbers)}"
            pod = self.pods[name] = resident(name, priority, node_name, gpumem, card=card, uid=name)
            self.engine.see(PodSeen(decoded(pod)), NOW)

    def end(self, uid):
        del self.pods[uid]
        self.engine.see(PodEnded(uid), NOW)

    def search(self, members):
        pods = [decoded(each) for each in members]
        for pod in pods:
            self.engine.see(PodSeen(pod), NOW)
        for pod in pods:
            self.engine.filter(pod, list(self.nodes), NOW + 5)
        parts = self.engine._parts
        policy = Preempt(parts.cache, parts.means, self.engine.job_of[pods[0].uid], NOW + 5)
        return parts.decider.find_victims(policy, NOW + 5)

    def is_over_booked(self, choice, gone):
        planned = [
            resident(
                f"new-{allocation.pod.name}", URGENT, allocation.node, use.memory, card=int(use.uuid[-1])
            )
            for allocation in choice.allocations
            for use in allocation.uses
        ]
        staying = [each for uid, each in self.pods.items() if uid not in gone]
        return bool(recount.over_bookings(self.nodes.values(), staying + planned))


def run(work, between_steps):
    try:
        next(work)
        while True:
            between_steps()
            work.send(NOW + 5)
    except StopIteration as end:
        return end.value[0]


def change(racks, chance):
    name, kind = chance.choice(sorted(racks.nodes)), chance.random()
    if kind < 0.4 and racks.pods:
        racks.end(chance.choice(sorted(racks.pods)))
    elif kind < 0.9:
        racks.start(name, chance.randrange(2), chance.choice((3000, 7000)), chance.choice((0, 5, 20)))
    elif kind < 0.94 and len(racks.nodes) > 1:
        racks.delete_node(name)
    else:
        moved = chance.choice((name, f"new{chance.randrange(9)}"))
        racks.put_node(node(moved, CARD, CARD, block="east", rack=chance.choice("abc")))


@pytest.mark.long
def test_the_victims_and_the_plan_are_right_for_the_cluster_as_it_is_at_the_end():
    outcomes = Counter()
    for seed in range(80):
        chance, racks = random.Random(seed), Racks("abc", 3)
        for name, card, _ in itertools.product(list(racks.nodes), range(2), range(3)):
            racks.start(name, card, chance.choice((5000, 7000)), chance.choice((0, 0, 5, 5, 20)))
        members = workers("g", chance.randint(2, 4), 10000, priority=URGENT)

        def meanwhile(racks=racks, chance=chance):
            if chance.random() < 0.2:
                change(racks, chance)

        if (choice := run(racks.search(members), meanwhile)) is None:
            continue
        gone = {allocation.pod.uid for allocation in allocations_of(choice.victims)}
        outcomes[bool(gone)] += 1
        assert all(racks.pods[uid]["spec"]["priority"] < URGENT for uid in gone), seed
        assert len(choice.allocations) == len(members), seed
        assert (
            len({racks.nodes[each.node]["metadata"]["labels"][RACK] for each in choice.allocations}) == 1
        ), seed
        assert not racks.is_over_booked(choice, gone), seed
        assert all(racks.is_over_booked(choice, gone - {uid}) for uid in gone), seed
    assert outcomes[True] > 40


@pytest.fixture
def full_racks():
    """Each card has a small pod of priority 0, whose end makes no room, and a large one of priority 5."""
    racks = Racks([f"r{letter}" for letter in "abcdefghijklmnopqrst"], 2)
    for name, card in itertools.product(list(racks.nodes), range(2)):
        racks.start(name, card, 2000, 0)
        racks.start(name, card, 9000, 5)
    return racks


def test_a_step_makes_one_plan_and_only_ten_racks_are_compared_in_full(full_racks):
    with patch(PLANNER, wraps=planner_for) as planned:
        counts = [0]
        work = full_racks.search(workers("g", 2, 10000, priority=URGENT))
        choice = run(work, lambda: counts.append(planned.call_count))
    assert len(choice.victims) == 2
    assert max(after - before for before, after in itertools.pairwise([*counts, planned.call_count])) == 1
    plans_by_rack = Counter(call.args[4].tobytes() for call in planned.call_args_list)
    assert Counter(count > 2 for count in plans_by_rack.values()) == {True: 10, False: 10}


def test_a_pod_that_takes_the_room_meanwhile_is_a_victim_too_with_no_new_search():
    def racks_and_search():
        racks = Racks("a", 1)
        for card in range(2):
            racks.start("a1", card, 9000, 5)
        return racks, racks.search(workers("g", 2, 12000, priority=URGENT))

    steps = itertools.count()
    run(racks_and_search()[1], lambda: next(steps))
    left, (racks, work) = iter(range(next(steps), 0, -1)), racks_and_search()
    with patch(PLANNER, wraps=planner_for) as planned:

        def just_before_the_end():
            if next(left) == 1:
                racks.start("a1", 0, 7000, 0)
                planned.reset_mock()

        choice = run(work, just_before_the_end)
    assert {allocation.pod.uid for allocation in allocations_of(choice.victims)} == {"p0", "p1", "p2"}
    assert planned.call_count == 2


@pytest.mark.parametrize("ending", ["p0", "p1", "p2", "p3"])
def test_room_that_appears_while_other_racks_are_searched_spares_a_victim(ending):
    racks = Racks("ab", 2)
    for name, card in itertools.product(list(racks.nodes), range(2)):
        racks.start(name, card, 9000, 5)
    with patch(PLANNER, wraps=planner_for) as planned:

        def once_the_first_rack_is_done():
            if ending in racks.pods and len({call.args[4].tobytes() for call in planned.call_args_list}) > 1:
                racks.end(ending)

        choice = run(racks.search(workers("g", 2, 10000, priority=URGENT)), once_the_first_rack_is_done)
    assert (ending in racks.pods, len(choice.victims)) == (False, 1)
