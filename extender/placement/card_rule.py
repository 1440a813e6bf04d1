"""Whether one card can take one container."""

from collections import Counter
from collections.abc import Sequence

from extender.ledger.node_state import Load
from extender.model.node import Card
from extender.model.refusal import Reason, Refusal
from extender.model.request import WHOLE_CARD_CORES, Ask, Request


def card_refusal(card: Card, load: Load, ask: Ask, request: Request) -> Reason | None:
    """The first rule that the card fails, in HAMi's order."""
    if card.closed is not None:
        return card.closed
    if request.card_filter is not None:
        if not request.card_filter.accepts_kind(card.model, card.mode):
            return Reason.CARD_TYPE
        if not request.card_filter.accepts_uuid(card.uuid):
            return Reason.CARD_UUID
    if load.slots >= card.slots:
        return Reason.CARD_SLOTS
    if load.exclusive_pods or (load.slots and request.card_policy.exclusive):
        return Reason.CARD_EXCLUSIVE
    if load.memory + ask.memory.on(card.memory) > card.memory:
        return Reason.CARD_MEMORY
    if not ask.cores:
        # No cores means no compute limit, which a card whose compute is all promised cannot give.
        return Reason.CARD_COMPUTE if load.cores >= card.cores > 0 else None
    if load.cores + ask.cores > card.cores:
        return Reason.CARD_CORES
    if load.slots and ask.cores == card.cores == WHOLE_CARD_CORES:
        return Reason.CARD_EXCLUSIVE
    return None


def ask_refusal(cards: Sequence[Card], loads: Sequence[Load], ask: Ask, request: Request) -> Refusal | None:
    """Why too few of the cards can take the container; None if enough can."""
    reasons = [card_refusal(card, load, ask, request) for card, load in zip(cards, loads, strict=True)]
    passed = usable = reasons.count(None)
    if request.numa_bind and passed:
        by_numa = Counter(card.numa for card, reason in zip(cards, reasons, strict=True) if reason is None)
        usable = max(by_numa.values())
    if usable >= ask.count:
        return None
    counts = Counter(reason for reason in reasons if reason is not None)
    counts.update({Reason.CARD_NUMA: passed - usable, Reason.TOO_FEW_PASSED: usable})
    return Refusal.of_cards(counts, len(cards))
