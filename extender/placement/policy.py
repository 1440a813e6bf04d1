"""Node policies: which of the nodes that fit is best."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from extender.ledger.columns import Rows, Scores
from extender.ledger.ledger import View
from extender.ledger.node_state import NodeState
from extender.model.grants import Grants
from extender.model.request import Request


class Policy(Protocol):
    def observe(self, request: Request) -> None:
        """Told once of each pod that arrives, and of the bound pods after a restart."""
        return

    def scores(self, view: View, request: Request, rows: Rows) -> Scores:
        """Higher is better. The `rows` have room for each of the pod's containers alone."""

    def choose(self, node: NodeState, request: Request, options: Iterator[Grants]) -> Grants:
        """Picks the cards. The first option is the card policy's choice; all of them fit."""
        return next(options)


class ByUsage(Policy):
    """HAMi's `binpack` and `spread`: the fullest node, or the emptiest."""

    def __init__(self, *, fullest: bool) -> None:
        self._sign = 1.0 if fullest else -1.0

    def scores(self, view: View, request: Request, rows: Rows) -> Scores:
        columns = view.columns
        if request.asks:
            return np.asarray(columns.usage[rows] * self._sign)
        # The profile turns kube-scheduler's resource scores off, so pods with no GPU are spread here,
        # and away from the CPUs that cards need.
        return np.asarray(columns.idle_cpu[rows] + 2.0 * (columns.card_count[rows] == 0))
