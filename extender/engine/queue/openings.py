"""Hands each opening to the waiting jobs in order. Only its own nodes are tried, once for each request."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from extender.engine.cache.cache import Part
from extender.engine.eviction.searches import Searches
from extender.engine.groups.group import Group
from extender.engine.job import FEW_NODES, Job, Jobs, Shape
from extender.engine.queue.order import Order
from extender.engine.queue.turns import Rank
from extender.engine.reservations.long_waits import LongWaits
from extender.engine.reservations.offers import Offers
from extender.engine.work import failure
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.ledger.views import Snapshot, as_seen_by, vacated
from extender.model.request import Request, total_asked
from extender.placement.feasibility import feasible
from extender.placement.fit import fits
from extender.placement.groups.gang import Gang

# Bounds one call's work. The rest of a large opening is handed out by the next calls.
_OFFERS_AT_ONCE = 32
# More would lapse before kube-scheduler got to them.
_MOST_OPEN = 256


class _Room:
    """Where on some nodes a request might fit: if every hold that yields to anyone were out of the way."""

    def __init__(self, ledger: Ledger, rows: Iterable[int] | None) -> None:
        self.rows = list(range(len(ledger.nodes)) if rows is None else rows)
        self._ledger = ledger
        holds = ledger.holds.values() if len(self.rows) > FEW_NODES else self._allocations()
        self.yielding = [each for each in holds if each.kind.is_reserved]
        self._answers: dict[Request, list[int]] = {}
        self._outranked: dict[int, list[NodeState]] = {}
        self._view: Snapshot | None = None
        self._nodes: list[tuple[int, NodeState]] | None = None
        if len(self.rows) <= FEW_NODES:
            self._nodes = [(row, vacated(ledger.nodes[row], self.yielding)) for row in self.rows]

    def fitting(self, request: Request) -> list[int]:
        if (rows := self._answers.get(request)) is None:
            try:
                rows = self._find(request)
            except Exception as error:
                failure(request, error)
                rows = []
            self._answers[request] = rows
        return rows

    def _find(self, request: Request) -> list[int]:
        if self._nodes is not None:
            return [row for row, node in self._nodes if fits(node, request)]
        among = np.array(self.rows)
        rows: list[int] = among[feasible(self._cleared(), request)[among]].tolist()
        return rows

    def _cleared(self) -> Snapshot:
        """A job that takes such a hold may take the node's other holds too."""
        if self._view is None:
            ledger = self._ledger
            rows = {ledger.rows[each.node] for each in self.yielding}.intersection(self.rows)
            allocations = (each for row in rows for each in ledger.nodes[row].allocations.values())
            self._view = Snapshot(ledger, (each for each in allocations if each.kind is not Kind.BOUND))
        return self._view

    def is_over_quota(self, job: Job) -> bool:
        """A quick look, for a single pod. A preemptor's own reservation would have to be refunded first."""
        ledger, shape = self._ledger, job.shape
        if (
            job.group
            or not shape.request.asks
            or (allowance := ledger.usage.allowance(job.first.facts)) is None
        ):
            return False
        is_reserving = any(each.pod.namespace == shape.namespace for each in ledger.nominations.values())
        return (
            not is_reserving
            and allowance.refusal(total_asked(shape.request, self._smallest_card)) is not None
        )

    @cached_property
    def _smallest_card(self) -> int:
        return self._ledger.columns.smallest_card()

    def eviction_might_help(self, priority: int, request: Request) -> bool:
        if self._nodes is None:
            return True
        if priority not in self._outranked:
            # As they are now that the offers are made.
            nodes = (self._ledger.nodes[row] for row in self.rows)
            lower = (
                (node, [c for c in node.allocations.values() if c.pod.priority < priority]) for node in nodes
            )
            self._outranked[priority] = [
                vacated(node, allocations) for node, allocations in lower if allocations
            ]
        return any(fits(node, request) for node in self._outranked[priority])

    def _allocations(self) -> Iterator[Allocation]:
        return (each for row in self.rows for each in self._ledger.nodes[row].allocations.values())


@dataclass(slots=True)
class _Line:
    """Jobs of one shape that are still to be tried, oldest first, and the rows on which they might fit."""

    jobs: Iterator[Job]
    rows: Sequence[int]
    # Whether a shorter deadline could make a difference there.
    may_borrow: bool = False
    # A job that must end by this time did not fit, so none that may end later will.
    too_late: float | None = None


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
    _everywhere: bool = False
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

    def hand_out(self, now: float) -> None:
        ledger = self._ledger
        if ledger.openings == self._seen and not (self._returning or ledger.opened or self._everywhere):
            return
        if len(self._offers.by_key) >= _MOST_OPEN:
            return
        elsewhere = ledger.openings - ledger.node_openings
        everywhere = self._everywhere or elsewhere != self._seen_elsewhere
        before, self._seen = self._seen, ledger.openings
        self._seen_elsewhere, self._everywhere = elsewhere, False
        opened, refunded, returning = ledger.opened, ledger.refunded, self._returning
        ledger.opened, ledger.refunded, self._returning = set(), set(), set()
        if not self._order.jobs:
            return
        rows = None if everywhere else sorted(ledger.rows[name] for name in opened if name in ledger.rows)
        room = _Room(ledger, rows)
        lines = list(self._lines(room, refunded, before))
        all_rows = range(len(ledger.nodes))
        lines += [_Line(iter([job]), all_rows) for job in (*returning, *self._watching) if job.pods]
        if self._serve(lines, now):
            self._ask_for_victims(room, now, everyone=everywhere)
        else:
            ledger.opened |= opened
            ledger.refunded |= refunded
            self._everywhere, self._returning = everywhere, returning

    def _lines(self, room: _Room, refunded: set[str], before: int) -> Iterator[_Line]:
        order, may_borrow = self._order, any(each.kind.is_stand_in for each in room.yielding)
        # What is freed of a cap on one node can be used on any.
        team_of = self._ledger.usage.teams.name_of
        anywhere = _Room(self._ledger, None) if refunded else room
        for request, shapes in order.by_request.items():
            if refunded or room.fitting(request):
                for shape, jobs in shapes.items():
                    where = anywhere if team_of(shape.namespace) in refunded else room
                    if where is not room and room.is_over_quota(jobs[0]):
                        continue
                    if rows := where.fitting(request):
                        yield _Line(iter(jobs), rows, may_borrow or where is not room)
        for job in order.groups.values():
            assert job.group is not None
            if team_of(job.shape.namespace) in refunded or any(map(room.fitting, job.requests)):
                yield _Line(iter([job]), [])
            elif job not in self._watching:
                job.group.pass_over_openings(before)
        # Room that is kept for a pod is of use to it, though not to the older ones of its shape.
        owners = {each.pod.uid for each in room.yielding if each.kind is Kind.NOMINATED}
        owners.update(*(each.owners for each in self._ledger.reservations))
        for job in filter(None, map(order.by_uid.get, owners)):
            if job.group is None and (rows := room.fitting(job.shape.request)):
                yield _Line(iter([job]), rows)

    def _serve(self, lines: list[_Line], now: float) -> bool:
        """False if it stopped before the end."""
        heap: list[tuple[Rank, int, Job]] = []

        def advance(number: int) -> None:
            if (job := self._next_of(lines[number], now)) is not None:
                heapq.heappush(heap, (self._order.rank(job), number, job))

        for number in range(len(lines)):
            advance(number)
        most = len(self._offers.by_key) + _OFFERS_AT_ONCE
        while heap and len(self._offers.by_key) < most:
            rank, number, job = heapq.heappop(heap)
            if (current := self._order.rank(job)) != rank:
                # An earlier offer has changed its team's turn.
                heapq.heappush(heap, (current, number, job))
                continue
            try:
                self._try(job, lines[number], now)
            except Exception as error:
                failure(job, error)
            advance(number)
        return not heap

    def _next_of(self, line: _Line, now: float) -> Job | None:
        if line.too_late is not None and not line.may_borrow:
            return None
        for job in line.jobs:
            if line.too_late is None or _end(job, now) < line.too_late:
                return job
            if job.first.facts.time_limit is None:
                break
        return None

    def _try(self, job: Job, line: _Line, now: float) -> None:
        held = self._ledger.holds.get(job.first.uid)
        if job in self._offers.resting or (held and (job.group or held.kind is not Kind.NOMINATED)):
            return
        if (job.group and not _takes_offers(job.group)) or (gang := self._jobs.gang(job, now)) is None:
            return
        allocations = None if self._jobs.is_over_quota(gang) else self._place(job, gang, line.rows)
        if allocations is None:
            if not job.barred and not any(self._ledger.neighbours.maybe_repelling(job.first.facts)):
                line.too_late = _end(job, now)
        elif held is not None:
            self._offers.wake(job.first, now)
        elif not any(each.pod.uid in self._ledger.holds for each in allocations):
            self._offers.make(job, allocations, now)

    def _place(self, job: Job, gang: Gang, rows: Sequence[int]) -> list[Allocation] | None:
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

    def _ask_for_victims(self, room: _Room, now: float, *, everyone: bool) -> None:
        """One pod of a shape searches. Its victims' end is the opening that sends the next."""
        holds, lowest = self._ledger.holds, self._ledger.columns.lowest_priority.min()
        helps: dict[tuple[int, Request], bool] = {}

        def might_help(shape: Shape, request: Request) -> bool:
            if (question := (shape.priority, request)) not in helps:
                helps[question] = room.eviction_might_help(shape.priority, request)
            return helps[question]

        for jobs in self._order.lines():
            if jobs[0].shape.priority <= lowest or room.is_over_quota(jobs[0]):
                continue
            # Free room for one member can make it worth evicting for the others.
            if any(
                might_help(jobs[0].shape, each) or (jobs[0].group and room.fitting(each))
                for each in jobs[0].requests
            ):
                for job in jobs:
                    if job.first.uid not in holds and job.first.sleep is not None:
                        self._searches.request(job, now, just_offered=False)
                        if not everyone:
                            break


def _takes_offers(group: Group) -> bool:
    """One that has started has had first claim. One whose plan failed must be brought again first."""
    members = group.members.waiting.values()
    return not (
        group.started or any(each.denial or (each.called and each.candidates is None) for each in members)
    )


def _end(job: Job, now: float) -> float:
    limit = job.first.facts.time_limit
    return math.inf if limit is None else limit.end(now)
