"""Who used what: the time for which cards were booked, by namespace and model."""

from collections import Counter

import numpy as np

from extender.engine.engine import Engine
from extender.engine.work import Work
from extender.ledger.claim import Kind
from extender.ledger.node_state import NodeState
from extender.model.refusal import Reason
from extender.model.request import WHOLE_CARD_CORES

# A namespace and a card model.
Account = tuple[str, str]
# Shares are whole millionths of a card, so that what is added and later taken away leaves nothing.
_CARD = 10**6


class CardTime:
    """Counts only while this replica leads, so that the sum over all replicas counts nothing twice."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.seconds: dict[Account, float] = {}
        self._booked = Counter[Account]()
        # By the ledger's row: the node's part of `_booked`, and its generation at the time.
        self._parts: dict[int, Counter[Account]] = {}
        self._generations = np.zeros(0, np.int64)
        self._counted_to: float | None = None

    def tend(self, now: float) -> Work[None]:
        """Counts the time since the last call, then reads the nodes that have changed."""
        since, self._counted_to = self._counted_to, now if self._engine.role.active else None
        elapsed = 0 if since is None or self._counted_to is None else now - since
        for account, share in self._booked.items():
            # A standby lists its accounts at 0, so that Prometheus sees them rise from there.
            self.seconds[account] = self.seconds.get(account, 0) + elapsed * share / _CARD
        ledger = self._engine.ledger
        generations, known = ledger.columns.generation, self._generations
        if len(known) < len(generations):
            self._generations = known = np.pad(known, (0, len(generations) - len(known)))
        for row in np.flatnonzero(generations != known).tolist():
            node = ledger.nodes[row]
            self._booked.subtract(self._parts.get(row, {}))
            self._parts[row], known[row] = _shares(node), node.generation
            self._booked.update(self._parts[row])
            yield None
        self._booked = +self._booked


def _shares(node: NodeState) -> Counter[Account]:
    """A share counts as the larger of its parts of the card's memory and cores."""
    shares = Counter[Account]()
    refusal = node.facts and node.facts.cards_refusal
    if refusal and refusal.reason is Reason.NODE_NOT_SELECTED:
        return shares
    for claim in node.claims.values():
        for use in claim.uses if claim.kind is Kind.BOUND else ():
            if (position := node.positions.get(use.uuid)) is not None:
                card = node.cards[position]
                parts = ((node.memory_of(use), card.memory), (use.cores, card.cores))
                if not card.is_physical:
                    parts = ((0, 0), (use.cores, WHOLE_CARD_CORES))
                share = max((_CARD * used // size for used, size in parts if size), default=0)
                shares[claim.pod.namespace, card.model] += share
    return shares
