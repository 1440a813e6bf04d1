"""How much of a node's free GPU is stranded for want of its CPU or memory."""

import numpy as np

from extender.ledger.columns import Integers, Rows, Scores
from extender.placement.pack.grid import Floats

# A float's leading bits are a logarithmic scale with 64 steps per doubling, which suits any unit.
_DROPPED_BITS = 17
_STEPS = int(np.float32(2**100).view(np.int32)) >> _DROPPED_BITS
# The share of the free GPU below which a pod counts as no harder to place.
_RAREST = 0.05


class HostCurve:
    """For one resource. GPU is in thousandths of a card."""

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
