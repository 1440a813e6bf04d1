"""One node's accounts."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from extender.devices import hami
from extender.devices.allocator import Allocator
from extender.devices.reporter import Reporter
from extender.devices.sources import ALLOCATORS, DEFAULT_ALLOCATOR
from extender.ledger.allocation import Allocation
from extender.model.grants import CardUse, peak_use
from extender.model.node import Card, Load, NodeFacts
from extender.model.refusal import Reason, Refusal

# One counter for the ledger and all snapshots, so that a generation names one state of one node.
_generations = itertools.count(1)


class Flow(msgspec.Struct, frozen=True, gc=False):
    """How a node's hand-over to its device plugin stands."""

    # The refusal of a node whose lock or kubelet does not move.
    stuck: Refusal | None = None
    # Why the node takes no GPU pod for a short while. Holds on it stay good.
    paused: Refusal | None = None
    # How long a new pod would wait, in steps. A node of more steps ranks below any of fewer.
    crowding: int = 0


_EMPTY = Load()
_NO_RECORD = "it got its cards while the node was under a plugin that keeps no record"


class NodeState(msgspec.Struct, eq=False):
    name: str
    # None while pods name a node that does not exist.
    facts: NodeFacts | None = None
    cards: tuple[Card, ...] = ()
    # By `booked_as`. Of the cards that share that, the first.
    positions: dict[str, int] = {}
    allocator: Allocator[Any] = DEFAULT_ALLOCATOR
    loads: list[Load] = []
    allocations: dict[str, Allocation] = {}
    host_used: dict[str, int] = {}
    # The UIDs of pods whose cards are unknown.
    unreadable: frozenset[str] = frozenset()
    # That of an allocation which takes all of the cards.
    closure: Refusal | None = None
    flow: Flow = Flow()
    generation: int = msgspec.field(default_factory=lambda: next(_generations))

    def __post_init__(self) -> None:
        self.cards = self.facts.cards if self.facts else ()
        self.positions = {card.booked_as: at for at, card in reversed(list(enumerate(self.cards)))}
        self.loads = [_EMPTY] * len(self.cards)
        self.allocator = ALLOCATORS.get(self.facts.allocator if self.facts else "", DEFAULT_ALLOCATOR)

    @property
    def count_resource(self) -> str:
        return self.facts.count_resource if self.facts else ""

    @property
    def is_hamis(self) -> bool:
        """For what is about HAMi itself, such as its metrics."""
        return self.facts is not None and self.facts.source == hami.NAME

    @property
    def reporter(self) -> Reporter[Card]:
        return self.allocator.reporter(self)

    def uses(self) -> Iterator[CardUse]:
        return (use for each in self.allocations.values() for use in each.uses)

    def takings(self) -> Iterator[tuple[tuple[CardUse, ...], int | None]]:
        return ((each.uses, each.promised_turn) for each in self.allocations.values() if each.uses)

    def adopted(self, allocation: Allocation) -> Allocation:
        """As this node counts it. A pod may be seen before its node, or outlast a change of plugin."""
        grants = self.allocator.implied_grants(self, allocation.host)
        if not (self.cards and (grants or allocation.implied)):
            return allocation
        if grants is None:
            return msgspec.structs.replace(
                allocation, grants=(), uses=(), unreadable=_NO_RECORD, implied=False
            )
        uses = peak_use(grants)
        return msgspec.structs.replace(allocation, grants=grants, uses=uses, unreadable=None, implied=True)

    def copy(self) -> "NodeState":
        twin = copy.copy(self)
        twin.loads, twin.allocations, twin.host_used = (
            self.loads.copy(),
            self.allocations.copy(),
            self.host_used.copy(),
        )
        return twin

    def add(self, allocation: Allocation) -> None:
        self.allocations[allocation.pod.uid] = allocation
        if allocation.unreadable is not None:
            self.unreadable |= {allocation.pod.uid}
        self.closure = allocation.closure or self.closure
        self._count(allocation, 1)

    def remove(self, uid: str) -> Allocation:
        allocation = self.allocations.pop(uid)
        if allocation.unreadable is not None:
            self.unreadable -= {uid}
        if allocation.closure is not None:
            self.closure = next(filter(None, (each.closure for each in self.allocations.values())), None)
        self._count(allocation, -1)
        return allocation

    def touch(self) -> None:
        self.generation = next(_generations)

    def _count(self, allocation: Allocation, sign: int) -> None:
        used = self.host_used
        for name, value in allocation.host:
            used[name] = used.get(name, 0) + sign * value
        self.allocator.count(self, allocation.uses, allocation.exclusive, sign)
        self.generation = next(_generations)

    def memory_of(self, use: CardUse) -> int:
        """The MiB that a use counts for; one with no limit counts for its whole card."""
        if use.memory is not None:
            return use.memory
        position = self.positions.get(use.uuid)
        return 0 if position is None else self.cards[position].memory

    def free(self, resource: str) -> int:
        allocatable = self.facts.allocatable.get(resource, 0) if self.facts else 0
        used = len(self.allocations) if resource == "pods" else self.host_used.get(resource, 0)
        return max(0, allocatable - used)

    @property
    def is_left_out(self) -> bool:
        """By the `nodeSelector` setting."""
        refusal = self.facts.cards_refusal if self.facts else None
        return refusal is not None and refusal.reason is Reason.NODE_NOT_SELECTED

    def cards_refusal(self) -> Refusal | None:
        """Why no GPU pod can come here, whatever it asks for."""
        if self.facts is None:
            return Refusal(Reason.NODE_UNREGISTERED)
        if self.facts.cards_refusal is None and self.unreadable:
            allocation = self.allocations[min(self.unreadable)]
            return Reason.NODE_BOOKING_UNREADABLE.because(
                "pod {} may hold any card: {}", str(allocation.pod), allocation.unreadable
            )
        return self.facts.cards_refusal or self.flow.stuck or self.closure
