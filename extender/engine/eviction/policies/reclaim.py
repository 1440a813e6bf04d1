"""Reclaim: a namespace takes its guarantee back from those that have borrowed it."""

from collections.abc import Collection
from functools import cached_property

from extender.engine.cache.cache import Cache
from extender.engine.decisions import Motive
from extender.engine.eviction.policy import Choice, Policy, listed
from extender.ledger.allocation import Allocation
from extender.placement.victims import Budgets


class Reclaim(Policy):
    """What a namespace has beyond its guarantee is a budget, so none is pushed below and reclaims in turn."""

    motive = Motive("reclaim", "Reclaimed", "reclaims")
    setting = "preemption"

    @classmethod
    def has_means(cls, cache: Cache) -> bool:
        return bool(cache.guarantees.memory)

    def applies(self) -> bool:
        unused = self._cache.guarantees.unused(self.job.shape.namespace)
        if not unused or (gang := self.gang(self._now)) is None or self._means.jobs.is_over_quota(gang):
            return False
        return 0 < gang.memory(self._ledger.columns.smallest_card()) <= unused

    def may_go(self, allocation: Allocation) -> bool:
        pod = allocation.pod
        borrows = self._borrowed[pod.namespace] > 0 if pod.namespace in self._borrowed else None
        return (pod.priority < self.priority if borrows is None else borrows) and super().may_go(allocation)

    def budgets(self) -> Budgets:
        return super().budgets() | self._borrowed

    def spent_by(self, allocations: Collection[Allocation]) -> Budgets:
        lost = self._cache.guarantees.by_namespace(allocations)
        return {**super().spent_by(allocations), **{key: lost[key] for key in lost if key in self._borrowed}}

    def veto(self, choice: Choice) -> list[Allocation]:
        """By the figures of now, and by the cards that the job would really get."""
        del self._borrowed
        guarantees, namespace = self._cache.guarantees, self.job.shape.namespace
        lost = guarantees.by_namespace(choice.evicted)
        is_fair = all(memory <= self._borrowed.get(name, memory) for name, memory in lost.items())
        is_due = guarantees.by_namespace(choice.allocations)[namespace] <= guarantees.unused(namespace)
        return [] if is_fair and is_due and all(map(self.may_go, choice.evicted)) else choice.evicted

    def found_nothing(self, now: float) -> None:
        self.note("would get no room by evicting what other namespaces have borrowed")

    def describe(self, choice: Choice) -> str:
        return f"evict {listed(choice.evicted)} for its guarantee"

    @cached_property
    def _borrowed(self) -> dict[str, int]:
        return self._cache.guarantees.borrowed(self._means.departures.all())
