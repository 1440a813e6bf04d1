"""Who used what: the time for which cards were booked, by namespace and model."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from extender.engine.view import EngineView
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.refusal import Reason
from extender.model.request import WHOLE_CARD_CORES

# A namespace and a card model.
Account = tuple[str, str]
# Shares are whole millionths of a card, so that what is added and later taken away leaves nothing.
_CARD = 10**6


class Stretch(NamedTuple):
    end: float
    seconds: dict[Account, float]


class CardTime:
    """Every replica measures. A stretch of time enters `seconds` only on the one that has claimed it.

    With no record to allocation it on, the replica that acts counts as it goes.
    """

    def __init__(self, engine: EngineView, *, on_record: bool = False) -> None:
        self._engine, self._on_record = engine, on_record
        self.seconds: dict[Account, float] = {}
        self._booked = Counter[Account]()
        # By the ledger's row: the node's part of `_booked`, and its generation at the time.
        self._parts: dict[int, Counter[Account]] = {}
        self._generations = np.zeros(0, np.int64)
        self._measured_to: float | None = None
        # What has been measured since this replica last tried to claim, and when that was.
        self._unclaimed: dict[Account, float] = {}
        self._unclaimed_since: float | None = None
        self._recorded: float | None = None
        # By UID, the starts of the pods that are younger than the record.
        self._starts: dict[str, float] = {}
        self._shown: set[Account] = set()

    def for_scrape(self) -> dict[Account, float]:
        """An account is first shown at 0, since Prometheus takes no series' first value for a rise."""
        shown, self._shown = self._shown, set(self.seconds)
        return {account: seconds * (account in shown) for account, seconds in self.seconds.items()}

    def see_pod(self, pod: kube.Pod, now: float) -> None:
        if self._recorded is not None and pod.spec.node_name:
            started = kube.parse_time(pod.status.start_time) or self._starts.get(pod.uid, now)
            if started > self._recorded:
                self._starts[pod.uid] = started

    def see_record(self, counted_to: float | None) -> None:
        """All time before `counted_to` has been claimed, by whichever replica."""
        self._recorded, allocations = counted_to, self._engine.ledger.allocations
        self._starts = {
            uid: started
            for uid, started in self._starts.items()
            if counted_to is not None and started > counted_to and uid in allocations
        }

    def due(self) -> Stretch | None:
        """From the record to the last measurement. Once the record has its end, `add` it."""
        if (end := self._measured_to) is None:
            return None
        measured, since = self._unclaimed, self._unclaimed_since
        self._unclaimed, self._unclaimed_since = {}, end
        if self._recorded is None:
            return Stretch(end, {})
        return Stretch(end, measured if since == self._recorded else self._reckon(self._recorded, end))

    def add(self, seconds: Mapping[Account, float]) -> None:
        for account, more in seconds.items():
            self.seconds[account] = self.seconds.get(account, 0) + more

    def _reckon(self, start: float, end: float) -> dict[Account, float]:
        """For time that this replica may not have seen, from the pods that are there at its end."""
        ledger, length = self._engine.ledger, max(0, end - start)
        seconds = {account: length * share / _CARD for account, share in self._booked.items()}
        for uid, started in self._starts.items():
            if (allocation := ledger.allocations.get(uid)) is not None:
                late = min(started - start, length)
                for account, share in _shares(ledger.node(allocation.node), [allocation]).items():
                    seconds[account] = max(0, seconds.get(account, 0) - late * share / _CARD)
        return seconds

    def tend(self, now: float) -> Work[None]:
        """Measures the time since the last call, then reads the nodes that have changed."""
        elapsed = 0 if self._measured_to is None else now - self._measured_to
        for account, share in self._booked.items():
            more = elapsed * share / _CARD
            self._unclaimed[account] = self._unclaimed.get(account, 0) + more
            # A standby lists its accounts at 0, so that Prometheus sees them rise from there.
            self.add({account: more * (self._engine.role.active and not self._on_record)})
        # The first call has nothing to claim until it has read every node.
        self._measured_to = None if self._measured_to is None else now
        ledger = self._engine.ledger
        generations, known = ledger.columns.generation, self._generations
        if len(known) < len(generations):
            self._generations = known = np.pad(known, (0, len(generations) - len(known)))
        for row in np.flatnonzero(generations != known).tolist():
            node = ledger.nodes[row]
            self._booked.subtract(self._parts.get(row, {}))
            self._parts[row], known[row] = _shares(node, node.allocations.values()), node.generation
            self._booked.update(self._parts[row])
            yield None
        self._booked, self._measured_to = +self._booked, now


def _shares(node: NodeState, allocations: Iterable[Allocation]) -> Counter[Account]:
    """A share counts as the larger of its parts of the card's memory and cores."""
    shares = Counter[Account]()
    refusal = node.facts and node.facts.cards_refusal
    if refusal and refusal.reason is Reason.NODE_NOT_SELECTED:
        return shares
    for allocation in allocations:
        for use in allocation.uses if allocation.kind is Kind.BOUND else ():
            if (position := node.positions.get(use.uuid)) is not None:
                card = node.cards[position]
                parts = ((node.memory_of(use), card.memory), (use.cores, card.cores))
                if not card.is_physical:
                    parts = ((0, 0), (use.cores, WHOLE_CARD_CORES))
                share = max((_CARD * used // size for used, size in parts if size), default=0)
                shares[allocation.pod.namespace, card.model] += share
    return shares
