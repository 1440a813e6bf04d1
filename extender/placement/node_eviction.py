"""The cheapest victims on one node, for one pod."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, islice

import msgspec

from extender.devices.allocator import card_refusals
from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.ledger.views import vacated
from extender.model.request import Request
from extender.placement.fit import Effort, fits
from extender.placement.rules import Rules
from extender.placement.victims import (
    Budgets,
    Cost,
    Fits,
    Harm,
    Victim,
    allocations_of,
    below,
    ceilings,
    cost,
    dearest_first,
    reprieve,
    within_budgets,
)

# How many smaller sets of victims are tried on a node, once one that works is known.
_MOST_SUBSETS = 300
_MOST_COMPANY = 8
# The `Effort` between two pauses: 100 steps on a node of eight cards.
_EFFORT_AT_ONCE = 800


class PauseError(Exception):
    """The search has had its turn. Asked again with the same `Trials`, it gets further."""


class _Leaving:
    """Most trials spare few of the pods, so it is quicker to put those back on the emptiest node so far."""

    def __init__(self, node: NodeState) -> None:
        self._node = self._emptiest = node

    def without(self, gone: frozenset[str]) -> NodeState:
        allocations, staying = self._node.allocations, self._node.allocations.keys() - gone
        back = staying - self._emptiest.allocations.keys()
        if staying.issuperset(self._emptiest.allocations) and len(back) < len(allocations) - len(staying):
            node = self._emptiest.copy()
            for uid in back:
                node.add(allocations[uid])
        else:
            node = vacated(self._node, (allocations[uid] for uid in gone if uid in allocations))
        self._emptiest = min(self._emptiest, node, key=lambda each: len(each.allocations))
        return node


class Trials:
    """The fit rule's answers about one node, for each set of pods that might leave it."""

    def __init__(self) -> None:
        self._about: tuple[object, ...] = ()
        self._answers: dict[frozenset[str], bool] = {}
        self._turn = _EFFORT_AT_ONCE
        self.effort = Effort()

    def resume(self, node: NodeState, request: Request) -> Fits:
        about, effort = (request, node.facts, node.flow, node.allocations.copy()), self.effort
        if self._about not in ((), about):
            # Longer turns, so that a node which keeps changing cannot put the end off for ever.
            self._answers, self._turn = {}, 2 * self._turn
        self._about, pause_at = about, effort.spent + self._turn
        leaving = _Leaving(node)

        def has_room(victims: Sequence[Victim]) -> bool:
            gone = frozenset([each.pod.uid for victim in victims for each in victim.allocations])
            if gone not in self._answers:
                if effort.spent >= pause_at:
                    raise PauseError
                self._answers[gone] = fits(leaving.without(gone), request, effort)
            return self._answers[gone]

        return has_room


class RulesAt(msgspec.Struct, frozen=True):
    """A pod's rules, as they bear on one node."""

    rules: Rules
    row: int

    def allow_without(self, allocations: Iterable[Allocation]) -> bool:
        with self.rules.without(allocations):
            return self.rules.refusal(self.row) is None

    def need(self, victim: Victim) -> bool:
        return any(self.rules.is_attracted_by(each.pod) for each in victim.allocations)


@dataclass
class NodeEviction:
    """`node` must not count the pods that are leaving anyway."""

    node: NodeState
    request: Request
    budgets: Budgets
    trials: Trials
    rules: RulesAt | None = None
    # Where no victims can cost less than this, any that make room are the answer.
    to_beat: Cost | None = None

    def __post_init__(self) -> None:
        self._has_room = self.trials.resume(self.node, self.request)
        self._lacking = self.node.allocator.memory_lacking(self.node, self.request)

    def cheapest(self, victims: list[Victim]) -> list[Victim] | None:
        """None if the pod would not fit whoever left. Raises `PauseError`."""
        if self._fits_without(()):
            return []
        victims = [victim for victim in victims if within_budgets([victim], self.budgets)]
        # The pod must find someone to join, so each of those is spared in turn.
        company = [victim for victim in victims if self.rules is not None and self.rules.need(victim)]
        pools = [
            victims,
            *([each for each in victims if each is not kept] for kept in company[:_MOST_COMPANY]),
        ]
        return min(filter(None, map(self._mildest, pools)), key=cost, default=None)

    def _fits_without(self, chosen: Sequence[Victim]) -> bool:
        return self._has_room(chosen) and (
            self.rules is None or self.rules.allow_without(allocations_of(chosen))
        )

    def _mildest(self, victims: list[Victim]) -> list[Victim] | None:
        for ceiling in ceilings(victims) if self._fits_without(victims) else ():
            if not self._fits_without(pool := below(victims, ceiling)):
                continue
            if self._is_too_dear(pool, 1):
                return pool
            pool = dearest_first(pool)
            # With any of these in place there is no room, whoever else goes.
            needed = [
                each for each in pool if not self._has_room([other for other in pool if other is not each])
            ]
            if not within_budgets(needed, self.budgets):
                continue
            if self._fits_without(needed):
                return needed
            if self._is_too_dear(pool, len(needed) + 1):
                return pool
            if (chosen := self._fewest(pool, set(needed))) is not None:
                return chosen
        return None

    def _is_too_dear(self, pool: list[Victim], fewest: int) -> bool:
        """For the mildest pool that makes room, so that one of its top priority must go."""
        if self.to_beat is None or self.rules or any(v.harm or v.budgets or v.is_optional for v in pool):
            return False
        freed = accumulate(sorted((victim.memory for victim in pool), reverse=True))
        priorities = sorted(each.pod.priority for victim in pool for each in victim.allocations)
        top = priorities[-1]
        tops = self._fewest_at(top, allocations_of(pool))
        count = max(fewest, tops, 1 + sum(memory < self._lacking for memory in freed))
        total = tops * top + sum(priorities[: count - tops])
        return Cost(Harm.NONE, top, True, count, count, total) >= self.to_beat

    def _fewest_at(self, top: int, pool: list[Allocation]) -> int:
        """At least how many of that priority must go, for the cards that the lower ones do not open."""
        widest = max(self.request.asks, key=lambda ask: ask.count, default=None)
        if widest is None or widest.count == 1 or not self.node.allocator.is_additive:
            return 1
        node = vacated(self.node, (each for each in pool if each.pod.priority < top))
        short = widest.count - card_refusals(node, node.loads, widest, self.request).count(None)
        return max(1, math.ceil(short / max(1, *(len(each.uses) for each in pool))))

    def _fewest(self, pool: list[Victim], needed: set[Victim]) -> list[Victim] | None:
        memory = {victim: victim.memory for victim in pool}

        def might_do(chosen: Sequence[Victim]) -> bool:
            return needed.issubset(chosen) and sum(map(memory.__getitem__, chosen)) >= self._lacking

        def fits_without(chosen: Sequence[Victim]) -> bool:
            return might_do(chosen) and self._fits_without(chosen)

        by_card = ([victim for victim in pool if _uses(victim, card.uuid)] for card in self.node.cards)
        pools = [each for each in by_card if each and fits_without(each)] or [pool]
        found = (reprieve(each, fits_without) for each in pools)
        best = min((each for each in found if within_budgets(each, self.budgets)), key=cost, default=None)
        least = None if best is None else cost(best)
        largest = len(pool) if least is None else least.needed_pods + sum(each.is_optional for each in pool)
        for subset in filter(might_do, islice(_subsets(pool, largest), _MOST_SUBSETS)):
            is_cheaper = least is None or cost(subset) < least
            if is_cheaper and within_budgets(subset, self.budgets) and self._fits_without(subset):
                least = cost(best := reprieve(subset, fits_without))
        return best


def _subsets(pool: list[Victim], largest: int) -> Iterator[tuple[Victim, ...]]:
    for size in range(1, largest + 1):
        yield from combinations(pool, size)


def _uses(victim: Victim, uuid: str) -> bool:
    return any(use.uuid == uuid for each in victim.allocations for use in each.uses)
