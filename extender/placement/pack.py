"""The `pack` policy: the node and cards on which a pod adds the least expected waste.

It builds on Fragmentation Gradient Descent (Weng et al., USENIX ATC 2023). docs/packing.md has the method.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from extender.ledger.columns import Rows, Scores
from extender.ledger.ledger import View
from extender.ledger.node_state import NodeState
from extender.model.allocation import Grants, peak_use
from extender.model.request import Ask, Request
from extender.placement.pack_grid import (
    CELLS_PER_KIND,
    CORE_STEPS,
    SHUT,
    WHOLE,
    CardGrid,
    CardKind,
    Floats,
    cell_at,
    free_steps,
)
from extender.placement.pack_mix import HOST_RESOURCES, Mix, lasting_asks
from extender.placement.pack_outlook import TIGHTNESS, Outlook
from extender.placement.survey import passing_cards

# The tables are rebuilt whenever the arrivals have doubled, and then at this interval.
_REBUILD_EVERY = 512
_MOST_OPTIONS = 32
# Added to the cost of a card that does not fit. It is finite, so that scores can be subtracted.
_BARRED = np.float32(1e6)


class Pack:
    def __init__(self) -> None:
        self._mix = Mix()
        self._grid = CardGrid()
        self._outlook: Outlook | None = None
        self._rebuild_at = 0

    def observe(self, request: Request) -> None:
        self._mix.add(request)

    def scores(self, view: View, request: Request, rows: Rows) -> Scores:
        columns, grid = view.columns, self._grid
        grid.follow(columns)
        idle_cpu = 0 if request.asks else TIGHTNESS * columns.idle_cpu[rows]
        if not grid.kinds:
            return np.zeros(len(rows)) + idle_cpu
        outlook = self._current_outlook()
        free_gpu = gpu_after = grid.free[rows]
        cost = TIGHTNESS * free_gpu
        for ask in lasting_asks(request):
            card_cost, taken = self._ask_cost(view, request, ask, rows, outlook)
            cost += card_cost
            gpu_after = np.maximum(0, gpu_after - taken)
        host = dict(request.host)
        for resource, curve in zip(HOST_RESOURCES, outlook.hosts, strict=True):
            free = columns.free(resource)[rows].astype(np.float32)
            after = np.maximum(0, free - np.float32(host.get(resource, 0)))
            cost += curve.stranded(after, gpu_after) - curve.stranded(free, free_gpu)
        return idle_cpu - cost.astype(np.float64)

    def choose(self, node: NodeState, request: Request, options: Iterator[Grants]) -> Grants:
        if request.card_policy.by_links:
            return next(options)
        choices = list(islice(options, _MOST_OPTIONS))
        if len(choices) == 1:
            return choices[0]
        kinds = [self._grid.number(CardKind(c.model, c.mode, c.memory, c.cores)) for c in node.cards]
        outlook = self._current_outlook()
        return min(choices, key=lambda grants: _grants_cost(node, request, grants, kinds, outlook))

    def _current_outlook(self) -> Outlook:
        seen, kinds = self._mix.seen, self._grid.kinds
        if self._outlook is None or seen >= self._rebuild_at or len(kinds) > len(self._outlook.kinds):
            self._outlook = Outlook(self._mix.read(), list(kinds), self._grid.supply())
            self._rebuild_at = seen + min(max(1, seen), _REBUILD_EVERY)
        return self._outlook

    def _ask_cost(
        self, view: View, request: Request, ask: Ask, rows: Rows, outlook: Outlook
    ) -> tuple[Floats, Floats]:
        """Per row, what the container's best cards cost, and the thousandths that it takes."""
        grid = self._grid
        # Gathering the rows' cards costs more than pricing the others too, unless the rows are few.
        few = 3 * len(rows) < len(grid.free)
        at, pick = (rows, slice(None)) if few else (slice(None), rows)
        sizes, core_sizes = np.array([k.steps(ask.memory.on(k.memory), ask.cores) for k in outlook.kinds]).T
        shifts = cell_at(sizes, core_sizes)
        kind, cell, empty, empties = grid.kind[:, at], grid.cell[:, at], grid.empty[:, at], grid.empties[at]
        after = cell + SHUT if request.card_policy.exclusive else grid.next_cell[:, at]
        after = after - (shifts.take(kind) if np.ptp(shifts) else shifts[0])
        costs = outlook.card.take(after, mode="clip")
        costs -= outlook.card.take(cell, mode="clip")
        passing = passing_cards(view, request, ask)[:, at]
        costs += ~passing * _BARRED
        sets = kind[0] * outlook.sets.shape[1] + empties
        if ask.count == 1:
            costs += empty * (outlook.sets.take(sets) - outlook.sets.take(sets - 1))
            cost = costs.min(axis=0)
        else:
            opened = np.clip(ask.count - (passing & ~empty).sum(axis=0, dtype=np.int8), 0, empties)
            cost = _sum_of_least(costs, ask.count)
            cost += outlook.sets.take(sets) - outlook.sets.take(sets - opened)
        taken = ask.count * np.maximum(sizes, core_sizes * (WHOLE // CORE_STEPS)).astype(np.float32)
        return cost[pick], taken.take(kind[0][pick])


def _sum_of_least(costs: Floats, count: int) -> Floats:
    """Sorts in place, by whole rows at a time: NumPy is slow to sort thousands of short columns."""
    for place in range(count if count < len(costs) else 0):
        for other in costs[place + 1 :]:
            costs[place], other[:] = np.minimum(costs[place], other), np.maximum(costs[place], other)
    return np.asarray(costs[:count].sum(axis=0))


def _grants_cost(
    node: NodeState, request: Request, grants: Grants, kinds: list[int], outlook: Outlook
) -> float:
    """The same costs as in `scores`, for cards that are already named."""
    cost = 0.0
    empties = left_empty = sum(
        not load.slots and card.closed is None for card, load in zip(node.cards, node.loads, strict=True)
    )
    for use in peak_use(grants):
        position = node.positions[use.uuid]
        card, load, kind = node.cards[position], node.loads[position], kinds[position]
        free = free_steps(card.memory - load.memory, card.memory, max(0, card.cores - load.cores), card.cores)
        cell = kind * CELLS_PER_KIND + cell_at(*free)
        after = cell - cell_at(*outlook.kinds[kind].steps(node.memory_of(use), use.cores))
        shut = request.card_policy.exclusive or load.slots + use.slots >= card.slots
        cost += outlook.card.item(after + SHUT * shut) - outlook.card.item(cell)
        left_empty -= not load.slots
    sets = outlook.sets[kinds[0]]
    return cost + float(sets[empties] - sets[left_empty])
