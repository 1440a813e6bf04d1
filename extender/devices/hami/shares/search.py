"""The ways to give all of a pod's containers their cards on one node, in the card policy's order."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from extender.devices.accounts import Accounts, CardT
from extender.devices.allocator import Search, ask_refusal
from extender.devices.hami.shares.packing_bound import PackingBound
from extender.devices.hami.shares.rule import card_refusal, copies_on_card, rivals
from extender.model.grants import CardUse, Grant, Grants
from extender.model.node import Card, Links, Load
from extender.model.refusal import Reason
from extender.model.request import Ask, ContainerRole, Request, Weights

# Bounds the search for pods with many containers. Past it the node is refused, never over-booked.
_MOST_STEPS = 2000
_CUT_SHORT = Reason.TOO_FEW_PASSED.because("the search for cards for all of its containers was cut short")

# For each ask so far, the positions of its cards.
Picks = tuple[tuple[int, ...], ...]
# Beyond this many subsets, the best-linked cards are gathered one at a time.
_MOST_SUBSETS = 2000


class CardSearch(Search):
    """Yields the policy's first choice, then the others. Swapping alike cards is no new choice."""

    def __init__(self, node: Accounts[Card], request: Request) -> None:
        self._node = node
        self._request = request
        self._steps = 0
        self._is_hopeless = False
        self._bound: PackingBound | None = None

    @property
    def steps(self) -> int:
        return self._steps + (self._bound.tries if self._bound else 0)

    def __iter__(self) -> Iterator[Grants]:
        return (grants_for(self._node, self._request, picks) for picks in self._extend(()))

    def _extend(self, picks: Picks) -> Iterator[Picks]:
        node, request = self._node, self._request
        ask = request.asks[len(picks)]
        loads = loads_beside(node, request, picks)
        passing = [
            position
            for position, (card, load) in enumerate(zip(node.cards, loads, strict=True))
            if card_refusal(card, load, ask, request) is None
        ]
        pools = self._pools(loads, passing, ask, picks)
        if not pools and self.dead_end is None:
            self.dead_end = ask_refusal(node, loads, ask, request)
            self._is_hopeless = bool(picks) and (self._lacks_room() or self._leads_nowhere((), node.loads))
        is_checked = False
        for pool in pools:
            for chosen in self._subsets(pool, ask.count, picks):
                if self._is_hopeless:
                    return
                # Until a choice has failed, going on is quicker than looking ahead.
                if self.dead_end is not None and not is_checked and self._leads_nowhere(picks, loads):
                    return
                is_checked = self.dead_end is not None
                if self._steps >= _MOST_STEPS:
                    self.dead_end = _CUT_SHORT
                    return
                self._steps += 1
                if len(picks) + 1 == len(request.asks):
                    yield (*picks, chosen)
                else:
                    yield from self._extend((*picks, chosen))

    def _leads_nowhere(self, picks: Picks, loads: Sequence[Load]) -> bool:
        self._bound = self._bound or PackingBound(self._node, self._request)
        return self._bound.rules_out(len(picks), loads)

    def _lacks_room(self) -> bool:
        """Spares trying every order of containers that are too many in any order."""
        node, request = self._node, self._request
        for size, asks in rivals(request).items():
            most = 1 if request.card_policy.exclusive else len(asks)
            room = sum(
                min(most, copies_on_card(card, load, size.memory.on(card.memory), size.cores))
                for card, load in zip(node.cards, node.loads, strict=True)
                if card_refusal(card, load, size, request) is None
            )
            if room < sum(ask.count for ask in asks):
                return True
        return False

    def _pools(self, loads: Sequence[Load], passing: list[int], ask: Ask, picks: Picks) -> list[list[int]]:
        """The sets of cards from which a container may draw, each in order of preference."""
        node, request = self._node, self._request
        pools = [preferred_order(node, loads, passing, ask, request)]
        if request.numa_bind:
            by_numa: dict[int, list[int]] = {}
            for position in pools[0]:
                by_numa.setdefault(node.cards[position].numa, []).append(position)
            pools = list(by_numa.values())
        pools = [pool for pool in pools if len(pool) >= ask.count]
        if request.card_policy.by_links and node.facts is not None and node.facts.links is not None:
            pools = [best_linked_first(pool, ask.count, node.facts.links) for pool in pools]
        if ask.role is ContainerRole.INIT and picks:
            # On a card that the pod has anyway, an init container may cost nothing more.
            taken = {position for chosen in picks for position in chosen}
            pools = [sorted(pool, key=lambda position: position not in taken) for pool in pools]
        return pools

    def _subsets(self, pool: list[int], count: int, picks: Picks) -> Iterator[tuple[int, ...]]:
        first = tuple(pool[:count])
        yield first
        alike: dict[Hashable, list[int]] = {}
        for position in pool:
            mine = tuple(position in chosen for chosen in picks)
            likeness = (self._node.cards[position].kind, self._node.loads[position], mine)
            alike.setdefault(likeness, []).append(position)
        for chosen in _draws(list(alike.values()), count):
            if set(chosen) != set(first):
                yield chosen


def _draws(piles: list[list[int]], count: int) -> Iterator[tuple[int, ...]]:
    """Every way to take `count` items from the tops of the piles."""
    if count == 0:
        yield ()
        return
    spare = sum(map(len, piles[1:]))
    for taken in range(min(count, len(piles[0])), max(0, count - spare) - 1, -1):
        for rest in _draws(piles[1:], count - taken):
            yield (*piles[0][:taken], *rest)


def loads_beside(node: Accounts[Card], request: Request, picks: Picks) -> Sequence[Load]:
    """The cards' loads as the next container meets them: with the pod's others that run at its time."""
    if not picks:
        return node.loads
    ask = request.asks[len(picks)]
    loads = node.loads.copy()
    for other, chosen in zip(request.asks, picks, strict=False):
        if ask.role is not ContainerRole.INIT or (
            other.role is ContainerRole.SIDECAR and other.position < ask.position
        ):
            for position in chosen:
                load, memory = loads[position], other.memory.on(node.cards[position].memory)
                loads[position] = Load(
                    load.memory + memory, load.cores + other.cores, load.slots + 1, load.exclusive_pods
                )
    return loads


def grants_for(node: Accounts[Card], request: Request, picks: Picks) -> Grants:
    cards = node.cards
    grants = [
        Grant(
            ask.position,
            ask.role,
            tuple([CardUse(cards[at].uuid, ask.memory.on(cards[at].memory), ask.cores) for at in chosen]),
        )
        for ask, chosen in zip(request.asks, picks, strict=True)
    ]
    return tuple(grants if len(grants) == 1 else sorted(grants, key=lambda grant: grant.position))


def picks_for(node: Accounts[Card], request: Request, uuids: Sequence[Sequence[str]]) -> Picks | None:
    """The positions of cards named per container, in the pod's order. None if they cannot be its cards."""
    in_order = sorted(ask.position for ask in request.asks)
    if len(uuids) != len(in_order):
        return None
    by_position = dict(zip(in_order, uuids, strict=True))
    picks = []
    for ask in request.asks:
        named = by_position[ask.position]
        if len(named) != ask.count or len(node.positions.keys() & named) != ask.count:
            return None
        picks.append(tuple(node.positions[uuid] for uuid in named))
    return tuple(picks)


def card_score(card: Card, load: Load, ask: Ask, weights: Weights) -> float:
    """How full the card would be. It sees the MiB that would be booked, never a percentage."""
    return 10 * (
        weights.slot * (load.slots + 1) / card.slots
        + (weights.core * (load.cores + ask.cores) / card.cores if card.cores else 0)
        + weights.memory * (load.memory + ask.memory.on(card.memory)) / card.memory
    )


def preferred_order(
    node: Accounts[CardT], loads: Sequence[Load], passing: list[int], ask: Ask, request: Request
) -> list[int]:
    """The positions of the `passing` cards, best first."""
    if len(passing) == 1:
        return passing
    policy, cards = request.card_policy, node.cards
    # The first of binpack and spread decides, since the second sees only equal scores.
    by_score = next((key for key in policy.sort_keys if key != "numa"), None)
    sign = {"binpack": -1, "spread": 1, None: 0}[by_score]
    numa_first = request.numa_bind or policy.sort_keys[0] == "numa"
    numa_sign = 1 if request.numa_bind and by_score == "binpack" and not policy.is_list else -1
    by_numa = not policy.is_list or "numa" in policy.sort_keys

    def key(position: int) -> tuple[float, ...]:
        card = cards[position]
        return (
            numa_sign * card.numa if numa_first else 0,
            sign * card_score(card, loads[position], ask, request.weights),
            -card.numa if by_numa else 0,
            -position if policy.is_list else position,
        )

    return sorted(passing, key=key)


def best_linked_first(ordered: list[int], count: int, links: Links) -> list[int]:
    """The `topology-aware` policy. A lone card is the worst linked, which keeps good links for others."""
    if count == 1:
        return sorted(ordered, key=lambda one: sum(links[one][other] for other in ordered))

    def strength(subset: Sequence[int]) -> int:
        return sum(links[one][other] for one, other in combinations(subset, 2))

    best: Sequence[int]
    if math.comb(len(ordered), count) <= _MOST_SUBSETS:
        subsets, pairs = _subsets_of(len(ordered), count)
        among = np.array([links[one][other] for one in ordered for other in ordered], np.float64)
        best = [ordered[at] for at in subsets[among.take(pairs).sum(axis=0).argmax()]]
    else:
        best = max((_gathered(seed, ordered, count, links) for seed in ordered), key=strength)
    return [*best, *(position for position in ordered if position not in best)]


@lru_cache(maxsize=64)
def _subsets_of(size: int, count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Every subset, and in its column the places of its pairs in a flat table of `size` by `size`."""
    subsets = np.array(list(combinations(range(size), count)), np.intp)
    one, other = np.triu_indices(count, 1)
    return subsets, np.ascontiguousarray((subsets[:, one] * size + subsets[:, other]).T)


def _gathered(seed: int, ordered: list[int], count: int, links: Links) -> list[int]:
    subset = [seed]
    pull = {position: links[seed][position] for position in ordered if position != seed}
    while len(subset) < count:
        subset.append(max(pull, key=pull.__getitem__))
        del pull[subset[-1]]
        for position in pull:
            pull[position] += links[subset[-1]][position]
    return subset
