"""Decides which jobs have a reservation, and keeps each on the cards that will be free soonest."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

from extender.engine.queue.demand import Demand, Demands
from extender.engine.queue.drains import Drain, Drains
from extender.engine.queue.order import Job, Order
from extender.engine.queue.soonest import Soonest
from extender.engine.throttle import Throttle
from extender.engine.work import Work, failure
from extender.ledger.allocation import Kind, granted_allocation
from extender.ledger.ledger import Ledger
from extender.model.queue_record import ReservedCards
from extender.model.request import Request
from extender.model.settings import Settings
from extender.placement.fit import named_grants

_STALL_SECONDS = 6 * 3600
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
class Reserver:
    _settings: Settings
    _ledger: Ledger
    _order: Order
    _demands: Demands
    _soonest: Soonest
    _drains: Drains
    # When a review is called for: a job will have waited long enough, or something has changed.
    _due: float = math.inf
    _reviewed: float = -math.inf
    _throttle: Throttle = field(default_factory=Throttle)
    # By job: the nodes on which it stalled, and until when it keeps off them.
    _shunned: WeakKeyDictionary[Job, dict[str, float]] = field(default_factory=WeakKeyDictionary)
    # For a job's key, or a whole shape: when to look for cards again, unless a node changes first.
    _unplaced: dict[Hashable, float] = field(default_factory=dict)
    _registrations: int = 0

    def is_due(self, now: float) -> bool:
        return now >= self._due and now >= self._reviewed + _REST_SECONDS and self._throttle.allows(now)

    def eligible_at(self, job: Job) -> float:
        after = self._settings.queue.reserve_after
        return math.inf if after == "never" else job.since + after

    def review_at(self, when: float) -> None:
        if self._settings.queue.reserves:
            self._due = min(self._due, when)

    def restore(self, job: Job, records: dict[str, ReservedCards], now: float) -> None:
        """The records only say where. The next review checks them like any other reservation."""
        allocations, requests = [], {}
        for uid, record in records.items():
            entry, node = job.pods[uid], self._ledger.node(record.node)
            request = entry.request
            if node.facts is None or not isinstance(request, Request):
                continue
            if (grants := named_grants(node, request, record.cards)) is not None:
                requests[uid] = request
                allocations.append(granted_allocation(entry.facts, node.name, Kind.SINGLE, request, grants))
        if allocations and self._settings.queue.reserves:
            progressed = min(now, max(record.progressed for record in records.values()))
            self._drains.reserve(job, allocations, requests, progressed, now)
            self._drains.by_job[job].planned = -math.inf
            self.review_at(now)

    def review(self, now: float) -> Work[None]:
        self._reviewed, self._due = now, now + _REVIEW_SECONDS if self._order.jobs else math.inf
        is_same, self._registrations = (
            self._registrations == self._ledger.registrations,
            self._ledger.registrations,
        )
        self._unplaced = {key: retry for key, retry in self._unplaced.items() if is_same and retry > now}
        for drain in () if is_same else self._drains.by_job.values():
            drain.planned = min(drain.planned, now - _REPLAN_SECONDS + _REVIEW_SECONDS)
        self.review_at(min(self._unplaced.values(), default=math.inf))
        allowed = int(self._ledger.columns.card_count.sum()) * self._settings.queue.reserve_share / 100
        taken, passed_over, seen, kept = 0, 0, set[Job](), set[Job]()
        while len(kept) + passed_over < _MOST_JOBS and (starved := self._starved(seen, now)):
            for job in starved[: _MOST_JOBS - len(kept) - passed_over]:
                seen.add(job)
                yield from self._see_to(job, allowed - taken if taken else math.inf, now)
                if job in self._drains.by_job:
                    taken += max(1, self._drains.by_job[job].cards)
                    kept.add(job)
                else:
                    passed_over += not self._is_unplaced(job)
                now = yield None
        for job in self._drains.by_job.keys() - kept:
            self._go_without(job, _SHARE_TAKEN)
        self._throttle.charge(now - self._reviewed, now)

    def _see_to(self, job: Job, cards_left: float, now: float) -> Work[None]:
        if not job.pods or self._is_unplaced(job):
            return
        drain = self._drains.by_job.get(job)
        if (held := self._ledger.holds.get(job.first.uid)) is not None:
            if held.kind is Kind.NOMINATED:
                self._drains.release(job)
        elif max(1, drain.cards if drain else job.cards) > cards_left:
            self._go_without(job, _SHARE_TAKEN)
        elif drain is None or now >= drain.planned + _REPLAN_SECONDS:
            yield from self._plan(job, cards_left, now)

    def _plan(self, job: Job, cards_left: float, now: float) -> Work[None]:
        try:
            if (demand := self._demands.of(job, now)) is None:
                self._give_up(job, "it waits for something other than room", now)
            elif demand.is_over_quota():
                self._give_up(job, "it is over its quota", now)
            elif demand.cards > cards_left:
                self._go_without(job, _SHARE_TAKEN)
            else:
                yield from self._provide(demand, now)
        except Exception as error:
            self._give_up(job, str(failure(job, error)), now)

    def _is_unplaced(self, job: Job) -> bool:
        is_like_one = job.group is None and job.shape in self._unplaced and job not in self._drains.by_job
        return is_like_one or job.key in self._unplaced

    def _starved(self, seen: set[Job], now: float) -> list[Job]:
        """The next of those that have waited long enough, in order."""
        lines = []
        for line in self._order.lines():
            count = bisect_right(line, now, key=self.eligible_at)
            if count < len(line):
                self.review_at(self.eligible_at(line[count]))
            lines.append(job for job in islice(line, count) if job not in seen and not self._is_unplaced(job))
        return list(islice(heapq.merge(*lines, key=self._order.rank), _MOST_JOBS))

    def _provide(self, demand: Demand, now: float) -> Work[None]:
        job, drains = demand.job, self._drains
        drain, fault = drains.by_job.get(job), None
        if drain is not None:
            drains.refresh(drain, now)
            fault, drain.planned = self._fault(drain, demand, now), now
        shunned = {name for name, until in self._shunned.get(job, {}).items() if until > now}
        to_beat = drain.waits.copy() if drain and not fault else {}
        allocations = yield from self._soonest.find(demand, drains.lifted_for(job), shunned, to_beat, now)
        if not job.pods or (current := self._demands.of(job, now)) is None:
            return
        wait = allocations and drains.wait_of(current, allocations, now)
        if allocations and wait and (drain is None or fault or drain.wait is None or wait < drain.wait):
            drains.reserve(
                job, allocations, {each.pod.uid: each.request for each in current.members}, now, now
            )
        elif drain is None or fault:
            self._give_up(job, fault or (_STALLED if shunned else _NO_CARDS), now)

    def _fault(self, drain: Drain, demand: Demand, now: float) -> str | None:
        """Why the job needs other cards."""
        rows, wait = self._ledger.rows, drain.wait
        if drain.requests != {member.pod.uid: member.request for member in demand.members}:
            return "its pods have changed"
        if wait is None:
            return "its cards will not become free for it"
        if not all(
            each.candidates.bits >> rows[drain.allocations[each.pod.uid].node] & 1 for each in demand.members
        ):
            return "kube-scheduler would not offer the node"
        if drain.earmark.start is None and now >= drain.progressed + _STALL_SECONDS:
            stuck = [
                name
                for name, each in drain.waits.items()
                if each and (not wait.pods or math.isinf(each.start))
            ]
            self._shunned.setdefault(drain.job, {}).update(dict.fromkeys(stuck, now + _STALL_SECONDS))
            return _STALLED
        return None

    def _give_up(self, job: Job, cause: str, now: float) -> None:
        self._go_without(job, cause)
        is_typical = cause == _NO_CARDS and job.group is None and not job.barred
        self._unplaced[job.shape if is_typical else job.key] = now + _RETRY_SECONDS
        self.review_at(now + _RETRY_SECONDS)

    def _go_without(self, job: Job, cause: str) -> None:
        if job in self._drains.by_job:
            self._drains.release(job, cause)
        else:
            job.notes["reservation"] = f"No cards are reserved for it: {cause}."
