"""Looks through the cluster for the cheapest victims, without holding up kube-scheduler's calls.

The ledger changes while a search yields, so the winner is worked out once more at the end.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from extender.ledger.claim import Claim, Kind, granted_claim
from extender.ledger.columns import Integers, Mask
from extender.ledger.draft import Draft
from extender.model.group import Mode
from extender.model.request import Request
from extender.placement.fit import fits
from extender.placement.groups.eviction import GroupEviction
from extender.placement.groups.gang import Gang
from extender.placement.victims import Cost, Victim, cheapest, claims_of, cost, vacated
from extender.service.group import Group
from extender.service.group_plans import GroupPlans
from extender.service.pacing import paced
from extender.service.pending import Pending
from extender.service.protections import Protections
from extender.service.rooms import Rooms
from extender.service.state import State

# After this many places that work, only a lower top priority is still looked for.
_ENOUGH_NODES = 100
_ENOUGH_DOMAINS = 10
# Victims are sought on this many of a domain's nodes, and two more for each member.
_NODES_PER_DOMAIN = 64
_REMEMBERED_REQUESTS = 32
_REMEMBER_SECONDS = 30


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
        self._hopeless: dict[tuple[object, ...], Integers] = {}

    async def for_pod(self, entry: Pending, spared: Collection[str]) -> Choice | None:
        ledger, offer = self._state.ledger, entry.nodes_within_reach()
        if offer is None or isinstance(entry.request, str):
            return None
        priority, request = entry.facts.priority, self._state.placer.under_quota(entry.facts, entry.request)
        hopeless = self._memory_of(request, priority, spared)
        best, works = None, 0
        untried = offer.mask(ledger) & (hopeless != ledger.columns.generation)
        async for row, name, lowest in paced(self._candidates(untried, priority)):
            if best is not None and not _could_beat(best.cost, lowest, has_enough=works >= _ENOUGH_NODES):
                break
            # Only victims that could beat the best are worth a look.
            below = priority if best is None or best.cost[0] else int(best.cost[1]) + (works < _ENOUGH_NODES)
            if (choice := self.on_node(entry, name, spared, below)) is not None:
                best, works = choice if best is None or choice.cost < best.cost else best, works + 1
            elif best is None:
                hopeless[row] = ledger.node(name).generation
        return None if best is None else self.on_node(entry, best.claims[0].node, spared, priority)

    def on_node(
        self, entry: Pending, name: str, spared: Collection[str], below: int, gone: Collection[Claim] = ()
    ) -> Choice | None:
        """Victims have a priority `below` this one. The `gone` are evicted by someone else."""
        state, priority = self._state, entry.facts.priority
        if isinstance(entry.request, str):
            return None
        request = state.placer.under_quota(entry.facts, entry.request)
        leaving = [claim for claim in self._rooms.leaving(priority, spared) if claim.node == name]
        own = [state.ledger.holds[entry.uid]] if entry.uid in state.ledger.holds else []
        node = vacated(
            state.ledger.node(name), [*own, *gone, *leaving, *state.placer.outranked_rooms(priority)]
        )
        victims = cheapest(
            node, request, self._protections.victims_on([node], below, spared), self._protections.budgets
        )
        if victims is None:
            return None
        grants = state.placer.fit(vacated(node, claims_of(victims)), request)
        assert not isinstance(grants, str)
        return Choice(victims, [granted_claim(entry.facts, name, Kind.ROOM, request, grants)], leaving)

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
        lowest[[ledger.rows[claim.node] for claim in self._rooms.leaving(priority)]] = -np.inf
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
            if len(self._hopeless) > _REMEMBERED_REQUESTS:
                del self._hopeless[next(iter(self._hopeless))]
        return self._hopeless[key]

    async def _useful_nodes(self, gang: Gang) -> list[tuple[float, list[str]]]:
        """For each domain that the group could take, the nodes on which evictions could seat a member."""
        ledger = self._state.ledger
        priority = min(member.pod.priority for member in gang.members)
        requests = {member.request for member in gang.members}
        offered = np.logical_or.reduce(
            [offer.mask(ledger) for offer in {member.offer for member in gang.members}]
        )
        numbers = self._domain_numbers(gang)
        domains: dict[int, tuple[float, list[str]]] = {}
        async for row, name, lowest in paced(self._candidates(offered, priority)):
            names = domains.setdefault(int(numbers[row]), (lowest, []))[1]
            if len(names) < _NODES_PER_DOMAIN + 2 * len(gang.members):
                node = ledger.node(name)
                emptied = vacated(
                    node, [c for c in node.claims.values() if c.pod.priority < priority or c.pod.terminating]
                )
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
        own, leaving = self._plans.own_holds(gang.members), self._rooms.leaving(priority, spared)
        view = Draft(state.ledger, [*own, *leaving, *self._plans.outranked_rooms(gang.members)])
        excluded = {*spared, *(claim.pod.uid for claim in leaving)}
        victims = self._protections.victims_on(map(view.node, names), priority, excluded)
        within = numbers == numbers[state.ledger.rows[names[0]]]
        eviction = GroupEviction(view, gang, state.placer.fit, self._plans.quota_without(own), within)
        found = eviction.cheapest(victims, self._protections.budgets)
        return None if found is None else Choice(*found, leaving)


def _could_beat(best: Cost, lowest: float, *, has_enough: bool) -> bool:
    """Whether a place whose victims have at least this priority could be cheaper."""
    return best[:2] > (False, lowest) if has_enough else best > (False, lowest, 1, lowest) and best[2] > 0
