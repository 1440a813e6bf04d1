"""Pauses that grow while something keeps failing."""

from typing import NamedTuple

# Far beyond where any pause reaches its longest, and short of an overflow.
_MOST_STEPS = 64


class BackOff(NamedTuple):
    first: float
    longest: float
    factor: int = 2

    def after(self, failures: int) -> float:
        """The seconds to pause after that many in a row, from 1."""
        return min(self.longest, self.first * float(self.factor) ** min(failures - 1, _MOST_STEPS))
