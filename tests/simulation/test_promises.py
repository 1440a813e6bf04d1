"""The engine alone, through thousands of seeded events, with its promises recounted after each.

`PROMISE_EVENTS` and `PROMISE_SEEDS` make the run longer.
"""

import logging
import os
import random
from collections import Counter

import msgspec
import pytest

from dev import records, recount
from dev.objects import GPU, GROUP_NAME, RACK, already_bound, card, gpu_pod, in_group, name_of, node
from extender.model import kube
from extender.model.refusal import Reason
from extender.model.settings import Settings
from extender.placement.victims import allocations_of
from extender.simulation.driver import SimulatedCluster, key_of
from tests.unit.ledgers import decoded

EVENTS = int(os.environ.get("PROMISE_EVENTS", "1500"))
SEEDS = range(int(os.environ.get("PROMISE_SEEDS", "3")))
NODES = [f"{rack}{number}" for rack in "ab" for number in range(3)]
MEMORY = 16000
# Longer than any time-out of a hold, a group or a reservation.
REST_SECONDS = 400


class World(SimulatedCluster):
    """The recount reads the API server's objects as JSON, with the harness's own parsers."""

    def __init__(self, seed):
        self.rng, self.seen, self.serial = random.Random(seed), Counter(), 0
        self.nodes, self.counted, self.offered = {}, {}, []
        # Since the last rest: who evicted, and whether anything has happened that may excuse a broken plan.
        self.preemptors, self.disturbed = set(), False
        super().__init__(
            Settings(node_policy=("binpack", "spread", "pack")[seed % 3], topology_levels=(RACK,))
        )
        for name in NODES:
            self.put_node(name)

    def put_node(self, name, healthy=True, taints=()):
        cards = card(MEMORY, slots=3, healthy=healthy), card(MEMORY, slots=3)
        self.nodes[name] = node(name, *cards, cpu=16, rack=name[0], taints=taints)
        self.put(decoded(self.nodes[name], kube.Node))

    def new_pod(self, **fields):
        self.serial += 1
        rng, asks = (
            self.rng,
            [{"gpumem": 4000}, {"gpumem": 9000, "cores": 60}, {"percent": 50}, {}, {"gpus": 2}],
        )
        return gpu_pod(f"p{self.serial}", cpu=rng.choice((1, 6)), **rng.choice(asks), **fields)

    def submit(self, *pods):
        for each in map(decoded, pods):
            self.offered.append(each)
            self.put(each)

    def add_pod(self):
        self.submit(self.new_pod())

    def add_preemptor(self):
        self.submit(self.new_pod(priority=self.rng.randint(1, 3)))

    def add_group(self):
        priority, required = self.rng.choice((0, 0, 2)), self.rng.choice((None, RACK))
        members = [self.new_pod(priority=priority) for _ in range(self.rng.randint(2, 4))]
        self.submit(*in_group(members, f"g{self.serial}", required=required))

    def end_job(self):
        """A group ends whole."""
        for _ in range(1 + len(self.waiting) // 4):
            if self.pods:
                job = job_of(self.rng.choice(list(self.pods.values())))
                for uid in [uid for uid, pod in self.pods.items() if job_of(pod) == job]:
                    self.delete(uid)

    def change_node(self):
        name, roll, self.disturbed = self.rng.choice(NODES), self.rng.random(), True
        if roll < 0.1 and name in self.nodes:
            self.delete(key_of(decoded(self.nodes.pop(name), kube.Node)))
        else:
            self.put_node(name, roll > 0.25, [{"key": "down", "effect": "NoSchedule"}] * (roll > 0.9))

    def bind_as_another_scheduler(self):
        """It sees the bound pods, and none of our holds."""
        if (name := self.rng.choice(NODES)) in self.nodes:
            self.serial, self.disturbed = self.serial + 1, True
            theirs = gpu_pod(f"p{self.serial}", 9000, schedulerName="other")
            theirs = already_bound(theirs, name, (self.rng.randrange(2), 9000, 0))
            if not recount.over_bookings([self.nodes[name]], [*self.bound_on(name), theirs]):
                self.put(decoded(theirs))

    def call_late(self):
        """About a pod that may be bound or gone by now, or for a node that was never chosen."""
        if self.offered:
            pod = self.rng.choice(self.offered[-12:])
            if self.rng.random() < 0.5:
                self.schedule(pod)
            else:
                self.disturbed = True
                self.bind(pod.uid, self.rng.choice(list(self.nodes) or NODES))

    def crash(self):
        self.restart()

    def bound_on(self, name):
        return [msgspec.to_builtins(pod) for pod in self.pods.values() if pod.spec.node_name == name]

    def on_bound(self, allocation):
        self.seen["bound"] += 1
        pod, cards = (
            self.pods[allocation.pod.uid],
            {c.uuid: c for c in records.cards_of(self.nodes[allocation.node])},
        )
        assert not recount.wrong_shares(msgspec.to_builtins(pod), cards, {})
        assert all(cards[use.uuid].usable for use in allocation.uses)

    def on_refused(self, pod, verdict):
        self.seen["refused"] += 1
        assert verdict.refused.keys() == set(self.offered_to(pod))
        assert all(
            str(each) and each.reason is not Reason.INTERNAL_ERROR for each in verdict.refused.values()
        )

    def on_evicted(self, victim, plan):
        self.seen["evicted"] += 1
        pod, doomed = self.pods[victim.pod.uid], {each.pod.uid for each in allocations_of(plan.victims)}
        assert all(pod.spec.priority < self.pods[each.uid].spec.priority for each in plan.preemptors)
        mates = [each for each in self.pods.values() if job_of(each) == job_of(pod) and each.spec.node_name]
        assert all(each.uid in doomed or each.metadata.deletion_timestamp for each in mates)
        self.preemptors |= {each.uid for each in plan.preemptors}

    def check_cards(self):
        """No card is over-booked, and the ledger's bookings are the cluster's."""
        ledger = self.engine.ledger
        for name, described in self.nodes.items():
            state = (described, [pod for pod in self.pods.values() if pod.spec.node_name == name])
            if self.counted.get(name, (None,))[0] != state:
                self.counted[name] = state, recount.NodeCount(described, self.bound_on(name))
            count, ours = self.counted[name][1], ledger.node(name)
            assert not count.over_bookings()
            held = [use for each in ledger.holds.values() if each.node == name for use in each.uses]
            for each, load in zip(ours.cards, ours.loads, strict=True):
                kept = sum(use.memory for use in held if use.uuid == each.uuid)
                assert load.memory - kept == count.used[each.uuid].memory

    def rest(self):
        """Left alone, every group is whole or unbound, nothing is held, and no pod that fits waits."""
        self.run(REST_SECONDS)
        self.check_cards()
        assert not self.engine.ledger.holds
        started = {job_of(pod) for pod in self.pods.values() if pod.spec.node_name}
        for pod in list(self.waiting.values()):
            if job_of(pod) in started:
                assert self.disturbed, f"{pod.uid} waits, and its group has started"
            elif GROUP_NAME not in pod.metadata.labels:
                assert not self.has_room_for(pod), f"{pod.uid} waits, and fits"
            if pod.uid in self.preemptors and not self.disturbed:
                rivals = (self.pods[uid].spec.priority for uid in self.pods.keys() - self.waiting.keys())
                assert max(rivals, default=0) > pod.spec.priority, f"{pod.uid} evicted in vain"
        for uid in list(self.waiting):
            self.delete(uid)
        self.preemptors, self.disturbed = set(), False

    def has_room_for(self, pod):
        (container,) = msgspec.to_builtins(pod)["spec"]["containers"]
        cpu = records.quantity(records.asked(container, "cpu"))
        for name, described in self.nodes.items():
            count, roomy = self.counted[name][1], 0
            for each in count.cards.values():
                share, used = recount.share_due(container, each, {}), count.used[each.uuid]
                roomy += each.usable and (used + recount.Use(share.memory, share.cores, 1)).fits(each)
            # A failed card leaves allocatable GPUs that its pods still take, which kube-scheduler counts.
            roomy = min(roomy, count.free[GPU])
            if roomy >= records.card_count(container) and count.free["cpu"] >= cpu and not described["spec"]:
                return name_of(described)
        return None


def job_of(pod):
    return pod.metadata.labels.get(GROUP_NAME, pod.uid)


CALM = {World.add_pod: 6, World.add_preemptor: 2, World.add_group: 2, World.end_job: 9, World.crash: 0.5}
ROUGH = CALM | {World.change_node: 2, World.bind_as_another_scheduler: 3, World.call_late: 3}


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_after_every_event(seed, caplog):
    world = World(seed)
    for number in range(EVENTS):
        # Calm stretches show what must succeed, and rough ones what must never happen.
        weights = ROUGH if number // 50 % 2 else CALM
        world.bind_seconds = world.rng.choice((0, 0.5, 3))
        world.termination_seconds = world.rng.choice((0, 2, 30))
        (event,) = world.rng.choices(list(weights), list(weights.values()))
        event(world)
        world.run(world.rng.choice((0, 0, 0.25, 2)))
        world.check_cards()
        if number % 50 == 49:
            world.rest()
    assert min(world.seen[each] for each in ("bound", "refused", "evicted")) > EVENTS // 100
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
