"""Rules out, for all nodes at once, those on which no eviction could make room."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
from cachetools import FIFOCache, LRUCache

from extender.engine.cache.cache import Part
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Columns, Integers, Mask
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.ledger.views import Snapshot, vacated
from extender.model.request import Request
from extender.placement.feasibility import feasible

_REMEMBERED_PRIORITIES = 8
_REMEMBERED_QUESTIONS = 32
# About a millisecond's work.
_NODES_AT_ONCE = 128


class _Cleared(Snapshot):
    """Only its arrays differ from the ledger's."""

    def __init__(self, ledger: Ledger, columns: Columns) -> None:
        super().__init__(ledger)
        self._columns = columns


@dataclass(slots=True)
class _Kept:
    columns: Columns
    registrations: int
    # Of the ledger's nodes, when their rows were written.
    generations: Integers


@dataclass
class CandidateNodes(Part):
    # By priority: the cluster without any hold, and without any pod below that priority.
    _kept: LRUCache[int, _Kept] = field(default_factory=lambda: LRUCache(_REMEMBERED_PRIORITIES))
    _useless: FIFOCache[Hashable, Integers] = field(default_factory=lambda: FIFOCache(_REMEMBERED_QUESTIONS))

    def useless_for(self, question: Hashable | None) -> Integers:
        """By row, the generation at which the node was found of no use. The asker writes it."""
        fresh = np.zeros(len(self._ledger.columns), np.int64)
        return fresh if question is None else self._useless.setdefault((question, len(fresh)), fresh)

    def among(self, nodes: Mask, request: Request, priority: int) -> Work[Mask]:
        """Those of the nodes that might have room if all pods below the priority went."""
        ledger, size = self._ledger, len(nodes)
        rows = np.flatnonzero(nodes & self._changed(priority)[:size]).tolist()
        for start in range(0, len(rows), _NODES_AT_ONCE):
            kept, columns, going = self._current(priority), ledger.columns, {}
            for row in rows[start : start + _NODES_AT_ONCE]:
                if (node := ledger.nodes[row]).allocator.is_additive and not node.unreadable:
                    going[row] = node, _going(node, priority)
            kept.columns.write_freed(columns, going)
            kept.generations[list(going)] = columns.generation[list(going)]
            yield None
        for row in np.flatnonzero(nodes & self._changed(priority)[:size]).tolist():
            kept, node = self._current(priority), ledger.nodes[row]
            kept.columns.write(row, vacated(node, _going(node, priority)))
            kept.generations[row] = node.generation
            yield None
        possible = feasible(_Cleared(ledger, self._current(priority).columns), request)
        return np.asarray(nodes & (possible | self._changed(priority))[:size])

    def _changed(self, priority: int) -> Mask:
        return np.asarray(self._current(priority).generations != self._ledger.columns.generation)

    def _current(self, priority: int) -> _Kept:
        """It shares what is registered with the ledger's arrays, and so must follow when that changes."""
        columns, registrations = self._ledger.columns, self._ledger.registrations
        if (kept := self._kept.get(priority)) is None:
            kept = self._kept[priority] = _Kept(
                columns.copy(), registrations, np.zeros(len(columns), np.int64)
            )
        elif (kept.registrations, len(kept.columns)) != (registrations, len(columns)):
            kept.columns, kept.registrations = columns.booked_as(kept.columns), registrations
            kept.generations = np.pad(kept.generations, (0, len(columns) - len(kept.generations)))
        return kept


def _going(node: NodeState, priority: int) -> list[Allocation]:
    bound = Kind.BOUND
    return [
        each for each in node.allocations.values() if each.pod.priority < priority or each.kind is not bound
    ]
