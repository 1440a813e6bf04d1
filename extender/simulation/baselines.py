"""BestFit and FGD as published (Weng et al., USENIX ATC 2023), for traces only.

They keep the paper's whole-number scores. Reproducing its results shows that the replay is faithful.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from extender.ledger.columns import Integers, Mask, Rows, Scores
from extender.ledger.ledger import View
from extender.ledger.node_state import NodeState
from extender.model.grants import Grants
from extender.model.request import Request
from extender.placement.policy import Policy
from extender.simulation.trace import MILLI, Shape, TracePod, model_filter

# The paper's largest node.
_MOST_CPU = 128_000
_MOST_GPU = 8 * MILLI
_TYPICAL_COVERAGE = 0.95


class BestFit(Policy):
    """The node with the least CPU and GPU left, then its tightest card."""

    def scores(self, view: View, request: Request, rows: Rows) -> Scores:
        columns, asked = view.columns, _shape_of(request)
        cpu = columns.free("cpu")[rows] - asked.cpu
        gpu = columns.free_memory.sum(axis=0)[rows] - asked.gpu
        return np.asarray(np.floor(100 * (1 - 0.5 * cpu / _MOST_CPU - 0.5 * gpu / _MOST_GPU)))

    def choose(self, node: NodeState, request: Request, options: Iterator[Grants]) -> Grants:
        return max(options, key=lambda grants: sum(node.loads[at].memory for at in _positions(node, grants)))


class Fgd(Policy):
    """Fragmentation Gradient Descent. It is told the whole trace's mix in advance."""

    def __init__(self, pods: Sequence[TracePod]) -> None:
        typical = _typical(pods)
        self._classes = [shape for shape in typical if shape.cards]
        self._weights = np.array([typical[shape] / typical.total() for shape in self._classes])
        figures = np.array([(each.cpu, each.cards, each.share) for each in self._classes], np.int64)
        # `[class, row]`, once broadcast.
        self._cpu, self._cards, self._share = figures.reshape(-1, 3).T[:, :, None]
        self._accepting: dict[str, Mask] = {}
        self._known: dict[Shape, tuple[Integers, Scores]] = {}

    def scores(self, view: View, request: Request, rows: Rows) -> Scores:
        columns, asked = view.columns, _shape_of(request)
        if asked not in self._known:
            self._known[asked] = np.zeros(len(columns), np.int64), np.zeros(len(columns))
        generations, scores = self._known[asked]
        stale = rows[generations[rows] != columns.generation[rows]]
        if len(stale):
            accepted = np.array([self._accepted_on(model) for model, _ in columns.models]).T
            free, cpu = columns.free_memory[:, stale], columns.free("cpu")[stale]
            scores[stale] = self._card_scores(asked, free, cpu, accepted[:, columns.model[0, stale]]).max(
                axis=0
            )
            generations[stale] = columns.generation[stale]
        return scores[rows]

    def choose(self, node: NodeState, request: Request, options: Iterator[Grants]) -> Grants:
        asked = _shape_of(request)
        if asked.cards > 1 or asked.share == MILLI:
            return next(options)
        free = np.array([[MILLI - load.memory] for load in node.loads], np.int32)
        accepted = self._accepted_on(node.cards[0].model)[:, None]
        scores = self._card_scores(asked, free, np.array([node.free("cpu")]), accepted)[:, 0]
        return max(options, key=lambda grants: [(scores[at], -at) for at in _positions(node, grants)])

    def _accepted_on(self, model: str) -> Mask:
        if model not in self._accepting:
            filters = map(model_filter, self._classes)
            answers = [each is None or each.accepts_kind(model, "") for each in filters]
            self._accepting[model] = np.array(answers, np.bool_)
        return self._accepting[model]

    def _card_scores(self, asked: Shape, free: NDArray[np.int32], cpu: Integers, accepted: Mask) -> Scores:
        """`[card, row]`: the score with the pod on that card, or for several cards, on ones like it."""
        # Fragmentation is the free GPU less what the typical pods could use. These are `[card, class, row]`.
        gaps = free[:, None]
        fitted, still_fit = gaps >= self._share, gaps - asked.share >= self._share
        usable, count = (gaps * fitted).sum(axis=0), fitted.sum(axis=0)
        before = self._weights @ (usable * (accepted & (cpu >= self._cpu) & (count >= self._cards)))
        usable = usable + asked.cards * ((gaps - asked.share) * still_fit - gaps * fitted)
        count = count - asked.cards * (fitted & ~still_fit)
        after = self._weights @ (
            usable * (accepted & (cpu - asked.cpu >= self._cpu) & (count >= self._cards))
        )
        descent = np.round(asked.gpu + after - before, 6)
        return np.where(free >= asked.share, np.floor(100 / (1 + np.exp(-descent / MILLI))), -1)


def _typical(pods: Sequence[TracePod]) -> Counter[Shape]:
    """The commonest classes, until they cover 95% of the pods. Host memory is no part of a class."""
    typical: Counter[Shape] = Counter()
    for shape, count in Counter(msgspec.structs.replace(pod.shape, memory=0) for pod in pods).most_common():
        if typical.total() >= _TYPICAL_COVERAGE * len(pods):
            break
        typical[shape] = count
    return typical


def _shape_of(request: Request) -> Shape:
    cards, share = next(((ask.count, ask.memory.on(MILLI)) for ask in request.asks), (0, 0))
    return Shape(dict(request.host).get("cpu", 0), 0, cards, share)


def _positions(node: NodeState, grants: Grants) -> list[int]:
    return [node.positions[use.uuid] for grant in grants for use in grant.cards]
