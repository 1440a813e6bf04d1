"""The nodes' accounts as arrays, so that a call does no Python work per card.

Node arrays have one entry per row of the ledger. Card arrays are `[position on the node, row]`.
"""

import copy
import itertools
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from extender.devices.allocator import Allocator
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.node_state import NodeState
from extender.ledger.twin import twin
from extender.model.kube import Taint
from extender.model.node import Card, Load, NodeFacts
from extender.model.refusal import Reason

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Integers = NDArray[np.int64]
Scores = NDArray[np.float64]
CardColumn = NDArray[np.int32]
_Element = TypeVar("_Element", bound=np.generic)

# `closure` is 0 for a card that takes pods, and otherwise tells the causes apart.
CLOSURES = {None: 0, Reason.CARD_UNHEALTHY: 1, Reason.CARD_CORDONED: 2, Reason.CARD_MIG: 3}
_REMEMBERED_ASKS = 256
_MOST = np.iinfo(np.int32).max
_NO_PRIORITY = np.iinfo(np.int64).max


class Columns:
    def __init__(self) -> None:
        self._registered: NDArray[np.int32] = np.zeros((6, 0, 0), np.int32)
        self._booked: NDArray[np.int32] = np.zeros((8, 0, 0), np.int32)
        self._host: Integers = np.zeros((1, 0), np.int64)
        self._allocatable: Integers = np.zeros((1, 0), np.int64)
        self._totals: Integers = np.zeros((11, 0), np.int64)
        self._ratios: Scores = np.zeros((2, 0), np.float64)
        self._resources = {"pods": 0}
        self._facts: dict[int, NodeFacts | None] = {}
        # By row: a hash of the kinds of its cards, and the least that one has of `whole_memory`.
        self._cards: dict[int, tuple[int, int]] = {}
        self._share_needs: dict[int, CardColumn] = {}
        self._largest: int | None = None
        # Numbers for each (model, mode), in the order first seen.
        self.models: dict[tuple[str, str], int] = {}
        # Numbers, from 1, for the sets of `PreferNoSchedule` taints that nodes have now.
        self.taint_sets: dict[tuple[Taint, ...], int] = {}
        self._taint_numbers = itertools.count(1)
        self._tainted_nodes = Counter[tuple[Taint, ...]]()
        # Numbers, from 1, for the states of cards that are not additive, in the order first seen.
        self.card_states: dict[tuple[Allocator[Any], Card, Load], int] = {}
        # For each kind of ask, how many devices a card in each of those states has for it.
        self.device_tables = LRUCache[Hashable, Integers](_REMEMBERED_ASKS)
        # Where each UUID stands in the card arrays. A card that has moved can be on two nodes for a while.
        self.places: dict[str, tuple[tuple[int, int], ...]] = {}
        self._name_views()

    def _name_views(self) -> None:
        # `numa` numbers the NUMA nodes of each node from 0.
        self.present, self.closure, self.model, self.memory, self.cores, self.numa = self._registered
        (
            self.free_memory,
            self.free_cores,
            self.free_slots,
            self.used_slots,
            self.exclusive_pods,
            # The free memory of a card that can take one more pod; 0 on any other, which no ask fits.
            self.open_memory,
            # The same, for an ask of no cores: that also needs some compute to be left.
            self.open_memory_without_cores,
            # 0 for an additive card.
            self.card_state,
        ) = self._booked
        (
            self.generation,
            # Equal for nodes whose cards are alike and equally linked; and for those also equally booked.
            self.build,
            self.state,
            self.known,
            # 0 where the cards may be booked; otherwise equal for equal refusals.
            self.gate,
            self.card_count,
            self.smallest_memory,
            self.lowest_priority,
            self.taint_set,
            self.crowding,
            # Whether the node's cards are judged by `card_state`.
            self.by_state,
        ) = self._totals
        # HAMi's node score, and the share of the node's CPU that is free.
        self.usage, self.idle_cpu = self._ratios

    def __len__(self) -> int:
        return len(self.generation)

    def copy(self) -> "Columns":
        """For a snapshot, which changes allocations and never what is registered."""
        return self.booked_as(self)

    def fork(self) -> "Columns":
        """For a fork of the ledger, which may change anything."""
        fork = twin(self)
        fork._name_views()
        return fork

    def booked_as(self, other: "Columns") -> "Columns":
        """A copy with the allocations of the other, which may be an older and smaller one."""
        made = copy.copy(self)
        made._booked = _padded(other._booked, self._booked.shape)
        made._host = _padded(other._host, self._host.shape)
        made._totals = _padded(other._totals, self._totals.shape)
        made._ratios = _padded(other._ratios, self._ratios.shape)
        made._name_views()
        return made

    def of_rows(self, rows: Rows) -> "Columns":
        """A copy of a few rows, numbered anew and without `places`, to read and not to write."""
        few = copy.copy(self)
        few._registered, few._booked = self._registered.take(rows, axis=2), self._booked.take(rows, axis=2)
        few._host, few._totals = self._host.take(rows, axis=1), self._totals.take(rows, axis=1)
        few._ratios, few._share_needs, few.places = self._ratios.take(rows, axis=1), {}, {}
        few._name_views()
        return few

    def free(self, resource: str) -> Integers:
        if resource not in self._resources:
            return np.zeros(len(self), np.int64)
        column: Integers = self._host[self._resources[resource]]
        return column

    def allocatable(self, resource: str) -> Integers:
        """Not of a copy from `of_rows`."""
        at = self._resources.get(resource)
        return np.zeros(len(self), np.int64) if at is None else np.asarray(self._allocatable[at])

    def smallest_card(self) -> int:
        """Its MiB; more than any card can have if there is none."""
        return int(self.smallest_memory.min(initial=2**31, where=self.card_count > 0))

    def largest_card(self) -> int:
        if self._largest is None:
            self._largest = int(self.memory.max(initial=0))
        return self._largest

    def share_of_memory(self, percent: int) -> CardColumn:
        if percent not in self._share_needs:
            need = np.maximum(1, self.memory.astype(np.int64) * percent // 100)
            self._share_needs[percent] = need.astype(np.int32)
        return self._share_needs[percent]

    def grow(self, rows: int, cards: int, resources: set[str]) -> None:
        for resource in sorted(resources - self._resources.keys()):
            self._resources[resource] = len(self._resources)
        rows, cards = max(rows, len(self)), max(cards, len(self.memory))
        if (rows, cards, len(self._resources)) == (len(self), len(self.memory), len(self._host)):
            return
        self._registered = _padded(self._registered, (len(self._registered), cards, rows))
        self._booked = _padded(self._booked, (len(self._booked), cards, rows))
        self._host = _padded(self._host, (len(self._resources), rows))
        self._allocatable = _padded(self._allocatable, self._host.shape)
        self._totals = _padded(self._totals, (len(self._totals), rows))
        self._ratios = _padded(self._ratios, (len(self._ratios), rows))
        self._share_needs = {}
        self._name_views()

    def write(self, row: int, node: NodeState) -> None:
        if row not in self._facts or self._facts[row] is not node.facts:
            self._write_registered(row, node)
        if node.cards:
            self._write_booked(row, node)
        self._host[:, row] = [node.free(resource) for resource in self._resources]
        refusal = node.cards_refusal()
        priorities = [each.pod.priority for each in node.allocations.values() if each.kind is Kind.BOUND]
        kinds, smallest = self._cards[row]
        self._totals[:, row] = (
            node.generation,
            kinds,
            hash((kinds, *node.loads)),
            node.facts is not None,
            0 if refusal is None else hash(refusal) | 1,
            len(node.cards),
            smallest,
            min(priorities, default=_NO_PRIORITY),
            self.taint_sets.get(_soft_taints(node.facts), 0),
            node.flow.crowding,
            bool(node.cards) and not node.allocator.is_additive,
        )
        cpu = node.facts.allocatable.get("cpu", 0) if node.facts else 0
        self._ratios[:, row] = (node_usage(node), node.free("cpu") / cpu if cpu else 0)

    def write_freed(self, origin: "Columns", going: Mapping[int, tuple[NodeState, list[Allocation]]]) -> None:
        """By row, open nodes of additive cards without some allocations. It is far quicker than `write`.

        Only the room is made right, and it errs on the high side where a card or a node is over-booked.
        """
        rows, resources = list(going), self._resources
        cards: list[tuple[int, ...]] = []
        host: list[tuple[int, ...]] = []
        for at, (node, allocations) in enumerate(going.values()):
            host.append((0, at, len(allocations)))
            for each in allocations:
                host += [(resources[name], at, value) for name, value in each.host if name in resources]
                for use in each.uses:
                    if (position := node.positions.get(use.uuid)) is not None:
                        cards.append(
                            (position, at, node.memory_of(use), use.cores, use.slots, each.exclusive)
                        )
        booked, free_host = origin._booked[:, :, rows].astype(np.int64), origin._host[:, rows]
        positions, columns, *amounts = np.array(cards, np.int64).reshape(-1, 6).T
        memory, cores, slots, exclusive = amounts
        for figures, freed in zip(booked, (memory, cores, slots, -slots, -exclusive), strict=False):
            np.add.at(figures, (positions, columns), freed)
        *places, values = np.array(host, np.int64).reshape(-1, 3).T
        np.add.at(free_host, tuple(places), values)
        booked[5] = booked[0] * ((booked[2] > 0) & (booked[4] == 0) & (origin.closure[:, rows] == 0))
        booked[6] = booked[5] * ((booked[1] > 0) | (origin.cores[:, rows] == 0))
        self._booked[:, :, rows], self._host[:, rows] = np.minimum(booked, _MOST), free_host
        self._totals[:, rows] = origin._totals[:, rows]

    def _write_registered(self, row: int, node: NodeState) -> None:
        old = self._facts.get(row)
        for card in old.cards if old else ():
            if others := tuple(place for place in self.places.pop(card.uuid, ()) if place[1] != row):
                self.places[card.uuid] = others
        self._facts[row] = node.facts
        allocatable = node.facts.allocatable if node.facts else {}
        self._allocatable[:, row] = [allocatable.get(resource, 0) for resource in self._resources]
        self._count_taints(_soft_taints(old), _soft_taints(node.facts))
        kinds = hash((node.facts and node.facts.links, *(card.kind for card in node.cards)))
        self._cards[row] = kinds, min([card.whole_memory for card in node.cards], default=0)
        self._share_needs, self._largest = {}, None
        self._registered[:, :, row] = 0
        self._booked[:, :, row] = 0
        numa_numbers: dict[int, int] = {}
        for position, card in enumerate(node.cards):
            numa = numa_numbers.setdefault(card.numa, len(numa_numbers))
            self.places[card.uuid] = (*self.places.get(card.uuid, ()), (position, row))
            model = self.models.setdefault((card.model, card.mode), len(self.models))
            closure = CLOSURES[card.closed]
            self._registered[:, position, row] = (1, closure, model, card.memory, card.cores, numa)

    def _count_taints(self, gone: tuple[Taint, ...], come: tuple[Taint, ...]) -> None:
        """An autoscaler's taints hold the time, so each set is forgotten with its last node."""
        if come:
            self._tainted_nodes[come] += 1
            self.taint_sets.setdefault(come, next(self._taint_numbers))
        if gone:
            self._tainted_nodes[gone] -= 1
            if not self._tainted_nodes[gone]:
                del self._tainted_nodes[gone], self.taint_sets[gone]

    def _write_booked(self, row: int, node: NodeState) -> None:
        figures = []
        for card, load in zip(node.cards, node.loads, strict=True):
            memory = card.memory - load.memory if card.memory > load.memory else 0
            cores = card.cores - load.cores if card.cores > load.cores else 0
            slots = card.slots - load.slots if card.slots > load.slots else 0
            open_memory = memory if slots and card.closed is None and not load.exclusive_pods else 0
            with_compute = open_memory if cores or not card.cores else 0
            figures.append((memory, cores, slots, load.slots, load.exclusive_pods, open_memory, with_compute))
        self._booked[:-1, : len(figures), row].T[:] = figures
        if not node.allocator.is_additive:
            for position, (card, load) in enumerate(zip(node.cards, node.loads, strict=True)):
                alike = msgspec.structs.replace(card, uuid="", index=0, numa=0)
                state = (node.allocator, alike, node.allocator.deciding_load(load))
                self.card_state[position, row] = self.card_states.setdefault(state, len(self.card_states) + 1)


def _soft_taints(facts: NodeFacts | None) -> tuple[Taint, ...]:
    if facts is None or not facts.taints:
        return ()
    return tuple([taint for taint in facts.taints if taint.effect == "PreferNoSchedule"])


def node_usage(node: NodeState) -> float:
    """HAMi's node score, from 0 to 30: how much of the cards' slots, cores and memory is booked."""
    slots = cores = memory = used_slots = used_cores = used_memory = 0
    for card, load in zip(node.cards, node.loads, strict=True):
        slots, cores, memory = slots + card.slots, cores + card.cores, memory + card.memory
        used_slots, used_cores, used_memory = (
            used_slots + load.slots,
            used_cores + load.cores,
            used_memory + load.memory,
        )
    return 10 * (
        (used_slots / slots if slots else 0)
        + (used_cores / cores if cores else 0)
        + (used_memory / memory if memory else 0)
    )


def _padded(array: NDArray[_Element], shape: tuple[int, ...]) -> NDArray[_Element]:
    if array.shape == shape:
        return array.copy()
    larger = np.zeros(shape, array.dtype)
    larger[tuple(slice(size) for size in array.shape)] = array
    return larger
