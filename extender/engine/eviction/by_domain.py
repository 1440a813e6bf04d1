"""The search for a group: its victims are in the one domain that it takes, or in the whole cluster."""

from collections.abc import Iterable

import numpy as np

from extender.engine.eviction.policy import Choice
from extender.engine.eviction.protections import Reach
from extender.engine.eviction.search import Found, Search, Site
from extender.engine.work import Work, finish
from extender.ledger.allocation import Allocation
from extender.ledger.columns import Integers, Mask
from extender.ledger.ledger import View
from extender.ledger.views import as_seen_by, vacated
from extender.placement.fit import fits
from extender.placement.groups.eviction import Clearance, GroupEviction
from extender.placement.groups.gang import Gang
from extender.placement.rules import is_reachable
from extender.placement.victims import Cost, Victim, below, dearest_first, least_cost, within_budgets

_ENOUGH_DOMAINS = 10
# Victims are sought on this many of a domain's nodes, and two more for each member.
_NODES_PER_DOMAIN = 64


class ByDomain(Search):
    _gang: Gang

    def _survey(self, now: float) -> Work[None]:
        ledger, policy = self._ledger, self._policy
        if (gang := policy.gang(now)) is None:
            return
        self._gang, requests = gang, {member.request for member in gang.members}
        masks = [nodes.mask(ledger) for nodes in {member.candidates for member in gang.members}]
        numbers, domains = self._domain_numbers().tolist(), dict[int, Site]()
        is_one_domain = min(numbers) == max(numbers)
        for each in self._mildest_nodes(np.logical_or.reduce(masks)):
            node = ledger.node(name := each.names[0])
            if node.facts is None or (row := ledger.rows[name]) >= len(numbers):
                continue
            domain = domains.setdefault(numbers[row], Site(each.least, []))
            is_full = len(domain.names) >= _NODES_PER_DOMAIN + 2 * len(gang.members)
            if is_full and is_one_domain:
                break
            if not is_full and is_reachable(node.facts):
                lower = (one for one in node.allocations.values() if one.pod.priority < policy.victims_below)
                going = (one for one in lower if one.yields or policy.may_go(one))
                emptied = vacated(node, [*going, *self._tools.departures.on(name, self._outlook)])
                if any(fits(emptied, request) for request in requests):
                    domain.names.append(name)
                    if not each.least.top_is_needed:
                        domain.least = least_cost(domain.least.top_priority, is_optional=True)
            yield None
        self._sites = iter(sorted((each for each in domains.values() if each.names), key=lambda d: d.least))

    def _has_enough(self, best: Cost, works: int) -> bool:
        return works >= _ENOUGH_DOMAINS

    def _clear(self, site: Site, reach: Reach, to_beat: Cost | None, now: float) -> Work[Found]:
        found = yield from self._cheapest(self._allocations_on(site.names), site, reach)
        return None if found is None else Choice(*found, []), now

    def _confirm(self, site: Site, choice: Choice, now: float) -> Work[Found]:
        # Room may have appeared since its domain was searched, so that fewer will do.
        if (
            found := (yield from self._cheapest(self._still_there(choice), site, self._everyone))
        ) is not None:
            choice = Choice(*found, [])
        now = yield None
        if (gang := self._policy.gang(now)) is None:
            return None, now
        self._gang = gang
        if (found := self._at_once(site, choice, now)) is None:
            return None, now
        taken = {each.node for each in found[1]}
        return Choice(*found, [each for each in self._leaving(site) if each.node in taken]), now

    def _at_once(self, site: Site, choice: Choice, now: float) -> Clearance | None:
        """Tries the same victims, then their equals on their nodes too, and then the whole domain."""
        eviction, chosen = self._eviction(site), choice.victims
        order = {frozenset(one.pod.uid for one in each.allocations): at for at, each in enumerate(chosen)}
        ceiling = (choice.cost.harm, max((each.rank for each in chosen), default=(0, False)))

        def place(victim: Victim) -> int:
            return order.get(frozenset(each.pod.uid for each in victim.allocations), -1)

        nodes = sorted({each.node for each in choice.evicted})
        for allocations in (self._still_there(choice), self._allocations_on(nodes)):
            pool = dearest_first(below(self._victims_among(allocations, site, self._everyone), ceiling))
            found = finish(eviction.needed_among(sorted(pool, key=place)), now)
            if found is not None and within_budgets(found[0], self._policy.budgets()):
                return found
        return finish(self._cheapest(self._allocations_on(site.names), site, self._everyone), now)

    def _cheapest(self, among: Iterable[Allocation], site: Site, reach: Reach) -> Work[Clearance | None]:
        victims = self._victims_among(among, site, reach)
        return (yield from self._eviction(site).cheapest(victims, self._policy.budgets().copy()))

    def _eviction(self, site: Site) -> GroupEviction:
        gang = self._gang

        def look() -> tuple[View, Mask]:
            gone = [*self._leaving(site), *self._policy.lifted]
            return as_seen_by(self._ledger, gang.pods, gone), self._within(site)

        quota = self._tools.plans.quota_for(gang.members, self._policy.refunds)
        return GroupEviction(look, gang, self._placer.fit, quota)

    def _allocations_on(self, names: list[str]) -> Iterable[Allocation]:
        return (each for name in names for each in self._ledger.node(name).allocations.values())

    def _still_there(self, choice: Choice) -> Iterable[Allocation]:
        return filter(None, (self._ledger.allocations.get(each.pod.uid) for each in choice.evicted))

    def _victims_among(self, allocations: Iterable[Allocation], site: Site, reach: Reach) -> list[Victim]:
        spared = {*reach.spared, *(each.pod.uid for each in self._leaving(site))}
        return self._tools.protections.victims_among(allocations, self._policy, reach._replace(spared=spared))

    def _leaving(self, site: Site) -> list[Allocation]:
        departures, within = self._tools.departures, self._within(site)
        emptying = sorted(name for name in departures.nodes() if within[self._ledger.rows[name]])
        return [each for name in emptying for each in departures.on(name, self._outlook)]

    def _within(self, site: Site) -> Mask:
        """The reachable nodes of the site's domain."""
        ledger, numbers = self._ledger, self._domain_numbers()
        home = next((numbers[ledger.rows[name]] for name in site.names if ledger.node(name).facts), -1)
        return np.asarray((numbers == home) & ledger.neighbours.nodes_where(is_reachable, is_reachable))

    def _domain_numbers(self) -> Integers:
        numbers = self._gang.domains(self._ledger)
        return np.zeros(len(self._ledger.nodes), np.int64) if numbers is None else numbers
