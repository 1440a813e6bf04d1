"""Preemption for a job whose team is at a cap: its own pods of lower priority go, on any node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from extender.engine.cache.cache import Part
from extender.engine.eviction.policies.preempt import Preempt
from extender.engine.eviction.policy import Choice, Policy
from extender.engine.eviction.protections import Reach
from extender.engine.eviction.search import Found, Tools
from extender.engine.job import Jobs
from extender.engine.work import Work
from extender.ledger.allocation import Allocation
from extender.ledger.usage import totals
from extender.ledger.views import as_seen_by
from extender.model.quota import Allowance, sum_of
from extender.model.shares import CARD
from extender.placement.victims import Victim, allocations_of, below, ceilings, cost, within_budgets


@dataclass
class UnderCap(Part):
    """Room is sought as if all of those pods were off the cap. Then as few as will do are taken off it."""

    _tools: Tools
    _jobs: Jobs
    _policy: Preempt
    _find_victims: Callable[[Policy, float], Work[Found]]

    def cheapest(self, now: float) -> Work[Found]:
        policy, ledger, uids = self._policy, self._ledger, list[str]()
        if (gang := policy.gang(now)) is None or not self._is_near_cap(gang.cards):
            return None, now
        for row in np.flatnonzero(ledger.columns.lowest_priority < policy.priority).tolist():
            uids += [uid for uid, each in ledger.nodes[row].allocations.items() if self._counts(each)]
            now = yield None
        policy.refunds = self._placer.refunds([*allocations_of(self._pool(uids)), *self._leaving()])
        if not policy.refunds or (gang := policy.gang(now)) is None:
            return None, now
        view = as_seen_by(ledger, gang.pods, policy.lifted)
        free = self._jobs.place(gang, view, refunds=policy.refunds)
        choice = None if free is None else Choice([], free, [])
        # A pod of its own frees room and cap at once, so other teams' pods come last.
        for policy.takes_only_own in True, False:
            if choice is None:
                choice, now = yield from self._find_victims(policy, now)
        return None if choice is None else self._within_cap(choice, self._pool(uids)), now

    def _is_near_cap(self, cards: int) -> bool:
        booked = self._ledger.usage.teams.booked(self._policy.team)
        return any(booked.under(cap.key) + cards * CARD > cap.amount for cap in self._policy.team.caps)

    def _counts(self, allocation: Allocation) -> bool:
        team = self._ledger.usage.teams.name_of(allocation.pod.namespace)
        return bool(allocation.uses) and team == self._policy.team.name

    def _pool(self, uids: list[str]) -> list[Victim]:
        policy, there = self._policy, filter(None, map(self._ledger.allocations.get, uids))
        leaving = (each.pod.uid for each in self._leaving())
        own = (each.pod.uid for each in self._tools.units.placed_members(policy.job.first.uid))
        reach = Reach(policy.priority, policy.priority, {*(policy.job.spared or ()), *leaving, *own})
        return self._tools.protections.victims_among(there, policy, reach)

    def _leaving(self) -> list[Allocation]:
        spared = self._policy.job.spared or ()
        return [
            each for each in self._tools.departures.all() if self._counts(each) and each.pod.uid not in spared
        ]

    def _within_cap(self, choice: Choice, pool: list[Victim]) -> Choice | None:
        """Nobody is evicted for a ResourceQuota's sake."""
        ledger, leaving = self._ledger, self._leaving()
        asked = sum_of(totals(each, ledger.node(each.node)) for each in choice.allocations)
        allowance = ledger.usage.allowance(self._policy.job.first.facts)
        if allowance is None or Allowance(allowance.caps).refusal(asked) is not None:
            return None
        gone = {each.pod.uid: each for each in (*choice.evicted, *leaving) if self._counts(each)}
        net = sum_of((asked, *(charge for _, charge in self._placer.refunds(gone.values()))))
        excess = {cap.key: cap.used + net.under(cap.key) - cap.limit for cap in allowance.team_caps}
        excess = {key: amount for key, amount in excess.items() if amount > 0 and asked.under(key)}
        others = [each for each in pool if not any(one.pod.uid in gone for one in each.allocations)]
        if (more := self._fewest(others, excess, choice.victims) if excess else []) is None:
            return None
        leaving = list({each.pod.uid: each for each in (*choice.leaving, *leaving)}.values())
        return replace(choice, victims=choice.victims + more, leaving=leaving, frees_cap=True)

    def _fewest(
        self, pool: list[Victim], excess: dict[str, int], chosen: list[Victim]
    ) -> list[Victim] | None:
        """The mildest one that is enough by itself; or else the largest, until they are."""
        budgets, frees = self._policy.budgets(), dict[Victim, dict[str, int]]()
        for victim in pool:
            charge = sum_of(totals(each, self._ledger.node(each.node)) for each in victim.allocations)
            if any(amounts := [charge.under(key) for key in excess]):
                frees[victim] = dict(zip(excess, amounts, strict=True))

        def may_follow(victims: Sequence[Victim]) -> bool:
            return within_budgets((*chosen, *victims), budgets)

        for ceiling in ceilings(list(frees)):
            left, taken, uids = excess.copy(), list[Victim](), set[str]()
            by_size = sorted(
                below(frees, ceiling), key=lambda each: (sum(frees[each].values()), cost([each]))
            )
            for victim in by_size:
                if all(frees[victim][key] >= left[key] for key in left) and may_follow([victim]):
                    return [victim]
            for victim in reversed(by_size):
                own = {each.pod.uid for each in victim.allocations}
                helps = any(left[key] > 0 and amount for key, amount in frees[victim].items())
                if helps and uids.isdisjoint(own) and (not victim.budgets or may_follow([*taken, victim])):
                    left = {key: amount - frees[victim][key] for key, amount in left.items()}
                    taken, uids = [*taken, victim], uids | own
            if max(left.values()) <= 0:
                return _needed(taken, frees, left)
        return None


def _needed(taken: list[Victim], frees: dict[Victim, dict[str, int]], left: dict[str, int]) -> list[Victim]:
    """Under several caps, a later victim may have made an earlier one needless."""
    needed = []
    for victim in taken:
        without = {key: amount + frees[victim][key] for key, amount in left.items()}
        if max(without.values()) <= 0:
            left = without
        else:
            needed.append(victim)
    return needed
