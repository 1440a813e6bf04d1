"""Decides which jobs have a reservation, and keeps each on the cards that will be free soonest."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from extender.engine.cache.cache import Part
from extender.engine.expiring import Expiring
from extender.engine.job import Job, Jobs
from extender.engine.queue.order import Order
from extender.engine.queue.turns import Rank
from extender.engine.reservations.long_waits import LongWait, LongWaits
from extender.engine.reservations.soonest import Soonest
from extender.engine.throttle import Throttle
from extender.engine.work import Work, failure, in_steps
from extender.ledger.allocation import Kind
from extender.placement.groups.gang import Gang

_REVIEW_SECONDS = 60
_REPLAN_SECONDS = 240
# A job for which no cards were found is tried again after this long, or when a node changes.
_RETRY_SECONDS = 30
_REST_SECONDS = 1
# Bounds one review: the jobs that get a reservation, and those that are passed over for the share.
_MOST_JOBS = 64
_STALLED = "its pods have no deadline, and none has left its cards for six hours"
_NO_CARDS = "it would not fit even if every pod ended, beside what is reserved for others"
_SHARE_TAKEN = "jobs ahead of it take all that queue.reserveShare allows"


@dataclass
class Reserver(Part):
    _order: Order
    _jobs: Jobs
    _soonest: Soonest
    _long_waits: LongWaits
    # When a review is called for: a job will have waited long enough, or something has changed.
    _due: float = math.inf
    _reviewed: float = -math.inf
    _throttle: Throttle = field(default_factory=Throttle)
    _registrations: int = 0
    # The jobs that have a reservation, or have lost one and keep their turn for the next.
    _holders: list[Job] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        # The keys of jobs, and whole shapes, for which no cards were found. A change to a node clears it.
        self._unplaced = Expiring[Hashable](self._ledger)

    def is_due(self, now: float) -> bool:
        is_called_for = now >= self._due or self._long_waits.need_review
        return is_called_for and now >= self._reviewed + _REST_SECONDS and self._throttle.allows(now)

    def review_at(self, when: float) -> None:
        if self._settings.queue.reserves:
            self._due = min(self._due, when)

    def review(self, now: float) -> Work[None]:
        self._reviewed, self._due = now, now + _REVIEW_SECONDS if self._order.jobs else math.inf
        self._long_waits.need_review, reserved = False, self._long_waits.by_key
        if self._registrations != self._ledger.registrations:
            self._registrations, self._unplaced = self._ledger.registrations, Expiring(self._ledger)
            for each in reserved.values():
                each.planned = min(each.planned, now - _REPLAN_SECONDS + _REVIEW_SECONDS)
        self.review_at(min(self._unplaced.values(), default=math.inf))
        holders = (*filter(None, map(self._order.jobs.get, reserved)), *self._holders)
        self._holders = [each for each in dict.fromkeys(holders) if each.pods][: 2 * _MOST_JOBS]
        allowed = int(self._ledger.columns.card_count.sum()) * self._settings.queue.reserve_share / 100
        taken, passed_over, seen, kept = 0, 0, set[Job](), set[Job]()
        while len(kept) + passed_over < _MOST_JOBS and (starved := (yield from self._starved(seen, now))):
            for job in self._with_holders(starved[: _MOST_JOBS - len(kept) - passed_over], seen):
                yield from self._see_to(job, allowed - taken if taken else math.inf, now)
                if job.key in reserved:
                    taken += max(1, reserved[job.key].cards)
                    kept.add(job)
                else:
                    passed_over += not self._is_unplaced(job)
                now = yield None
        for job in [self._order.jobs[key] for key in reserved if self._order.jobs[key] not in kept]:
            self._go_without(job, _SHARE_TAKEN)
        self._throttle.charge(now - self._reviewed, now)

    def _with_holders(self, jobs: list[Job], seen: set[Job]) -> Iterator[Job]:
        """Before each job, other teams' jobs whose reservations it may not pass. All are then `seen`."""
        order, team_of = self._order, self._ledger.usage.teams.name_of
        for job in jobs:
            team = team_of(job.shape.namespace)
            others = (
                each for each in self._holders if each not in seen and team_of(each.shape.namespace) != team
            )
            for each in [*sorted((one for one in others if not order.passes(job, one)), key=order.rank), job]:
                if each not in seen:
                    seen.add(each)
                    yield each

    def _see_to(self, job: Job, cards_left: float, now: float) -> Work[None]:
        if not job.pods or self._is_unplaced(job):
            return
        reserved = self._long_waits.by_key.get(job.key)
        if (held := self._ledger.holds.get(job.first.uid)) is not None:
            if held.kind is Kind.NOMINATED:
                self._long_waits.release(job)
        elif max(1, reserved.cards if reserved else job.cards) > cards_left:
            self._go_without(job, _SHARE_TAKEN)
        elif reserved is None or now >= reserved.planned + _REPLAN_SECONDS:
            yield from self._plan(job, cards_left, now)

    def _plan(self, job: Job, cards_left: float, now: float) -> Work[None]:
        try:
            if (gang := self._jobs.gang(job, now)) is None:
                self._give_up(job, "it waits for something other than room", now)
            elif self._jobs.is_over_quota(gang):
                self._give_up(job, "it is over its quota or its team's cap", now)
            elif gang.cards > cards_left:
                self._go_without(job, _SHARE_TAKEN)
            else:
                yield from self._provide(job, gang, now)
        except Exception as error:
            self._give_up(job, str(failure(job.key, error)), now)

    def _is_unplaced(self, job: Job) -> bool:
        is_like_one = (
            job.group is None and job.shape in self._unplaced and job.key not in self._long_waits.by_key
        )
        return is_like_one or job.key in self._unplaced

    def _starved(self, seen: set[Job], now: float) -> Work[list[Job]]:
        """The next of those that have waited long enough, in order."""

        def starved_of(line: list[Job]) -> Iterator[Job]:
            count = bisect_right(line, now, key=self._long_waits.eligible_at)
            if count < len(line):
                self.review_at(self._long_waits.eligible_at(line[count]))
            return (job for job in islice(line, count) if job not in seen and not self._is_unplaced(job))

        def ranked(line: list[Job]) -> tuple[Rank, list[Job]] | None:
            first = next(starved_of(line), None)
            return None if first is None else (self._order.rank(first), line)

        lines = heapq.nsmallest(_MOST_JOBS, filter(None, (yield from in_steps(ranked, self._order.lines()))))
        jobs = heapq.merge(*(starved_of(line) for _, line in lines), key=self._order.rank)
        return list(islice(jobs, _MOST_JOBS))

    def _provide(self, job: Job, gang: Gang, now: float) -> Work[None]:
        long_waits, fault = self._long_waits, None
        if (old := long_waits.by_key.get(job.key)) is not None:
            long_waits.refresh(old, now)
            fault, old.planned = self._fault(old, gang), now
        lifted = {each.pod.uid for each in long_waits.lifted_for(job)}
        to_beat = old.waits.copy() if old and not fault else {}
        cards = yield from self._soonest.find(job, gang, lifted, to_beat, now)
        if (current := self._jobs.gang(job, now)) is None:
            return
        requests = {member.pod.uid: member.request for member in current.members}
        is_current = cards is not None and requests.keys() == {each.pod.uid for each in cards}
        wait = long_waits.wait_of(job, cards, requests, now) if cards and is_current else None
        if cards and wait and (old is None or fault or old.wait is None or wait < old.wait):
            long_waits.reserve(job, cards, requests, now)
        elif old is None or fault:
            self._give_up(job, fault or (_STALLED if job.shunned else _NO_CARDS), now)

    def _fault(self, reserved: LongWait, gang: Gang) -> str | None:
        """Why the job needs other cards."""
        nodes = {each.pod.uid: each.node for each in reserved.allocations}
        if reserved.requests != {member.pod.uid: member.request for member in gang.members}:
            return "its pods have changed"
        if reserved.wait is None:
            return "its cards will not become free for it"
        if not all(each.candidates.has(self._ledger, nodes[each.pod.uid]) for each in gang.members):
            return "kube-scheduler would not offer the node"
        return _STALLED if reserved.has_stalled else None

    def _give_up(self, job: Job, cause: str, now: float) -> None:
        self._go_without(job, cause)
        is_typical = cause == _NO_CARDS and job.group is None and not job.barred
        self._unplaced[job.shape if is_typical else job.key] = now + _RETRY_SECONDS
        self.review_at(now + _RETRY_SECONDS)

    def _go_without(self, job: Job, cause: str) -> None:
        if job.key in self._long_waits.by_key:
            self._long_waits.release(job, cause)
        else:
            job.notes["reservation"] = f"No cards are reserved for it: {cause}."
