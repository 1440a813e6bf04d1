"""The cards that are reserved for a job which has waited too long. No new pod comes while theirs end."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from extender.engine.decisions import RESERVATION_ENDED, RESERVED, Decision
from extender.engine.expiring import Expiring
from extender.engine.job import Job
from extender.engine.queue.order import Order
from extender.engine.reservations.soonest import Soonest, Wait
from extender.engine.reservations.store import Purpose
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.reservation import Reservation
from extender.model.record import Recorded
from extender.model.request import Request
from extender.placement.fit import card_names

# It expires after this long without progress, unless deadlines tell when its cards will be free.
STALL_SECONDS = 6 * 3600
# Progress is recorded on the pods no more often than this.
_RECORD_SECONDS = 600


@dataclass(slots=True, eq=False, kw_only=True)
class LongWait(Reservation):
    kind: Kind = Kind.RESERVED
    requests: dict[str, Request]
    # When the cards were chosen or a pod last left them; and that time as the pods have it on record.
    progressed: float
    recorded: float
    # When it was last checked, and sooner cards looked for. Never, once it is known to need that.
    planned: float
    # By node, since when cards there have been reserved for the job.
    since_on: dict[str, float]
    has_stalled: bool = False
    # By node. None where the cards will never be free, so that others must be chosen.
    waits: dict[str, Wait | None] = field(default_factory=dict)

    @property
    def cards(self) -> int:
        return sum(ask.count for request in self.requests.values() for ask in request.asks)

    @property
    def wait(self) -> Wait | None:
        return _combined(self.waits.values())


@dataclass
class LongWaits(Purpose[LongWait]):
    """By the job's key."""

    _order: Order
    _soonest: Soonest
    # Whether one of them needs other cards, or has been restored and needs checking.
    need_review: bool = False
    kind = Kind.RESERVED
    refusal = "its idle cards are reserved for a job that has waited longer"

    def eligible_at(self, job: Job) -> float:
        after = self._settings.queue.reserve_after
        return math.inf if after == "never" else job.since + after

    def behind(self, job: Job) -> list[Allocation]:
        """What is reserved for jobs that come later in the order, and so does not stand in this one's way."""
        return [held for each in self.by_key.values() if self.passes(job, each) for held in each.held]

    def passes(self, job: Job, reservation: Reservation) -> bool:
        holder = self._order.jobs.get(reservation.key) if reservation.kind is self.kind else None
        return holder is not None and self._order.passes(job, holder)

    def lifted_for(self, job: Job) -> list[Allocation]:
        return [*(self.by_key[job.key].held if job.key in self.by_key else ()), *self.behind(job)]

    def wait_of(
        self, job: Job, allocations: list[Allocation], requests: dict[str, Request], now: float
    ) -> Wait | None:
        return _combined(self._waits(job, allocations, requests, now).values())

    def reserve(
        self, job: Job, allocations: list[Allocation], requests: dict[str, Request], now: float
    ) -> None:
        """In place of any cards that the job had."""
        before, made = self.by_key.get(job.key), self._reservation(job, allocations, requests, now, now)
        if job.reserved_at is None:
            job.reserved_at, job.teams_ahead = now, self._order.teams_ahead(job)
        if before is not None:
            made.since_on = {name: before.since_on.get(name, now) for name in made.since_on}
        self._store.make(made)
        self.refresh(made, now)
        for other in self.by_key.values():
            is_beside = not other.waits.keys().isdisjoint(made.waits)
            if is_beside and self.passes(job, other) and self.refresh(other, now):
                other.planned = -math.inf
        job.notes.pop("reservation", None)
        if before is None:
            message = f"cards of {'nodes' if len(made.waits) > 1 else 'node'} {_some(made)} drain for it"
            self._emit(Decision(RESERVED, made.recorded_on, message))

    def release(self, job: Job, cause: str | None = None, *, write: bool = True) -> None:
        """With no `cause`, the job has got its room or has gone."""
        if (reservation := self.by_key.get(job.key)) is None:
            return
        self._store.release(reservation, write=write)
        if cause is not None:
            job.notes["reservation"] = f"Its reservation on {_some(reservation)} was let go: {cause}."
            waiting = [pod for pod in reservation.recorded_on if pod.uid in job.pods]
            self._emit(Decision(RESERVATION_ENDED, waiting, f"no cards drain for it any more: {cause}"))

    def follow(self, now: float) -> None:
        """Keeps the starts in step with the nodes that have opened."""
        for each in self.by_key.values():
            opened = self._ledger.opened
            if not opened.isdisjoint(each.waits) and self.refresh(each, now, opened):
                self.need_review, each.planned = True, -math.inf

    def refresh(self, reservation: LongWait, now: float, nodes: set[str] | None = None) -> bool:
        """Returns whether its wait has become worse."""
        if (job := self._order.jobs.get(reservation.key)) is None:
            return False
        before = reservation.wait if reservation.waits else None
        changed = [each for each in reservation.allocations if nodes is None or each.node in nodes]
        reservation.waits.update(self._waits(job, changed, reservation.requests, now))
        wait = reservation.wait
        start = wait.start if wait is not None and wait.pods and math.isfinite(wait.start) else None
        if start is not None and (reservation.start is None or start > reservation.start):
            # Pods that were too long to borrow its idle cards may be short enough now.
            self._ledger.opened.update(reservation.waits)
        if wait is not None and before is not None and wait.pods < before.pods:
            reservation.progressed = now
            if start is None and now >= reservation.recorded + _RECORD_SECONDS:
                reservation.recorded = now
                self._store.write(reservation.recorded_on)
        reservation.start = start
        reservation.until = reservation.progressed + STALL_SECONDS if start is None else math.inf
        return wait is None or (before is not None and wait.pods > 0 and wait.start > before.start)

    def expire(self, reservation: LongWait, now: float) -> None:
        """The job keeps off the nodes on which it has stalled, and the review looks for others."""
        job, wait = self._order.jobs.get(reservation.key), reservation.wait
        if job is not None and wait is not None and not reservation.has_stalled:
            waits = reservation.waits.items()
            stuck = (name for name, each in waits if each and (not wait.pods or math.isinf(each.start)))
            job.shunned = job.shunned or Expiring(self._ledger)
            job.shunned.update(dict.fromkeys(stuck, now + STALL_SECONDS))
            self.need_review, reservation.has_stalled, reservation.planned = True, True, -math.inf

    def recorded(self, reservation: LongWait, uid: str) -> Recorded:
        allocation = next(each for each in reservation.allocations if each.pod.uid == uid)
        cards, until = card_names(allocation.grants), round(reservation.recorded + STALL_SECONDS)
        since = int(reservation.since_on[allocation.node])
        return Recorded(kind=self.kind, node=allocation.node, cards=cards, since=since, until=until)

    def restore(self, uid: str, recorded: Recorded, now: float) -> None:
        """A group's members add their cards one by one. The next review checks them like any others."""
        entry, allocation = self._pending.get(uid), self._named(uid, recorded)
        if entry is None or allocation is None or not self._settings.serves(entry.pod.spec.scheduler_name):
            return
        job = self._order.join(entry, now)
        if job is None or now < self.eligible_at(job) or not isinstance(entry.request, Request):
            return
        progressed = min(now, max(recorded.since, recorded.until - STALL_SECONDS))
        more = self._reservation(job, [allocation], {uid: entry.request}, recorded.since, progressed)
        more.planned, self.need_review = -math.inf, True
        self._store.extend(more, self.by_key.get(job.key))
        whole = self.by_key[job.key]
        whole.requests[uid], whole.waits[allocation.node] = entry.request, None
        whole.since_on[allocation.node] = recorded.since

    def idle_cards(self, reservation: LongWait) -> int:
        """Its cards on which no pod runs."""
        idle = 0
        for name, own in _by_node(reservation.allocations).items():
            bound = (each for each in self._ledger.node(name).allocations.values() if each.kind is Kind.BOUND)
            busy = {use.uuid for each in bound for use in each.uses}
            idle += len({use.uuid for each in own for use in each.uses} - busy)
        return idle

    def _reservation(
        self, job: Job, cards: list[Allocation], requests: dict[str, Request], since: float, progressed: float
    ) -> LongWait:
        return LongWait(
            key=job.key,
            allocations=cards,
            owners=set(requests),
            since=since,
            recorded_on=[each.pod for each in cards if each.pod.uid in job.pods],
            requests=requests,
            progressed=progressed,
            recorded=progressed,
            planned=since,
            since_on={each.node: since for each in cards},
        )

    def _waits(
        self, job: Job, allocations: list[Allocation], requests: dict[str, Request], now: float
    ) -> dict[str, Wait | None]:
        nodes = _by_node(allocations)
        here = (each for each in self.by_key.values() if any(held.node in nodes for held in each.held))
        lifted = {
            held.pod.uid
            for each in here
            if each.key == job.key or self.passes(job, each)
            for held in each.held
        }
        return {name: self._soonest.wait(own, requests, lifted, now) for name, own in nodes.items()}


def _some(reservation: LongWait) -> str:
    names = list(reservation.waits)
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _combined(waits: Iterable[Wait | None]) -> Wait | None:
    total = Wait(-math.inf, 0)
    for wait in waits:
        if wait is None:
            return None
        total = Wait(max(total.start, wait.start), total.pods + wait.pods)
    return total


def _by_node(allocations: Iterable[Allocation]) -> dict[str, list[Allocation]]:
    found: dict[str, list[Allocation]] = {}
    for allocation in allocations:
        found.setdefault(allocation.node, []).append(allocation)
    return found
