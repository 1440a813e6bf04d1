"""A trace's pods on the engine: they arrive, wait, run for their time, and are replaced when evicted."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from extender.engine.effects import Evict
from extender.ledger.allocation import Allocation
from extender.model import kube, names
from extender.model.node import NodeFacts
from extender.model.settings import Settings
from extender.simulation.driver import SimulatedCluster
from extender.simulation.queueing.history import Event, History, Job, arrival_of
from extender.simulation.trace import TracePod, as_pod, settings_for_traces
from extender.workloads.pod_group import GROUP_COUNT, GROUP_NAME

REPLACEMENT_SECONDS = 30
# Longer than a move or a reclaim takes to start.
_PATIENCE_SECONDS = 120
# Over a trace of years, a pod that never starts would otherwise cost millions of ticks.
_MOST_IDLE_TICKS = 100_000


@dataclass(slots=True)
class _Life:
    """One pod of the cluster. A trace's pod has another after each eviction."""

    pod: TracePod
    # None for a pod that never ends.
    seconds: int | None
    start: Event | None = None


class QueueRun(SimulatedCluster):
    def __init__(self, settings: Settings, nodes: Sequence[NodeFacts], guarantees: Mapping[str, int]) -> None:
        """`guarantees` are in thousandths of a card, by namespace."""
        # Nobody reads a report here, and its search would be most of the run's work.
        queue = replace(settings.queue, moves="never") if settings.queue.moves == "report" else settings.queue
        super().__init__(settings_for_traces(replace(settings, topology_levels=(), queue=queue)))
        self.engine.placer.full_account = 0
        self.history = History()
        self._lives: dict[str, _Life] = {}
        self._numbers = itertools.count()
        # The members of each evicted group, until they are replaced together.
        self._evicted: dict[object, list[_Life]] = {}
        self._last_timer = 0.0
        for node in nodes:
            self.put(node)
        for namespace, amount in guarantees.items():
            annotations = {names.GUARANTEE: str(amount)}
            self.put(kube.ResourceQuota(kube.Metadata("guarantee", namespace, annotations=annotations)))

    def play(self, jobs: Iterable[Job], span: int) -> History:
        """`span` is about how many seconds the trace lasts. All ticks fall on whole seconds."""
        self.pause_seconds = 5, max(30, span // _MOST_IDLE_TICKS)
        for job in jobs:
            # It stops short of the arrival, so that all that happens at that instant is seen together.
            if (arrival := arrival_of(job)) - 1 > self.now:
                self.run(arrival - 1 - self.now)
            lives = [_Life(pod, None if pod.deleted is None else pod.deleted - pod.created) for pod in job]
            self._later(arrival - self.now, partial(self._create, lives))
        self.run(self._last_timer - self.now)
        while self._last_timer + _PATIENCE_SECONDS + self.settings.queue.min_runtime > self.now:
            self.run(
                int(self._last_timer + _PATIENCE_SECONDS + self.settings.queue.min_runtime - self.now) + 1
            )
        return self.history

    def on_bound(self, allocation: Allocation) -> None:
        life = self._lives[allocation.pod.uid]
        cards = tuple(sorted(int(use.uuid.rpartition("/")[2]) for use in allocation.uses))
        life.start = Event(int(self.now), life.pod, "start", allocation.node, cards)
        self.history.events.append(life.start)
        self._later(
            life.seconds or 0,
            partial(self._end, allocation.pod.uid) if life.seconds is not None else _nothing,
        )

    def on_evicted(self, victim: Allocation, plan: Evict) -> None:
        life = self._stop(victim.pod.uid)
        assert life.start is not None
        self.history.evicted[plan.motive.meter] += 1
        left = None if life.seconds is None else life.seconds - (int(self.now) - life.start.time)
        if (key := victim.pod.group or victim.pod.uid) not in self._evicted:
            self._later(REPLACEMENT_SECONDS, lambda: self._create(self._evicted.pop(key)))
        self._evicted.setdefault(key, []).append(_Life(life.pod, left))

    def _later(self, seconds: float, action: Callable[[], object]) -> None:
        self._last_timer = max(self._last_timer, self.now + seconds)
        self.after(seconds, action)

    def _create(self, lives: list[_Life]) -> None:
        traits = lives[0].pod.traits
        group = (
            {GROUP_NAME: f"{traits.group}-{next(self._numbers)}", GROUP_COUNT: str(len(lives))}
            if traits.group
            else {}
        )
        for life in lives:
            self._lives[uid := str(next(self._numbers))] = life
            self.put(self._manifest(life.pod, uid, group))

    def _manifest(self, pod: TracePod, uid: str, group: dict[str, str]) -> kube.Pod:
        plain, traits = as_pod(pod), pod.traits
        metadata = kube.Metadata(
            pod.name,
            traits.namespace,
            uid,
            creation_timestamp=kube.format_time(self.now),
            annotations=plain.metadata.annotations
            | group
            | ({names.MOVABLE: "true"} if traits.movable else {}),
            owner_references=(kube.Owner("ReplicaSet", pod.name, pod.name, controller=True),),
        )
        spec = replace(
            plain.spec,
            scheduler_name=self.settings.scheduler_name,
            priority=traits.priority,
            active_deadline_seconds=traits.deadline,
            termination_grace_period_seconds=0,
        )
        return kube.Pod(metadata, spec)

    def _end(self, uid: str) -> None:
        if uid in self._lives:
            self._stop(uid)
            self.delete(uid)

    def _stop(self, uid: str) -> _Life:
        life = self._lives.pop(uid)
        assert life.start is not None
        self.history.events.append(life.start._replace(time=int(self.now), event="stop"))
        return life


def _nothing() -> None:
    """A pod that never ends may still be moved once it has run for long enough."""
