"""Who used what: the time for which cards were booked, by team, namespace and model."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from extender.engine.view import EngineView
from extender.engine.work import Work
from extender.explain.usage import DAY, Account, DailyTotals
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.node_state import NodeState
from extender.ledger.usage import totals
from extender.model import kube
from extender.model.shares import CARD

# Fewer seconds are what rounding leaves of a subtraction.
_NOTHING = 0.001
_SWEEP_SECONDS = 300

# A namespace and a card model.
Series = tuple[str, str]


class Stretch(NamedTuple):
    """It lies within one day."""

    day: int
    end: float
    seconds: dict[Account, float]


class CardTime:
    """Every replica measures. A stretch of time enters `seconds` only on the one that has claimed it.

    With no record to claim it on, the replica that acts counts as it goes.
    """

    def __init__(self, engine: EngineView, *, on_record: bool = False) -> None:
        self._engine, self._on_record = engine, on_record
        self.seconds: dict[Series, float] = {}
        self.totals = DailyTotals()
        self._booked = Counter[Series]()
        # By the ledger's row: the node with the allocations that `_booked` counts, and its generation then.
        self._parts: dict[int, tuple[NodeState, list[Allocation]]] = {}
        self._generations = np.zeros(0, np.int64)
        self._measured_to: float | None = None
        # What has been measured since this replica last tried to claim, and when that was.
        self._unclaimed: dict[Account, float] = {}
        self._unclaimed_since: float | None = None
        self._recorded: float | None = None
        # By UID, the starts of the pods that are younger than the record.
        self._starts: dict[str, float] = {}
        self._shown: set[Series] = set()
        self._gone: set[Series] = set()
        self._swept = 0.0

    def for_scrape(self) -> dict[Series, float]:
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
        """From the record to the last measurement, or to midnight. Once the record has its end, `add` it."""
        if (end := self._measured_to) is None or end <= (start := self._recorded or 0):
            return None
        measured, since = self._unclaimed, self._unclaimed_since
        self._unclaimed, self._unclaimed_since = {}, end
        if self._recorded is None:
            return Stretch(int(end // DAY), end, {})
        day = int(start // DAY)
        cut = min(end, (day + 1) * DAY)
        if since != start:
            return Stretch(day, cut, self._reckon(start, cut))
        part = (cut - start) / (end - start)
        self._unclaimed = {account: seconds * (1 - part) for account, seconds in measured.items() if part < 1}
        self._unclaimed_since = cut
        return Stretch(day, cut, {account: seconds * part for account, seconds in measured.items()})

    def add(self, seconds: Mapping[Account, float]) -> None:
        for (_, namespace, model), more in seconds.items():
            self.seconds[namespace, model] = self.seconds.get((namespace, model), 0) + more

    def _reckon(self, start: float, end: float) -> dict[Account, float]:
        """For time that this replica may not have seen, from the pods that are there now."""
        ledger, length = self._engine.ledger, end - start
        seconds = self._over(length, self._booked)
        for uid, started in self._starts.items():
            if (allocation := ledger.allocations.get(uid)) is not None:
                shares = _shares(ledger.node(allocation.node), [allocation])
                for account, late in self._over(min(started - start, length), shares).items():
                    seconds[account] = max(0, seconds.get(account, 0) - late)
        return {account: amount for account, amount in seconds.items() if amount >= _NOTHING}

    def _over(self, seconds: float, shares: Mapping[Series, int]) -> dict[Account, float]:
        team_of = self._engine.teams.name_of
        return {(team_of(key[0]), *key): seconds * share / CARD for key, share in shares.items()}

    def tend(self, now: float) -> Work[None]:
        """Measures the time since the last call, then reads the nodes that have changed."""
        elapsed = 0 if self._measured_to is None else now - self._measured_to
        measured, counts = self._over(elapsed, self._booked), self._engine.role.active and not self._on_record
        for account, more in measured.items() if self._on_record else ():
            self._unclaimed[account] = self._unclaimed.get(account, 0) + more
        # A standby lists its accounts at 0, so that Prometheus sees them rise from there.
        self.add(measured if counts else dict.fromkeys(measured, 0))
        if not self._on_record:
            self.totals.add(int(now // DAY), measured)
        # The first call has nothing to claim until it has read every node.
        self._measured_to = None if self._measured_to is None else now
        ledger = self._engine.ledger
        generations, known = ledger.columns.generation, self._generations
        if len(known) < len(generations):
            self._generations = known = np.pad(known, (0, len(generations) - len(known)))
        for row in np.flatnonzero(generations != known).tolist():
            known[row] = ledger.nodes[row].generation
            self._read(row, ledger.nodes[row])
            yield None
        self._booked, self._measured_to = +self._booked, now
        if now >= self._swept + _SWEEP_SECONDS:
            self._sweep(now)

    def _sweep(self, now: float) -> None:
        """Drops the series of namespaces that were gone at the last sweep too, and so have been scraped."""
        existing = self._engine.ledger.neighbours.namespaces
        gone = {each for each in self.seconds if existing and each[0] not in existing} - self._booked.keys()
        for each in gone & self._gone:
            del self.seconds[each]
        self._gone, self._swept = gone - self._gone, now

    def _read(self, row: int, node: NodeState) -> None:
        before, counted = self._parts.get(row, (node, []))
        current = list(node.allocations.values())
        kept = set(map(id, counted)).intersection(map(id, current)) if before.facts is node.facts else set()
        self._booked.subtract(_shares(before, (each for each in counted if id(each) not in kept)))
        self._booked.update(_shares(node, (each for each in current if id(each) not in kept)))
        self._parts[row] = node, current


def _shares(node: NodeState, allocations: Iterable[Allocation]) -> Counter[Series]:
    shares = Counter[Series]()
    if node.is_left_out:
        return shares
    for allocation in allocations:
        for model, share in totals(allocation, node).shares if allocation.kind is Kind.BOUND else ():
            shares[allocation.pod.namespace, model] += share
    return shares
