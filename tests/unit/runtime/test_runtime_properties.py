"""Pod, node and call events in any order, against two services that share their nodes."""

import asyncio
import itertools
import logging

import pytest
from hypothesis import given, note, settings

from dev import records, recount
from dev.objects import GROUP_NAME, card, gpu_pod, in_group, name_of, node
from extender.cluster.api import NODES, PODS
from extender.devices.lock import Holder
from extender.ledger.allocation import Kind
from extender.model.settings import Settings, Timeouts
from tests.unit.ledgers import decoded, ledger_of
from tests.unit.random_clusters import random_pod, randoms
from tests.unit.simulation import Replica, SlowPluginCluster, simulate

SETTINGS = Settings(timeouts=Timeouts(hold=5, bind=10, group=10, room=10))
CARD_MEMORIES = {"n0": (8000,), "n1": (8000, 16000), "n2": (8000, 8000)}
NODE_NAMES = list(CARD_MEMORIES)
# Longer than any hold, reservation, bind or lag.
QUIET_SECONDS = 150


class World:
    def __init__(self, rng):
        self.rng = rng
        self.cluster = SlowPluginCluster(rng)
        self.uids = (f"uid-{number}" for number in itertools.count())
        # Every pod ever made: kube-scheduler may ask about one that is long gone.
        self.made = []
        self.binds = []
        for name in NODE_NAMES:
            self.cluster.put(self.node(name))
        self.replicas = [Replica(self.cluster, rng, SETTINGS) for _ in range(2)]

    def node(self, name, health=1.0):
        cards = [card(memory, slots=3, healthy=self.rng.random() < health) for memory in CARD_MEMORIES[name]]
        return node(name, *cards, cpu=1000)

    def some(self, resource, wanted=lambda _: True):
        """At most one object, so that an event with nothing to act on does nothing."""
        objects = list(filter(wanted, self.cluster.every(resource)))
        return [self.rng.choice(objects)] if objects else []

    def patch_pod(self, pod, change):
        self.cluster.stores[PODS.kind].patch(("default", name_of(pod)), change)

    def create(self, pod):
        if any(name_of(each) == name_of(pod) for each in self.cluster.every(PODS)):
            self.cluster.delete(PODS, "default", name_of(pod))
        pod["metadata"]["uid"] = next(self.uids)
        self.cluster.put(pod)
        self.made.append(self.cluster.stores[PODS.kind].load(("default", name_of(pod))))
        return self.made[-1]

    def some_replica(self):
        return self.rng.choices(self.replicas, (2, 1))[0]

    def bind(self, replica, pod, node_name):
        call = replica.service.binder.bind(Holder("default", name_of(pod)), records.uid_of(pod), node_name)
        self.binds.append(asyncio.create_task(call))
        return self.binds[-1]

    def schedule(self, pod):
        """As kube-scheduler, which may drop the pod after any call, and need not take the best node."""
        replica, rng = self.some_replica(), self.rng
        if replica.service.why_not_ready():
            return
        passed = replica.filter(decoded(pod), rng.sample(NODE_NAMES, rng.choice((1, 3, 3)))).passed
        if len(passed) > 1 and rng.random() < 0.9:
            replica.prioritize(decoded(pod), passed)
        if passed and rng.random() < 0.9:
            self.bind(replica, pod, passed[0] if rng.random() < 0.7 else rng.choice(passed))

    def pod_arrives(self):
        name, priority = f"p{self.rng.randrange(20)}", self.rng.choice((0, 0, 0, 5))
        self.schedule(self.create(random_pod(self.rng, name, NODE_NAMES, priority=priority)))

    def group_arrives(self):
        name = f"g{len(self.made)}"
        members = [
            self.create(each) for each in in_group([gpu_pod(f"{name}-{i}", 4000) for i in (0, 1)], name)
        ]
        for member in members * 2:
            self.schedule(member)

    def pod_is_retried(self):
        for pod in self.some(PODS, lambda pod: not records.node_of(pod)):
            self.schedule(pod)

    def stale_calls_arrive(self):
        if self.made:
            self.schedule(self.rng.choice(self.made))
            self.bind(self.some_replica(), self.rng.choice(self.made), self.rng.choice(NODE_NAMES))

    def pod_is_deleted(self):
        for pod in self.some(PODS):
            self.cluster.delete(PODS, "default", name_of(pod))

    def pod_terminates(self):
        for pod in self.some(PODS, records.occupies_node):
            self.patch_pod(pod, {"metadata": {"deletionTimestamp": "2027-01-15T08:00:00Z"}})

    def pod_finishes(self):
        for pod in self.some(PODS, records.occupies_node):
            self.patch_pod(pod, {"status": {"phase": self.rng.choice(("Succeeded", "Failed"))}})

    def init_containers_finish(self):
        for pod in self.some(PODS, lambda pod: records.phase_of(pod) == "Running"):
            init = [each for each in pod["spec"].get("initContainers", ()) if "restartPolicy" not in each]
            statuses = [{"name": each["name"], "state": {"terminated": {"exitCode": 0}}} for each in init]
            self.patch_pod(pod, {"status": {"initContainerStatuses": statuses}})

    def node_registers(self):
        name = self.rng.choice(NODE_NAMES)
        built, nodes = self.node(name, health=0.9), self.cluster.stores[NODES.kind]
        if (None, name) in nodes.objects:
            nodes.patch((None, name), built)
        else:
            self.cluster.put(built)

    def node_is_deleted(self):
        for each in self.some(NODES):
            self.cluster.delete(NODES, None, name_of(each))

    def watch_lags(self):
        self.some_replica().lag(self.rng.choice((NODES, PODS, PODS)), self.rng.choice((0.5, 3)))

    def watch_expires(self):
        self.some_replica().connection.expired.add(self.rng.choice((NODES, PODS)))

    def service_restarts(self):
        index = self.rng.randrange(len(self.replicas))
        self.replicas[index].kill()
        self.replicas[index] = Replica(self.cluster, self.rng, SETTINGS)

    def over_bookings(self):
        # A deleted node's cards are still there, under its pods.
        return recount.over_bookings(map(self.node, NODE_NAMES), self.cluster.every(PODS))


EVENT_WEIGHTS = {
    World.pod_arrives: 12,
    World.group_arrives: 1,
    World.pod_is_retried: 8,
    World.stale_calls_arrive: 4,
    World.pod_is_deleted: 3,
    World.pod_terminates: 1,
    World.pod_finishes: 3,
    World.init_containers_finish: 2,
    World.node_registers: 3,
    World.node_is_deleted: 0.5,
    World.watch_lags: 4,
    World.watch_expires: 1,
    World.service_restarts: 0.5,
}


def accounts(ledger):
    nodes = {
        state.name: (state.facts, state.loads, {key: used for key, used in state.host_used.items() if used})
        for state in map(ledger.node, ledger.rows)
    }
    return nodes, {
        uid: (allocation.pod, allocation.node, allocation.kind, allocation.uses)
        for uid, allocation in ledger.allocations.items()
    }


def offered_pods(world):
    held = (each for replica in world.replicas for each in replica.ledger.allocations.values())
    waiting = {name_of(pod) for pod in world.cluster.every(PODS) if not records.node_of(pod)}
    return sorted({each.pod.name for each in held if each.kind is Kind.OFFERED} & waiting)


async def live_through(rng, steps):
    world = World(rng)
    await asyncio.sleep(0.1)
    for event in rng.choices(list(EVENT_WEIGHTS), EVENT_WEIGHTS.values(), k=steps):
        note(event.__name__)
        event(world)
        await asyncio.sleep(rng.choice((0, 0, 0.005, 0.05, 0.5)))
        assert world.over_bookings() == []

    for replica in world.replicas:
        replica.connection.faulty = False
    for pod in world.cluster.every(PODS):
        # A waiting group that fits rightly keeps holds, which a rebuilt ledger would lack.
        if GROUP_NAME in pod["metadata"]["labels"] and not records.node_of(pod):
            world.cluster.delete(PODS, "default", name_of(pod))
    await asyncio.sleep(QUIET_SECONDS)
    # So does a pod that fits and that nobody brings: its offer comes back after each rest.
    while offered := offered_pods(world):
        for name in offered:
            world.cluster.delete(PODS, "default", name)
        await asyncio.sleep(QUIET_SECONDS)
    nodes, pods = world.cluster.every(NODES), list(filter(records.occupies_node, world.cluster.every(PODS)))
    assert world.over_bookings() + recount.locks_left(nodes) + world.cluster.misserved == []
    for replica in world.replicas:
        assert not replica.running.done()
        assert accounts(replica.ledger) == accounts(ledger_of(*nodes, *pods))
    for call in world.binds:
        assert call.cancelled() or call.exception() is None

    for number in range(6):
        await check_that_bind_agrees_with_filter(world, random_pod(rng, f"last{number}", NODE_NAMES))
    assert world.over_bookings() == []


async def check_that_bind_agrees_with_filter(world, asking):
    """One service filters and the other binds, so that no hold decides the answer."""
    pod, name = world.create(asking), world.rng.choice(NODE_NAMES)
    filtering, binding = world.replicas
    verdict = filtering.filter(decoded(pod), [name])
    error = await world.bind(binding, pod, name)
    assert error == (str(verdict.refused[name]) if name in verdict.refused else None)
    await asyncio.sleep(1.5)


class Failures(logging.Handler):
    """The service logs a background task's failure and carries on."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = []

    def emit(self, record):
        self.seen.append(self.format(record))


@pytest.mark.long
@given(randoms)
@settings(max_examples=25)
def test_no_order_of_events_over_books_a_card_or_leaves_the_ledger_astray(rng):
    logging.root.addHandler(failures := Failures())
    try:
        simulate(live_through(rng, steps=80))
    finally:
        logging.root.removeHandler(failures)
    assert failures.seen == []
