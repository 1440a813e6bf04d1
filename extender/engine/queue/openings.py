"""Hands each opening to the waiting jobs in order. Only its own nodes are tried, once for each request."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from extender.engine.cache.cache import Part
from extender.engine.eviction.searches import Searches
from extender.engine.groups.group import Group
from extender.engine.job import FEW_NODES, Job, Jobs
from extender.engine.queue.order import Order
from extender.engine.queue.room import Room
from extender.engine.queue.turns import Rank
from extender.engine.reservations.long_waits import LongWaits
from extender.engine.reservations.offers import Offers
from extender.engine.work import failure
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Rows
from extender.ledger.views import as_seen_by
from extender.placement.groups.gang import Gang

# Bounds one call's work, in glances at a job. The rest is handed out by the next calls, or the next tick.
_WORK_AT_ONCE = 1024
# What it costs to try a job on one node, and on several.
_TRY, _CHOICE = 32, 128
# More would lapse before kube-scheduler got to them.
_MOST_OPEN = 256


@dataclass(slots=True)
class _Line:
    """Jobs of one shape that are still to be tried, oldest first, and the rows on which they might fit."""

    jobs: Iterator[Job]
    rows: Rows
    # That which gave the rows. None for a job that is tried whatever has opened.
    room: Room | None = None
    # Whether a shorter deadline could make a difference there.
    may_borrow: bool = False
    # A job that must end by this time did not fit, so none that may end later will.
    too_late: float | None = None


@dataclass(slots=True)
class _Round:
    """What has opened, and how far it has been handed out. The next opening starts it anew."""

    opened: set[str] = field(default_factory=set)
    refunded: set[str] = field(default_factory=set)
    is_everywhere: bool = False
    # Those of the jobs to try on all nodes that are left; and whether more has opened since they were listed.
    returning: set[Job] = field(default_factory=set)
    is_overtaken: bool = False
    room: Room | None = None
    lines: list[_Line] = field(default_factory=list)
    heap: list[tuple[Rank, int, Job]] = field(default_factory=list)


@dataclass
class Openings(Part):
    _order: Order
    _jobs: Jobs
    _offers: Offers
    _long_waits: LongWaits
    _searches: Searches
    # The ledger's `openings` that have been handed out, and how many of them were on no node of their own.
    _seen: int = 0
    _seen_elsewhere: int = 0
    _round: _Round | None = None
    # Jobs to try on all nodes, whatever has opened.
    _returning: set[Job] = field(default_factory=set)
    _watching: set[Job] = field(default_factory=set)

    def watch_all_nodes(self, job: Job, wanted: bool) -> None:
        """For a job that an opening on one node can let into another."""
        (self._watching.add if wanted else self._watching.discard)(job)

    def forget(self, job: Job) -> None:
        self._watching.discard(job)
        self._returning.discard(job)

    def try_everywhere(self, job: Job) -> None:
        self._returning.add(job)

    def hand_out(self, now: float) -> bool:
        """Returns whether it stopped before the end."""
        ledger = self._ledger
        has_news = ledger.openings != self._seen or self._returning or ledger.opened
        if not (has_news or self._round) or len(self._offers.by_key) >= _MOST_OPEN:
            return False
        if has_news:
            self._round = self._begin(now)
        if (current := self._round) is None or not self._serve(current, now):
            return current is not None
        self._round = None
        if current.is_overtaken:
            self._returning |= self._watching
        if current.room and len(current.room.rows):
            self._ask_for_victims(current.room, now, everyone=current.is_everywhere)
        return False

    def _begin(self, now: float) -> _Round | None:
        ledger, elsewhere = self._ledger, self._ledger.openings - self._ledger.node_openings
        # To try all that watch anew at each opening, a round would never end on a busy cluster.
        new = self._round or _Round(returning=self._watching.copy())
        new.is_overtaken |= new is self._round and ledger.openings != self._seen
        new.is_everywhere |= elsewhere != self._seen_elsewhere
        new.opened |= ledger.opened
        new.refunded |= ledger.refunded
        new.returning |= self._returning
        before, self._seen, self._seen_elsewhere = self._seen, ledger.openings, elsewhere
        ledger.opened, ledger.refunded, self._returning = set(), set(), set()
        if not self._order.jobs:
            return None
        anywhere = Room(ledger, self._order, np.arange(len(ledger.nodes)))
        rows = np.array(sorted(ledger.rows[name] for name in new.opened if name in ledger.rows), np.intp)
        room = new.room = anywhere if new.is_everywhere else Room(ledger, self._order, rows)
        has_opened = before != self._seen or len(room.rows)
        new.lines = list(self._lines(room, anywhere, new.refunded, before)) if has_opened else []
        new.lines += [_Line(iter([job]), anywhere.rows) for job in new.returning]
        new.heap = []
        for number in range(len(new.lines)):
            self._advance(new, number, now)
        return new

    def _lines(self, room: Room, anywhere: Room, refunded: set[str], before: int) -> Iterator[_Line]:
        order, team_of = self._order, self._ledger.usage.teams.name_of
        for (namespace, rules), shapes in order.singles.items():
            # What is freed of a cap on one node can be used on any.
            is_refunded = bool(refunded) and team_of(namespace) in refunded
            if (where := (anywhere if is_refunded else room).suiting(rules)) is None:
                continue
            may_borrow = is_refunded or any(each.kind.is_stand_in for each in where.yielding)
            for jobs in shapes.values():
                if where.is_of_use(jobs[0]) and len(rows := where.fitting(jobs[0].shape.request)):
                    yield _Line(iter(jobs.copy()), rows, where, may_borrow)
        for job in order.groups.values():
            assert job.group is not None
            if team_of(job.shape.namespace) in refunded or _fits_any(room, job):
                yield _Line(iter([job]), room.rows[:0], room)
            elif job not in self._watching:
                job.group.pass_over_openings(before)
        # Room that is kept for a pod is of use to it, though not to the older ones of its shape.
        owners = {each.pod.uid for each in room.yielding if each.kind is Kind.NOMINATED}
        owners.update(*(each.owners for each in room.reservations))
        for job in filter(None, map(order.by_uid.get, owners)):
            if job.group is None and len(rows := room.fitting(job.shape.request)):
                yield _Line(iter([job]), rows, room)

    def _serve(self, current: _Round, now: float) -> bool:
        """False if it stopped before the end."""
        heap, rooms, work = current.heap, {line.room for line in current.lines if line.room}, 0
        while heap and work < _WORK_AT_ONCE:
            rank, number, job = heapq.heappop(heap)
            line, offers, work = current.lines[number], len(self._offers.by_key), work + 1
            if job.pods and line.room and job.group is None and not line.room.is_of_use(job):
                continue
            if job.pods and (latest := self._order.rank(job)) != rank:
                # An earlier offer has changed its team's turn.
                heapq.heappush(heap, (latest, number, job))
                continue
            try:
                work += self._try(job, line, now) if job.pods else 0
            except Exception as error:
                failure(job, error)
            if len(self._offers.by_key) > offers:
                work += sum(_CHOICE for room in rooms if len(room.rows) > FEW_NODES)
                for room in rooms:
                    room.shrink()
            if line.room is None:
                current.returning.discard(job)
            self._advance(current, number, now)
        return not heap

    def _advance(self, current: _Round, number: int, now: float) -> None:
        line = current.lines[number]
        if line.too_late is not None and not line.may_borrow:
            return
        for job in (each for each in line.jobs if each.pods):
            if line.too_late is None or _end(job, now) < line.too_late:
                heapq.heappush(current.heap, (self._order.rank(job), number, job))
                return
            if job.first.facts.time_limit is None:
                return

    def _try(self, job: Job, line: _Line, now: float) -> int:
        """Returns the work that it was."""
        held, work = self._ledger.holds.get(job.first.uid), _TRY if len(line.rows) == 1 else _CHOICE
        if job in self._offers.resting or (held and (job.group or held.kind is not Kind.NOMINATED)):
            return 0
        if job.group is None and line.room and line.room.is_kept_from(job, self._long_waits.passes):
            allocations, work = None, 0
        elif (job.group and not _takes_offers(job.group)) or (gang := self._jobs.gang(job, now)) is None:
            return 0
        else:
            allocations = None if self._jobs.is_over_quota(gang) else self._place(job, gang, line.rows)
        if allocations is None:
            if not job.barred and not any(self._ledger.neighbours.maybe_repelling(job.first.facts)):
                line.too_late = _end(job, now)
        elif held is not None:
            self._offers.wake(job.first, now)
        elif not any(each.pod.uid in self._ledger.holds for each in allocations):
            self._offers.make(job, allocations, now)
        return work

    def _place(self, job: Job, gang: Gang, rows: Rows) -> list[Allocation] | None:
        """Others' reservations are taken only where nothing else will do."""
        ledger, pods, place = self._ledger, gang.pods, self._jobs.place
        node = ledger.nodes[rows[0]].name if len(rows) == 1 and job.group is None else None
        found = place(gang, as_seen_by(ledger, pods, outrank=False, node=node), rows)
        if found is None and self._may_take_more(job, node):
            found = place(gang, as_seen_by(ledger, pods, self._long_waits.behind(job), node=node), rows)
        return found

    def _may_take_more(self, job: Job, node: str | None) -> bool:
        """Whether any stand-in, or a hold that the job outranks, is on that node or on any."""
        ledger, priority = self._ledger, job.shape.priority
        if node is None:
            return bool(ledger.reservations) or any(each < priority for each in ledger.yielding)
        holds = (each for each in ledger.node(node).allocations.values() if each.kind is not Kind.BOUND)
        return any(each.kind.is_stand_in or each.pod.priority < priority for each in holds)

    def _ask_for_victims(self, room: Room, now: float, *, everyone: bool) -> None:
        """One pod of a shape searches. Its victims' end is the opening that sends the next."""
        holds, lowest = self._ledger.holds, int(self._ledger.columns.lowest_priority.min())
        singles = (
            (where, jobs)
            for (_, rules), shapes in self._order.singles.items()
            if (where := room.suiting(rules))
            for jobs in shapes.values()
        )
        for where, jobs in chain(singles, ((room, [job]) for job in self._order.groups.values())):
            if (priority := (first := jobs[0]).shape.priority) <= lowest:
                continue
            is_worth_it = any(where.eviction_might_help(priority, each) for each in first.requests)
            # Free room for one member can make it worth evicting for the others.
            if (is_worth_it or (first.group and _fits_any(room, first))) and not room.is_over_quota(first):
                for job in jobs:
                    if job.first.uid not in holds and job.first.sleep is not None:
                        self._searches.request(job, now, just_offered=False)
                        if not everyone:
                            break


def _fits_any(room: Room, job: Job) -> bool:
    return any(len(room.fitting(each)) for each in job.requests)


def _takes_offers(group: Group) -> bool:
    """One that has started has had first claim. One whose plan failed must be brought again first."""
    members = group.members.waiting.values()
    return not (
        group.started or any(each.denial or (each.called and each.candidates is None) for each in members)
    )


def _end(job: Job, now: float) -> float:
    limit = job.first.facts.time_limit
    return math.inf if limit is None else limit.end(now)
