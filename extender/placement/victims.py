"""Pods that could be evicted so that another fits, and the `Cost` by which they are chosen."""

import enum
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec

from extender.ledger.allocation import Allocation


class Harm(enum.IntEnum):
    """What an eviction costs beyond its pod."""

    NONE = 0
    ENDS_GROUP = 1
    FAILS_JOB = 2


class Victim(msgspec.Struct, frozen=True, eq=False, dict=True):
    """One pod, a replica that is of use only whole, or all the running members of a group."""

    allocations: tuple[Allocation, ...]
    harm: Harm = Harm.NONE
    # What its eviction takes of each budget.
    budgets: "Budgets" = {}
    # Beyond its group's minimum, so that the group runs on without it.
    is_optional: bool = False

    @cached_property
    def priority(self) -> int:
        return max([each.pod.priority for each in self.allocations])

    @cached_property
    def memory(self) -> int:
        """MiB; a use with no limit counts for more than any card has."""
        return sum([use.memory or 2**31 for each in self.allocations for use in each.uses])

    @cached_property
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
# By name, how much more each lets go: pods of a disruption budget, say, or what a team has borrowed.
Budgets = dict[str, int]
# How far a search may reach: to which harm, and up to which `rank`.
Ceiling = tuple[Harm, tuple[int, bool]]
_FREE = Cost(Harm.NONE, -float("inf"), False, 0, 0, 0)


def cost(victims: Sequence[Victim]) -> Cost:
    priorities = [each.pod.priority for victim in victims for each in victim.allocations]
    if not priorities:
        return _FREE
    harm, top = max(victim.harm for victim in victims), max(victim.rank for victim in victims)
    needed = sum(len(victim.allocations) for victim in victims if not victim.is_optional)
    return Cost(harm, *top, needed, len(priorities), sum(priorities))


def least_cost(priority: float, *, is_optional: bool) -> Cost:
    """That of one such pod, with no harm done."""
    return Cost(Harm.NONE, priority, not is_optional, int(not is_optional), 1, priority)


class Overdraft(str):
    """Names a budget that victims may pass, so long as the others would leave some of it without any one."""

    __slots__ = ()


def within_budgets(victims: Iterable[Victim | Budgets], budgets: Budgets) -> bool:
    """A victim may be given as what it takes of them."""
    spent: dict[str, list[int]] = {}
    for victim in victims:
        for name, amount in (victim.budgets if isinstance(victim, Victim) else victim).items():
            spent.setdefault(name, []).append(amount)
    return all(
        sum(amounts) - (min(amounts) - 1 if isinstance(name, Overdraft) else 0) <= budgets[name]
        for name, amounts in spent.items()
        if name in budgets
    )


def less(budgets: Budgets, spent: Budgets) -> Budgets:
    return budgets | {name: budgets[name] - amount for name, amount in spent.items()} if spent else budgets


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
        key=lambda each: (not each.budgets, -each.harm, each.is_optional, each.memory, -each.priority),
    )


def allocations_of(victims: Iterable[Victim]) -> list[Allocation]:
    """A pod beyond its group's minimum is a victim of its own, and a part of the group's."""
    return list({each.pod.uid: each for victim in victims for each in victim.allocations}.values())
