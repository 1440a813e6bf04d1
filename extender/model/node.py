"""What a node offers, read once from its object."""

import msgspec

from extender.model.kube import Taint
from extender.model.refusal import Reason, Refusal

# A score for each pair of cards, by their positions on the node. Higher is better connected.
Links = tuple[tuple[int, ...], ...]


class Card(msgspec.Struct, frozen=True, gc=False):
    """A kind of card may add fields, which only its allocator reads."""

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
        return msgspec.structs.astuple(self)[2:]

    @property
    def booked_as(self) -> str:
        """The name that its uses bear. Cards that cannot be told apart have the same."""
        return self.uuid

    @property
    def whole_memory(self) -> int:
        """The MiB that a container gets by asking for all of the memory."""
        return self.memory

    @property
    def is_physical(self) -> bool:
        """False for an entry that stands for parts of cards which are not known."""
        return True


class Load(msgspec.Struct, frozen=True, gc=False):
    """What is booked and held on one card."""

    memory: int = 0
    cores: int = 0
    slots: int = 0
    exclusive_pods: int = 0
    # On a card that is cut into instances: a bit for each slice that is taken.
    slices: int = 0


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
    # The names of the source that serves its cards, and of the allocator that gives them out.
    source: str = ""
    allocator: str = ""
    # The resource by which the kubelet counts them.
    count_resource: str = ""
    # What is amiss, though it closes nothing.
    warnings: tuple[str, ...] = ()


def closed_node(name: str, cause: object) -> NodeFacts:
    """For a node that cannot be read. It has pod slots, so that a GPU pod is told the real cause."""
    refusal = Reason.NODE_UNREADABLE.because(str(cause))
    return NodeFacts(name, {"pods": 2**31}, cards_refusal=refusal, path=None)
