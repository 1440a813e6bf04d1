"""The learnt mix as lookup tables: what each state of a card or node is expected to cost."""

import numpy as np

from extender.ledger.columns import Integers, Mask, Rows, Scores
from extender.model.limits import MAX_CARDS_PER_NODE
from extender.placement.pack.grid import CORE_STEPS, WHOLE, CardGrid, CardKind, Floats
from extender.placement.pack.mix import Demand
from extender.placement.pack.waste import ALL_LOST, LEFT, card_waste

# Weights beside a card's expected waste, which counts 1.
_SCARCITY = 2
_SETS = 0.25
# Between choices that cost the same, the fuller card and the fuller node win.
TIGHTNESS = 0.004
# A float's leading bits are a logarithmic scale with 64 steps per doubling, which suits any unit.
_DROPPED_BITS = 17
_STEPS = int(np.float32(2**100).view(np.int32)) >> _DROPPED_BITS
# The share of the free GPU below which a pod counts as no harder to place.
_RAREST = 0.05


class CostTables:
    """Costs are thousandths of a card."""

    def __init__(self, demand: Demand, grid: CardGrid) -> None:
        self.kinds = kinds = list(grid.kinds)
        supply = grid.supply()
        # Arrays are `[kind, sampled pod]`.
        sizes, core_sizes, fits = map(np.array, zip(*(_sized(demand, kind) for kind in kinds), strict=True))
        portions = np.maximum(1, np.maximum(sizes, core_sizes * (WHOLE // CORE_STEPS)))
        room = fits / portions
        capacity = np.maximum(supply @ room, 1e-9)
        volume = demand.count * (supply @ fits) / capacity
        # A pod spreads over the cards that can take it, so one with few choices weighs more on each.
        weights = room / capacity * supply.sum()
        loads = weights * volume / max(1, volume.sum())
        grids = [
            _card_costs(sizes[at, fit], core_sizes[at, fit], weights[at, fit], loads[at, fit])
            for at, fit in enumerate(fits)
        ]
        # By cell of the grid.
        self.card: Floats = np.concatenate(grids, axis=None)
        # By kind of card and number of empty cards on the node.
        self.sets: Floats = np.array(
            [_set_worth(demand.count, load) for load in loads * (portions > WHOLE / 2)], np.float32
        )
        placeable = fits.any(axis=0)
        self.hosts = [
            HostCurve(needs[placeable], volume[placeable], free, grid.free)
            for needs, free in zip(demand.host, grid.host, strict=True)
        ]


def _sized(demand: Demand, kind: CardKind) -> tuple[Integers, Integers, Mask]:
    memory = np.maximum(1, demand.mebibytes + kind.memory * demand.percent // 100)
    fits = (memory <= kind.memory) & (demand.cores <= kind.cores) & demand.accepts(kind.model, kind.mode)
    return *kind.steps(memory, demand.cores), fits


def _card_costs(sizes: Integers, core_sizes: Integers, weights: Scores, loads: Scores) -> Floats:
    """Both of a kind's grids. Free room counts as a gain, the more so where pods compete for it."""
    worth = _SCARCITY * loads.sum() * LEFT + TIGHTNESS * LEFT**2 / WHOLE
    return np.array([card_waste(sizes, core_sizes, weights, loads) - worth, ALL_LOST - worth], np.float32)


def _set_worth(counts: Integers, loads: Scores) -> Scores:
    """By a node's number of empty cards: what pods of several cards could take of them."""
    load_by_count = np.bincount(np.minimum(counts, MAX_CARDS_PER_NODE), loads, MAX_CARDS_PER_NODE + 1)
    several = np.arange(2, MAX_CARDS_PER_NODE + 1)
    usable = np.arange(MAX_CARDS_PER_NODE + 1)[:, None] // several * several
    return np.asarray(_SETS * WHOLE * (usable @ load_by_count[2:]))


class HostCurve:
    """The free GPU, in thousandths of a card, that is stranded for want of one of the node's resources."""

    def __init__(self, needs: Integers, sizes: Scores, free: Floats, free_gpu: Floats) -> None:
        """`needs` and their GPU `sizes` are per sampled pod; `free` and `free_gpu` are per node."""
        shares = np.full(len(needs), 1 / max(1, len(needs)))
        amounts, rates = needs.astype(np.float32), (needs / sizes).astype(np.float32)
        # A pod that few nodes are large enough for weighs more on those that are.
        in_reach = _sum_from(free, free_gpu.astype(np.float64)).take(_step(amounts)) / max(1, free_gpu.sum())
        rarity = (in_reach > 0) * (1 / np.clip(in_reach, _RAREST, 1) - 1)
        self._too_large = _sum_from(amounts, shares + rarity * sizes / max(1, sizes.sum()))[1:]
        self._too_hungry = _sum_from(rates, shares)[1:]
        self._gpu_per_unit = _sum_from(rates, shares / np.where(needs > 0, rates, 1))[1:]

    def stranded(self, free: Floats, free_gpu: Floats) -> Floats:
        """The GPU that a pod cannot reach at all, plus what pods like it would leave as `free` runs out."""
        rate = _step(free / (free_gpu + np.float32(0.01)))
        shares = self._too_large.take(_step(free), mode="clip") + self._too_hungry.take(rate, mode="clip")
        stranded: Floats = free_gpu * shares - free * self._gpu_per_unit.take(rate, mode="clip")
        return stranded


def _step(values: Floats) -> Rows:
    return (values.view(np.int32) >> _DROPPED_BITS).astype(np.intp)


def _sum_from(values: Floats, weights: Scores) -> Floats:
    """For each step of the scale, the weights of the values in that step or a higher one."""
    per_step = np.bincount(_step(values), weights, minlength=_STEPS + 1)
    return per_step[::-1].cumsum()[::-1].astype(np.float32)
