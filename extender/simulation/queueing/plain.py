"""The baseline: a plain queue, which knows no priority, reservation or eviction.

At every arrival and end, waiting jobs are tried oldest first, and one that does not fit is passed over.
A pod takes the fitting node with the least free GPU, and that node's tightest cards.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from extender.model.node import NodeFacts
from extender.simulation.queueing.history import Event, History, Job, arrival_of
from extender.simulation.trace import MILLI, Shape, TracePod, model_filter

# A node's row, and the positions of cards there.
_Place = tuple[int, list[int]]


class PlainQueue:
    def __init__(self, nodes: Sequence[NodeFacts]) -> None:
        self._nodes = nodes
        self._host = np.array([[node.allocatable[name] for node in nodes] for name in ("cpu", "memory")])
        self._free = np.zeros((len(nodes), max(len(node.cards) for node in nodes)), np.int64)
        for row, node in enumerate(nodes):
            self._free[row, : len(node.cards)] = MILLI
        self._accepted: dict[tuple[str, ...], list[bool]] = {}
        # The time, and the job's number: its pods that end together are one event.
        self._ends: list[tuple[int, int, str, TracePod, _Place]] = []
        self._numbers = itertools.count()
        self._waiting: list[Job] = []
        self._history = History()

    def run(self, jobs: Iterable[Job]) -> History:
        for job in jobs:
            self._advance(arrival_of(job))
            # Nothing has freed since the others were tried.
            if not self._start(job, arrival_of(job)):
                self._waiting.append(job)
        self._advance(math.inf)
        return self._history

    def _advance(self, until: float) -> None:
        while self._ends and self._ends[0][0] <= until:
            now, number = self._ends[0][:2]
            while self._ends and self._ends[0][:2] == (now, number):
                _, _, _, pod, place = heapq.heappop(self._ends)
                self._book(pod.shape, place, -1)
                self._history.events.append(
                    Event(now, pod, "stop", self._nodes[place[0]].name, tuple(place[1]))
                )
            unfit: set[tuple[Shape, ...]] = set()
            waiting, self._waiting = self._waiting, []
            for job in waiting:
                if (shapes := tuple(pod.shape for pod in job)) in unfit or not self._start(job, now):
                    unfit.add(shapes)
                    self._waiting.append(job)

    def _start(self, job: Job, now: int) -> bool:
        places: list[_Place] = []
        for pod in job:
            if (place := self._find(pod.shape)) is None:
                for placed, taken in zip(job, places, strict=False):
                    self._book(placed.shape, taken, -1)
                return False
            self._book(pod.shape, place, 1)
            places.append(place)
        number = next(self._numbers)
        for pod, place in zip(job, places, strict=True):
            self._history.events.append(Event(now, pod, "start", self._nodes[place[0]].name, tuple(place[1])))
            if pod.deleted is not None:
                heapq.heappush(self._ends, (now + pod.deleted - pod.created, number, pod.name, pod, place))
        return True

    def _find(self, shape: Shape) -> _Place | None:
        roomy = self._free >= shape.share
        fitting = (
            (self._host[0] >= shape.cpu)
            & (self._host[1] >= shape.memory)
            & (roomy.sum(axis=1) >= shape.cards)
        )
        if shape.cards and (accepts := model_filter(shape)) is not None:
            if shape.models not in self._accepted:
                models = (node.cards[0].model if node.cards else "" for node in self._nodes)
                self._accepted[shape.models] = [accepts.accepts_kind(model, "") for model in models]
            fitting &= self._accepted[shape.models]
        if not len(rows := np.flatnonzero(fitting)):
            return None
        row = int(rows[self._free[rows].sum(axis=1).argmin()])
        cards = sorted(np.flatnonzero(roomy[row]).tolist(), key=self._free[row].__getitem__)
        return row, sorted(cards[: shape.cards])

    def _book(self, shape: Shape, place: _Place, sign: int) -> None:
        row, cards = place
        self._host[:, row] -= sign * shape.cpu, sign * shape.memory
        self._free[row, cards] -= sign * shape.share
