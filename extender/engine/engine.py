"""The engine as its drivers meet it: events go in, calls are answered, and effects come out."""

from collections import deque
from collections.abc import Mapping, Sequence

from extender.devices.dra import objects as dra
from extender.engine import events
from extender.engine.bind.binds import BindError, DeniedError
from extender.engine.cache.cache import Cache
from extender.engine.effects import Effect
from extender.engine.eviction.proposals import VictimsByNode
from extender.engine.parts import Parts
from extender.engine.role import Role
from extender.engine.view import EngineView
from extender.engine.work import Work
from extender.model import kube
from extender.model.settings import GpuMode, Settings
from extender.placement.placer import Verdict
from extender.workloads.workload import Controller, Revision

__all__ = ["BindError", "DeniedError", "Engine", "Role"]


class Engine(EngineView):
    """A driver runs `tick`, `make_room`, `search` and `wake` a few times a second.

    It empties `effects` after each of those, and after every event and call.
    """

    def __init__(
        self, settings: Settings, gpu_mode: GpuMode, role: Role, origin: EngineView | None = None
    ) -> None:
        """With an `origin` it starts as a fork of that one: see `WhatIf`."""
        self.effects: deque[Effect] = deque()
        known = origin._parts if origin else None
        cache = Cache(settings, gpu_mode, role, self.effects.append, known.cache if known else None)
        super().__init__(Parts(cache, known))
        self.binds, self.locks = self._parts.binds, self._parts.locks
        self._was_active = False

    def see(self, event: events.Event | events.Report, now: float) -> None:
        parts, self.ledger.now = self._parts, now
        match event:
            case events.PodSeen(pod):
                parts.pods.see(pod, now)
            case events.PodRead(pod):
                parts.pods.note_bound(pod, now)
            case events.PodEnded(uid, last_seen):
                parts.pods.end(uid, now, last_seen)
            case events.ObjectSeen():
                self._see_object(event, now)
            case events.KindListed(kind, trouble) if kind in dra.BY_NAME:
                parts.claims.see_kind(kind, trouble, now)
            case events.KindListed(kind, trouble):
                parts.groups.see_trouble(kind, trouble)
            case events.Discovered():
                parts.cache.see_discovery(event)
                parts.claims.see_version(event.minor_version)
            case events.Loaded():
                self._finish_loading(now)
            case events.PastUseRead(by_team, at):
                self.ledger.usage.teams.restore(by_team, min(at, now))
            case events.IdleSeen():
                parts.cache.idle = event
            case events.NodesCounted():
                parts.scale_ups.see(event, now)
            case events.Woken():
                parts.waker.woke(event, now)
            case events.BindingDenied(uid, cause) if entry := self.waiting.get(uid):
                parts.upkeep.deny(entry, cause, now, dry_run=True)
            case events.Evicted(plan, victim):
                parts.evictions.evicted(plan, victim)
            case events.EvictionsEnded():
                parts.evictions.end(event, now)
        parts.claims.rejoin_pods(now)

    def filter(self, pod: kube.Pod, names: Sequence[str], now: float) -> Verdict:
        self.ledger.now = now
        return self._parts.verbs.filter(pod, names, now)

    def narrow(self, pod: kube.Pod, verdict: Verdict, now: float) -> Verdict:
        """For a filter's verdict that is a shortlist, and so need not account for every node."""
        return self._parts.verbs.narrow(pod, verdict, now)

    def prioritize(self, pod: kube.Pod, names: Sequence[str], now: float) -> Mapping[str, int]:
        return self._parts.verbs.prioritize(pod, names, now)

    def preempt(self, pod: kube.Pod, proposed: VictimsByNode, now: float) -> Work[VictimsByNode]:
        """The nodes that stay candidates, each with its victims, highest priority first."""
        return self._parts.verbs.preempt(pod, proposed, now)

    def tick(self, now: float) -> Work[None]:
        parts, self.ledger.now = self._parts, now
        if self.role.active and not self._was_active:
            parts.groups.become_leader(now)
            parts.waker.become_leader(now)
        self._was_active = self.role.active
        parts.reservations.follow_role(now)
        parts.hand_overs.tend(now)
        parts.locks.tend(now)
        parts.cache.holds.expire(now)
        parts.pods.tidy(now)
        parts.cache.claims.tend(now)
        parts.claims.rejoin_pods(now)
        parts.departures.tidy()
        parts.rollbacks.tend(now)
        yield from parts.reservations.tend(now)
        yield from parts.upkeep.tend(now)
        parts.groups.settle_started(now := (yield None))
        yield from parts.queue.tend(now)
        yield from parts.groups.tend((yield None))

    def make_room(self, now: float) -> Work[None]:
        """Reserves, moves and reclaims for the jobs that wait, and empties nodes that a pool can spare."""
        yield from self._parts.queue.make_room(now)
        yield from self._parts.decider.consolidate(now)

    def search(self, now: float) -> Work[None]:
        """Preempts for the jobs that have just been refused."""
        return self._parts.decider.preempt(now)

    def wake(self, now: float) -> Work[None]:
        return self._parts.waker.tend(now)

    def _see_object(self, event: events.ObjectSeen, now: float) -> None:
        parts, kind, namespace, name = self._parts, event.kind, event.namespace, event.name
        if kind is kube.Node:
            parts.nodes.see(name, event.seen, now, relisted=event.relisted)
            parts.scale_ups.see_node(name, event.seen, now)
        elif kind in dra.KINDS:
            parts.claims.see(event, now)
        elif issubclass(kind, Revision):
            for changed in self.catalog.see_revision((kind.workload, namespace, name), event.seen):
                parts.groups.see_layout(changed, now)
        elif issubclass(kind, Controller):
            key = kind.workload, namespace, name
            is_new, retimed = parts.cache.owners.see(key, event.seen)
            parts.cache.pending.retime(retimed)
            if is_new:
                parts.groups.see_layout(key, now)
        else:
            parts.cache.see(kind, namespace, name, event.seen)

    def _finish_loading(self, now: float) -> None:
        self.role.loaded = True
        self._parts.cache.claims.tend(now, at_start=True)
        for allocation in self.ledger.allocations.values():
            self._parts.pods.warn_if_odd(allocation)
        self._parts.groups.settle_started(now)
        self._parts.reservations.follow_role(now)
