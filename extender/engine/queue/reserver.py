"""Decides which jobs have a reservation, and keeps each on the cards that will be free soonest."""

import heapq
import math
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from extender.engine.queue.demand import Demand, Demands
from extender.engine.queue.drains import Drain, Drains
from extender.engine.queue.order import Job, Order
from extender.engine.queue.soonest import Soonest
from extender.engine.work import Work, failure
from extender.ledger.claim import Kind, granted_claim
from extender.ledger.ledger import Ledger
from extender.model.queue_record import ReservedCards
from extender.model.request import Request
from extender.model.settings import Settings
from extender.placement.fit import named_grants

STALL_SECONDS = 6 * 3600
_REPLAN_SECONDS = 120
# A job for which no cards were found is tried again after this long, or when a node changes.
_RETRY_SECONDS = 30
_REST_SECONDS = 1
# Bounds one review: the jobs that get a reservation, and those that are passed over for the share.
_MOST_JOBS = 64
_STALLED = "its pods have no deadline, and none has left its cards for six hours"
_SHARE_TAKEN = "jobs ahead of it take all that queue.reserveShare allows"


@dataclass
class Reserver:
    _settings: Settings
    _ledger: Ledger
    _order: Order
    _demands: Demands
    _soonest: Soonest
    _drains: Drains
    _reviewed: float = -math.inf
    # When a review is called for: a job will have waited long enough, or something has changed.
    _alarms: list[float] = field(default_factory=list)
    # By job: the nodes on which it stalled, and until when it keeps off them.
    _shunned: WeakKeyDictionary[Job, dict[str, float]] = field(default_factory=WeakKeyDictionary)
    # By job: when to look for cards again, and the ledger's `registrations` when none were found.
    _unplaced: WeakKeyDictionary[Job, tuple[float, int]] = field(default_factory=WeakKeyDictionary)

    @property
    def due(self) -> float:
        return max(self._alarms[0], self._reviewed + _REST_SECONDS) if self._alarms else math.inf

    def eligible_at(self, job: Job) -> float:
        after = self._settings.queue.reserve_after
        return math.inf if after == "never" else job.since + after

    def review_at(self, when: float) -> None:
        if self._settings.queue.reserves and not (self._alarms and self._alarms[0] == when):
            heapq.heappush(self._alarms, when)

    def restore(self, job: Job, records: dict[str, ReservedCards], now: float) -> None:
        """The records only say where. The next review checks them like any other reservation."""
        claims, requests = [], {}
        for uid, record in records.items():
            entry, node = job.pods[uid], self._ledger.node(record.node)
            request = entry.request
            if node.facts is None or not isinstance(request, Request):
                continue
            if (grants := named_grants(node, request, record.cards)) is not None:
                requests[uid] = request
                claims.append(granted_claim(entry.facts, node.name, Kind.SINGLE, request, grants))
        if claims and self._settings.queue.reserves:
            progressed = min(now, max(record.progressed for record in records.values()))
            self._drains.reserve(job, claims, requests, progressed, now)
            self.review_at(now)

    def review(self, now: float) -> Work[None]:
        while self._alarms and self._alarms[0] <= now:
            heapq.heappop(self._alarms)
        self._reviewed = now
        allowed = int(self._ledger.columns.card_count.sum()) * self._settings.queue.reserve_share / 100
        taken, starved, kept = 0, self._starved(now), set()
        for job in starved:
            try:
                if (demand := self._demand(job, now)) is None:
                    pass
                elif taken and taken + max(1, demand.cards) > allowed:
                    self._go_without(job, _SHARE_TAKEN)
                else:
                    yield from self._provide(demand, now)
            except Exception as error:
                self._go_without(job, str(failure(job, error)))
            if job in self._drains.by_job:
                taken += max(1, self._drains.by_job[job].cards)
                kept.add(job)
            now = yield None
        for job in self._drains.by_job.keys() - kept:
            self._go_without(job, _SHARE_TAKEN)
        if self._order.jobs and not (self._alarms and self._alarms[0] <= now + _REPLAN_SECONDS):
            self.review_at(now + _REPLAN_SECONDS)

    def _starved(self, now: float) -> list[Job]:
        starved = []
        for job in self._order:
            retry, registrations = self._unplaced.get(job, (now, None))
            if self.eligible_at(job) <= now and (retry <= now or registrations != self._ledger.registrations):
                starved.append(job)
                if len(starved) == _MOST_JOBS:
                    break
        return starved

    def _demand(self, job: Job, now: float) -> Demand | None:
        """None for a job that a reservation would not help, or that keeps the one it has as it is."""
        if not job.pods:
            return None
        if (held := self._ledger.holds.get(job.first.uid)) is not None:
            if held.kind is Kind.RESERVED:
                self._drains.release(job)
            return None
        if (demand := self._demands.of(job, now)) is None:
            self._give_up(job, "it waits for something other than room", now)
        elif demand.is_over_quota():
            self._give_up(job, "it is over its quota", now)
        else:
            return demand
        return None

    def _provide(self, demand: Demand, now: float) -> Work[None]:
        job, drains = demand.job, self._drains
        drain, fault = drains.by_job.get(job), None
        if drain is not None:
            is_worse = drains.refresh(drain, now)
            fault = self._fault(drain, demand, now)
            if fault is None and not is_worse and now < drain.planned + _REPLAN_SECONDS:
                return
            drain.planned = now
        shunned = {name for name, until in self._shunned.get(job, {}).items() if until > now}
        to_beat = drain.wait.start if drain and drain.wait and not fault else math.inf
        claims = yield from self._soonest.find(demand, drains.lifted_for(job), shunned, to_beat, now)
        if not job.pods or (current := self._demands.of(job, now)) is None:
            return
        wait = claims and drains.wait_of(current, claims, now)
        if claims and wait and (drain is None or fault or drain.wait is None or wait < drain.wait):
            drains.reserve(job, claims, {each.pod.uid: each.request for each in current.members}, now, now)
        elif drain is None or fault:
            elsewhere = "it would not fit even if every pod ended, beside what is reserved for others"
            self._give_up(job, fault or (_STALLED if shunned else elsewhere), now)

    def _fault(self, drain: Drain, demand: Demand, now: float) -> str | None:
        """Why the job needs other cards."""
        rows, wait = self._ledger.rows, drain.wait
        if drain.requests != {member.pod.uid: member.request for member in demand.members}:
            return "its pods have changed"
        if wait is None:
            return "its cards will not become free for it"
        if not all(
            each.candidates.bits >> rows[drain.claims[each.pod.uid].node] & 1 for each in demand.members
        ):
            return "kube-scheduler would not offer the node"
        if drain.earmark.start is None and now >= drain.progressed + STALL_SECONDS:
            stuck = [
                name
                for name, each in drain.waits.items()
                if each and (not wait.pods or math.isinf(each.start))
            ]
            self._shunned.setdefault(drain.job, {}).update(dict.fromkeys(stuck, now + STALL_SECONDS))
            return _STALLED
        return None

    def _give_up(self, job: Job, cause: str, now: float) -> None:
        self._go_without(job, cause)
        self._unplaced[job] = now + _RETRY_SECONDS, self._ledger.registrations
        if not (self._alarms and self._alarms[0] <= now + _RETRY_SECONDS):
            self.review_at(now + _RETRY_SECONDS)

    def _go_without(self, job: Job, cause: str) -> None:
        if job in self._drains.by_job:
            self._drains.release(job, cause)
        else:
            job.notes["reservation"] = f"No cards are reserved for it: {cause}."
