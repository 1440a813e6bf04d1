"""The base of the policies that leave other teams their guarantees."""

from collections.abc import Collection
from functools import cached_property
from typing import ClassVar

from extender.engine.eviction.policy import Choice, Policy
from extender.ledger.allocation import Allocation
from extender.ledger.usage import totals
from extender.model.quota import Limit
from extender.model.team import Team
from extender.placement.victims import Budgets, Overdraft, within_budgets


class MindsGuarantees(Policy):
    """What a team has beyond each guarantee is a budget, so no victim can come back and reclaim in turn."""

    # Whether a job may go that lies only partly beyond its team's guarantee.
    takes_partial_borrowers: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._teams = self._ledger.usage.teams
        self.team = self._teams.of(self.job.shape.namespace)
        self.minds_teams = self._teams.has_guarantees

    def may_go(self, allocation: Allocation) -> bool:
        return all(self._borrowed[name] > 0 for name in self._lost([allocation]))

    def budgets(self) -> Budgets:
        return super().budgets() | self._borrowed if self.minds_teams else super().budgets()

    def spent_by(self, allocations: Collection[Allocation]) -> Budgets:
        return super().spent_by(allocations) | self._lost(allocations)

    def veto(self, choice: Choice) -> list[Allocation]:
        """By the figures of now, which may have changed during the search."""
        vars(self).pop("_borrowed", None)
        units = [each.allocations for each in choice.victims]
        return [] if self.leaves_guarantees(units) else choice.evicted

    def leaves_guarantees(self, units: Collection[Collection[Allocation]]) -> bool:
        return not self.minds_teams or within_budgets(map(self._lost, units), self._borrowed)

    def _is_guarded(self, allocation: Allocation) -> bool:
        return self._teams.name_of(allocation.pod.namespace) != self.team.name

    def _lost(self, allocations: Collection[Allocation]) -> Budgets:
        if not self.minds_teams:
            return {}
        counted = self._counted([each for each in allocations if self._is_guarded(each)])
        return {name: amount for name, amount in counted.items() if name in self._borrowed}

    def _counted(self, allocations: Collection[Allocation]) -> Budgets:
        counted: Budgets = {}
        for allocation in allocations:
            team = self._teams.of(allocation.pod.namespace)
            for guarantee in team.guarantees:
                if amount := totals(allocation, self._ledger.node(allocation.node)).under(guarantee.key):
                    name = self._name(team, guarantee)
                    counted[name] = counted.get(name, 0) + amount
        return counted

    @cached_property
    def _borrowed(self) -> Budgets:
        """What each team's running pods have beyond each guarantee."""
        holds = (each for each in self._ledger.holds.values() if not each.kind.is_stand_in)
        not_running, borrowed = self._counted([*holds, *self._means.departures.all()]), {}
        for team in self._teams.guaranteed():
            for guarantee in team.guarantees:
                name = self._name(team, guarantee)
                borrowed[name] = -self._teams.unused(team, guarantee) - not_running.get(name, 0)
        return borrowed

    def _name(self, team: Team, guarantee: Limit) -> str:
        return (Overdraft if self.takes_partial_borrowers else str)(f"{team.name}: {guarantee.key}")
