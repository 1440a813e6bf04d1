"""Runs the real service on the embedded cluster in simulated time, with slow calls and lagging watches."""

import asyncio
import gc
import json
import math
import selectors
import time
from collections import defaultdict
from functools import partial
from unittest.mock import patch

from dev.objects import name_of
from dev.records import lock_of
from extender.cluster.api import NODES, PODS, ApiError
from extender.cluster.embedded import EmbeddedCluster
from extender.explain.explain import explain
from extender.model.settings import GpuCluster
from extender.runtime.runtime import Runtime

EPOCH = 1_800_000_000
_LONGEST_BINDING_SECONDS = 14


class _SkippingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.now += timeout
        return []


def simulate(coroutine):
    """Runs it on a loop whose clock jumps to the next timer."""
    clock = _SkippingSelector()
    try:
        with (
            patch("time.monotonic", lambda: clock.now),
            patch("time.time", lambda: EPOCH + clock.now),
            asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
        ):
            return runner.run(coroutine)
    finally:
        # A service freezes the heap when it becomes ready.
        gc.unfreeze()


class SlowPluginCluster(EmbeddedCluster):
    def __init__(self, rng):
        super().__init__()
        self._rng = rng
        # Pods for which a real plugin would have served the lock's holder instead.
        self.misserved = []
        self._deleted_at = defaultdict(lambda: -math.inf)

    def delete(self, resource, namespace, name):
        super().delete(resource, namespace, name)
        self._deleted_at[name] = time.time()

    def start(self, pod, node, has_cards):
        # A deleted node takes its lock along, whatever Binding is on its way.
        if has_cards and time.time() > self._deleted_at[node] + _LONGEST_BINDING_SECONDS:
            for each in self.every(NODES):
                if name_of(each) == node and not (lock_of(each) or "").endswith(f",{pod.name}"):
                    self.misserved.append(f"{pod} reached {node} under the lock {lock_of(each)}")
        super().start(pod, node, has_cards)

    def admit(self, pod, node, *, has_cards):
        uid = self.stores[PODS.kind].load((pod.namespace, pod.name))["metadata"]["uid"]

        def start():
            if any(each["metadata"]["uid"] == uid and "status" not in each for each in self.every(PODS)):
                self.start(pod, node, has_cards)

        asyncio.get_running_loop().call_later(self._rng.choice((0, 0.02, 0.02, 1)), start)

    def every(self, resource):
        return [json.loads(raw) for raw in self.stores[resource.kind].objects.values()]


class Connection:
    """One service's way to the cluster. While `faulty`, writes are slow, fail, or land with no reply."""

    def __init__(self, cluster, rng):
        self._cluster, self._rng = cluster, rng
        self.faulty = True
        self.dead = False
        # By resource: events wait until this time of the loop.
        self.held_until = defaultdict(float)
        self.expired = set()

    def __getattr__(self, name):
        return getattr(self._cluster, name)

    async def watch(self, resource, version, seconds):
        async for event in self._cluster.watch(resource, version, seconds):
            while (lag := self.held_until[resource] - asyncio.get_running_loop().time()) > 1e-6:
                await asyncio.sleep(lag)
            if resource in self.expired:
                self.expired.remove(resource)
                raise ApiError(410, "the version is too old")
            yield event

    async def get(self, *arguments):
        return await self._call(self._cluster.get, arguments)

    async def patch(self, *arguments):
        return await self._call(self._cluster.patch, arguments)

    async def bind(self, *arguments, dry_run=False):
        if self.faulty and self._rng.random() < 0.1:
            # Long enough for the other service to take this one for dead, and clear its lock.
            await asyncio.sleep(5)
        return await self._call(partial(self._cluster.bind, dry_run=dry_run), arguments)

    async def _call(self, method, arguments):
        if self.dead:
            raise asyncio.CancelledError
        if not self.faulty:
            return await method(*arguments)
        fate = self._rng.choices(("answered", "refused", "unanswered"), (30, 1, 1))[0]
        await self._travel()
        if fate == "refused":
            raise ApiError(500, "internal error")
        reply = await method(*arguments)
        await self._travel()
        if self.dead:
            raise asyncio.CancelledError
        if fate == "unanswered":
            raise ApiError(None, "connection reset")
        return reply

    async def _travel(self):
        await asyncio.sleep(self._rng.choices((0, 0.01, 0.3, 4), (30, 30, 5, 1))[0])


class Replica:
    def __init__(self, cluster, rng, settings):
        self.connection = Connection(cluster, rng)
        self.service = Runtime(settings, GpuCluster(), self.connection)
        self.ledger = self.service.engine.ledger
        self.running = asyncio.create_task(self.service.run())

    def filter(self, pod, names):
        with self.service.driver.step() as now:
            return self.service.engine.filter(pod, names, now)

    def prioritize(self, pod, names):
        with self.service.driver.step() as now:
            return self.service.engine.prioritize(pod, names, now)

    async def preempt(self, pod, proposed):
        driver = self.service.driver
        return await driver.run(self.service.engine.preempt(pod, proposed, driver.now()))

    async def explain(self, name):
        driver = self.service.driver
        return await driver.run(explain(self.service.engine, "default", name, driver.now()))

    def kill(self):
        """As `kill -9`: calls that are on their way still land, and nothing is tidied up."""
        self.connection.dead = True
        self.running.cancel()
        for _, bind in self.service.binder._running.values():
            bind.cancel()

    def lag(self, resource, seconds):
        self.connection.held_until[resource] = asyncio.get_running_loop().time() + seconds
