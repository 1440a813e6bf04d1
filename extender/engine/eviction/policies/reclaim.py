"""Reclaim: a team takes its guarantee back from those that have borrowed it, whatever their priority."""

from collections.abc import Iterable

from extender.engine.cache.cache import Cache
from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import Motive
from extender.engine.eviction.policies.guarantees import MindsGuarantees
from extender.engine.eviction.policy import Choice, listed
from extender.ledger.allocation import Allocation
from extender.ledger.usage import totals
from extender.model.quota import Charge, sum_of
from extender.model.team import SYSTEM_PRIORITY
from extender.placement.candidates import NodeSet
from extender.placement.groups.check import nodes_where


class Reclaim(MindsGuarantees):
    motive = Motive("reclaim", "Reclaimed", "reclaims")
    setting = "preemption"
    # The nodes on which the job would lie within a guarantee.
    _owed: NodeSet | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.victims_below = SYSTEM_PRIORITY

    @classmethod
    def has_means(cls, cache: Cache) -> bool:
        return cache.ledger.usage.teams.has_guarantees

    def applies(self) -> bool:
        if not any(self._teams.unused(self.team, each) > 0 for each in self.team.guarantees):
            return False
        if (gang := self.gang(self._now)) is None or self._means.jobs.is_over_quota(gang):
            return False
        owed, others = nodes_where(self._ledger, gang.members, self._may_be_owed)
        self._owed = NodeSet.of(owed | others)
        return bool(owed.any())

    def feasible(self, entry: PendingPod) -> NodeSet | None:
        nodes = super().feasible(entry)
        return NodeSet(nodes.bits & self._owed.bits) if nodes and self._owed else nodes

    def may_go(self, allocation: Allocation) -> bool:
        return (
            self._is_guarded(allocation)
            and (bool(allocation.pod.group) or self._borrows([allocation]))
            and self._cache.running.has_run_enough(allocation.pod.uid, self._now)
            and super().may_go(allocation)
        )

    def veto(self, choice: Choice) -> list[Allocation]:
        """By the cards that the job would really get, too."""
        charge = sum_of(totals(each, self._ledger.node(each.node)) for each in choice.allocations)
        if not self._teams.is_owed(self.team, charge):
            return choice.evicted
        bystanders = (each.allocations for each in choice.victims if not self._borrows(each.allocations))
        return [each for group in bystanders for each in group] or super().veto(choice)

    def found_nothing(self, now: float) -> None:
        self.note("would get no room by evicting what other teams have borrowed")

    def describe(self, choice: Choice) -> str:
        return f"evict {listed(choice.evicted)} for its guarantee"

    def _borrows(self, allocations: Iterable[Allocation]) -> bool:
        """Pods with no card borrow nothing, so only a lower priority lets them go."""
        return any(each.uses or each.pod.priority < self.priority for each in allocations)

    def _may_be_owed(self, charge: Charge) -> bool:
        """On a node of several models, only the cards that the job gets will tell."""
        is_unknown = not charge.shares and self.team.name in self._teams.configured
        return is_unknown or self._teams.is_owed(self.team, charge)
