"""The cards that are reserved for jobs which have waited too long, and that drain for them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from extender.engine.effects import Count, Emit, Inform, Record, Warn
from extender.engine.queue.demand import Demand
from extender.engine.queue.order import Job, Order
from extender.engine.queue.soonest import Soonest, Wait
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.earmark import Earmark, stand_in
from extender.ledger.holds import Holds, Transition
from extender.ledger.ledger import Ledger
from extender.model.queue_record import ReservedCards
from extender.model.request import Request
from extender.placement.fit import card_names

# Progress is recorded on the pods no more often than this.
_RECORD_SECONDS = 600


@dataclass(slots=True, eq=False)
class Drain:
    job: Job
    # By the pods' own UIDs.
    allocations: dict[str, Allocation]
    requests: dict[str, Request]
    earmark: Earmark
    # When the cards were chosen or a pod last left them; and that time as the pods have it on record.
    progressed: float
    recorded: float
    # When it was last checked, and sooner cards looked for. Never, once it is known to need that.
    planned: float
    # By node. None where the cards will never be free, so that others must be chosen.
    waits: dict[str, Wait | None] = field(default_factory=dict)

    @property
    def cards(self) -> int:
        return sum(ask.count for request in self.requests.values() for ask in request.asks)

    @property
    def wait(self) -> Wait | None:
        return combined(self.waits.values())


def combined(waits: Iterable[Wait | None]) -> Wait | None:
    total = Wait(-math.inf, 0)
    for wait in waits:
        if wait is None:
            return None
        total = Wait(max(total.start, wait.start), total.pods + wait.pods)
    return total


def by_node(allocations: Iterable[Allocation]) -> dict[str, list[Allocation]]:
    found: dict[str, list[Allocation]] = {}
    for allocation in allocations:
        found.setdefault(allocation.node, []).append(allocation)
    return found


@dataclass
class Drains:
    _emit: Emit
    _ledger: Ledger
    _holds: Holds
    _order: Order
    _soonest: Soonest
    by_job: dict[Job, Drain] = field(default_factory=dict)

    def behind(self, job: Job) -> list[Allocation]:
        """What is reserved for jobs that come later in the order, and so does not stand in this one's way."""
        rank = self._order.rank
        own = rank(job) if self.by_job else None
        later = (drain for other, drain in self.by_job.items() if own is not None and rank(other) > own)
        return [allocation for drain in later for allocation in drain.earmark.allocations]

    def lifted_for(self, job: Job) -> set[str]:
        own = self.by_job[job].earmark.allocations if job in self.by_job else []
        return {allocation.pod.uid for allocation in (*own, *self.behind(job))}

    def wait_of(self, demand: Demand, allocations: list[Allocation], now: float) -> Wait | None:
        requests, lifted = (
            {each.pod.uid: each.request for each in demand.members},
            self.lifted_for(demand.job),
        )
        return combined(
            self._soonest.wait(each, requests, lifted, now) for each in by_node(allocations).values()
        )

    def reserve(
        self,
        job: Job,
        allocations: list[Allocation],
        requests: dict[str, Request],
        progressed: float,
        now: float,
    ) -> None:
        """In place of any cards that the job had."""
        before = self._drop(job)
        earmark = Earmark([stand_in(allocation) for allocation in allocations], set(requests), now=now)
        self._holds.earmark(Transition.DRAIN, earmark)
        own = {allocation.pod.uid: allocation for allocation in allocations}
        drain = self.by_job[job] = Drain(job, own, requests, earmark, progressed, progressed, now)
        self.refresh(drain, now)
        for other in self.by_job.values():
            shares_nodes = not other.waits.keys().isdisjoint(drain.waits)
            if (
                shares_nodes
                and self._order.rank(other.job) > self._order.rank(job)
                and self.refresh(other, now)
            ):
                other.planned = -math.inf
        job.notes.pop("reservation", None)
        self._record(
            [
                *allocations,
                *(c for uid, c in (before.allocations.items() if before else ()) if uid not in own),
            ]
        )
        if before is None:
            self._emit(Count("reservations", ("made",)))
            for allocation in (each for each in allocations if each.pod.uid in job.pods):
                self._emit(
                    Inform(allocation.pod, "CardsReserved", f"cards of node {allocation.node} drain for it")
                )

    def release(self, job: Job, cause: str | None = None, *, erase: bool = True) -> None:
        """With no `cause`, the job has got its room or has gone. A write to a pod would upset its bind."""
        if (drain := self._drop(job)) is None:
            return
        waiting = [allocation for uid, allocation in drain.allocations.items() if uid in job.pods]
        self._record(waiting if erase else ())
        if cause is not None:
            job.notes["reservation"] = f"Its reservation on {', '.join(drain.waits)} was let go: {cause}."
            self._emit(Count("reservations", ("let_go",)))
            for allocation in waiting:
                self._emit(
                    Warn(allocation.pod, "ReservationEnded", f"no cards drain for it any more: {cause}")
                )

    def follow(self, now: float) -> bool:
        """Keeps the starts in step with the nodes that have opened. Returns whether any has become worse."""
        is_worse = False
        for drain in self.by_job.values():
            drain.earmark.now = now
            opened = self._ledger.opened
            if not opened.isdisjoint(drain.waits) and self.refresh(drain, now, opened):
                is_worse, drain.planned = True, -math.inf
        return is_worse

    def refresh(self, drain: Drain, now: float, nodes: set[str] | None = None) -> bool:
        before, lifted = drain.wait if drain.waits else None, self.lifted_for(drain.job)
        for name, allocations in by_node(drain.allocations.values()).items():
            if nodes is None or name in nodes:
                drain.waits[name] = self._soonest.wait(allocations, drain.requests, lifted, now)
        wait, earmark = drain.wait, drain.earmark
        start = wait.start if wait is not None and wait.pods and math.isfinite(wait.start) else None
        if start is not None and (earmark.start is None or start > earmark.start):
            # Pods that were too long to borrow its idle cards may be short enough now.
            self._ledger.opened.update(drain.waits)
        earmark.start = start
        if wait is not None and before is not None and wait.pods < before.pods:
            drain.progressed = now
            if start is None and now >= drain.recorded + _RECORD_SECONDS:
                drain.recorded = now
                self._record(drain.allocations.values())
        return wait is None or (before is not None and wait.pods > 0 and wait.start > before.start)

    def record_of(self, uid: str) -> ReservedCards | None:
        job = self._order.by_uid.get(uid)
        drain = self.by_job.get(job) if job else None
        if drain is None or (allocation := drain.allocations.get(uid)) is None:
            return None
        return ReservedCards(allocation.node, card_names(allocation.grants), round(drain.recorded))

    def idle_cards(self, drain: Drain) -> int:
        """Its cards on which no pod runs."""
        idle = 0
        for name, allocations in by_node(drain.allocations.values()).items():
            bound = (
                allocation
                for allocation in self._ledger.node(name).allocations.values()
                if allocation.kind is Kind.BOUND
            )
            busy = {use.uuid for allocation in bound for use in allocation.uses}
            idle += len({use.uuid for allocation in allocations for use in allocation.uses} - busy)
        return idle

    def _drop(self, job: Job) -> Drain | None:
        if (drain := self.by_job.pop(job, None)) is not None:
            self._holds.end_earmark(drain.earmark)
        return drain

    def _record(self, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            if allocation.pod.uid in self._order.by_uid:
                self._emit(Record(allocation.pod))
