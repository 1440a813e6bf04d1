"""The `pack` policy: the node and cards on which a pod adds the least expected waste.

It builds on Fragmentation Gradient Descent (Weng et al., USENIX ATC 2023). docs/packing.md has the method.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from cachetools import LRUCache

from extender.ledger.columns import Columns, Integers, Rows, Scores
from extender.ledger.ledger import View
from extender.ledger.node_state import NodeState
from extender.model.grants import Grants, peak_use
from extender.model.request import Ask, Request
from extender.placement.card_rule import passing_cards
from extender.placement.pack.cost_tables import TIGHTNESS, CostTables
from extender.placement.pack.grid import (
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
from extender.placement.pack.mix import HOST_RESOURCES, Mix, lasting_asks

# The tables are rebuilt whenever the arrivals have doubled, and then at this interval.
_REBUILD_EVERY = 512
# New tables mean pricing every node again, so a large cluster waits for more arrivals.
_NODES_PER_ARRIVAL = 3
# The part of the cards in use that good packing leaves free, and the weight of HAMi's node score beyond it.
_USUAL_SLACK = 0.1
_GATHERING = 4000
# The tables price a gap as if any share could fill it. Where fixed units are given out, fullness counts too.
_UNIT_GATHERING = 10
_MOST_OPTIONS = 32
_REMEMBERED_REQUESTS = 192
# Added to the cost of a card that does not fit. It is finite, so that scores can be subtracted.
_BARRED = np.float32(1e6)


class Pack:
    def __init__(self) -> None:
        self._mix = Mix()
        self._grid = CardGrid()
        self._tables: CostTables | None = None
        self._rebuild_at = 0
        # Per card, the cost that a pod of one card is measured from. None until the tables have priced all.
        self._standing: Floats | None = None
        # By request: each row's score under the current tables, and the generation that it is for.
        self._recent = LRUCache[Request, tuple[Integers, Scores]](_REMEMBERED_REQUESTS)

    def observe(self, request: Request) -> None:
        self._mix.add(request)

    def scores(self, view: View, request: Request, rows: Rows) -> Scores:
        columns, grid = view.columns, self._grid
        changed = grid.follow(columns)
        if not grid.kinds or not (request.asks or self._mix.seen):
            # Nothing tells yet what cards will need, so they keep as much CPU as they can.
            self._standing = None
            return np.asarray(
                (columns.free("cpu")[rows] - dict(request.host).get("cpu", 0)) / (grid.free[rows] + 1.0)
            )
        tables = self._current_tables()
        standing = self._standing_costs(tables, changed)
        if (known := self._recent.get(request)) is None or len(known[0]) != len(columns):
            known = self._recent[request] = np.zeros(len(columns), np.int64), np.zeros(len(columns))
        generations, scores = known
        stale = rows[(generations != columns.generation)[rows]]
        if len(stale):
            scores[stale] = self._price(view, request, stale, tables, standing)
            generations[stale] = columns.generation[stale]
        if request.asks and (weight := self._weight_of_usage(columns)):
            return np.asarray(scores[rows] + weight * columns.usage[rows])
        return scores[rows]

    def _weight_of_usage(self, columns: Columns) -> float:
        """While the nodes in use have much room, no gap is worth more than keeping whole nodes free."""
        in_use = columns.usage > 0
        cards = int(columns.card_count.sum(where=in_use))
        slack = float(self._grid.free.sum(where=in_use)) / (WHOLE * cards) if cards else 0
        return _GATHERING * max(0, slack - _USUAL_SLACK) ** 2

    def _price(
        self, view: View, request: Request, rows: Rows, tables: CostTables, standing: Floats
    ) -> Scores:
        columns, grid, host = view.columns, self._grid, dict(request.host)
        free_gpu = gpu_after = grid.free[rows]
        cost = TIGHTNESS * free_gpu
        for ask in lasting_asks(request):
            card_cost, taken = self._ask_cost(view, request, ask, rows, tables, standing)
            cost += card_cost
            gpu_after = np.maximum(0, gpu_after - taken)
        for resource, free, curve in zip(
            HOST_RESOURCES, grid.host.take(rows, axis=1), tables.hosts, strict=True
        ):
            after = np.maximum(0, free - np.float32(host.get(resource, 0)))
            cost += curve.stranded(after, gpu_after) - curve.stranded(free, free_gpu)
        idle_cpu = 0 if request.asks else TIGHTNESS * columns.idle_cpu[rows]
        if request.asks and columns.card_states:
            cost -= _UNIT_GATHERING * columns.usage[rows] * columns.by_state[rows]
        return idle_cpu - cost.astype(np.float64)

    def choose(self, node: NodeState, request: Request, options: Iterator[Grants]) -> Grants:
        if request.card_policy.by_links or not node.allocator.is_additive:
            return next(options)
        choices = list(islice(options, _MOST_OPTIONS))
        if len(choices) == 1:
            return choices[0]
        kinds = [self._grid.number(CardKind(c.model, c.mode, c.memory, c.cores)) for c in node.cards]
        tables = self._current_tables()
        return min(choices, key=lambda grants: _grants_cost(node, request, grants, kinds, tables))

    def _current_tables(self) -> CostTables:
        seen, kinds = self._mix.seen, self._grid.kinds
        if self._tables is None or seen >= self._rebuild_at or len(kinds) > len(self._tables.kinds):
            self._tables = CostTables(self._mix.read(), self._grid)
            interval = max(_REBUILD_EVERY, len(self._grid.free) // _NODES_PER_ARRIVAL)
            self._rebuild_at = seen + min(max(1, seen), interval)
            self._standing = None
            self._recent.clear()
        return self._tables

    def _standing_costs(self, tables: CostTables, changed: Rows) -> Floats:
        grid = self._grid
        at: Rows | slice = changed
        if self._standing is None or self._standing.shape != grid.cell.shape:
            self._standing, at = np.zeros(grid.cell.shape, np.float32), slice(None)
        kind, empties = grid.kind[0, at], grid.empties[at]
        opening = tables.sets[kind, empties] - tables.sets[kind, empties - 1]
        self._standing[:, at] = tables.card.take(grid.cell[:, at]) - grid.empty[:, at] * opening
        return self._standing

    def _ask_cost(
        self, view: View, request: Request, ask: Ask, rows: Rows, tables: CostTables, standing: Floats
    ) -> tuple[Floats, Floats]:
        """Per row, what the container's best cards cost, and the thousandths that it takes."""
        grid = self._grid
        # Gathering the rows' cards costs more than pricing the others too, unless the rows are few.
        at, pick = (rows, slice(None)) if 3 * len(rows) < len(grid.free) else (slice(None), rows)
        sizes, core_sizes = np.array([k.steps(ask.memory.on(k.memory), ask.cores) for k in tables.kinds]).T
        kind = grid.kind[:, at] if grid.mixed_nodes else grid.kind[:1, at]
        start = grid.cell[:, at] + SHUT if request.card_policy.exclusive else grid.next_cell[:, at]
        costs = tables.card.take(start - cell_at(sizes, core_sizes).take(kind), mode="clip")
        passing = passing_cards(view, request, ask, at)
        costs += ~passing * _BARRED
        if ask.count == 1:
            costs -= standing[:, at]
            cost = costs.min(axis=0)
        else:
            empties, shared = grid.empties[at], (passing & ~grid.empty[:, at]).sum(axis=0)
            left_empty = empties - np.clip(ask.count - shared, 0, empties)
            cost = _sum_of_least(costs - tables.card.take(grid.cell[:, at]), ask.count)
            cost += tables.sets[kind[0], empties] - tables.sets[kind[0], left_empty]
        taken = ask.count * np.maximum(sizes, core_sizes * (WHOLE // CORE_STEPS)).astype(np.float32)
        return cost[pick], taken.take(kind[0][pick])


def _sum_of_least(costs: Floats, count: int) -> Floats:
    """Sorts in place, by whole rows at a time: NumPy is slow to sort thousands of short columns."""
    for place in range(count if count < len(costs) else 0):
        for other in costs[place + 1 :]:
            costs[place], other[:] = np.minimum(costs[place], other), np.maximum(costs[place], other)
    return np.asarray(costs[:count].sum(axis=0))


def _grants_cost(
    node: NodeState, request: Request, grants: Grants, kinds: list[int], tables: CostTables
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
        after = cell - cell_at(*tables.kinds[kind].steps(node.memory_of(use), use.cores))
        shut = request.card_policy.exclusive or load.slots + use.slots >= card.slots
        cost += tables.card.item(after + SHUT * shut) - tables.card.item(cell)
        left_empty -= not load.slots
    sets = tables.sets[kinds[0]]
    return cost + float(sets[empties] - sets[left_empty])
