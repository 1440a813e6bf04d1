"""The largest gaps in some nodes' card memory, which rule a request out at the cost of one comparison."""

import numpy as np

from extender.ledger.columns import Columns, Rows
from extender.model.request import FixedMemory, Request


class Gaps:
    def __init__(self, columns: Columns, rows: Rows) -> None:
        # Where loads do not add up, free memory tells nothing.
        self._are_unknown = bool(columns.by_state[rows].any())
        free = columns.open_memory[:, rows].astype(np.int64)
        # A share of a card is rounded down to whole MiB.
        percent = 100 * (free + 1) // np.maximum(1, columns.memory[:, rows])
        # By a count of cards, less one: the most that so many cards of one node each have.
        self._mebibytes, self._percent = (
            np.sort(each, axis=0)[::-1].max(axis=1, initial=0).tolist() for each in (free, percent)
        )

    def admit(self, request: Request) -> bool:
        """False only if it fits none of the nodes."""
        if self._are_unknown or not request.asks:
            return True
        count, memory = request.asks[0].count, request.asks[0].memory
        if count > len(self._mebibytes):
            return False
        if isinstance(memory, FixedMemory):
            return bool(memory.mebibytes <= self._mebibytes[count - 1])
        return bool(memory.percent <= self._percent[count - 1])
