"""Gives out devices by count. A pool is the cards behind one resource, with a slot for each device.

A use names only its pool, and the cards' loads follow from how much of the pool is taken.
"""

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from extender.devices.accounts import Accounts
from extender.devices.allocator import Allocator, Names, Search, devices_for
from extender.devices.reporter import Reporter
from extender.model.grants import CardUse, Grant, Grants
from extender.model.node import Card, Load
from extender.model.refusal import Reason
from extender.model.request import (
    WHOLE_CARD_CORES,
    Amounts,
    Ask,
    ContainerRole,
    MemoryShare,
    Request,
)
from extender.model.settings import NVIDIA_GPU
from extender.model.words import counted


class Unit(enum.StrEnum):
    """What a pool's devices are."""

    CARD = "card"
    INSTANCE = "instance"
    # A turn on a card, by time-slicing or MPS.
    REPLICA = "replica"


_NOUNS = {Unit.CARD: "whole card", Unit.INSTANCE: "fixed MIG instance", Unit.REPLICA: "replica"}


class PoolCard(Card, frozen=True):
    offered_as: str = ""
    unit: Unit = Unit.CARD

    @property
    def booked_as(self) -> str:
        return self.offered_as

    @property
    def whole_memory(self) -> int:
        return self.memory // self.slots

    @property
    def is_physical(self) -> bool:
        return "-MIG-" not in self.model

    def use_of(self, devices: int) -> CardUse:
        """A replica counts as an equal part of its card."""
        return CardUse(
            self.offered_as, devices * self.whole_memory, devices * (self.cores // self.slots), devices
        )


class _Reporter(Reporter[PoolCard]):
    def on_cards(self, uses: Sequence[CardUse]) -> Iterator[tuple[int, int, CardUse]]:
        """The pods are dealt to the cards in order, as nobody knows which they have."""
        node = self.node
        places: dict[str, list[int]] = {card.offered_as: [] for card in node.cards}
        for position, card in enumerate(node.cards):
            places[card.offered_as] += [position] * node.loads[position].slots
        for at, first, use in super().on_cards(uses):
            # A reservation overlaps its victims, so there may be too few.
            taken = Counter(places[use.uuid][: use.slots] or [first])
            del places[use.uuid][: use.slots]
            yield from ((at, position, node.cards[position].use_of(n)) for position, n in taken.items())

    def card_fields(self, card: PoolCard, position: int) -> dict[str, Any]:
        return {"unit": card.unit, "resource": card.offered_as}

    def gauges(self) -> Counter[tuple[str, ...]]:
        gauges = Counter[tuple[str, ...]]()
        for card, load in zip(self.node.cards, self.node.loads, strict=True):
            gauges["stock_devices", card.offered_as, card.unit.value, "booked"] += load.slots
            gauges["stock_devices", card.offered_as, card.unit.value, "free"] += card.slots - load.slots
        return gauges

    def describe(self, card: PoolCard, use: CardUse) -> str:
        return f"{counted(use.slots, _NOUNS[card.unit])} ({card.offered_as}), chosen by the kubelet"

    def lack(self, card: PoolCard, ask: Ask, request: Request) -> list[str]:
        free, needed = devices_for(self.node, ask, request), counted(ask.count, _NOUNS[card.unit])
        return [f"needs {needed}; {self.node.name} has {free} free"] if free < ask.count else []

    def smaller_asks(self, ask: Ask, request: Request) -> list[Ask]:
        return []


class _OnlyWay(Search):
    def __init__(self, grants: Grants) -> None:
        self._grants = grants

    def __iter__(self) -> Iterator[Grants]:
        yield self._grants


class Pools(Allocator[PoolCard]):
    name = "pools"
    reporter = _Reporter

    def count(self, node: Accounts[PoolCard], uses: Sequence[CardUse], exclusive: bool, sign: int) -> None:
        """Spreads each pool's devices evenly over its cards, as the plugin gives replicas out."""
        for use in uses:
            left = node.host_used.get(use.uuid, 0)
            pool = [at for at, card in enumerate(node.cards) if card.offered_as == use.uuid]
            for done, at in enumerate(sorted(pool, key=lambda at: (node.cards[at].slots, -at))):
                card = node.cards[at]
                taken = min(card.slots, left // (len(pool) - done))
                left -= taken
                node.loads[at] = Load(
                    card.memory * taken // card.slots, card.cores * taken // card.slots, taken
                )

    def implied_grants(self, node: Accounts[PoolCard], host: Amounts) -> Grants:
        """As kube-scheduler counts them: the most that the pod needs at one time, for all of its life."""
        uses = [node.cards[node.positions[name]].use_of(n) for name, n in host if name in node.positions]
        return (Grant(0, ContainerRole.APP, tuple(uses)),) if uses else ()

    @staticmethod
    def card_refusal(card: PoolCard, load: Load, ask: Ask, request: Request) -> Reason | None:
        if card.closed is not None:
            return card.closed
        named = request.card_filter
        if card.offered_as != (ask.resource or NVIDIA_GPU) or (
            named and not named.accepts_kind(card.model, card.mode)
        ):
            return Reason.CARD_TYPE
        if named is not None and (named.use_uuids or named.avoid_uuids):
            return Reason.CARD_NOT_CHOOSABLE
        if request.numa_bind and ask.count > 1:
            return Reason.CARD_NOT_CHOOSABLE
        if not ask.count_only and (ask.memory != MemoryShare(100) or 0 < ask.cores < WHOLE_CARD_CORES):
            return Reason.CARD_NOT_SHARED
        if card.unit is not Unit.CARD and not ask.count_only:
            return Reason.CARD_NOT_WHOLE
        if card.unit is Unit.REPLICA and (ask.count > 1 or request.card_policy.exclusive):
            return Reason.CARD_NOT_WHOLE
        return Reason.CARD_TAKEN if load.slots >= card.slots else None

    def free_devices(self, card: PoolCard, load: Load, ask: Ask) -> int:
        return card.slots - load.slots

    def search(self, node: Accounts[PoolCard], request: Request) -> Search:
        return _OnlyWay(self.implied_grants(node, request.host))

    def named_grants(self, node: Accounts[PoolCard], request: Request, names: Names) -> Grants:
        return self.implied_grants(node, request.host)
