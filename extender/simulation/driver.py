"""The engine on a simulated clock, with kube-scheduler, the kubelet and the API server played around it."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from extender.devices.lock import LOCK
from extender.engine.effects import Effect, Evict, Record, Wake
from extender.engine.engine import BindError, DeniedError, Engine, Role
from extender.engine.events import Evicted, EvictionsEnded, Loaded, ObjectSeen, PodEnded, PodSeen, Woken
from extender.engine.work import finish
from extender.ledger.allocation import Allocation
from extender.model import kube
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts, bound_pod, is_schedulable
from extender.model.selectors import selects
from extender.model.settings import GpuCluster, Settings
from extender.placement.placer import Verdict
from extender.placement.victims import allocations_of

_BACK_OFF_SECONDS = 1
# A pod backs off only after this many tries in one instant, so that a group can start in one.
_TRIES_AT_ONCE = 10

Key = tuple[type, str, str]
T = TypeVar("T", bound=kube.Named)


class SimulatedCluster:
    """Change it with `put`, `delete` and `after`, and `run` it. A subclass overrides the `on_` methods.

    Every waiting pod is scheduled, whatever its scheduler's name. A hand-over takes no time, and no lock.
    """

    # From a pod's scoring to its bind, and from its eviction to its end.
    bind_seconds = 0.0
    termination_seconds = 0.0
    # While pods wait and nothing happens, the pause between two ticks doubles from the first to the second.
    pause_seconds: tuple[float, float] = 0.25, 30

    def __init__(self, settings: Settings, now: float = 0) -> None:
        self.settings, self.now = settings, now
        # What the API server has: pods by UID, and the rest by type, namespace and name.
        self.pods: dict[str, kube.Pod] = {}
        self.objects: dict[Key, kube.Named | NodeFacts] = {}
        self.waiting: dict[str, kube.Pod] = {}
        self._due: dict[str, None] = {}
        self._binding: set[str] = set()
        self._tries: Counter[str] = Counter()
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self.restart()

    def on_assumed(self, pod: kube.Pod, node: str) -> None: ...

    def on_bound(self, allocation: Allocation) -> None: ...

    def on_refused(self, pod: kube.Pod, verdict: Verdict) -> None: ...

    def on_evicted(self, victim: Allocation, plan: Evict) -> None: ...

    def on_effect(self, effect: Effect) -> None: ...

    def denies(self, pod: kube.Pod) -> bool:
        """Whether the API server rejects this pod's Binding or, once it is bound, its eviction."""
        return any(budget.status.disruptions_allowed <= 0 for budget in self._budgets_of(pod))

    def offered_to(self, pod: kube.Pod) -> Sequence[str]:
        return self.engine.feasible_nodes(pod)

    def restart(self) -> None:
        """As after `kill -9`: a new engine lists the cluster."""
        self.engine = Engine(self.settings, GpuCluster(), Role())
        self._tended: float | None = None
        for key, each in self.objects.items():
            self._show(key, each)
        for pod in self.pods.values():
            self.engine.see(PodSeen(pod), self.now)
        self.engine.see(Loaded(), self.now)
        self._tend()

    def put(self, new: kube.Named | NodeFacts) -> None:
        """Creates or replaces a pod, a node, a quota, a disruption budget or a group's controller."""
        if isinstance(new, kube.Pod):
            self._put_pod(new)
            return
        if isinstance(new, kube.Node):
            new = _annotated(new, {LOCK: None})
        self.objects[key := key_of(new)] = new
        self._show(key, new)

    def delete(self, key: Key | str) -> None:
        """At once, if it exists: a pod by its UID, or another object by its `key_of`."""
        if not isinstance(key, str):
            self.objects.pop(key, None)
            self._show(key, None)
        elif (pod := self.pods.pop(key, None)) is not None:
            self.waiting.pop(key, None)
            self.engine.see(PodEnded(key, pod), self.now)

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (self.now + seconds, next(self._order), action))

    def run(self, seconds: float = 0) -> None:
        """Does all that is due now and in that time. At each instant the timers go first, in order."""
        end, (pause, longest) = self.now + seconds, self.pause_seconds
        self._settle()
        while self.now < end:
            tick = self.now + pause if self.waiting else end
            self.now = min(end, tick, self._timers[0][0] if self._timers else end)
            pause = self.pause_seconds[0] if self._settle() else min(2 * pause, longest)

    def schedule(self, pod: kube.Pod) -> None:
        """One of kube-scheduler's cycles. The pod may be out of date."""
        offered = self.offered_to(pod)
        verdict = self.engine.filter(pod, offered, self.now) if offered else Verdict([], {})
        if not (passed := verdict.passed):
            self.on_refused(pod, verdict)
        elif not self.bind_seconds:
            # The best node comes first, and a bind that follows at once needs no hold.
            self.bind(pod.uid, passed[0])
        else:
            scores = self.engine.prioritize(pod, passed, self.now) if len(passed) > 1 else {}
            node = max(scores, key=scores.__getitem__, default=passed[0])
            self._binding.add(pod.uid)
            self.after(self.bind_seconds, partial(self.bind, pod.uid, node))
            self.on_assumed(pod, node)

    def bind(self, uid: str, node: str) -> None:
        self._binding.discard(uid)
        if (pod := self.waiting.get(uid)) is None:
            return
        engine, now = self.engine, self.now
        entry = engine.waiting.get(uid) or engine.binds.begin(pod, now)
        try:
            allocation = engine.binds.check(entry, node, now, last=True)
            if self.denies(pod):
                raise DeniedError("the API server denied the Binding")
        except BindError as error:
            engine.binds.end(entry, node, now, error)
            self.after(_BACK_OFF_SECONDS, partial(self._retry, uid))
            return
        self._put_pod(bound_pod(pod, node, engine.binds.binding_annotations(pod, allocation, now)))
        engine.binds.end(entry, node, now)
        self.on_bound(allocation)

    def _put_pod(self, pod: kube.Pod) -> None:
        if pod.spec.node_name and pod.status.phase == "Pending":
            pod = replace(pod, status=replace(pod.status, phase="Running"))
        self.pods[pod.uid] = pod
        if is_schedulable(pod):
            self.waiting[pod.uid], self._due[pod.uid] = pod, None
        else:
            self.waiting.pop(pod.uid, None)
        self.engine.see(PodSeen(pod), self.now)

    def _show(self, key: Key, seen: Any) -> None:
        self.engine.see(ObjectSeen(*key, seen), self.now)
        if key[0] is kube.Node:
            self._due.update(dict.fromkeys(self.waiting))

    def _settle(self) -> bool:
        """Whether anything happened at this instant."""
        self._tries.clear()
        happened = False
        while True:
            while self._timers and self._timers[0][0] <= self.now:
                heapq.heappop(self._timers)[2]()
                happened = True
            self._tend()
            due, self._due = [self.waiting[uid] for uid in self._due if uid in self.waiting], {}
            if not (due or (self._timers and self._timers[0][0] <= self.now)):
                return happened or bool(self._tries)
            for pod in sorted(due, key=lambda pod: -pod.spec.priority):
                self._tries[pod.uid] += 1
                if self._tries[pod.uid] > _TRIES_AT_ONCE:
                    self.after(_BACK_OFF_SECONDS, partial(self._retry, pod.uid))
                elif pod.uid in self.waiting and pod.uid not in self._binding:
                    self.schedule(pod)

    def _retry(self, uid: str) -> None:
        self._due[uid] = None

    def _tend(self) -> None:
        engine = self.engine
        if self._tended != self.now or engine.sleeping or engine.ledger.holds:
            self._tended = self.now
            # The waker goes before the decider and after it, since each makes work for the other.
            for chore in (
                engine.tick,
                engine.make_room,
                engine.wake,
                engine.search,
                engine.wake,
            ):
                finish(chore(self.now), self.now)
        while engine.effects:
            self._carry_out(engine.effects.popleft())

    def _carry_out(self, effect: Effect) -> None:
        self.on_effect(effect)
        match effect:
            case Wake(pod):
                self._retry(pod.uid)
                self.engine.see(Woken(pod.uid), self.now)
            case Record(pod):
                self._record(pod)
            case Evict():
                self._evict(effect)

    def _record(self, pod: PodFacts) -> None:
        if pod.uid in self.pods:
            self._put_pod(_annotated(self.pods[pod.uid], self.engine.records(pod.uid)))

    def _evict(self, plan: Evict) -> None:
        engine, victims = self.engine, allocations_of(plan.victims)
        refused = next((each for each in victims if self.denies(self.pods[each.pod.uid])), None)
        is_needed = engine.is_needed(plan) and all(pod.uid in self.pods for pod in plan.preemptors)
        if refused is not None or not is_needed:
            engine.see(EvictionsEnded(plan, "a victim cannot be evicted, or need not be", refused), self.now)
            return
        for preemptor in plan.preemptors:
            self._record(preemptor)
        for victim in victims:
            self._terminate(self.pods[victim.pod.uid])
            engine.see(Evicted(plan, victim), self.now)
            self.on_evicted(victim, plan)
        engine.see(EvictionsEnded(plan), self.now)

    def _terminate(self, pod: kube.Pod) -> None:
        for budget in self._budgets_of(pod):
            self.put(replace(budget, status=kube.BudgetStatus(budget.status.disruptions_allowed - 1)))
        self._put_pod(
            replace(pod, metadata=replace(pod.metadata, deletion_timestamp=kube.format_time(self.now)))
        )
        self.after(self.termination_seconds, partial(self.delete, pod.uid))

    def _budgets_of(self, pod: kube.Pod) -> list[kube.DisruptionBudget]:
        return [
            each
            for each in (self.objects.values() if pod.spec.node_name else ())
            if isinstance(each, kube.DisruptionBudget)
            and each.metadata.namespace == pod.metadata.namespace
            and selects(each.spec.selector, pod.metadata.labels)
        ]


def key_of(each: kube.Named | NodeFacts) -> Key:
    if isinstance(each, NodeFacts | kube.Node):
        return kube.Node, "", each.name if isinstance(each, NodeFacts) else each.metadata.name
    return type(each), each.metadata.namespace, each.metadata.name


def _annotated(old: T, changes: Mapping[str, str | None]) -> T:
    """None removes an annotation."""
    kept = {key: value for key, value in {**old.metadata.annotations, **changes}.items() if value is not None}
    return replace(old, metadata=replace(old.metadata, annotations=kept))
