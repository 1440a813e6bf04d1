"""The real engine on a fork of the cluster, with kube-scheduler's part played at once. Time stands still."""

from collections.abc import Iterable
from copy import deepcopy

from msgspec.structs import replace

from extender.engine.bind.binds import BindError
from extender.engine.cache.pending import PendingPod
from extender.engine.effects import Evict
from extender.engine.engine import Engine
from extender.engine.events import ObjectSeen, PodEnded, PodSeen
from extender.engine.feasible import as_offered
from extender.engine.role import Role
from extender.engine.view import EngineView
from extender.engine.work import Work, finish
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.holds import Transition
from extender.ledger.views import Snapshot
from extender.model import kube
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts, bound_pod
from extender.placement.fit import allocation_refusal
from extender.placement.placer import Verdict

# The pods count as that old, so that their group no longer waits for members that may never come.
_WAITED_SECONDS = 60
# A group's members are each brought once before any can bind.
_IDLE_ROUNDS = 3
_RUNNING = kube.PodStatus("Running")


class WhatIf:
    """It starts with the origin's nodes, allocations and reservations, and with no waiting pod.

    Nothing that is done here reaches the origin, which may go on meanwhile.
    """

    def __init__(self, origin: EngineView, now: float, *, learns: bool = True) -> None:
        """Unless it `learns`, it shares the origin's node policies, and no pod teaches them anything."""
        self._origin, self._now, self._learns = origin, now, learns
        self.engine = Engine(origin.settings, origin.gpu_mode, Role(origin.role.shadow, loaded=True), origin)
        self._parts, self.engine.ledger.now = self.engine._parts, now
        self._parts.reservations.inherit(origin._parts.reservations)
        self.engine.placer.policies = deepcopy(origin.placer.policies) if learns else origin.placer.policies

    def fork(self, waiting: Iterable[PendingPod] | None = None) -> Work["WhatIf"]:
        """With the pods that still wait here, or with those given. They must have been settled."""
        fork = WhatIf(self.engine, self._now)
        for entry in list(self.engine.waiting.values() if waiting is None else waiting):
            fork.add(entry.pod, entry)
            yield None
        yield from fork.queue_up(try_now=False)
        return fork

    def add(self, pod: kube.Pod, known: PendingPod | None = None) -> PendingPod:
        """An unbound pod, with what the origin has learnt about it."""
        known, arrived = known or self._origin.waiting.get(pod.uid), self._now - _WAITED_SECONDS
        entry = self._parts.cache.pending.note(pod, arrived, called=True)
        if known is not None and self._learns:
            entry.candidates, entry.withheld, entry.called = known.candidates, known.withheld, known.called
        entry.observed = not self._learns or (known is not None and known.observed)
        self._parts.groups.see_pending(entry, arrived)
        return entry

    def queue_up(self, *, try_now: bool = True) -> Work[None]:
        """Once all pods are added, as a group is known only by all of its members."""
        for entry in list(self.engine.waiting.values()):
            (self._parts.queue.enter if try_now else self._parts.order.join)(entry, self._now)
            yield None

    def end(self, uid: str) -> None:
        self.engine.see(PodEnded(uid), self._now)

    def put_node(self, facts: NodeFacts) -> None:
        self.engine.see(ObjectSeen(kube.Node, "", facts.name, facts), self._now)

    def remove_node(self, name: str) -> None:
        self.engine.see(ObjectSeen(kube.Node, "", name, None), self._now)

    def move(self, places: list[Allocation]) -> list[Allocation]:
        """Puts these running pods in their new places, if all are free. Returns the places that they had."""
        ledger, movable = self.engine.ledger, self._parts.cache.running.movable
        olds = [ledger.allocations[each.pod.uid] for each in places if each.pod.uid in ledger.allocations]
        view = Snapshot(ledger, olds)
        for each in places:
            pod = movable.get(each.pod.uid)
            if (
                len(olds) < len(places)
                or not pod
                or allocation_refusal(view.node(each.node), pod.request, each)
            ):
                return []
            view.add(each)
        for each in places:
            self._parts.cache.holds.put(Transition.BOOK, replace(each, kind=Kind.BOUND))
        return olds

    def filter(self, entry: PendingPod) -> Verdict:
        ledger = self.engine.ledger
        rows = as_offered(ledger, entry.pod, entry.facts, entry.withheld)
        return self.engine.filter(entry.pod, ledger.names_of(rows), self._now)

    def preempt(self) -> Evict | None:
        """What the refusals so far would have evicted. The nominations stay in the ledger."""
        finish(self.engine.search(self._now), self._now)
        return next((each for each in self.engine.effects if isinstance(each, Evict)), None)

    def settle(self) -> Work[list[PodFacts]]:
        """Hands out the free room as the queue does, and binds. Returns the pods that have started."""
        started, idle = list[PodFacts](), 0
        while idle < _IDLE_ROUNDS:
            while self._parts.queue.hand_out(self._now):
                yield None
            finish(self._parts.groups.tend(self._now), self._now)
            before, due = len(started), self._due()
            for entry in due:
                yield None
                if entry.uid in self.engine.waiting and self._bind(entry):
                    started.append(entry.facts)
            self.engine.effects.clear()
            idle = 0 if len(started) > before else idle + 1 if due else _IDLE_ROUNDS
        return started

    def _due(self) -> Iterable[PendingPod]:
        jobs = dict.fromkeys(map(self.engine.job_of.get, self.engine.ledger.holds))
        return [entry for job in jobs if job is not None for entry in job.members]

    def _bind(self, entry: PendingPod) -> bool:
        if not (passed := self.filter(entry).passed):
            return False
        try:
            allocation = self.engine.binds.check(entry, passed[0], self._now, last=True)
        except BindError as error:
            self.engine.binds.end(entry, passed[0], self._now, error)
            return False
        pod = bound_pod(
            entry.pod, passed[0], self.engine.binds.binding_annotations(entry.pod, allocation, self._now)
        )
        self.engine.see(PodSeen(replace(pod, status=_RUNNING)), self._now)
        return True
