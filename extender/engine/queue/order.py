"""The jobs that wait, in order: by priority, then those below their guarantee, then by age."""

import heapq
import itertools
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from extender.engine.groups.group import Group
from extender.engine.pending import PendingPod
from extender.engine.queue.guarantees import Guarantees
from extender.ledger.allocation import Allocation
from extender.model.group import GroupKey
from extender.model.kube import parse_time
from extender.model.request import Request
from extender.placement.candidates import NodeSet

Rank = tuple[int, bool, float, int]
_BY_AGE = attrgetter("since", "number")


class Shape(NamedTuple):
    """Equal for jobs that only age and deadlines tell apart, so that one answer serves them all."""

    request: Request
    namespace: str
    priority: int
    rules: Hashable


@dataclass(slots=True, eq=False, weakref_slot=True)
class Job:
    """A pod that is placed singly, or a group, from its first refusal until it is bound."""

    key: GroupKey | str
    group: Group | None
    shape: Shape
    since: float
    # Breaks ties, as creation times are whole seconds.
    number: int
    pods: dict[str, PendingPod] = field(default_factory=dict)
    requests: set[Request] = field(default_factory=set)
    # Nodes that kube-scheduler did not offer although they had the CPU and memory.
    withheld: NodeSet | None = None
    # Nodes that turned out to be of no use to it, and until when they are left out.
    barred: dict[str, float] = field(default_factory=dict)
    # What was last decided about it, in words, by subject.
    notes: dict[str, str] = field(default_factory=dict)
    # The new places of the pods that were last found worth moving for it.
    moves: list[Allocation] = field(default_factory=list)

    @property
    def first(self) -> PendingPod:
        return next(iter(self.pods.values()))

    @property
    def cards(self) -> int:
        """Those of the pods that have been refused so far."""
        requests = (entry.request for entry in self.pods.values())
        return sum(ask.count for request in requests if isinstance(request, Request) for ask in request.asks)

    def forget_moves(self) -> None:
        self.moves = []
        self.notes.pop("move", None)

    def __str__(self) -> str:
        return str(self.group or f"pod {self.first.facts}")


@dataclass
class Order:
    _guarantees: Guarantees
    jobs: dict[GroupKey | str, Job] = field(default_factory=dict)
    by_uid: dict[str, Job] = field(default_factory=dict)
    # Single pods, oldest first.
    by_request: dict[Request, dict[Shape, list[Job]]] = field(default_factory=dict)
    groups: dict[GroupKey | str, Job] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def join(self, entry: PendingPod, group: Group | None, shape: Shape, now: float) -> Job:
        """Files the pod, anew if its shape has changed."""
        key = group.members.key if group else entry.uid
        since = min(now, parse_time(entry.pod.metadata.creation_timestamp) or now)
        if (job := self.jobs.get(key)) is None:
            job = self.jobs[key] = Job(key, group, shape, since, next(self._numbers))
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

    def rank(self, job: Job) -> Rank:
        """The lowest goes first."""
        return -job.shape.priority, not self._guarantees.unused(job.shape.namespace), job.since, job.number

    def lines(self) -> Iterator[list[Job]]:
        """The jobs of each shape. A group has a shape of its own."""
        for shapes in self.by_request.values():
            yield from shapes.values()
        yield from ([job] for job in self.groups.values())

    def __iter__(self) -> Iterator[Job]:
        """Valid until a job joins or leaves."""
        return iter(heapq.merge(*self.lines(), key=self.rank))

    def place_of(self, job: Job) -> int:
        """From 1."""
        rank = self.rank(job)
        return 1 + sum(bisect_left(line, rank, key=self.rank) for line in self.lines())

    def _file(self, job: Job) -> None:
        if job.group is not None:
            self.groups[job.key] = job
        else:
            insort(
                self.by_request.setdefault(job.shape.request, {}).setdefault(job.shape, []), job, key=_BY_AGE
            )

    def _unfile(self, job: Job) -> None:
        if self.groups.pop(job.key, None) is not None:
            return
        shapes = self.by_request[job.shape.request]
        line = shapes[job.shape]
        del line[bisect_left(line, _BY_AGE(job), key=_BY_AGE)]
        if not line:
            del shapes[job.shape]
        if not shapes:
            del self.by_request[job.shape.request]


def size_class(cards: int) -> str:
    """The sizes by which waits are told apart."""
    return str(cards) if cards < 2 else "2-7" if cards < 8 else "8" if cards == 8 else "9+"
