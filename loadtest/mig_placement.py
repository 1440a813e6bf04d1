"""`make mig-placement`: our MIG placement rule, beside HAMi's and beside the best that foresight allows.

Seeded requests arrive at one node of A100s, and some instances end meanwhile. The figure is how many
instances are placed before the first request that finds no room.
"""

import random
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import orjson

from dev.fleet import A100, mig_card, mig_node
from extender.devices.reading import read_node
from extender.ledger.allocation import Kind, granted_allocation
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.pod import PodFacts
from extender.model.refusal import Refusal
from extender.model.request import Ask, FixedMemory, Request
from extender.model.settings import Settings
from extender.placement.fit import fit

SEEDS = 300
# How often each of the A100's profiles is asked for.
_MIX = (50, 25, 20, 5)
_MOST_REQUESTS = 200
# The cards of the node, and the chance that an instance ends before each request.
SCENARIOS = ((1, 0.0), (2, 0.0), (8, 0.0), (1, 0.5), (8, 0.5))
# The search has too many states to try on any other.
_SEARCHED = ((1, 0.0), (2, 0.0), (1, 0.5))


class Step(NamedTuple):
    # The number of an earlier request whose instance ends first.
    ending: int | None
    profile: str


class Placed(NamedTuple):
    request: int
    profile: str
    slices: int


Cards = tuple[frozenset[Placed], ...]


def sequence(seed: int, churn: float) -> list[Step]:
    chance, live, steps = random.Random(seed), list[int](), []
    for number in range(_MOST_REQUESTS):
        ending = live.pop(chance.randrange(len(live))) if live and chance.random() < churn else None
        steps.append(Step(ending, chance.choices(list(A100), _MIX)[0]))
        live.append(number)
    return steps


def by_our_rule(steps: list[Step], cards: int) -> int:
    described = kube.decode(orjson.dumps(mig_node("n", *[mig_card()] * cards)), kube.Node)
    node = NodeState("n", read_node(described, Settings()))
    for number, (ending, profile) in enumerate(steps):
        if ending is not None:
            node.remove(str(ending))
        request = Request((Ask(1, FixedMemory(A100[profile][0])),))
        if isinstance(grants := fit(node, request), Refusal):
            return number
        node.add(granted_allocation(PodFacts(str(number), "", ""), "n", Kind.BOUND, request, grants))
    return len(steps)


def by_hamis_rule(steps: list[Step], cards: int, *, binpack: bool) -> int:
    """The first card in the policy's order that has a place: the highest for 1g and 3g, else the lowest."""

    def fullness(card: frozenset[Placed]) -> float:
        return sum(1 / 7 + A100[each.profile][1] / 100 + A100[each.profile][0] / 40960 for each in card)

    state: Cards = (frozenset(),) * cards
    for number, step in enumerate(steps):
        state = tuple(sorted(_without(state, step.ending), key=fullness, reverse=binpack))
        if (state := next(_placements(state, number, step.profile), ())) == ():
            return number
    return len(steps)


def by_exhaustive_search(steps: list[Step], cards: int) -> int:
    """It tries every placement, and so in effect knows the requests to come."""
    # No rule gets past the request at which the instances need more slices than there are.
    sizes = [A100[step.profile][2] for step in steps]
    needed = accumulate(
        size - (0 if step.ending is None else sizes[step.ending])
        for size, step in zip(sizes, steps, strict=True)
    )
    steps = steps[: next((at for at, slices in enumerate(needed) if slices > 8 * cards), len(steps))]
    ends = {step.ending for step in steps}
    states: list[Cards] = [(frozenset(),) * cards]
    for number, step in enumerate(steps):
        following = (
            each
            for state in states
            for each in _placements(_without(state, step.ending), number, step.profile)
        )
        distinct = {tuple(sorted(_future_of(card, ends) for card in each)): each for each in following}
        if not (states := list(distinct.values())):
            return number
    return len(steps)


def _future_of(card: frozenset[Placed], ends: set[int | None]) -> tuple[int, ...]:
    """Only which slices are taken, and which will come free when, can matter later."""
    ending = sorted(each.request << 8 | each.slices for each in card if each.request in ends)
    return sum(each.slices for each in card), *ending


def _without(state: Cards, request: int | None) -> Cards:
    return tuple(frozenset(each for each in card if each.request != request) for card in state)


def _placements(state: Cards, request: int, profile: str) -> Iterator[Cards]:
    _, _, size, starts = A100[profile]
    for at, card in enumerate(state):
        taken = sum(each.slices for each in card)
        for start in sorted(starts, reverse=profile[0] in "13"):
            if not (slices := (2**size - 1) << start) & taken:
                yield (*state[:at], card | {Placed(request, profile, slices)}, *state[at + 1 :])


RULES: dict[str, Callable[[list[Step], int], int]] = {
    "HAMi, `spread`": partial(by_hamis_rule, binpack=False),
    "HAMi, `binpack`": partial(by_hamis_rule, binpack=True),
    "cardledger": by_our_rule,
    "Exhaustive search": by_exhaustive_search,
}


def main() -> None:
    print(f"| Cards | Chance of an end | {' | '.join(RULES)} |\n|{'---|' * (2 + len(RULES))}")
    for cards, churn in SCENARIOS:
        sequences = [sequence(seed, churn) for seed in range(SEEDS)]
        means = (
            f"{statistics.fmean(rule(steps, cards) for steps in sequences):.2f}"
            if rule is not by_exhaustive_search or (cards, churn) in _SEARCHED
            else "Not run"
            for rule in RULES.values()
        )
        print(f"| {cards} | {churn:.0%} | {' | '.join(means)} |", flush=True)


if __name__ == "__main__":
    main()
