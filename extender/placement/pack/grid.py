"""Every card's place on `pack`'s grid of free memory and free cores, kept up to date node by node.

A card's cell is one number, so that one table lookup prices every card of the cluster.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from extender.ledger.columns import Columns, Integers, Mask, Rows, Scores
from extender.placement.pack.mix import HOST_RESOURCES

Floats = NDArray[np.float32]
_Amount = TypeVar("_Amount", int, Integers)

# Memory is counted in thousandths of the card, and cores in twentieths.
WHOLE = 1000
CORE_STEPS = 20
GRID = (CORE_STEPS + 1, WHOLE + 1)
# Each kind of card has two grids: one for cards that take more pods, then one for those that take none.
SHUT = GRID[0] * GRID[1]
CELLS_PER_KIND = 2 * SHUT


class CardKind(NamedTuple):
    model: str
    mode: str
    memory: int
    cores: int

    def steps(self, memory: _Amount, cores: _Amount) -> tuple[_Amount, _Amount]:
        """An ask's size on the grid. It rounds down, so that no true fit is missed."""
        return memory * WHOLE // max(1, self.memory), cores * CORE_STEPS // max(1, self.cores)


def free_steps(
    free_memory: _Amount, memory: _Amount, free_cores: _Amount, cores: _Amount
) -> tuple[_Amount, _Amount]:
    """Where a card stands on the grid. One that registers no cores never runs out of them."""
    return (
        free_memory * WHOLE // (memory + (memory == 0)),
        CORE_STEPS - (cores - free_cores) * CORE_STEPS // (cores + (cores == 0)),
    )


def cell_at(gap: _Amount, core_gap: _Amount) -> _Amount:
    return core_gap * GRID[1] + gap


class CardGrid:
    """Card arrays are `[position on the node, row]`, as in the ledger's columns."""

    def __init__(self) -> None:
        self.kinds: dict[CardKind, int] = {}
        self._resize((0, 0))

    def _resize(self, shape: tuple[int, ...]) -> None:
        self._generations: Integers = np.zeros(shape[1], np.int64)
        self._registered: Integers = np.full((3, *shape), -1, np.int64)
        self.kind: Rows = np.zeros(shape, np.intp)
        # Whether any node has cards of several kinds.
        self.mixed_nodes = False
        self.cell: Rows = np.zeros(shape, np.intp)
        # The same, but on the second grid where one more pod takes the card's last slot.
        self.next_cell: Rows = np.zeros(shape, np.intp)
        self.empty: Mask = np.zeros(shape, np.bool_)
        # Per node: its empty cards, and the thousandths of a card that pods could still get.
        self.empties: Rows = np.zeros(shape[1], np.intp)
        self.free: Floats = np.zeros(shape[1], np.float32)
        # What each node has free of each of `HOST_RESOURCES`.
        self.host: Floats = np.zeros((len(HOST_RESOURCES), shape[1]), np.float32)

    def number(self, kind: CardKind) -> int:
        return self.kinds.setdefault(kind, len(self.kinds))

    def supply(self) -> Scores:
        """The empty cards of each kind, and a little more, so that a kind that has run out is just dear."""
        return np.bincount(self.kind[self.empty], minlength=len(self.kinds)).astype(np.float64) + 1

    def follow(self, columns: Columns) -> Rows:
        """Returns the rows that had changed."""
        if self.cell.shape != columns.memory.shape:
            self._resize(columns.memory.shape)
        rows = np.flatnonzero(self._generations != columns.generation)
        if not len(rows):
            return rows
        self._generations[rows] = columns.generation[rows]
        read = (columns.model, columns.memory, columns.cores, columns.open_memory, columns.free_cores)
        figures = np.array([column.take(rows, axis=1) for column in read], np.int64)
        if not np.array_equal(figures[:3], self._registered[:, :, rows]):
            self._register(columns, rows, figures[:3])
        _, memory, cores, open_memory, free_cores = figures
        gap, core_gap = free_steps(open_memory, memory, free_cores, cores)
        cell = self.kind[:, rows] * CELLS_PER_KIND + cell_at(gap, core_gap)
        self.cell[:, rows] = cell
        self.next_cell[:, rows] = cell + SHUT * (columns.free_slots[:, rows] == 1)
        self.empty[:, rows] = empty = (gap == WHOLE) & (columns.gate[rows] == 0)
        self.empties[rows] = empty.sum(axis=0)
        self.free[rows] = np.minimum(gap, core_gap * (WHOLE // CORE_STEPS)).sum(axis=0)
        self.host[:, rows] = [columns.free(resource)[rows] for resource in HOST_RESOURCES]
        return rows

    def _register(self, columns: Columns, rows: Rows, registered: Integers) -> None:
        self._registered[:, :, rows] = registered
        models, memory, cores = registered.reshape(3, -1)
        sizes = np.unique(memory << 32 | cores, return_inverse=True)[1]
        _, firsts, spread = np.unique(sizes << 32 | models, return_index=True, return_inverse=True)
        names = list(columns.models)
        # A place with no card never passes the fit rule, so any number will do for it.
        numbers = np.zeros(len(firsts), np.intp)
        for place in np.flatnonzero(memory[firsts]):
            model, size, compute = (int(figure[firsts[place]]) for figure in (models, memory, cores))
            numbers[place] = self.number(CardKind(*names[model], size, compute))
        kind = numbers[spread].reshape(-1, len(rows))
        self.kind[:, rows] = np.where(registered[1] > 0, kind, kind[:1])
        self.mixed_nodes = bool((self.kind != self.kind[:1]).any())
