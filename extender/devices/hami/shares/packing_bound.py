"""Tells a search early that the containers which are left cannot all be placed."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from extender.devices.accounts import Accounts
from extender.devices.hami.shares.rule import card_refusal
from extender.model.node import Card, Load
from extender.model.request import ContainerRole, Request

# Tries for one pod on one node. Past them nothing more is ruled out.
_MOST_TRIES = 1000


class _Container(NamedTuple):
    # MiB on the smallest card that it may have.
    least_memory: int
    cards: int
    cores: int
    # By kind of card: its MiB there, or 0 if it may not have that card.
    memory: tuple[int, ...]


# What is free of a card's MiB, cores and slots; its kind; and its NUMA node if that matters.
_Room = tuple[int, int, int, int, int]


class PackingBound:
    """Packs the largest containers first, on bare numbers, where the search must keep the pod's order.

    It leaves out init containers and what depends on the order, so only its "no" can be trusted.
    """

    def __init__(self, node: Accounts[Card], request: Request) -> None:
        self._node, self._request, self.tries = node, request, 0
        lasting = [ask for ask in request.asks if ask.role is not ContainerRole.INIT]
        needs = [
            tuple(
                0 if card_refusal(card, load, ask, request) else ask.memory.on(card.memory) for ask in lasting
            )
            for card, load in zip(node.cards, node.loads, strict=True)
        ]
        kinds = list(dict.fromkeys(filter(any, needs)))
        self._kinds = {at: kinds.index(each) for at, each in enumerate(needs) if any(each)}
        self._containers = [
            _Container(min(filter(None, memory), default=1), ask.count, ask.cores, memory)
            for at, ask in enumerate(lasting)
            for memory in [tuple(kind[at] for kind in kinds)]
        ]
        self._known: dict[tuple[tuple[_Container, ...], tuple[_Room, ...]], bool] = {}

    def rules_out(self, placed: int, loads: Sequence[Load]) -> bool:
        """The first containers are `placed`, and the `loads` count them."""
        rooms, request = [], self._request
        for at, kind in self._kinds.items():
            card, load = self._node.cards[at], loads[at]
            slots = int(not load.slots) if request.card_policy.exclusive else card.slots - load.slots
            cores, numa = max(0, card.cores - load.cores), card.numa if request.numa_bind else 0
            rooms.append((card.memory - load.memory, cores, slots, kind, numa))
        return not self._may_pack(tuple(sorted(self._containers[placed:], reverse=True)), rooms)

    def _may_pack(self, containers: tuple[_Container, ...], rooms: list[_Room]) -> bool:
        if not containers or self.tries >= _MOST_TRIES:
            return True
        self.tries += 1
        smallest = containers[-1].least_memory
        key = containers, tuple(sorted([room for room in rooms if room[0] >= smallest and room[2] > 0]))
        if (known := self._known.get(key)) is None:
            known = self._known[key] = _adds_up(*key) and self._may_start(*key)
        return known

    def _may_start(self, containers: tuple[_Container, ...], rooms: tuple[_Room, ...]) -> bool:
        """Tries each place for the largest, the tightest first."""
        _, cards, cores, memory = containers[0]
        by_numa: dict[int, list[_Room]] = {}
        for room in rooms:
            if 0 < memory[room[3]] <= room[0] and cores <= room[1]:
                by_numa.setdefault(room[4], []).append(room)
        for chosen in (each for pool in by_numa.values() for each in combinations(pool, cards)):
            left = list(rooms)
            for room in chosen:
                left.remove(room)
                left.append((room[0] - memory[room[3]], room[1] - cores, room[2] - 1, room[3], room[4]))
            if self._may_pack(containers[1:], left):
                return True
        return False


def _adds_up(containers: tuple[_Container, ...], rooms: tuple[_Room, ...]) -> bool:
    """Each container and the larger ones need enough places and MiB, on cards with room for one of them."""
    places = memory = 0
    for count, (size, cards, _, _) in enumerate(containers, start=1):
        places, memory = places + cards, memory + cards * size
        free_places = free_memory = 0
        for free, _, slots, _, _ in rooms:
            if free >= size:
                free_places, free_memory = free_places + min(free // size, slots, count), free_memory + free
        if free_places < places or free_memory < memory:
            return False
    return True
