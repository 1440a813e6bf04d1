"""What a node offers, read once from its object."""

import enum

import msgspec

from extender.model.grants import CardUse
from extender.model.kube import Taint
from extender.model.mig import Profile
from extender.model.refusal import Reason, Refusal
from extender.model.request import WHOLE_CARD_CORES

# A score for each pair of cards, by their positions on the node. Higher is better connected.
Links = tuple[tuple[int, ...], ...]


class Unit(enum.StrEnum):
    """What a container gets of a card that is not shared by memory and cores."""

    CARD = "card"
    INSTANCE = "instance"
    # A turn on a card, by time-slicing or MPS.
    REPLICA = "replica"


class Card(msgspec.Struct, frozen=True, gc=False):
    uuid: str
    index: int
    model: str
    memory: int
    cores: int
    slots: int
    numa: int = 0
    mode: str = ""
    # Why the card takes no new pods at all.
    closed: Reason | None = None
    # None for a shared card. A node's cards all have a unit, or none that is open does.
    unit: Unit | None = None
    # In MIG mode: the instances that can be made, smallest first.
    profiles: tuple[Profile, ...] = ()
    # On a stock node: the resource that counts the card's slots.
    pool: str = ""

    @property
    def kind(self) -> tuple[object, ...]:
        """Equal for cards that only their identity tells apart."""
        shape = (self.model, self.memory, self.cores, self.slots, self.numa, self.mode, self.closed)
        return shape if self.unit is None else (*shape, self.unit, self.profiles, self.pool)

    @property
    def whole_memory(self) -> int:
        """The MiB that a container gets by asking for all of the memory."""
        if self.pool:
            return self.memory // self.slots
        spans_card = self.profiles and self.profiles[-1].cores >= WHOLE_CARD_CORES
        return min(self.memory, self.profiles[-1].memory) if spans_card else self.memory

    @property
    def is_physical(self) -> bool:
        """False for the entry that stands for all of a stock node's fixed MIG instances of one profile."""
        return not (self.pool and "-MIG-" in self.model)

    def use_of(self, units: int) -> CardUse:
        """Of the card's pool. A replica counts as an equal part of its card."""
        return CardUse(self.pool, units * self.whole_memory, units * (self.cores // self.slots), units)


class NodeFacts(msgspec.Struct, frozen=True, gc=False):
    name: str
    # CPU in millicores, the rest in units; `pods` is the number of pod slots.
    allocatable: dict[str, int]
    cards: tuple[Card, ...] = ()
    # Why none of the cards may be booked. Pods with no GPU are not affected.
    cards_refusal: Refusal | None = None
    links: Links | None = None
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    # The value of each topology level, widest first; None unless the node has them all.
    path: tuple[str, ...] | None = ()
    # The name of the source that serves its cards.
    source: str = ""
    # The resource by which the kubelet counts them.
    count_resource: str = ""
    # What is amiss, though it closes nothing.
    warnings: tuple[str, ...] = ()


def closed_node(name: str, cause: object) -> NodeFacts:
    """For a node that cannot be read. It has pod slots, so that a GPU pod is told the real cause."""
    refusal = Reason.NODE_UNREADABLE.because(str(cause))
    return NodeFacts(name, {"pods": 2**31}, cards_refusal=refusal, path=None)
