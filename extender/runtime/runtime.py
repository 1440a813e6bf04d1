"""The running service: the engine, what feeds it, and what carries its effects out."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from extender.cluster.api import (
    BUDGETS,
    NAMESPACES,
    NODES,
    PODS,
    QUOTAS,
    ApiError,
    Cluster,
    annotate_waiting_pod,
)
from extender.devices.dra import objects as dra
from extender.engine.decisions import Decision
from extender.engine.effects import Effect, Evict, Examine, LookFor, Record, Resume, Search, Wake
from extender.engine.engine import Engine, Role
from extender.engine.events import KindListed, Loaded, ObjectSeen, Woken
from extender.engine.work import Work
from extender.explain.card_time import CardTime
from extender.explain.history import History
from extender.model import kube, names
from extender.model.pod import PodFacts
from extender.model.settings import GpuMode, Settings
from extender.runtime.binder import Binder
from extender.runtime.decision_log import log_decision
from extender.runtime.discovery import Discovery
from extender.runtime.driver import Driver
from extender.runtime.events import Events
from extender.runtime.evictor import Evictor
from extender.runtime.follower import Follower, Mirror
from extender.runtime.idle_reader import IdleReader
from extender.runtime.labels import Labeller
from extender.runtime.lock_keeper import examine
from extender.runtime.meters import Meters
from extender.runtime.mirror import NamedMirror, PodMirror
from extender.runtime.namespaces import follow_namespaces
from extender.runtime.node_guards import NodeGuards
from extender.runtime.optional_kinds import OptionalKind
from extender.runtime.placeholder_keeper import PlaceholderKeeper
from extender.runtime.quota_keys import QuotaKeys
from extender.runtime.shadow.judge import Shadow
from extender.runtime.shadow.recorder import Recorder
from extender.workloads.catalog import Trouble
from extender.workloads.kinds import enabled_workloads

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
_SEARCH_POLL_SECONDS = 0.1
_WAKES_AT_ONCE = 8
# How long the start waits for an optional kind's first list.
_OPTIONAL_SECONDS = 2


class Runtime:
    def __init__(
        self,
        settings: Settings,
        gpu_mode: GpuMode,
        cluster: Cluster,
        *,
        shadow: bool = False,
        standby: bool = False,
        recorder: Recorder | None = None,
        placeholder_owner: tuple[str, str] | None = None,
    ) -> None:
        """A `standby` starts no write of its own accord until its role is made active."""
        self.cluster = cluster
        self.engine = engine = Engine(settings, gpu_mode, Role(shadow, active=not (shadow or standby)))
        self.driver = driver = Driver(engine, self._carry_out, self.why_not_ready)
        self.meters = Meters(settings.scheduler_name)
        self.card_time = CardTime(engine, on_record=standby)
        self.shadow = Shadow(engine, self.meters, recorder, driver.now()) if shadow else None
        self._recorder = recorder
        self.ready = asyncio.Event()
        # Those in which a pod was ever seen, by which a `Viewer` knows a pod's name in a text.
        self.namespaces: set[str] = set()
        self.history, self.idle = History(engine, self.namespaces), IdleReader(engine, driver)
        self._events = Events(cluster, settings.scheduler_name, self.namespaces)
        self._labeller = Labeller(engine, driver, cluster)
        self._evictor = Evictor(engine, driver, cluster)
        self._node_guards = NodeGuards(engine, driver, cluster)
        asks_for_nodes = settings.node_pools and not shadow
        self._placeholders = (
            PlaceholderKeeper(engine, driver, cluster, placeholder_owner) if asks_for_nodes else None
        )
        # Each is told of every decision.
        self.subscribers: list[Callable[[Decision], None]] = [
            self.meters.count,
            log_decision,
            self.history.note,
            self._tell_pods,
        ]
        pods = PodMirror(engine, driver, self._labeller, self.card_time, self.shadow, self.namespaces)
        self.binder = Binder(engine, driver, cluster, pods, self.meters)
        workloads = {
            each: NamedMirror(each.controller, driver.see)
            for each in enabled_workloads(settings)
            if each.controller
        }
        self.optional_kinds = {
            each.kind: OptionalKind(
                cluster, each.kind, each.resources, mirror, partial(self._see_trouble, each.kind)
            )
            for each, mirror in workloads.items()
            if not each.built_in
        }
        # Without these, a workload's latest templates stand for every revision.
        self._revisions = [
            OptionalKind(
                cluster, kind.resource.kind, (kind.resource,), NamedMirror(kind, driver.see), lambda _: None
            )
            for kind in filter(None, (each.revision for each in workloads))
        ]
        self._dra_kinds = [
            OptionalKind(
                cluster,
                kind.__name__,
                resources,
                NamedMirror(kind, driver.see),
                partial(self._see_trouble, kind.__name__),
            )
            for kind, resources in dra.KINDS.items()
            if settings.dra.drivers
        ]
        self._discovery, self._quota_keys = Discovery(cluster, driver), QuotaKeys(engine, self._events)
        # A team's cap must not wait for the labels that tell which namespaces it is on.
        self._needs_labels = any(each.namespace_selector for each in settings.teams.values())
        # Nodes before pods: a node's version may be locked only if its earlier holders' pods are known.
        mirrors: dict[kube.Resource, Mirror] = {
            NODES: NamedMirror(kube.Node, self._see_node),
            **({NAMESPACES: NamedMirror(kube.Namespace, driver.see)} if self._needs_labels else {}),
            QUOTAS: NamedMirror(kube.ResourceQuota, self._see_quota),
            BUDGETS: NamedMirror(kube.DisruptionBudget, driver.see),
            **{each.resources[0]: mirror for each, mirror in workloads.items() if each.built_in},
            PODS: pods,
        }
        self.followers = [Follower(cluster, *each, settings.timeouts.stale) for each in mirrors.items()]
        self._tasks: set[asyncio.Task[None]] = set()
        self._wakers = asyncio.Semaphore(_WAKES_AT_ONCE)
        self._search_wanted = asyncio.Event()

    def why_not_ready(self) -> str | None:
        if not self.engine.role.loaded:
            return "cardledger is not ready: it is still loading the cluster"
        for follower in self.followers:
            if not follower.fresh:
                return f"cardledger is not ready: its view of {follower.resource.plural} is stale"
        return None

    async def run(self) -> None:
        """Loads the cluster, then follows it until cancelled. Raises `InputError` if it cannot be listed."""
        engine, started = self.engine, time.monotonic()
        try:
            async with asyncio.TaskGroup() as tasks:
                for follower in self.followers:
                    await follower.load()
                    tasks.create_task(follower.follow())
                    if follower.resource == NODES:
                        # Before pods and workloads, of which they tell whether they ask for cards.
                        for kind in self._dra_kinds:
                            tasks.create_task(kind.follow())
                        await asyncio.gather(*(kind.tried.wait() for kind in self._dra_kinds))
                for kind in (optional := [*self.optional_kinds.values(), *self._revisions]):
                    tasks.create_task(kind.follow())
                with suppress(TimeoutError):
                    async with asyncio.timeout(_OPTIONAL_SECONDS):
                        await self._discovery.ask()
                        for kind in optional:
                            await kind.tried.wait()
                self.driver.see(Loaded())
                # Builds the arrays now, so that the first call does not pay for it.
                _ = engine.ledger.columns, engine.ledger.directory
                # The collector would otherwise walk the whole cluster's objects in the middle of a call.
                gc.freeze()
                self.ready.set()
                log.info("ready", extra={"seconds": round(time.monotonic() - started, 2)})
                tasks.create_task(self._events.run())
                tasks.create_task(self._discovery.follow())
                tasks.create_task(_repeat(self._quota_keys.tell))
                if not self._needs_labels:
                    tasks.create_task(
                        follow_namespaces(self.cluster, self.driver, engine.settings.timeouts.stale)
                    )
                tasks.create_task(self.idle.run())
                tasks.create_task(_repeat(partial(self._do, self.card_time.tend)))
                tasks.create_task(_repeat(self._labeller.work))
                tasks.create_task(_repeat(self._node_guards.work))
                if self._placeholders:
                    tasks.create_task(self._placeholders.follower.follow())
                    tasks.create_task(_repeat(self._placeholders.work))
                tasks.create_task(_repeat(partial(self._do, engine.tick)))
                tasks.create_task(_repeat(partial(self._do, engine.wake)))
                tasks.create_task(_repeat(partial(self._do, engine.make_room)))
                tasks.create_task(_repeat(partial(self._do, engine.search), self._until_search_is_due))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            for task in self._tasks:
                task.cancel()

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case Resume(uid):
                self.binder.resume(uid)
            case Decision():
                for subscriber in self.subscribers:
                    subscriber(effect)
            case Search():
                self._search_wanted.set()
            case LookFor(kind):
                self.optional_kinds[kind].wanted.set()
            case Wake(pod):
                self._spawn(self._wake(pod))
            case Record(pod) if not self.engine.is_bound(pod.uid):
                self._spawn(self._evictor.record_quietly(pod))
            case Evict():
                self._spawn(self._evictor.carry_out(effect))
            case Examine():
                self._spawn(examine(effect, self.cluster, self.driver, self.engine))

    def _tell_pods(self, decision: Decision) -> None:
        if decision.act.event and self.engine.role.loaded and not self.engine.role.shadow:
            for pod in decision.pods:
                self._events.send(pod, decision.act, decision.message)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _do(self, chore: Callable[[float], Work[None]]) -> None:
        await self.driver.run(chore(self.driver.now()))

    async def _until_search_is_due(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SEARCH_POLL_SECONDS if self.engine.has_searches else None):
                await self._search_wanted.wait()
        self._search_wanted.clear()

    async def _wake(self, pod: PodFacts) -> None:
        done = try_again = False
        try:
            async with self._wakers:
                await annotate_waiting_pod(self.cluster, pod, {names.WAKE: f"{time.time():.3f}"})
            done = True
        except ApiError as error:
            if not ((try_again := error.is_transient) or error.is_missing or error.is_conflict):
                log.warning("a pod was not woken", extra={"pod": str(pod), "cause": str(error)})
        finally:
            self.driver.see(Woken(pod.uid, done, try_again))

    def _see_object(self, event: ObjectSeen) -> None:
        if self._recorder:
            self._recorder.see_object(event)
        self.driver.see(event)

    def _see_node(self, event: ObjectSeen) -> None:
        self._node_guards.see(event)
        self._see_object(event)

    def _see_quota(self, event: ObjectSeen) -> None:
        self._quota_keys.see(event)
        self._see_object(event)

    def _see_trouble(self, kind: str, trouble: Trouble | None) -> None:
        self.driver.see(KindListed(kind, trouble))


async def _repeat(
    chore: Callable[[], Awaitable[None]], rest: Callable[[], Awaitable[None]] | None = None
) -> None:
    while True:
        try:
            await chore()
        # The engine contains what goes wrong about one pod. Whatever else does must not stop the binds.
        except Exception:
            log.exception("a background task failed")
        await (rest() if rest else asyncio.sleep(TICK_SECONDS))
