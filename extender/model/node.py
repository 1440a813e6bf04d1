"""What a node offers, read once from its object."""

import msgspec

from extender.model.kube import Taint
from extender.model.refusal import Reason, Refusal

# A score for each pair of cards, by their positions on the node. Higher is better connected.
Links = tuple[tuple[int, ...], ...]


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

    @property
    def kind(self) -> tuple[object, ...]:
        """Equal for cards that only their identity tells apart."""
        return (self.model, self.memory, self.cores, self.slots, self.numa, self.mode, self.closed)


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


def closed_node(name: str, cause: object) -> NodeFacts:
    """For a node that cannot be read. It has pod slots, so that a GPU pod is told the real cause."""
    refusal = Reason.NODE_UNREADABLE.because(str(cause))
    return NodeFacts(name, {"pods": 2**31}, cards_refusal=refusal, path=None)
