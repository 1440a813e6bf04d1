"""A stand-in kube-scheduler and kubelet around the real service, for whole stories in simulated time."""

import asyncio
import inspect
import itertools
import logging
import random
import time
from collections import Counter, defaultdict
from functools import wraps
from typing import NamedTuple
from unittest.mock import patch

import msgspec

from dev import recount
from dev.objects import BLOCK, RACK, already_bound, annotations_of, container, gpu_pod, name_of, pod
from dev.pod_rules import Judge, has_rules
from dev.records import is_terminating, node_of, occupies_node, uid_of
from extender.cluster.api import EVENTS, NAMESPACES, NODES, PODS, ApiError
from extender.cluster.embedded import EmbeddedCluster
from extender.devices.lock import Holder
from extender.model.settings import Settings
from tests.unit.ledgers import decoded
from tests.unit.simulation import Replica, simulate

SETTINGS = Settings(topology_levels=(BLOCK, RACK))
_BACK_OFF_SECONDS = 1
_WORK_PER_READING_SECONDS = 0.0003


def resident(name, priority, node_name, gpumem=16000, *, card=0, **fields):
    return already_bound(gpu_pod(name, gpumem, priority=priority, **fields), node_name, (card, gpumem, 0))


def cpu_hog(name, priority, node_name, cpu=4, *, host_port=None, **fields):
    hog = pod(name, container(cpu=cpu, host_port=host_port), priority=priority, **fields)
    return already_bound(hog, node_name)


def priority_of(each):
    return each["spec"].get("priority", 0)


class Eviction(NamedTuple):
    victim: str
    time: float


class Cluster(EmbeddedCluster):
    """Evicted pods terminate for `grace` seconds."""

    def __init__(self):
        super().__init__()
        self.grace = 10
        self.evictions = []
        self.refuses = set()
        self.eviction_seconds = 0
        # By pod: how many more of its real evictions find the API server busy.
        self.throttled = Counter()
        # The pods whose Bindings a policy denies; with `only_with_cards`, by their annotations.
        self.denies, self.only_with_cards = set(), False
        self.patches = defaultdict(int)
        self.failing_patches = set()
        # How long the node takes over one GPU pod. With None, the story plays the node itself.
        self.hand_over_seconds = 0
        self._decoded = {}

    def every(self, resource):
        """By name."""
        store = self.stores[resource.kind]
        if self._decoded.get(resource, (None,))[0] != store.version:
            objects = {name: msgspec.json.decode(raw) for (_, name), raw in store.objects.items()}
            self._decoded[resource] = (store.version, objects)
        return self._decoded[resource][1]

    def change(self, name, change):
        self.stores[PODS.kind].patch(("default", name), change)

    async def patch(self, resource, namespace, name, change):
        self.patches[name] += 1
        if name in self.failing_patches:
            raise ApiError(500, "internal error")
        return await super().patch(resource, namespace, name, change)

    async def bind(self, namespace, name, node, metadata, *, dry_run=False):
        if name in self.denies and not (self.only_with_cards and dry_run):
            raise ApiError(422, "the policy no-gpus denied the request")
        await super().bind(namespace, name, node, metadata, dry_run=dry_run)

    def admit(self, pod, node, *, has_cards):
        if not has_cards or self.hand_over_seconds is not None:
            delay = self.hand_over_seconds if has_cards else 0
            asyncio.get_running_loop().call_later(delay, self.start, pod, node, has_cards)

    async def evict(self, namespace, name, uid, *, dry_run=False):
        await asyncio.sleep(self.eviction_seconds)
        self.stores[PODS.kind].load((namespace, name), {"uid": uid})
        if name in self.refuses:
            raise ApiError(429, "the disruption budget allows no more")
        if not dry_run and self.throttled[name]:
            self.throttled[name] -= 1
            raise ApiError(429, "Too many requests, please try again later.")
        if not dry_run:
            self.terminate(name)

    def terminate(self, name):
        def finish():
            if name in self.every(PODS) and uid_of(self.every(PODS)[name]) == uid:
                self.delete(PODS, "default", name)

        if not is_terminating(victim := self.every(PODS)[name]):
            uid = uid_of(victim)
            self.evictions.append(Eviction(name, time.time()))
            self.change(name, {"metadata": {"deletionTimestamp": "2027-01-15T08:00:00Z"}})
            asyncio.get_running_loop().call_later(self.grace, finish)


class Scheduler:
    """Room that appears on a card does not wake a pod, as when kube-scheduler sees it before the service."""

    def __init__(self, story):
        self._story, self._cluster = story, story.cluster
        self._assumed = {}
        # By UID: when its back-off ends, whether the service refused it, and what would wake it.
        self._asleep = {}
        self._binds = 0
        self.paused, self.rest_seconds = False, 0.1
        self.bind_errors = []

    async def run(self):
        while True:
            await asyncio.sleep(self.rest_seconds)
            for name in sorted(self._waiting(), key=lambda name: -priority_of(self._story.pods[name])):
                if name in self._waiting() and self._is_awake(self._story.pods[name]):
                    await self._try(self._story.pods[name])
                    await asyncio.sleep(0.001)

    def _waiting(self):
        if self.paused or self._story.service.why_not_ready():
            return []
        return [
            name
            for name, each in self._story.pods.items()
            if not (node_of(each) or name in self._assumed or each["spec"].get("schedulingGates"))
            and each["spec"]["schedulerName"] not in ("another-scheduler", "cardledger-placeholder")
        ]

    def _is_awake(self, waiting):
        until, refused, mark = self._asleep.get(uid_of(waiting), (0, False, None))
        return time.time() >= until and mark != self._mark(waiting, refused)

    def _mark(self, waiting, refused):
        """Its own plugins' refusals end when a pod or a node changes."""
        nodes = [(each["spec"], each["metadata"]["labels"]) for each in self._story.nodes.values()]
        unfit = [name for name in self._story.nodes if not self._passes(waiting, name)]
        return (annotations_of(waiting), self._binds) if refused else None, nodes, unfit

    def _passes(self, waiting, name, without=()):
        nodes, beside = (
            self._story.nodes,
            [each for each in self._on(name, waiting) if name_of(each) not in without],
        )
        if sum(map(cpu_of, (waiting, *beside))) > int(nodes[name]["status"]["allocatable"]["cpu"]):
            return False
        if not any(map(has_rules, self._story.pods.values())):
            return Judge(waiting, nodes.values(), ()).passes(name)
        placed = [
            (each, there)
            for other, each in self._story.pods.items()
            if each is not waiting and other not in without
            if (there := node_of(each) if occupies_node(each) else self._assumed.get(other))
        ]
        # A pod must pass both with and without those that are nominated to the node.
        nominated = [(each, name) for each in beside if not (node_of(each) or name_of(each) in self._assumed)]
        return all(
            Judge(waiting, nodes.values(), placed + more, self._story.namespaces).passes(name)
            for more in ([nominated, []] if nominated else [[]])
        )

    def _on(self, name, waiting):
        def is_there(each):
            nominated = each.get("status", {}).get("nominatedNodeName") == name
            if node_of(each):
                return node_of(each) == name and occupies_node(each)
            return self._assumed.get(name_of(each)) == name or (
                nominated and priority_of(each) >= priority_of(waiting)
            )

        return [each for each in self._story.pods.values() if each is not waiting and is_there(each)]

    async def _try(self, waiting):
        verbs, asked = self._story.replica, decoded(waiting)
        offered = [name for name in self._story.nodes if self._passes(waiting, name)]
        nominated, passed = asked.status.nominated_node_name, []
        for names in ([nominated] if nominated in offered else [], offered):
            passed = passed or (names and verbs.filter(asked, names).passed)
        if len(passed) > 1:
            scores = verbs.prioritize(asked, passed)
            passed = [max(scores, key=scores.get)]
        if passed:
            self._assumed[name_of(waiting)] = passed[0]
            self._story.spawn(self._bind(waiting, passed[0]))
            return
        mark = self._mark(waiting, bool(offered))
        self._asleep[uid_of(waiting)] = (time.time() + _BACK_OFF_SECONDS, bool(offered), mark)
        await self._preempt(waiting, nominated)

    async def _bind(self, waiting, name):
        try:
            bind = self._story.service.binder.bind(Holder("default", name_of(waiting)), uid_of(waiting), name)
            self.bind_errors += filter(None, [await bind])
        finally:
            del self._assumed[name_of(waiting)]
            self._binds += 1
            self._asleep[uid_of(waiting)] = (time.time() + _BACK_OFF_SECONDS, False, None)

    async def _preempt(self, waiting, nominated):
        def lower(name):
            pods = filter(node_of, self._on(name, waiting))
            return sorted(
                (each for each in pods if priority_of(each) < priority_of(waiting)), key=priority_of
            )

        if waiting["spec"].get("preemptionPolicy") == "Never" or any(map(is_terminating, lower(nominated))):
            return
        proposed = {}
        for name in self._story.nodes:
            doomed = {name_of(each): uid_of(each) for each in reversed(lower(name))}
            for each in list(doomed) if self._passes(waiting, name, doomed) else ():
                if self._passes(waiting, name, doomed.keys() - {each}):
                    del doomed[each]
            if doomed and self._passes(waiting, name, doomed):
                proposed[name] = list(doomed.values())
        chosen = proposed and await self._story.replica.preempt(decoded(waiting), proposed)
        name = min(chosen, key=lambda name: len(chosen[name]), default="")
        for each in [each for each in self._story.pods.values() if uid_of(each) in chosen.get(name, ())]:
            self._cluster.terminate(name_of(each))
        if name != nominated and name_of(waiting) in self._story.pods:
            self._cluster.change(name_of(waiting), {"status": {"nominatedNodeName": name}})


def cpu_of(each):
    return int(each["spec"]["containers"][0]["resources"]["requests"].get("cpu", 0))


class Story:
    def __init__(self):
        self.cluster = Cluster()
        self.scheduler = Scheduler(self)
        self.settings = SETTINGS
        self.replica = None
        self._uids = itertools.count()
        self._tasks = []

    @property
    def service(self):
        return self.replica.service

    @property
    def pods(self):
        return self.cluster.every(PODS)

    @property
    def nodes(self):
        return self.cluster.every(NODES)

    @property
    def namespaces(self):
        return {name: each["metadata"]["labels"] for name, each in self.cluster.every(NAMESPACES).items()}

    @property
    def placements(self):
        return {name: node_of(each) for name, each in self.pods.items() if occupies_node(each)}

    @property
    def evicted(self):
        return {each.victim for each in self.cluster.evictions}

    @property
    def holds(self):
        return {allocation.pod.name: allocation.node for allocation in self.replica.ledger.holds.values()}

    def nodes_of(self, pods):
        return [self.placements.get(name_of(each)) for each in pods]

    def events(self, reason):
        events = self.cluster.every(EVENTS).values()
        return {
            each["involvedObject"]["name"]: each["message"] for each in events if each["reason"] == reason
        }

    def spawn(self, work):
        self._tasks.append(asyncio.create_task(work))

    def new_replica(self, *, standby=False):
        replica = Replica(self.cluster, random.Random(0), self.settings)
        replica.connection.faulty, replica.service.engine.role.active = False, not standby
        return replica

    async def start(self, *objects, **settings):
        self.settings = msgspec.structs.replace(SETTINGS, **settings)
        self.put(*objects)
        self.replica = self.new_replica()
        await self.service.ready.wait()
        self.spawn(self.scheduler.run())

    def restart(self, successor=None):
        self.replica.kill()
        self.replica = successor or self.new_replica()
        self.service.engine.role.active = True

    def put(self, *objects):
        for each in objects:
            self.cluster.put(each | {"metadata": {"uid": f"uid-{next(self._uids)}"} | each["metadata"]})

    async def add(self, *objects, wait=4):
        self.put(*objects)
        await self.wait(wait)

    def delete(self, *names):
        for name in names:
            self.cluster.delete(PODS, "default", name)

    def succeed(self, *names):
        for name in names:
            self.cluster.change(name, {"status": {"phase": "Succeeded"}})

    def change_node(self, name, change):
        self.cluster.stores[NODES.kind].patch((None, name), change)

    def taint(self, name):
        self.change_node(name, {"spec": {"taints": [{"key": "broken", "effect": "NoSchedule"}]}})

    def filter(self, name, *node_names):
        return self.replica.filter(decoded(self.pods[name]), list(node_names or self.nodes))

    async def bind(self, name, node_name):
        """The error, if any."""
        return await self.service.binder.bind(Holder("default", name), "", node_name)

    def slow_ticks(self):
        """A context in which an hour is cheap."""
        return patch("extender.runtime.runtime.TICK_SECONDS", 5)

    async def preempt(self, name, **victims):
        """As the verb, with pods' names in place of their UIDs."""
        names = {uid_of(each): name for name, each in self.pods.items()}
        proposed = {node: [uid_of(self.pods[each]) for each in pods] for node, pods in victims.items()}
        chosen = await self.replica.preempt(decoded(self.pods[name]), proposed)
        return {node: [names[uid] for uid in uids] for node, uids in chosen.items()}

    async def wait(self, seconds):
        await asyncio.sleep(seconds)
        assert recount.over_bookings(self.nodes.values(), self.pods.values()) == []
        for task in (*self._tasks, self.replica.running):
            if task.done() and not task.cancelled():
                task.result()


class _Errors(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = []

    def emit(self, record):
        self.seen.append(self.format(record))


def tell(tale, *arguments, **keywords):
    """Runs `tale(story, ...)`, and fails if the service logs an error."""

    async def run():
        await tale(Story(), *arguments, **keywords)

    # Work takes the same time on every machine, so paced loops yield at the same places.
    readings = itertools.count(step=_WORK_PER_READING_SECONDS)
    logging.root.addHandler(errors := _Errors())
    try:
        with patch("time.perf_counter", lambda: next(readings)):
            simulate(run())
    finally:
        logging.root.removeHandler(errors)
    assert errors.seen == []


def told(tale):
    """Makes a test of a coroutine whose first parameter is a `Story`."""

    @wraps(tale)
    def test(**keywords):
        tell(tale, **keywords)

    signature = inspect.signature(tale)
    test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    del test.__wrapped__
    return test
