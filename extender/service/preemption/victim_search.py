"""Looks through the cluster for the cheapest victims, without holding up kube-scheduler's calls.

The ledger changes while a search yields, so the winner is worked out once more at the end.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from cachetools import FIFOCache

from extender.ledger.claim import Claim, Kind, granted_claim
from extender.ledger.columns import Integers, Mask
from extender.ledger.draft import Draft, vacated
from extender.model.group import Mode
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.placement.fit import fits
from extender.placement.groups.eviction import GroupEviction
from extender.placement.groups.gang import Gang
from extender.placement.victims import Cost, Victim, cheapest, claims_of, cost, within_budgets
from extender.service.groups.group import Group
from extender.service.groups.plans import GroupPlans
from extender.service.pacing import paced
from extender.service.pending import Pending
from extender.service.preemption.protections import Protections, Reach
from extender.service.preemption.rooms import Rooms
from extender.service.state import State

# After this many places that work, only a lower top priority is still looked for.
_ENOUGH_NODES = 100
_ENOUGH_DOMAINS = 10
# Victims are sought on this many of a domain's nodes, and two more for each member.
_NODES_PER_DOMAIN = 64
_REMEMBERED_REQUESTS = 32
_REMEMBER_SECONDS = 30
# No priority is below this one.
_NOBODY = -(2**31)


@dataclass(frozen=True)
class Choice:
    victims: list[Victim]
    # The rooms that they make.
    claims: list[Claim]
    # The pods that are leaving anyway.
    leaving: list[Claim]

    @property
    def cost(self) -> Cost:
        return cost(self.victims)


class VictimSearch:
    def __init__(self, state: State, plans: GroupPlans, rooms: Rooms, protections: Protections) -> None:
        self._state = state
        self._plans = plans
        self._rooms = rooms
        self._protections = protections
        # For a request and priority, the generation at which each node was found to be no use.
        self._hopeless = FIFOCache[tuple[object, ...], Integers](_REMEMBERED_REQUESTS)

    async def for_pod(self, entry: Pending, spared: Collection[str]) -> Choice | None:
        ledger, candidates = self._state.ledger, entry.nodes_within_reach()
        if candidates is None or isinstance(entry.request, Refusal):
            return None
        priority, request = entry.facts.priority, self._state.placer.under_quota(entry.facts, entry.request)
        hopeless = self._memory_of(request, priority, spared)
        best, works, everyone = None, 0, Reach(priority, priority, spared)
        untried = candidates.mask(ledger) & (hopeless != ledger.columns.generation)
        async for row, name, lowest in paced(self._candidates(untried, priority)):
            has_enough = works >= _ENOUGH_NODES
            if best is not None and not _could_beat(best.cost, lowest, has_enough=has_enough):
                break
            reach = everyone if best is None else _to_beat(best.cost, everyone, has_enough=has_enough)
            if (choice := self.on_node(entry, name, reach)) is not None:
                best, works = choice if best is None or choice.cost < best.cost else best, works + 1
            elif best is None and name not in entry.preempting.blockers:
                hopeless[row] = ledger.node(name).generation
        return None if best is None else self.on_node(entry, best.claims[0].node, everyone)

    def on_node(self, entry: Pending, name: str, reach: Reach, gone: Collection[Claim] = ()) -> Choice | None:
        """The `gone` are evicted by someone else."""
        state, protections = self._state, self._protections
        if isinstance(entry.request, Refusal):
            return None
        request = state.placer.under_quota(entry.facts, entry.request)
        node = self._rooms.future_node(entry, name, gone, reach.spared)
        possible = protections.victims_on([node], reach)
        # We cannot see every cause, such as a host port, for which kube-scheduler wants these gone.
        blockers = node.claims.keys() & entry.preempting.blockers.get(name, ())
        forced = [each for each in possible if blockers and any(c.pod.uid in blockers for c in each.claims)]
        node = vacated(node, claims_of(forced))
        if not (blockers.isdisjoint(node.claims) and within_budgets(forced, protections.budgets)):
            return None
        budgets = protections.budgets_after([*gone, *claims_of(forced)])
        more = cheapest(node, request, [each for each in possible if each not in forced], budgets)
        if more is None:
            return None
        grants = state.placer.fit(vacated(node, claims_of(more)), request)
        assert not isinstance(grants, Refusal)
        leaving = self._rooms.leaving(state.ledger.node(name), entry.facts.priority, reach.spared)
        return Choice(forced + more, [granted_claim(entry.facts, name, Kind.ROOM, request, grants)], leaving)

    async def for_group(self, group: Group, spared: Collection[str]) -> Choice | None:
        if (gang := group.gang_for_eviction(time.time())) is None:
            return None
        best, best_names, works = None, [], 0
        async for lowest, names in paced(await self._useful_nodes(gang)):
            if best is not None and not _could_beat(best.cost, lowest, has_enough=works >= _ENOUGH_DOMAINS):
                break
            if (choice := self._in_domain(group, names, spared)) is not None:
                works += 1
                if best is None or choice.cost < best.cost:
                    best, best_names = choice, names
        return None if best is None else self._in_domain(group, best_names, spared)

    def _candidates(self, offered: Mask, priority: int) -> list[tuple[int, str, float]]:
        """Rows and names, with the lowest top priority that victims there could have; mildest first."""
        ledger = self._state.ledger
        lowest = ledger.columns.lowest_priority.astype(np.float64)
        for name in self._rooms.nodes_being_left():
            if self._rooms.leaving(ledger.node(name), priority):
                lowest[ledger.rows[name]] = -np.inf
        rows = np.flatnonzero(offered & (lowest < priority))
        return [
            (row, ledger.nodes[row].name, lowest[row])
            for row in rows[np.argsort(lowest[rows], kind="stable")].tolist()
        ]

    def _memory_of(self, request: Request, priority: int, spared: Collection[str]) -> Integers:
        size, period = len(self._state.ledger.columns), time.time() // _REMEMBER_SECONDS
        key = (request, priority, frozenset(spared), self._protections.version, size, period)
        if key not in self._hopeless:
            self._hopeless[key] = np.zeros(size, np.int64)
        return self._hopeless[key]

    async def _useful_nodes(self, gang: Gang) -> list[tuple[float, list[str]]]:
        """For each domain that the group could take, the nodes on which evictions could seat a member."""
        ledger = self._state.ledger
        priority = min(member.pod.priority for member in gang.members)
        requests = {member.request for member in gang.members}
        offered = np.logical_or.reduce(
            [candidates.mask(ledger) for candidates in {member.candidates for member in gang.members}]
        )
        numbers = self._domain_numbers(gang)
        domains: dict[int, tuple[float, list[str]]] = {}
        async for row, name, lowest in paced(self._candidates(offered, priority)):
            names = domains.setdefault(int(numbers[row]), (lowest, []))[1]
            if len(names) < _NODES_PER_DOMAIN + 2 * len(gang.members):
                node = ledger.node(name)
                lower = [claim for claim in node.claims.values() if claim.pod.priority < priority]
                emptied = vacated(node, [*lower, *self._rooms.leaving(node, priority)])
                if any(fits(emptied, request) for request in requests):
                    names.append(name)
        return [each for each in domains.values() if each[1]]

    def _domain_numbers(self, gang: Gang) -> Integers:
        ledger, topology = self._state.ledger, gang.topology
        if topology.mode is Mode.REQUIRED and topology.level is not None:
            return ledger.domains.numbers[topology.level]
        return np.zeros(len(ledger.nodes), np.int64)

    def _in_domain(self, group: Group, names: list[str], spared: Collection[str]) -> Choice | None:
        state, gang = self._state, group.gang_for_eviction(time.time())
        if gang is None or names[0] not in state.ledger.rows:
            return None
        priority, numbers = min(member.pod.priority for member in gang.members), self._domain_numbers(gang)
        within = numbers == numbers[state.ledger.rows[names[0]]]
        emptying = (
            name for name in sorted(self._rooms.nodes_being_left()) if within[state.ledger.rows[name]]
        )
        leaving = [
            c for name in emptying for c in self._rooms.leaving(state.ledger.node(name), priority, spared)
        ]
        own = self._plans.own_holds(gang.members)
        view = Draft(state.ledger, [*own, *leaving, *self._plans.outranked_rooms(gang.members)])
        reach = Reach(priority, priority, {*spared, *(claim.pod.uid for claim in leaving)})
        victims = self._protections.victims_on(map(view.node, names), reach)
        eviction = GroupEviction(view, gang, state.placer.fit, self._plans.quota_without(own), within)
        if (found := eviction.cheapest(victims, self._protections.budgets)) is None:
            return None
        seated = {claim.node for claim in found[1]}
        return Choice(*found, [claim for claim in leaving if claim.node in seated])


def _to_beat(best: Cost, everyone: Reach, *, has_enough: bool) -> Reach:
    """Only victims that could be cheaper than the best are worth a look."""
    breaks_group, top_priority = best[:2]
    below = int(top_priority) + (not has_enough)
    return replace(everyone, groups_below=below) if breaks_group else Reach(below, _NOBODY, everyone.spared)


def _could_beat(best: Cost, lowest: float, *, has_enough: bool) -> bool:
    """Whether a place whose victims have at least this priority could be cheaper."""
    return best[:2] > (False, lowest) if has_enough else best > (False, lowest, 1, lowest) and best[2] > 0
