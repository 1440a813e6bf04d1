"""How much of a node's free GPU is stranded for want of its CPU or memory."""

import numpy as np

from extender.ledger.columns import Integers, Rows, Scores
from extender.placement.pack_grid import Floats

# A float's leading bits are a logarithmic scale with 64 steps per doubling, which suits any unit.
_DROPPED_BITS = 17
_STEPS = int(np.float32(2**100).view(np.int32)) >> _DROPPED_BITS


class HostCurve:
    """For one resource. `needs` and `sizes`, in thousandths of a card, have one entry per sampled pod."""

    def __init__(self, needs: Integers, sizes: Scores) -> None:
        share = 1 / max(1, len(needs))
        wanting = needs > 0
        rates = needs[wanting] / sizes[wanting]
        self._too_large = _sum_above(needs[wanting].astype(np.float32), np.full(len(rates), share))
        self._too_hungry = _sum_above(rates.astype(np.float32), np.full(len(rates), share))
        self._gpu_per_unit = _sum_above(rates.astype(np.float32), share / rates)

    def stranded(self, free: Floats, free_gpu: Floats) -> Floats:
        """The GPU that a pod cannot reach at all, plus what pods like it would leave as `free` runs out."""
        rate = _step(free / (free_gpu + np.float32(0.01)))
        shares = self._too_large.take(_step(free), mode="clip") + self._too_hungry.take(rate, mode="clip")
        stranded: Floats = free_gpu * shares - free * self._gpu_per_unit.take(rate, mode="clip")
        return stranded


def _step(values: Floats) -> Rows:
    return (values.view(np.int32) >> _DROPPED_BITS).astype(np.intp)


def _sum_above(values: Floats, weights: Scores) -> Floats:
    """For each step of the scale, the weights of the values in higher steps."""
    per_step = np.bincount(_step(values), weights, minlength=_STEPS + 1)
    return per_step[:0:-1].cumsum()[::-1].astype(np.float32)
