"""Looks through the domains that a group could take for the cheapest victims.

The ledger changes while the search yields, so the winner is worked out once more, in one step, at the end.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from extender.engine.eligibility import is_reachable
from extender.engine.groups.group import Group
from extender.engine.groups.plans import GroupPlans
from extender.engine.preemption.protections import Protections, Reach
from extender.engine.preemption.reservations import Reservations
from extender.engine.preemption.searches import Searches
from extender.engine.preemption.victim_search import Choice, Found, VictimSearch, could_beat, reach_to_beat
from extender.engine.work import Work, finish
from extender.ledger.allocation import Allocation
from extender.ledger.columns import Integers, Mask
from extender.ledger.ledger import Ledger, View
from extender.ledger.views import vacated
from extender.model.group import Mode
from extender.placement.fit import fits
from extender.placement.groups.eviction import Clearance, GroupEviction
from extender.placement.groups.gang import Gang
from extender.placement.placer import Placer
from extender.placement.victims import (
    Cost,
    Victim,
    allocations_of,
    below,
    cost,
    dearest_first,
    least_cost,
    within_budgets,
)

# After this many domains that work, only a lower top `rank` is still looked for.
_ENOUGH_DOMAINS = 10
# Victims are sought on this many of a domain's nodes, and two more for each member.
_NODES_PER_DOMAIN = 64


@dataclass
class _Domain:
    # The least that victims there could cost.
    least: Cost
    # The nodes on which evictions could let a member in.
    names: list[str]


@dataclass
class GroupSearch:
    _ledger: Ledger
    _placer: Placer
    _plans: GroupPlans
    _protections: Protections
    _searches: Searches
    _reservations: Reservations
    _victims: VictimSearch

    def find(self, group: Group, spared: Collection[str], now: float) -> Work[Found]:
        if (gang := group.gang_for_eviction(now, self._searches.nodes_in_reach)) is None:
            return None, now
        best: list[Victim] | None = None
        everyone, best_names, works = Reach(_priority(gang), _priority(gang), spared), [], 0
        for domain in (yield from self._domains(gang)):
            yield None
            reach, has_enough = everyone, works >= _ENOUGH_DOMAINS
            if best is not None and not could_beat(cost(best), domain.least, has_enough=has_enough):
                break
            if best is not None and has_enough:
                reach = reach_to_beat(cost(best), domain.least, everyone, has_enough=True)
            allocations = self._allocations_on(domain.names)
            if (found := (yield from self._cheapest(allocations, gang, domain.names, reach))) is not None:
                works += 1
                if best is None or cost(found[0]) < cost(best):
                    best, best_names = found[0], domain.names
        if best is None:
            return None, (yield None)
        # Room may have appeared since its domain was searched, so that fewer will do.
        if (
            found := (yield from self._cheapest(self._still_there(best), gang, best_names, everyone))
        ) is not None:
            best = found[0]
        now = yield None
        if (gang := group.gang_for_eviction(now, self._searches.nodes_in_reach)) is None:
            return None, now
        return self._confirm(gang, best_names, best, spared, now), now

    def _domains(self, gang: Gang) -> Work[list[_Domain]]:
        """The mildest first."""
        ledger, priority = self._ledger, _priority(gang)
        requests = {member.request for member in gang.members}
        offered = np.logical_or.reduce(
            [candidates.mask(ledger) for candidates in {member.candidates for member in gang.members}]
        )
        numbers = self._domain_numbers(gang).tolist()
        domains: dict[int, _Domain] = {}
        is_one_domain = min(numbers) == max(numbers)
        for row, name, least in self._victims.mildest_nodes(offered, priority):
            domain, node = domains.setdefault(numbers[row], _Domain(least, [])), ledger.node(name)
            is_full = len(domain.names) >= _NODES_PER_DOMAIN + 2 * len(gang.members)
            if is_full and is_one_domain:
                break
            if not is_full and node.facts and is_reachable(node.facts):
                lower = [
                    allocation
                    for allocation in node.allocations.values()
                    if allocation.pod.priority < priority
                ]
                emptied = vacated(node, [*lower, *self._reservations.leaving(name, priority)])
                if any(fits(emptied, request) for request in requests):
                    domain.names.append(name)
                    if not least.top_is_needed:
                        domain.least = least_cost(domain.least.top_priority, is_optional=True)
            yield None
        return sorted((each for each in domains.values() if each.names), key=lambda each: each.least)

    def _cheapest(
        self, allocations: Iterable[Allocation], gang: Gang, names: list[str], reach: Reach
    ) -> Work[Clearance | None]:
        victims = self._victims_among(allocations, gang, names, reach)
        eviction = self._eviction(gang, names, reach.spared)
        return (yield from eviction.cheapest(victims, self._protections.budgets.copy()))

    def _confirm(
        self, gang: Gang, names: list[str], chosen: list[Victim], spared: Collection[str], now: float
    ) -> Choice | None:
        """Tries the same victims, then their equals on their nodes too, and then the whole domain."""
        reach, eviction = Reach(_priority(gang), _priority(gang), spared), self._eviction(gang, names, spared)
        order = {
            frozenset(allocation.pod.uid for allocation in each.allocations): at
            for at, each in enumerate(chosen)
        }
        ceiling = (cost(chosen).harm, max((each.rank for each in chosen), default=(0, False)))

        def place(victim: Victim) -> int:
            return order.get(frozenset(allocation.pod.uid for allocation in victim.allocations), -1)

        nodes = sorted({allocation.node for allocation in allocations_of(chosen)})
        for allocations in (self._still_there(chosen), self._allocations_on(nodes)):
            pool = dearest_first(below(self._victims_among(allocations, gang, names, reach), ceiling))
            found = finish(eviction.needed_among(sorted(pool, key=place)), now)
            if found is not None and within_budgets(found[0], self._protections.budgets):
                break
        else:
            found = finish(self._cheapest(self._allocations_on(names), gang, names, reach), now)
        if found is None:
            return None
        taken = {allocation.node for allocation in found[1]}
        return Choice(*found, [each for each in self._leaving(gang, names, spared) if each.node in taken])

    def _eviction(self, gang: Gang, names: list[str], spared: Collection[str]) -> GroupEviction:
        def look() -> tuple[View, Mask]:
            view = self._plans.view_for(gang.members, self._leaving(gang, names, spared))
            return view, self._within(gang, names)

        return GroupEviction(look, gang, self._placer.fit, self._plans.quota_for(gang.members))

    def _allocations_on(self, names: list[str]) -> Iterable[Allocation]:
        return (allocation for name in names for allocation in self._ledger.node(name).allocations.values())

    def _still_there(self, victims: list[Victim]) -> Iterable[Allocation]:
        return filter(
            None, (self._ledger.allocations.get(allocation.pod.uid) for allocation in allocations_of(victims))
        )

    def _victims_among(
        self, allocations: Iterable[Allocation], gang: Gang, names: list[str], reach: Reach
    ) -> list[Victim]:
        leaving = (allocation.pod.uid for allocation in self._leaving(gang, names, reach.spared))
        return self._protections.victims_among(allocations, replace(reach, spared={*reach.spared, *leaving}))

    def _leaving(self, gang: Gang, names: list[str], spared: Collection[str]) -> list[Allocation]:
        reservations, within, priority = self._reservations, self._within(gang, names), _priority(gang)
        emptying = [name for name in reservations.nodes_being_left() if within[self._ledger.rows[name]]]
        return [
            allocation
            for name in sorted(emptying)
            for allocation in reservations.leaving(name, priority, spared)
        ]

    def _within(self, gang: Gang, names: list[str]) -> Mask:
        """The reachable nodes of the domain that has the named ones."""
        ledger, numbers = self._ledger, self._domain_numbers(gang)
        home = next((numbers[ledger.rows[name]] for name in names if ledger.node(name).facts), -1)
        return np.asarray((numbers == home) & ledger.neighbours.nodes_where(is_reachable, is_reachable))

    def _domain_numbers(self, gang: Gang) -> Integers:
        ledger, topology = self._ledger, gang.topology
        if topology.mode is Mode.REQUIRED and topology.level is not None:
            return ledger.domains.numbers[topology.level]
        return np.zeros(len(ledger.nodes), np.int64)


def _priority(gang: Gang) -> int:
    return min(member.pod.priority for member in gang.members)
