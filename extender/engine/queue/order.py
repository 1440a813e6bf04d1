"""The jobs that wait, filed by shape and age."""

import itertools
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.feasible import note_withheld
from extender.engine.groups.group import Group
from extender.engine.groups.registry import Groups
from extender.engine.job import Job, Shape
from extender.engine.queue.turns import Turns
from extender.model.kube import parse_time
from extender.model.pod import has_hidden_needs
from extender.model.request import Request
from extender.model.rules import NodeRules, node_rules
from extender.placement.rules import is_concerned

_BY_AGE = attrgetter("since", "number")
# Before pods are moved or reclaimed: time for the rest of a burst to arrive, and for preemption to act.
_FIRST_TRY_SECONDS = 2


@dataclass
class Order(Part):
    _groups: Groups
    _turns: Turns
    jobs: dict[Hashable, Job] = field(default_factory=dict)
    by_uid: dict[str, Job] = field(default_factory=dict)
    # Single pods, oldest first, under what decides whether an opening concerns them; and their shapes' count.
    singles: dict[tuple[str, NodeRules], dict[Shape, list[Job]]] = field(default_factory=dict)
    shapes: int = 0
    groups: dict[Hashable, Job] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rank, self.passes, self.ways = self._turns.rank, self._turns.passes, self._turns.ways

    def group_of(self, entry: PendingPod, now: float) -> Group | None:
        return self._groups.group_of(entry, now)

    def is_current(self, job: Job, now: float) -> bool:
        """Whether it still waits, and its pods are still placed together, or singly."""
        return bool(job.pods) and job.group is self.group_of(job.first, now)

    def join(self, entry: PendingPod, now: float) -> Job | None:
        """Files the pod, anew if its shape has changed. None for one that can go nowhere, or is not kept."""
        if not isinstance(entry.request, Request) or entry.doubt or self._pending.get(entry.uid) is not entry:
            return None
        group, shape = self.group_of(entry, now), self._shape(entry)
        key = group.members.key if group else entry.uid
        since = min(now, parse_time(entry.pod.metadata.creation_timestamp) or now)
        if (job := self.jobs.get(key)) is None:
            job = self.jobs[key] = Job(
                key, group, shape, since, next(self._numbers), now + _FIRST_TRY_SECONDS
            )
            self._file(job)
        elif group is not None:
            job.since = min(job.since, since)
            job.shape = min(job.shape, shape, key=attrgetter("priority"))
        elif job.shape != shape:
            self._unfile(job)
            job.shape, job.requests = shape, set()
            self._file(job)
        job.pods[entry.uid], self.by_uid[entry.uid] = entry, job
        job.requests.add(shape.request)
        return job

    def leave(self, uid: str) -> None:
        job = self.by_uid.pop(uid)
        del job.pods[uid]
        if not job.pods:
            del self.jobs[job.key]
            self._unfile(job)

    def teams_ahead(self, job: Job) -> frozenset[str]:
        rank, name_of = self.rank(job), self._ledger.usage.teams.name_of
        ahead = set[str]()
        for first in (line[0] for line in self.lines()):
            is_rival = (
                first.shape.priority == job.shape.priority and first.shape.namespace != job.shape.namespace
            )
            if is_rival and (team := name_of(first.shape.namespace)) not in ahead and self.rank(first) < rank:
                ahead.add(team)
        return frozenset(ahead)

    def lines(self) -> Iterator[list[Job]]:
        """The jobs of each shape. A group has a shape of its own."""
        for shapes in self.singles.values():
            yield from shapes.values()
        yield from ([job] for job in self.groups.values())

    def place_of(self, job: Job) -> int:
        """From 1."""
        rank = self.rank(job)
        return 1 + sum(bisect_left(line, rank, key=self.rank) for line in self.lines())

    def _shape(self, entry: PendingPod) -> Shape:
        pod, facts = entry.pod, entry.facts
        if has_hidden_needs(pod):
            note_withheld(self._ledger, entry)
        neighbourly = (facts.rules, *facts.labels.items()) if is_concerned(self._ledger, facts) else None
        rest = neighbourly, entry.withheld, facts.scope, facts.time_limit is None, pod.spec.preemption_policy
        return Shape(entry.asked, facts.namespace, facts.priority, node_rules(pod.spec), rest)

    def _file(self, job: Job) -> None:
        if job.group is not None:
            self.groups[job.key] = job
        else:
            shapes = self.singles.setdefault((job.shape.namespace, job.shape.node_rules), {})
            self.shapes += job.shape not in shapes
            insort(shapes.setdefault(job.shape, []), job, key=_BY_AGE)

    def _unfile(self, job: Job) -> None:
        if self.groups.pop(job.key, None) is not None:
            return
        shapes = self.singles[key := (job.shape.namespace, job.shape.node_rules)]
        line = shapes[job.shape]
        del line[bisect_left(line, _BY_AGE(job), key=_BY_AGE)]
        if not line:
            del shapes[job.shape]
            self.shapes -= 1
        if not shapes:
            del self.singles[key]


def size_class(cards: int) -> str:
    """The sizes by which waits are told apart."""
    return str(cards) if cards < 2 else "2-7" if cards < 8 else "8" if cards == 8 else "9+"
