"""What an allocator knows of a node. The ledger's `NodeState` has it all."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol, TypeVar

from extender.model.grants import CardUse
from extender.model.node import Card, Load, NodeFacts

if TYPE_CHECKING:
    from extender.devices.allocator import Allocator

CardT = TypeVar("CardT", bound=Card)


class Accounts(Protocol[CardT]):
    name: str
    facts: NodeFacts | None
    allocator: "Allocator[CardT]"
    cards: tuple[CardT, ...]
    loads: list[Load]
    # Of the cards, by each name under which they are booked.
    positions: dict[str, int]
    host_used: dict[str, int]

    def uses(self) -> Iterator[CardUse]:
        """Of all pods, held ones included."""

    def takings(self) -> Iterator[tuple[tuple[CardUse, ...], int | None]]:
        """The same by pod, with the turn of each promise: a hold of which kube-scheduler knows nothing."""
