"""The learnt mix as lookup tables: what each state of a card or node is expected to cost."""

from collections.abc import Sequence

import numpy as np

from extender.ledger.columns import Integers, Mask, Scores
from extender.model.limits import MAX_CARDS_PER_NODE
from extender.placement.pack_grid import CORE_STEPS, WHOLE, CardKind, Floats
from extender.placement.pack_host import HostCurve
from extender.placement.pack_mix import Demand
from extender.placement.pack_waste import ALL_LOST, LEFT, card_waste

# Weights beside a card's expected waste, which counts 1.
_SCARCITY = 0.5
_BROKEN_SETS = 0.2
# Between choices that cost the same, the fuller card and the fuller node win.
TIGHTNESS = 0.001


class Outlook:
    """Costs are thousandths of a card. `supply` is the number of empty cards of each kind."""

    def __init__(self, demand: Demand, kinds: Sequence[CardKind], supply: Scores) -> None:
        self.kinds = kinds
        sized = [_sized(demand, kind) for kind in kinds]
        sizes, core_sizes, fits = (np.array([each[part] for each in sized]) for part in range(3))
        # From here on arrays are `[kind, sampled pod]`.
        portions = np.maximum(1, np.maximum(sizes, core_sizes * (WHOLE // CORE_STEPS)))
        room = fits / portions
        capacity = np.maximum(supply @ room, 1e-9)
        volume = demand.count * (supply @ fits) / capacity
        # A pod spreads over the cards that can take it, so one with few choices weighs more on each.
        weights = room / capacity * supply.sum()
        loads = weights * volume / max(1, volume.sum())
        grids = [
            _card_costs(card_waste(sizes[at, fit], core_sizes[at, fit], weights[at, fit]), loads[at].sum())
            for at, fit in enumerate(fits)
        ]
        # By cell of the grid.
        self.card: Floats = np.concatenate(grids, axis=None)
        # By kind of card and number of empty cards on the node.
        self.broken_sets: Floats = np.array(
            [_broken_sets(demand.count, load) for load in loads * (portions > WHOLE / 2)], np.float32
        )
        placeable = fits.any(axis=0)
        self.hosts = [HostCurve(needs[placeable], volume[placeable]) for needs in demand.host]


def _sized(demand: Demand, kind: CardKind) -> tuple[Integers, Integers, Mask]:
    memory = np.maximum(1, demand.mebibytes + kind.memory * demand.percent // 100)
    fits = (memory <= kind.memory) & (demand.cores <= kind.cores) & demand.accepts(kind.model, kind.mode)
    return *kind.steps(memory, demand.cores), fits


def _card_costs(waste: Scores, price: float) -> Floats:
    """Both of a kind's grids. Free room counts as a gain, the more so where pods compete for it."""
    worth = _SCARCITY * price * LEFT + TIGHTNESS * LEFT**2 / WHOLE
    return np.array([waste - worth, ALL_LOST - worth], np.float32)


def _broken_sets(counts: Integers, loads: Scores) -> Scores:
    """The empty cards that pods of several cards would leave over, by the node's number of empty cards."""
    load_by_count = np.bincount(np.minimum(counts, MAX_CARDS_PER_NODE), loads, MAX_CARDS_PER_NODE + 1)
    left_over = np.arange(MAX_CARDS_PER_NODE + 1)[:, None] % np.arange(1, MAX_CARDS_PER_NODE + 1)
    return np.asarray(_BROKEN_SETS * WHOLE * (left_over @ load_by_count[1:]))
