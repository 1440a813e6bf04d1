"""Which of the cards that fit a container it should get."""

import math
from collections.abc import Sequence
from itertools import combinations

from extender.ledger.node_state import Load, NodeState
from extender.model.node import Card, Links
from extender.model.request import Ask, Request, Weights

# Beyond this many subsets, the best-linked cards are gathered one at a time.
_MOST_SUBSETS = 2000


def card_score(card: Card, load: Load, ask: Ask, weights: Weights) -> float:
    """How full the card would be. It sees the MiB that would be booked, never a percentage."""
    return 10 * (
        weights.slot * (load.slots + 1) / card.slots
        + (weights.core * (load.cores + ask.cores) / card.cores if card.cores else 0)
        + weights.memory * (load.memory + ask.memory.on(card.memory)) / card.memory
    )


def preferred_order(
    node: NodeState, loads: Sequence[Load], passing: list[int], ask: Ask, request: Request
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
        best = max(combinations(ordered, count), key=strength)
    else:
        best = max((_gathered(seed, ordered, count, links) for seed in ordered), key=strength)
    return [*best, *(position for position in ordered if position not in best)]


def _gathered(seed: int, ordered: list[int], count: int, links: Links) -> list[int]:
    subset = [seed]
    pull = {position: links[seed][position] for position in ordered if position != seed}
    while len(subset) < count:
        subset.append(max(pull, key=pull.__getitem__))
        del pull[subset[-1]]
        for position in pull:
            pull[position] += links[subset[-1]][position]
    return subset
