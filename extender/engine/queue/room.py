"""What some nodes that have opened could do for the jobs that wait. It rules most of them out cheaply."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from extender.engine.job import FEW_NODES, Job
from extender.engine.queue.order import Order
from extender.engine.work import failure
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Rows
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.ledger.reservation import Reservation
from extender.ledger.views import Snapshot, vacated
from extender.model.quota import Allowance, QuotaScope
from extender.model.request import Request, total_asked
from extender.model.rules import NodeRules
from extender.model.shares import CARD
from extender.placement.feasibility import feasible
from extender.placement.fit import fits
from extender.placement.gaps import Gaps
from extender.placement.rules import admits, admitting

# From here on, it pays to compare each request with the largest gaps before the fit rule is asked.
_MANY_SHAPES = 32


class Room:
    """Where on those nodes a request might fit: if every hold that yields to anyone were out of the way."""

    def __init__(self, ledger: Ledger, order: Order, rows: Rows) -> None:
        self._ledger, self._order, self.rows = ledger, order, rows
        self._is_few, self._sifts = len(rows) <= FEW_NODES, order.shapes > _MANY_SHAPES
        self._parts: dict[NodeRules, Room | None] = {}
        self._answers: dict[Request, Rows] = {}
        self._outranked: dict[int, tuple[list[NodeState], Gaps | None]] = {}
        self._allowances: dict[tuple[str, QuotaScope], Allowance | None] = {}
        self._gaps: Gaps | None = None

    @cached_property
    def yielding(self) -> list[Allocation]:
        holds = self._allocations(self.rows.tolist()) if self._is_few else self._ledger.holds.values()
        return [each for each in holds if each.kind.is_reserved]

    def suiting(self, rules: NodeRules) -> "Room | None":
        """Those of its nodes that suit the rules, if any do."""
        if rules not in self._parts:
            if self._is_few:
                nodes = (self._ledger.nodes[row].facts for row in self.rows.tolist())
                rows = self.rows[[each is not None and admits(each, rules) for each in nodes]]
            else:
                rows = self.rows[admitting(self._ledger, rules)[self.rows]]
            self._parts[rules] = Room(self._ledger, self._order, rows) if len(rows) else None
        return self._parts[rules]

    def is_of_use(self, job: Job) -> bool:
        """A quick look, for a single pod."""
        if not self.might_fit(request := job.shape.request):
            return False
        usage, namespace = self._ledger.usage, job.shape.namespace
        most = sum([ask.count for ask in request.asks]) * CARD
        if not usage.is_capped(namespace) or usage.is_far_from_caps(namespace, most):
            return True
        return not (self.is_over_quota(job) or self._is_over_cap(job))

    def fitting(self, request: Request) -> Rows:
        if not self.might_fit(request):
            return self.rows[:0]
        if (rows := self._answers.get(request)) is None:
            try:
                rows = self._find(request)
            except Exception as error:
                failure(request, error)
                rows = self.rows[:0]
            self._answers[request] = rows
        return rows

    def might_fit(self, request: Request) -> bool:
        """Beside the offers that `shrink` was told of."""
        if self._sifts and self._gaps is None:
            self._gaps = self._gaps_without(self._in_the_way)
        return self._gaps is None or self._gaps.admit(request)

    def is_kept_from(self, job: Job, passes: Callable[[Job, Reservation], bool]) -> bool:
        """Whether a single pod could fit only in place of holds, of which none gives way to it."""
        ledger, pod = self._ledger, job.first.facts
        if not self._sifts or pod.uid in ledger.holds or self._free.admit(job.shape.request):
            return False
        for row in self.fitting(job.shape.request).tolist():
            lowest, reservations = self._holds_by_row.get(row, (math.inf, ()))
            if pod.priority > lowest or any(
                pod.uid in each.owners or each.lends_to([pod], ledger.now) or passes(job, each)
                for each in reservations
            ):
                return False
        return True

    @cached_property
    def _free(self) -> Gaps:
        return Gaps(self._ledger.columns, self.rows)

    @cached_property
    def _holds_by_row(self) -> dict[int, tuple[float, Collection[Reservation]]]:
        """Their lowest priority, and the reservations among them."""
        found: dict[int, tuple[float, Collection[Reservation]]] = {}
        whose = {held.pod.uid: each for each in self.reservations for held in each.held}
        for held in self._in_the_way:
            lowest, reservations = found.get(row := self._ledger.rows[held.node], (math.inf, ()))
            more = [whose[held.pod.uid]] if held.pod.uid in whose else []
            found[row] = min(lowest, held.pod.priority), {*reservations, *more}
        return found

    @cached_property
    def reservations(self) -> list[Reservation]:
        """Those that have cards there."""
        nodes = {each.node for each in self._in_the_way}
        everywhere = self._ledger.reservations if nodes else ()
        return [each for each in everywhere if any(held.node in nodes for held in each.held)]

    def shrink(self) -> None:
        """An offer has been made, which no job that comes later in the order can take."""
        self._gaps, self._allowances = None, {}

    def _find(self, request: Request) -> Rows:
        if self._is_few:
            return self.rows[[fits(node, request) for node in self._nodes]]
        return self.rows[feasible(self._cleared, request)[self.rows]]

    @cached_property
    def _nodes(self) -> list[NodeState]:
        return [vacated(self._ledger.nodes[row], self.yielding) for row in self.rows.tolist()]

    @cached_property
    def _in_the_way(self) -> list[Allocation]:
        """A job that takes a hold which yields may take the node's other holds too."""
        rows = {self._ledger.rows[each.node] for each in self.yielding}.intersection(self.rows.tolist())
        return [each for each in self._allocations(rows) if each.kind is not Kind.BOUND]

    @cached_property
    def _cleared(self) -> Snapshot:
        return self._without(self._in_the_way)

    def _gaps_without(self, allocations: list[Allocation]) -> Gaps:
        return Gaps(self._without(allocations).columns, self.rows)

    def _without(self, allocations: list[Allocation]) -> Snapshot:
        known = self._ledger.allocations
        return Snapshot(self._ledger, (known[each.pod.uid] for each in allocations if each.pod.uid in known))

    def is_over_quota(self, job: Job) -> bool:
        """A quick look, for a single pod."""
        if (allowance := self._allowance(job)) is None or not any(allowance.caps):
            return False
        return allowance.refusal(total_asked(job.shape.request, self._smallest_card)) is not None

    def _is_over_cap(self, job: Job) -> bool:
        """Its team's, on every model that it could take. Unlike a quota, that may still be evicted for."""
        if (allowance := self._allowance(job)) is None or not allowance.team_caps:
            return False
        return bool(ways := self._order.ways(job)) and all(map(allowance.team_refusal, ways))

    def _allowance(self, job: Job) -> Allowance | None:
        """None where it tells nothing: a preemptor's own reservation would have to be refunded first."""
        ledger, pod = self._ledger, job.first.facts
        if job.group or not job.shape.request.asks or not ledger.usage.is_capped(pod.namespace):
            return None
        if (key := (pod.namespace, pod.scope)) not in self._allowances:
            is_reserving = any(each.pod.namespace == pod.namespace for each in ledger.nominations.values())
            self._allowances[key] = None if is_reserving else ledger.usage.allowance(pod)
        return self._allowances[key]

    @cached_property
    def _smallest_card(self) -> int:
        return self._ledger.columns.smallest_card()

    def eviction_might_help(self, priority: int, request: Request) -> bool:
        if not self._is_few:
            return True
        if priority not in self._outranked:
            # As they are now that the offers are made.
            lower = [each for each in self._allocations(self.rows.tolist()) if each.pod.priority < priority]
            nodes = [vacated(self._ledger.node(name), lower) for name in {each.node for each in lower}]
            self._outranked[priority] = nodes, self._gaps_without(lower) if nodes and self._sifts else None
        nodes, gaps = self._outranked[priority]
        return (gaps is None or gaps.admit(request)) and any(fits(node, request) for node in nodes)

    def _allocations(self, rows: Iterable[int]) -> Iterator[Allocation]:
        return (each for row in rows for each in self._ledger.nodes[row].allocations.values())
