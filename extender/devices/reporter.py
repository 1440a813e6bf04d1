"""One node's cards, as people and monitors are told of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Generic

from extender.devices.accounts import Accounts, CardT
from extender.model.grants import CardUse
from extender.model.node import Load
from extender.model.request import Ask, Request
from extender.model.words import counted


class Reporter(Generic[CardT]):
    """Speaks of shares of memory and cores. A kind of card replaces what would not be true of it."""

    def __init__(self, node: Accounts[CardT]) -> None:
        self.node = node

    def on_cards(self, uses: Sequence[CardUse]) -> Iterator[tuple[int, int, CardUse]]:
        """The parts of all the node's `uses`, each after its use's index and its card's position."""
        positions = self.node.positions
        return ((at, positions[use.uuid], use) for at, use in enumerate(uses) if use.uuid in positions)

    def loads(self) -> Sequence[Load]:
        """As they are shown."""
        return self.node.loads

    def card_fields(self, card: CardT, position: int) -> dict[str, Any]:
        """What the kind adds to the API's report of a card."""
        return {}

    def gauges(self) -> Counter[tuple[str, ...]] | None:
        """By a metric's name, and then its labels."""
        return None

    def excess(self, card: CardT, position: int) -> str | None:
        """What an over-booked card has."""
        load = self.node.loads[position]
        if load.memory <= card.memory and load.cores <= card.cores and load.slots <= card.slots:
            return None
        return (
            f"{load.memory} of {card.memory} MiB, {load.cores} of {card.cores} cores "
            f"and {load.slots} of {card.slots} slots"
        )

    def describe(self, card: CardT, use: CardUse) -> str:
        return f"{use.memory or card.memory} MiB and {counted(use.cores, 'core')} of card {card.index}"

    def miscount(self, uses: Sequence[CardUse]) -> str | None:
        """Why a pod with these uses takes more than they say."""
        return None

    def lack(self, card: CardT, ask: Ask, request: Request) -> list[str] | None:
        """What the container needs and the node lacks, by its nearest card. None: memory, cores or slots."""
        return None

    def smaller_asks(self, ask: Ask, request: Request) -> list[Ask] | None:
        """Those that might fit, the largest first. None: any amount that is free would."""
        return None
