"""Which pods to evict so that another fits: those of the lowest `Cost`."""

import enum
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

import msgspec

from extender.ledger.claim import Claim
from extender.ledger.node_state import NodeState
from extender.ledger.views import vacated
from extender.model.request import Request
from extender.placement.fit import Effort, fits
from extender.placement.rules import Rules

# How many smaller sets of victims are tried on a node, once one that works is known.
_MOST_SUBSETS = 300
_MOST_COMPANY = 8
# The `Effort` between two pauses: 100 steps on a node of eight cards.
_EFFORT_AT_ONCE = 800


class Harm(enum.IntEnum):
    """What an eviction costs beyond its pod."""

    NONE = 0
    ENDS_GROUP = 1
    FAILS_JOB = 2


class Victim(msgspec.Struct, frozen=True, eq=False):
    """One pod, a replica that is of use only whole, or all the running members of a group."""

    claims: tuple[Claim, ...]
    harm: Harm = Harm.NONE
    # A disruption budget appears once for each of the pods that it covers.
    budgets: tuple[str, ...] = ()
    # Beyond its group's minimum, so that the group runs on without it.
    is_optional: bool = False

    @property
    def priority(self) -> int:
        return max([claim.pod.priority for claim in self.claims])

    @property
    def rank(self) -> tuple[int, bool]:
        """Of equal priorities, the optional go first."""
        return self.priority, not self.is_optional


class Cost(NamedTuple):
    """Of a set of victims. The earlier fields count first."""

    harm: Harm
    top_priority: float
    # Whether any victim of that priority is not optional.
    top_is_needed: bool
    needed_pods: int
    pods: int
    total_priority: float


Fits = Callable[[Sequence[Victim]], bool]
# How many more pods each disruption budget lets go.
Budgets = dict[str, int]
# How far a search may reach: to which harm, and up to which `rank`.
Ceiling = tuple[Harm, tuple[int, bool]]
_FREE = Cost(Harm.NONE, -float("inf"), False, 0, 0, 0)


def cost(victims: Sequence[Victim]) -> Cost:
    priorities = [claim.pod.priority for victim in victims for claim in victim.claims]
    if not priorities:
        return _FREE
    harm, top = max(victim.harm for victim in victims), max(victim.rank for victim in victims)
    needed = sum(len(victim.claims) for victim in victims if not victim.is_optional)
    return Cost(harm, *top, needed, len(priorities), sum(priorities))


def least_cost(priority: float, *, is_optional: bool) -> Cost:
    """That of one such pod, with no harm done."""
    return Cost(Harm.NONE, priority, not is_optional, int(not is_optional), 1, priority)


def within_budgets(victims: Iterable[Victim], budgets: Budgets) -> bool:
    spent = [name for victim in victims for name in victim.budgets]
    return not spent or all(count <= budgets[name] for name, count in Counter(spent).items())


def ceilings(victims: Sequence[Victim]) -> list[Ceiling]:
    """The mildest first."""
    found = set()
    for harm in {victim.harm for victim in victims}:
        lowest = min(victim.rank for victim in victims if victim.harm is harm)
        found |= {(harm, each.rank) for each in victims if each.harm <= harm and each.rank >= lowest}
    return sorted(found)


def below(victims: Iterable[Victim], ceiling: Ceiling) -> list[Victim]:
    return [victim for victim in victims if victim.harm <= ceiling[0] and victim.rank <= ceiling[1]]


def reprieve(victims: Sequence[Victim], fits_without: Fits) -> list[Victim]:
    """Spares each victim in turn if the rest are enough, so that none that is left is needless."""
    doomed = list(victims)
    for victim in victims:
        rest = [other for other in doomed if other is not victim]
        if fits_without(rest):
            doomed = rest
    return doomed


def dearest_first(victims: Iterable[Victim]) -> list[Victim]:
    """The order in which to spare. Keeping the small ones leaves few, large victims."""
    return sorted(
        victims,
        key=lambda each: (not each.budgets, -each.harm, each.is_optional, _memory(each), -each.priority),
    )


def claims_of(victims: Iterable[Victim]) -> list[Claim]:
    """A pod beyond its group's minimum is a victim of its own, and a part of the group's."""
    return list({claim.pod.uid: claim for victim in victims for claim in victim.claims}.values())


class PauseError(Exception):
    """The search has had its turn. Asked again with the same `Trials`, it gets further."""


class Trials:
    """The fit rule's answers about one node, for each set of pods that might leave it."""

    def __init__(self) -> None:
        self._about: tuple[object, ...] = ()
        self._answers: dict[frozenset[str], bool] = {}
        self._turn = _EFFORT_AT_ONCE

    def resume(self, node: NodeState, request: Request) -> Fits:
        about, effort = (request, node.facts, node.flow, node.claims.copy()), Effort()
        if self._about not in ((), about):
            # Longer turns, so that a node which keeps changing cannot put the end off for ever.
            self._answers, self._turn = {}, 2 * self._turn
        self._about = about

        def has_room(victims: Sequence[Victim]) -> bool:
            gone = frozenset([claim.pod.uid for victim in victims for claim in victim.claims])
            if gone not in self._answers:
                if effort.spent >= self._turn:
                    raise PauseError
                self._answers[gone] = fits(vacated(node, claims_of(victims)), request, effort)
            return self._answers[gone]

        return has_room


def cheapest(
    node: NodeState, has_room: Fits, victims: list[Victim], budgets: Budgets, rules: "RulesAt | None" = None
) -> list[Victim] | None:
    """None if the pod would not fit whoever left. Nothing may count the pods that are leaving anyway."""

    def fits_without(chosen: Sequence[Victim]) -> bool:
        return has_room(chosen) and (rules is None or rules.allow_without(claims_of(chosen)))

    if fits_without(()):
        return []
    victims = [victim for victim in victims if within_budgets([victim], budgets)]
    # The pod must find someone to join, so each of those is spared in turn.
    company = [victim for victim in victims if rules is not None and rules.need(victim)]
    pools = [victims, *([each for each in victims if each is not kept] for kept in company[:_MOST_COMPANY])]
    found = (_mildest(node, pool, has_room, fits_without, budgets) for pool in pools)
    return min(filter(None, found), key=cost, default=None)


class RulesAt(msgspec.Struct, frozen=True):
    """A pod's rules, as they bear on one node."""

    rules: Rules
    row: int

    def allow_without(self, claims: Iterable[Claim]) -> bool:
        with self.rules.without(claims):
            return self.rules.refusal(self.row) is None

    def need(self, victim: Victim) -> bool:
        return any(self.rules.is_attracted_by(claim.pod) for claim in victim.claims)


def _mildest(
    node: NodeState, victims: list[Victim], has_room: Fits, fits_without: Fits, budgets: Budgets
) -> list[Victim] | None:
    for ceiling in ceilings(victims) if fits_without(victims) else ():
        if not fits_without(pool := dearest_first(below(victims, ceiling))):
            continue
        # With any of these in place there is no room, whoever else goes.
        needed = [each for each in pool if not has_room([other for other in pool if other is not each])]
        if not within_budgets(needed, budgets):
            continue
        if fits_without(needed):
            return needed
        if (chosen := _fewest(node, pool, set(needed), fits_without, budgets)) is not None:
            return chosen
    return None


def _fewest(
    node: NodeState, pool: list[Victim], needed: set[Victim], is_enough: Fits, budgets: Budgets
) -> list[Victim] | None:
    def fits_without(chosen: Sequence[Victim]) -> bool:
        return needed.issubset(chosen) and is_enough(chosen)

    by_card = ([victim for victim in pool if _uses(victim, card.uuid)] for card in node.cards)
    pools = [each for each in by_card if each and fits_without(each)] or [pool]
    found = (reprieve(each, fits_without) for each in pools)
    best = min((each for each in found if within_budgets(each, budgets)), key=cost, default=None)
    largest = len(pool) if best is None else cost(best).needed_pods + sum(each.is_optional for each in pool)
    to_beat = None if best is None else cost(best)
    for subset in filter(needed.issubset, islice(_subsets(pool, largest), _MOST_SUBSETS)):
        if (
            (to_beat is None or cost(subset) < to_beat)
            and within_budgets(subset, budgets)
            and is_enough(subset)
        ):
            to_beat = cost(best := reprieve(subset, fits_without))
    return best


def _subsets(pool: list[Victim], largest: int) -> Iterator[tuple[Victim, ...]]:
    for size in range(1, largest + 1):
        yield from combinations(pool, size)


def _memory(victim: Victim) -> int:
    return sum(use.memory or 2**31 for claim in victim.claims for use in claim.uses)


def _uses(victim: Victim, uuid: str) -> bool:
    return any(use.uuid == uuid for claim in victim.claims for use in claim.uses)
