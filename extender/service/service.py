"""The service: its flows, put together and kept running."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from extender.cluster.api import BUDGETS, NODES, PODS, QUOTAS, Cluster
from extender.devices.reading import read_quota
from extender.ledger.claim import is_unlimited
from extender.model import kube
from extender.model.kube import Resource
from extender.model.settings import GpuMode, Settings
from extender.service.binder import Binder
from extender.service.follower import Follower, Mirror
from extender.service.groups.registry import Groups
from extender.service.labels import Labeller
from extender.service.lock_keeper import LockKeeper
from extender.service.mirror import NamedMirror
from extender.service.nodes import NodeTracker
from extender.service.pods import PodTracker
from extender.service.preemption.decider import Preemption
from extender.service.preemption.protections import Protections
from extender.service.preemption.rooms import Rooms
from extender.service.preemption.verb import PreemptVerb
from extender.service.shadow.judge import Shadow
from extender.service.shadow.recorder import Recorder
from extender.service.state import State
from extender.service.verbs import Verbs
from extender.service.waker import Waker
from extender.workloads.kinds import CONTROLLERS

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
_TIDY_SECONDS = 10


class Service:
    def __init__(
        self,
        settings: Settings,
        gpu_mode: GpuMode,
        cluster: Cluster,
        *,
        shadow: bool = False,
        standby: bool = False,
        recorder: Recorder | None = None,
    ) -> None:
        """A `standby` starts no write of its own accord until `state.active` is set."""
        self.state = state = State(settings, gpu_mode, cluster, shadow=shadow)
        state.active = not (shadow or standby)
        self.groups = Groups(state)
        self._rooms = Rooms(state)
        self._labeller = Labeller(state)
        self.pods = PodTracker(state, self.groups, self._rooms, self._labeller)
        self._locks = LockKeeper(state, self.pods)
        protections = Protections(state, self.groups)
        self._preemption = Preemption(state, self.groups, self._rooms, protections)
        self._waker = Waker(state, self.groups, self._preemption)
        self.verbs = Verbs(state, self.pods, self.groups, self._preemption)
        self.preempt_verb = PreemptVerb(state, self.pods, self.groups, self._preemption, protections)
        self.binder = Binder(state, self.pods, self.groups, self._locks)
        # Nodes before pods: a node's version may be locked only if its earlier holders' pods are known.
        mirrors: dict[Resource, Mirror] = {
            NODES: NodeTracker(state, self.pods, self.groups).mirror,
            QUOTAS: NamedMirror(kube.ResourceQuota, self._see_quota),
            BUDGETS: NamedMirror(kube.DisruptionBudget, protections.see_budget),
            **{
                each.resource: NamedMirror(each, partial(self.groups.see_controller, each))
                for each in CONTROLLERS
            },
            PODS: self.pods,
        }
        self.shadow = Shadow(state, recorder) if shadow else None
        if self.shadow is not None:
            self.shadow.tap(mirrors)
        state.followers = [Follower(cluster, *each, settings.timeouts.stale) for each in mirrors.items()]
        self.ready = asyncio.Event()
        self._was_active = False
        self._tidied = time.time()

    async def run(self) -> None:
        """Loads the cluster, then follows it until cancelled. Raises `InputError` if it cannot be listed."""
        started = time.monotonic()
        try:
            async with asyncio.TaskGroup() as tasks:
                for follower in self.state.followers:
                    await follower.load()
                    tasks.create_task(follower.follow())
                self._finish_loading()
                log.info("ready", extra={"seconds": round(time.monotonic() - started, 2)})
                tasks.create_task(self.state.events.run())
                tasks.create_task(self._preemption.run())
                for chore in (self._tick, self._waker.work, self._labeller.work):
                    tasks.create_task(_repeat(chore))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            for task in self.state.tasks:
                task.cancel()

    def _finish_loading(self) -> None:
        state = self.state
        state.loaded = True
        state.events.enabled = not state.shadow
        for claim in state.ledger.claims.values():
            if claim.unreadable is not None or is_unlimited(claim):
                self.pods.report(claim)
        self.groups.settle_started(time.time())
        # Builds the arrays now, so that the first call does not pay for it.
        _ = state.ledger.columns, state.ledger.directory
        # The collector would otherwise walk the whole cluster's objects in the middle of a call.
        gc.freeze()
        self.ready.set()

    async def _tick(self) -> None:
        state, now = self.state, time.time()
        if state.active and not self._was_active:
            self._waker.take_over(now)
        self._was_active = state.active
        self._locks.tend(now)
        state.ledger.expire(now)
        if now - self._tidied > _TIDY_SECONDS:
            self._tidied = now
            self.pods.tidy(now)
        await self._rooms.tend()
        await self.groups.tend()

    def _see_quota(self, namespace: str, name: str, quota: kube.ResourceQuota | None) -> None:
        ledger = self.state.ledger
        ledger.openings += ledger.usage.set_quota(namespace, name, read_quota(quota) if quota else None)


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        # One pod that trips a chore must not stop binding for the whole cluster.
        except Exception:
            log.exception("a background task failed")
        await asyncio.sleep(TICK_SECONDS)
