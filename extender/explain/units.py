"""MIG instances and a stock node's devices, in reports and in plain words."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from extender.explain.wording import counted, listed
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.node_state import NodeState
from extender.model.grants import CardUse
from extender.model.mig import Profile
from extender.model.node import Card, Unit
from extender.model.request import Ask, FixedMemory, Request
from extender.placement.card_rule import card_refusal
from extender.placement.units.rule import free_units, profile_for

_NOUNS = {Unit.CARD: "whole card", Unit.INSTANCE: "fixed MIG instance", Unit.REPLICA: "replica"}


def uses_by_card(node: NodeState) -> Iterator[tuple[str, Allocation, CardUse]]:
    """With the card's UUID. A stock node's pods are dealt to its cards, as nobody knows which they have."""
    if not node.is_stock:
        yield from (
            (use.uuid, allocation, use) for allocation in node.allocations.values() for use in allocation.uses
        )
        return
    places: dict[str, list[Card]] = {card.pool: [] for card in node.cards}
    for card, load in zip(node.cards, node.loads, strict=True):
        places[card.pool] += [card] * load.slots
    for allocation in sorted(
        node.allocations.values(), key=lambda allocation: allocation.kind is not Kind.BOUND
    ):
        for use in allocation.uses:
            if (free := places.get(use.uuid)) is not None:
                # A reservation overlaps its victims, so there may be too few.
                taken = free[: use.slots] or [node.cards[node.positions[use.uuid]]]
                del free[: use.slots]
                yield from (
                    (card.uuid, allocation, card.use_of(units)) for card, units in Counter(taken).items()
                )


def describe_units(node: NodeState, use: CardUse) -> str:
    """For a use of a card that the node has."""
    card = node.cards[node.positions[use.uuid]]
    if card.unit is not None and card.pool:
        return f"{counted(use.slots, _NOUNS[card.unit])} ({card.pool}), chosen by the kubelet"
    places = (f"{each.profile} at slice {each.start}" for each in use.instances)
    return f"{listed(places) or 'an instance in an unknown place'} of card {card.index}"


def describe_lack(node: NodeState, request: Request, ask: Ask, position: int) -> list[str]:
    """What the container needs and the node lacks, judged by its nearest card."""
    card = node.cards[position]
    free = _free(node, ask, request)
    if free >= ask.count or card.unit is None:
        return []
    if card.pool:
        return [f"needs {counted(ask.count, _NOUNS[card.unit])}; {node.name} has {free} free"]
    if isinstance(profile := profile_for(card, ask), Profile):
        return [f"needs {counted(ask.count, f'{profile.name} instance')}; {node.name} has room for {free}"]
    largest = card.profiles[-1]
    return [
        f"needs {ask.memory.on(card.memory)} MiB and {counted(ask.cores, 'core')}; the largest MIG profile "
        f"on {node.name} is {largest.name}, with {largest.memory} MiB and {largest.cores}"
    ]


def smaller_units(node: NodeState, ask: Ask, request: Request) -> list[Ask]:
    """Smaller instances, the largest first, or else fewer units."""
    profiles = {profile for card in node.cards for profile in card.profiles}
    smaller = [
        replace(ask, memory=FixedMemory(each.memory), cores=min(ask.cores, each.cores))
        for each in sorted(profiles, key=lambda each: (-each.memory, -each.cores))
        if each.memory < ask.memory.on(node.cards[0].memory)
    ]
    free = _free(node, ask, request)
    return [*smaller, replace(ask, count=free)] if 0 < free < ask.count else smaller


def _free(node: NodeState, ask: Ask, request: Request) -> int:
    cards = zip(node.cards, node.loads, strict=True)
    return sum(
        free_units(card, load, ask) for card, load in cards if not card_refusal(card, load, ask, request)
    )
