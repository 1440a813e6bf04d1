"""One node's accounts."""

import copy
import itertools

import msgspec

from extender.devices.sources import DEFAULT_SOURCE, SOURCES, Source
from extender.ledger.allocation import Allocation
from extender.ledger.units import spread_over, taken_slices
from extender.model.grants import CardUse
from extender.model.node import Card, NodeFacts
from extender.model.refusal import Reason, Refusal

# One counter for the ledger and all snapshots, so that a generation names one state of one node.
_generations = itertools.count(1)


class Load(msgspec.Struct, frozen=True, gc=False):
    """What is booked and held on one card."""

    memory: int = 0
    cores: int = 0
    slots: int = 0
    exclusive_pods: int = 0
    # In MIG mode: a bit for each memory slice that an instance has.
    slices: int = 0


class Flow(msgspec.Struct, frozen=True, gc=False):
    """How a node's hand-over to its device plugin stands."""

    # The refusal of a node whose lock or kubelet does not move.
    stuck: Refusal | None = None
    # Why the node takes no GPU pod for a short while. Holds on it stay good.
    paused: Refusal | None = None
    # How long a new pod would wait, in steps. A node of more steps ranks below any of fewer.
    crowding: int = 0


_EMPTY = Load()


class NodeState(msgspec.Struct, eq=False):
    name: str
    # None while pods name a node that does not exist.
    facts: NodeFacts | None = None
    cards: tuple[Card, ...] = ()
    # By UUID. A pool's name gives its first card.
    positions: dict[str, int] = {}
    # Whether its cards are given out in fixed units, and not as shares of any size.
    in_units: bool = False
    loads: list[Load] = []
    allocations: dict[str, Allocation] = {}
    host_used: dict[str, int] = {}
    # The UIDs of pods whose cards are unknown.
    unreadable: frozenset[str] = frozenset()
    flow: Flow = Flow()
    generation: int = msgspec.field(default_factory=lambda: next(_generations))

    def __post_init__(self) -> None:
        self.cards = self.facts.cards if self.facts else ()
        self.positions = {card.uuid: position for position, card in enumerate(self.cards)}
        self.loads = [_EMPTY] * len(self.cards)
        self.in_units = any(card.unit for card in self.cards)
        for position, card in enumerate(self.cards if self.is_stock else ()):
            self.positions.setdefault(card.pool, position)

    @property
    def is_stock(self) -> bool:
        return self.in_units and bool(self.cards[0].pool)

    @property
    def count_resource(self) -> str:
        return self.facts.count_resource if self.facts else ""

    @property
    def source(self) -> Source:
        return SOURCES.get(self.facts.source if self.facts else "", DEFAULT_SOURCE)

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
        self._count(allocation, 1)

    def remove(self, uid: str) -> Allocation:
        allocation = self.allocations.pop(uid)
        if allocation.unreadable is not None:
            self.unreadable -= {uid}
        self._count(allocation, -1)
        return allocation

    def touch(self) -> None:
        self.generation = next(_generations)

    def _count(self, allocation: Allocation, sign: int) -> None:
        used = self.host_used
        for name, value in allocation.host:
            used[name] = used.get(name, 0) + sign * value
        for use in allocation.uses:
            # A use of a card that is not registered now is counted when the card returns.
            if (position := self.positions.get(use.uuid)) is None:
                continue
            if self.in_units and self.is_stock:
                self._count_pool(self.cards[position].pool)
            else:
                load = self.loads[position]
                self.loads[position] = Load(
                    load.memory + sign * (use.memory or self.cards[position].memory),
                    load.cores + sign * use.cores,
                    load.slots + sign * use.slots,
                    load.exclusive_pods + sign * allocation.exclusive,
                    taken_slices(use.uuid, self.allocations.values()) if self.in_units else 0,
                )
        self.generation = next(_generations)

    def _count_pool(self, name: str) -> None:
        pool = {position: card for position, card in enumerate(self.cards) if card.pool == name}
        shares = spread_over(list(pool.values()), self.host_used.get(name, 0))
        for (position, card), units in zip(pool.items(), shares, strict=True):
            self.loads[position] = Load(
                card.memory * units // card.slots, card.cores * units // card.slots, units
            )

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

    def cards_refusal(self) -> Refusal | None:
        """Why no GPU pod can come here, whatever it asks for."""
        if self.facts is None:
            return Refusal(Reason.NODE_UNREGISTERED)
        if self.facts.cards_refusal is None and self.unreadable:
            allocation = self.allocations[min(self.unreadable)]
            return Reason.NODE_BOOKING_UNREADABLE.because(
                "pod {} may hold any card: {}", str(allocation.pod), allocation.unreadable
            )
        return self.facts.cards_refusal or self.flow.stuck
