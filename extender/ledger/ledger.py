"""The ledger: every node's accounts, updated per event."""

import itertools
import logging
from collections.abc import Sequence
from typing import Protocol

from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Columns, Rows
from extender.ledger.directory import Directory, Listing
from extender.ledger.domains import Domains
from extender.ledger.neighbours import Neighbours
from extender.ledger.node_state import Flow, NodeState
from extender.ledger.reservation import Reservation
from extender.ledger.twin import twin
from extender.ledger.usage import NamespaceUsage
from extender.model.node import NodeFacts, closed_node
from extender.model.settings import Settings

log = logging.getLogger(__name__)

# Stands for every name that the ledger does not know. It offers nothing.
UNKNOWN_ROW = 0


class View(Protocol):
    """What placement reads: the ledger itself, or a snapshot of it."""

    nodes: list[NodeState]
    rows: dict[str, int]
    reused_rows: dict[int, int]
    neighbours: Neighbours
    # By UID, the allocations in which it differs from the ledger. None is one that it lacks.
    changes: dict[str, Allocation | None]

    @property
    def columns(self) -> Columns: ...

    @property
    def domains(self) -> Domains: ...

    def node(self, name: str) -> NodeState:
        return self.nodes[self.rows.get(name, UNKNOWN_ROW)]


class Ledger(View):
    def __init__(self, levels: int = 0, settings: Settings | None = None) -> None:
        self.nodes = [NodeState("")]
        self.rows: dict[str, int] = {}
        # The rows that went from a deleted node to another name, each with the number of its last such reuse.
        self.reused_rows: dict[int, int] = {}
        # By pod UID. A pod has at most one allocation; `holds` are those of unbound pods.
        self.allocations: dict[str, Allocation] = {}
        self.holds: dict[str, Allocation] = {}
        self.nominations: dict[str, Allocation] = {}
        self.terminating: dict[str, Allocation] = {}
        # By priority, the holds that a pod of a higher one may take.
        self.yielding: dict[int, dict[str, Allocation]] = {}
        self.neighbours = Neighbours(self.allocations, self.nodes)
        self.changes: dict[str, Allocation | None] = {}
        self.usage = NamespaceUsage(settings)
        # Rises with every change that could let a refused pod fit.
        self.openings = 0
        # How many of those were on a node; and the nodes and capped teams, until the queue has seen to them.
        self.node_openings = 0
        self.opened: set[str] = set()
        self.refunded: set[str] = set()
        # Rises whenever a node's own facts change.
        self.registrations = 0
        # Those whose cards are booked under stand-in UIDs.
        self.reservations: dict[Reservation, None] = {}
        # Kept up to date by the engine, as views are not told the time.
        self.now = 0.0
        # The rows whose state a fork has too. It is copied before it is changed.
        self._shared: set[int] = set()
        self._levels = levels
        self._columns = Columns()
        self._domains: Domains | None = None
        self._directory: Directory | None = None
        self._changed = {UNKNOWN_ROW}
        self._registered = {UNKNOWN_ROW}
        self._spare_rows: list[int] = []
        self._turns = itertools.count()

    def fork(self) -> "Ledger":
        """A ledger that starts equal and goes its own way. It has the reservations' cards, and not them."""
        columns, self._shared = self.columns.fork(), set(range(len(self.nodes)))
        usage = twin(self.usage, teams=twin(self.usage.teams))
        fork = twin(self, _columns=columns, usage=usage, reservations={}, opened=set())
        fork.neighbours = self.neighbours.fork(fork.allocations, fork.nodes)
        return fork

    @property
    def columns(self) -> Columns:
        if self._registered:
            nodes = [self.nodes[row] for row in self._registered]
            resources = {name for node in nodes if node.facts for name in node.facts.allocatable}
            self._columns.grow(len(self.nodes), max(len(node.cards) for node in nodes), resources)
            self._registered.clear()
        while self._changed:
            row = self._changed.pop()
            try:
                self._columns.write(row, self.nodes[row])
            except Exception as error:
                self._close(row, error)
        return self._columns

    def _close(self, row: int, error: Exception) -> None:
        """A node whose figures the arrays cannot take must not fail the calls about all others."""
        name = self.nodes[row].name
        log.error("a node cannot be counted", extra={"node": name}, exc_info=error)
        self._register(row, facts := closed_node(name, f"{type(error).__name__}: {error}"))
        self._changed.discard(row)
        self._columns.write(row, NodeState(name, facts))

    @property
    def domains(self) -> Domains:
        if self._domains is None:
            self._domains = Domains(self.nodes, self._levels)
        return self._domains

    @property
    def directory(self) -> Directory:
        if self._directory is None:
            self._directory = Directory(self.rows)
        return self._directory

    def names_of(self, rows: Rows) -> Sequence[str]:
        """In the form that a filter call reads quickest. It is valid until the nodes change."""
        if len(self.directory.rows) == len(self.rows):
            return Listing(self.directory, rows)
        return [self.nodes[row].name for row in rows.tolist()]

    def set_node(self, facts: NodeFacts) -> None:
        if self.node(facts.name).facts != facts:
            self._register(self._row(facts.name), facts)
            self._open(facts.name)

    def remove_node(self, name: str) -> None:
        """Its pods stay booked until they are gone too, since the node may come back."""
        if name in self.rows:
            self._register(self.rows[name], None)
            self._release_if_unused(name)

    def set_flow(self, name: str, flow: Flow) -> None:
        node = self.node(name)
        if node.facts is not None and node.flow != flow:
            if node.flow.stuck is not None and flow.stuck is None:
                self._open(name)
            node = self._own(self.rows[name])
            node.flow = flow
            node.touch()

    def next_turn(self) -> int:
        return next(self._turns)

    def put(self, allocation: Allocation) -> None:
        """Books the allocation in place of any that its pod had."""
        uid = allocation.pod.uid
        old = self.allocations.get(uid)
        allocation = self.node(allocation.node).adopted(allocation)
        if old == allocation:
            return
        if old is not None and _footprint(old) == _footprint(allocation):
            # To a forecast of kube-scheduler's choice, it matters which holds that knows of.
            is_recounted = self.node(allocation.node).allocator.is_predicting
            changes = is_recounted or Kind.BOUND in (old.kind, allocation.kind)
            node = self._own(self.rows[allocation.node], changes=changes)
            node.allocations[uid] = allocation
            self._refile(old, allocation)
            if is_recounted:
                node.allocator.count(node, allocation.uses, allocation.exclusive, 0)
            if changes:
                node.touch()
        else:
            self.drop(uid)
            (node := self._own(self._row(allocation.node))).add(allocation)
            self._refile(None, allocation)
            self.usage.count(allocation, node, 1, self.now)
        self._index(allocation)

    def _index(self, allocation: Allocation) -> None:
        self.allocations[uid := allocation.pod.uid] = allocation
        for index, belongs in (
            (self.holds, allocation.kind is not Kind.BOUND),
            (self.nominations, allocation.kind is Kind.NOMINATED),
            (self.terminating, allocation.kind is Kind.BOUND and allocation.pod.terminating),
        ):
            if belongs:
                index[uid] = allocation
            else:
                index.pop(uid, None)

    def drop(self, uid: str) -> Allocation | None:
        allocation = self.allocations.pop(uid, None)
        if allocation is not None:
            self.holds.pop(uid, None)
            self.nominations.pop(uid, None)
            self.terminating.pop(uid, None)
            (node := self._own(self.rows[allocation.node])).remove(uid)
            self._refile(allocation, None)
            self.usage.count(allocation, node, -1, self.now)
            self._open(allocation.node)
            if self.usage.is_capped(allocation.pod.namespace):
                self.refunded.add(self.usage.teams.name_of(allocation.pod.namespace))
            self._release_if_unused(allocation.node)
        return allocation

    def _own(self, row: int, *, changes: bool = True) -> NodeState:
        """A node's state, to write to. `changes`: in a way that the arrays must follow."""
        if row in self._shared:
            self._shared.remove(row)
            self.nodes[row] = self.nodes[row].copy()
        if changes:
            self._changed.add(row)
        return self.nodes[row]

    def _refile(self, old: Allocation | None, new: Allocation | None) -> None:
        self.neighbours.replace(old, new)
        if old is not None and old.yields:
            del self.yielding[old.pod.priority][old.pod.uid]
            if not self.yielding[old.pod.priority]:
                del self.yielding[old.pod.priority]
        if new is not None and new.yields:
            self.yielding.setdefault(new.pod.priority, {})[new.pod.uid] = new

    def _open(self, name: str) -> None:
        self.openings += 1
        self.node_openings += 1
        self.opened.add(name)

    def _row(self, name: str) -> int:
        if name not in self.rows:
            if not self._spare_rows:
                self._spare_rows.append(len(self.nodes))
                self.nodes.append(NodeState(""))
            row = self.rows[name] = self._spare_rows.pop()
            if self.nodes[row].name not in ("", name):
                number = 1 + next(reversed(self.reused_rows.values()), 0)
                self.reused_rows.pop(row, None)
                self.reused_rows[row] = number
            self.nodes[row] = NodeState(name)
            self._registered.add(row)
            self._changed.add(row)
            self._domains = self._directory = None
            self.neighbours.node_changed(row)
        return self.rows[name]

    def _register(self, row: int, facts: NodeFacts | None) -> None:
        self.registrations += 1
        old = self.nodes[row]
        new = self.nodes[row] = NodeState(old.name, facts)
        if facts is not None:
            new.flow = old.flow
        for allocation in old.allocations.values():
            self.usage.count(allocation, old, -1, self.now)
            self._index(allocation := new.adopted(allocation))
            new.add(allocation)
            self.usage.count(allocation, new, 1, self.now)
        if (old.facts and old.facts.path) != (facts and facts.path):
            self._domains = None
        if (old.facts and (old.facts.labels, old.facts.taints)) != (facts and (facts.labels, facts.taints)):
            self.neighbours.node_changed(row)
        self._registered.add(row)
        self._changed.add(row)

    def _release_if_unused(self, name: str) -> None:
        node = self.node(name)
        if node.facts is None and not node.allocations:
            self._spare_rows.append(self.rows.pop(name))
            self._directory = None


def _footprint(allocation: Allocation) -> tuple[object, ...]:
    return (
        allocation.node,
        allocation.uses,
        allocation.host,
        allocation.exclusive,
        allocation.unreadable,
        allocation.pod.scope,
    )
