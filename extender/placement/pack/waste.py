"""How much of a card the sampled pods will leave unused, from each place on the grid."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from extender.ledger.columns import Integers, Scores
from extender.placement.pack.grid import CORE_STEPS, GRID, WHOLE, cell_at

# A gap is offered this many pods before it is given up.
_TRIES = 20
# Of the pods that fit a gap the large ones tend to get it, since the policy steers them there.
_SIZE_PREFERENCE = 3
# The weight of room that part of the demand cannot use, even if other pods could fill it. Without it
# small pods would open every empty card.
_INFLEXIBILITY = 0.5
# These two bound the work, whatever the mix.
_MOST_SHAPES = 48
_SMALLEST_SIZE = 20

_CORE_STEP = WHOLE // CORE_STEPS
# What is left of a card, in thousandths, is what is left of its scarcer part.
LEFT: Scores = np.minimum.outer(np.arange(GRID[0]) * _CORE_STEP, np.arange(GRID[1])).astype(np.float64)
# The waste of a card that takes no more pods.
ALL_LOST = (1 + _INFLEXIBILITY) * LEFT


def card_waste(sizes: Integers, core_sizes: Integers, weights: Scores, loads: Scores) -> Scores:
    """Thousandths of the card, by `[free core steps, free memory steps]`, for pods of these sizes.

    `weights` is how often each pod comes to such a card, and `loads` how much GPU it brings.
    """
    if not len(sizes):
        return ALL_LOST
    shut_out = 1 - _total_that_fits(sizes, core_sizes, loads / loads.sum(), GRID)
    shapes, spread = np.unique(cell_at(np.maximum(sizes, _SMALLEST_SIZE), core_sizes), return_inverse=True)
    shapes, shares = _thinned(shapes, np.bincount(spread, weights) / weights.sum())
    core_sizes, sizes = np.divmod(shapes, GRID[1])
    return np.minimum(_final_gap(sizes, core_sizes, shares), LEFT) + _INFLEXIBILITY * shut_out * LEFT


def _thinned(shapes: Integers, shares: Scores) -> tuple[Integers, Scores]:
    """At most `_MOST_SHAPES`: the commonest as they are, and evenly spaced stand-ins for the others."""
    if len(shapes) <= _MOST_SHAPES:
        return shapes, shares
    half = _MOST_SHAPES // 2
    order = np.argsort(-shares, kind="stable")
    common, rare = order[:half], np.sort(order[half:])
    running = np.cumsum(shares[rare])
    stand_ins = rare[np.searchsorted(running, (np.arange(half) + 0.5) * running[-1] / half)]
    return shapes[np.append(common, stand_ins)], np.append(shares[common], np.full(half, running[-1] / half))


def _total_that_fits(
    sizes: Integers, core_sizes: Integers, weights: Scores, shape: tuple[int, ...]
) -> Scores:
    histogram = np.zeros(shape)
    np.add.at(histogram, (core_sizes, sizes), weights)
    return histogram.cumsum(axis=0).cumsum(axis=1)


def _final_gap(sizes: Integers, core_sizes: Integers, shares: Scores) -> Scores:
    """The expected gap once the card has taken pods until none fits: a dynamic programme over gaps."""
    # Where no pod asks for cores, one row of the grid stands for all.
    left = LEFT if core_sizes.any() else LEFT[-1:]
    pull = shares * np.maximum(sizes, core_sizes * _CORE_STEP).astype(np.float64) ** _SIZE_PREFERENCE
    total_pull = _total_that_fits(sizes, core_sizes, pull, left.shape)
    given_up = np.maximum(0, 1 - _total_that_fits(sizes, core_sizes, shares, left.shape)) ** _TRIES
    scale = np.divide(1 - given_up, total_pull, out=np.zeros(left.shape), where=total_pull > 0)
    # The margin of zeros is where pods that do not fit land, so they add nothing.
    top, side, step = int(core_sizes.max()), int(sizes.max()), int(sizes.min())
    padded = np.zeros((top + len(left), side + GRID[1] + step))
    final = padded[top:, side : side + GRID[1]]
    final[:] = given_up * left
    windows = sliding_window_view(padded, (len(left), step))
    # No pod is smaller than `step`, so each block of gaps depends on earlier blocks alone.
    for start in range(step, GRID[1], step):
        block = slice(start, min(start + step, GRID[1]))
        after = np.einsum("p,pcm->cm", pull, windows[top - core_sizes, side + start - sizes])
        final[:, block] += scale[:, block] * after[:, : block.stop - start]
    return final
