"""Which pods to evict so that another fits: groups last, then the lowest top priority, then the fewest."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, islice

import msgspec

from extender.ledger.claim import Claim
from extender.ledger.node_state import NodeState
from extender.ledger.views import vacated
from extender.model.request import Request
from extender.placement.fit import fits

# How many smaller sets of victims are tried on a node, once one that works is known.
_MOST_SUBSETS = 300


class Victim(msgspec.Struct, frozen=True, eq=False):
    """One pod, or all the running members of a group."""

    claims: tuple[Claim, ...]
    is_group: bool = False
    # A disruption budget appears once for each of the pods that it covers.
    budgets: tuple[str, ...] = ()

    @property
    def priority(self) -> int:
        return max(claim.pod.priority for claim in self.claims)


Fits = Callable[[Sequence[Victim]], bool]
# How many more pods each disruption budget lets go.
Budgets = dict[str, int]
Cost = tuple[bool, float, int, int]
FREE: Cost = (False, -float("inf"), 0, 0)


def cost(victims: Sequence[Victim]) -> Cost:
    priorities = [claim.pod.priority for victim in victims for claim in victim.claims]
    if not priorities:
        return FREE
    return any(victim.is_group for victim in victims), max(priorities), len(priorities), sum(priorities)


def within_budgets(victims: Iterable[Victim], budgets: Budgets) -> bool:
    spent = Counter(name for victim in victims for name in victim.budgets)
    return all(count <= budgets[name] for name, count in spent.items())


def ceilings(victims: Sequence[Victim]) -> list[tuple[bool, int]]:
    """How far a search may reach, mildest first: whether to groups, and up to which priority."""
    lowest_group = min((victim.priority for victim in victims if victim.is_group), default=float("inf"))
    singles = {(False, victim.priority) for victim in victims if not victim.is_group}
    with_groups = {(True, victim.priority) for victim in victims if victim.priority >= lowest_group}
    return sorted(singles | with_groups)


def below(victims: Iterable[Victim], ceiling: tuple[bool, int]) -> list[Victim]:
    return [victim for victim in victims if victim.is_group <= ceiling[0] and victim.priority <= ceiling[1]]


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
        victims, key=lambda each: (not each.budgets, not each.is_group, _memory(each), -each.priority)
    )


def claims_of(victims: Iterable[Victim]) -> list[Claim]:
    return [claim for victim in victims for claim in victim.claims]


def cheapest(
    node: NodeState, request: Request, victims: list[Victim], budgets: Budgets
) -> list[Victim] | None:
    """None if the pod would not fit whoever left. `node` must not count pods that are leaving anyway."""

    def fits_without(chosen: Sequence[Victim]) -> bool:
        return fits(vacated(node, claims_of(chosen)), request)

    if fits(node, request):
        return []
    victims = [victim for victim in victims if within_budgets([victim], budgets)]
    if not fits_without(victims):
        return None
    for ceiling in ceilings(victims):
        pool = dearest_first(below(victims, ceiling))
        if fits_without(pool) and (chosen := _fewest(node, pool, fits_without, budgets)) is not None:
            return chosen
    return None


def _fewest(node: NodeState, pool: list[Victim], fits_without: Fits, budgets: Budgets) -> list[Victim] | None:
    by_card = ([victim for victim in pool if _uses(victim, card.uuid)] for card in node.cards)
    pools = [each for each in by_card if each and fits_without(each)] or [pool]
    found = (reprieve(each, fits_without) for each in pools)
    best = min((each for each in found if within_budgets(each, budgets)), key=cost, default=None)
    for subset in islice(_subsets(pool, len(pool) if best is None else len(claims_of(best))), _MOST_SUBSETS):
        if (
            (best is None or cost(subset) < cost(best))
            and within_budgets(subset, budgets)
            and fits_without(subset)
        ):
            best = reprieve(subset, fits_without)
    return best


def _subsets(pool: list[Victim], largest: int) -> Iterator[tuple[Victim, ...]]:
    for size in range(1, largest + 1):
        yield from combinations(pool, size)


def _memory(victim: Victim) -> int:
    return sum(use.memory or 2**31 for claim in victim.claims for use in claim.uses)


def _uses(victim: Victim, uuid: str) -> bool:
    return any(use.uuid == uuid for claim in victim.claims for use in claim.uses)
