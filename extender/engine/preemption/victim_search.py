"""Looks through the cluster for a single pod's cheapest victims, without holding up kube-scheduler's calls.

The ledger changes while a search yields, so the winner is worked out once more at the end.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from cachetools import FIFOCache

from extender.engine.eligibility import can_make_room
from extender.engine.pending import PendingPod
from extender.engine.preemption.prospects import Prospects
from extender.engine.preemption.protections import Protections, Reach
from extender.engine.preemption.reservations import Reservations
from extender.engine.preemption.searches import Searches
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.columns import Integers, Mask
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.ledger.views import vacated
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.placement.fit import fits
from extender.placement.node_eviction import NodeEviction, PauseError, RulesAt, Trials
from extender.placement.placer import Placer
from extender.placement.rules import is_concerned
from extender.placement.victims import Cost, Harm, Victim, allocations_of, cost, least_cost, within_budgets

# After this many nodes that work, only a lower top `rank` is still looked for.
_ENOUGH_NODES = 100
# For a pod of several containers, this much `Effort` is enough too, once one node works.
_ENOUGH_EFFORT = 12_000
# After this many nodes that were of no use, the arrays are asked about the rest.
_MISSES = 8
_REMEMBERED_REQUESTS = 32
_REMEMBER_SECONDS = 30
# No priority is below this one.
_NOBODY = -(2**31)


@dataclass(frozen=True)
class Choice:
    victims: list[Victim]
    # The reservations that they make room for.
    allocations: list[Allocation]
    # The pods that are leaving anyway.
    leaving: list[Allocation]

    @cached_property
    def cost(self) -> Cost:
        return cost(self.victims)


# The cheapest choice, if there is one, and the time at which the search ended.
Found = tuple[Choice | None, float]


@dataclass
class VictimSearch:
    _ledger: Ledger
    _placer: Placer
    _protections: Protections
    _searches: Searches
    _reservations: Reservations
    _prospects: Prospects
    # For a request and priority, the generation at which each node was found to be of no use.
    _useless: FIFOCache[tuple[object, ...], Integers] = field(
        default_factory=lambda: FIFOCache(_REMEMBERED_REQUESTS)
    )

    def for_pod(self, entry: PendingPod, spared: Collection[str], now: float) -> Work[Found]:
        ledger, candidates = self._ledger, self._searches.nodes_in_reach(entry)
        if candidates is None or isinstance(entry.request, Refusal):
            return None, now
        priority, request = entry.facts.priority, self._placer.under_quota(entry.facts, entry.request)
        useless = self._useless_for(entry, request, spared, now)
        left = candidates.mask(ledger) & (useless != ledger.columns.generation)
        best, works, misses, everyone = None, 0, 0, Reach(priority, priority, spared)
        fits_if_empty, nodes, sifted_for = _empty_fit(request), self.mildest_nodes(left, priority), math.inf
        has_optional = bool(self._protections.nodes_with_optional_pods())
        spent, best_trials = 0, Trials()
        while (found := next(nodes, None)) is not None:
            row, name, least = found
            # Only a lower top `rank` can beat a lone victim, so its equals need not be compared.
            is_lone = best is not None and best.cost.pods == 1
            has_enough = is_lone or works >= _ENOUGH_NODES or spent >= _ENOUGH_EFFORT
            left[row], choice = False, None
            if best is not None and not could_beat(best.cost, least, has_enough=has_enough):
                break
            reach = (
                everyone if best is None else reach_to_beat(best.cost, least, everyone, has_enough=has_enough)
            )
            if fits_if_empty(ledger.node(name)):
                trials, to_beat = Trials(), best.cost if best else None
                choice, now = yield from self.on_node(entry, name, reach, trials, now, to_beat=to_beat)
                spent += trials.effort.spent if len(request.asks) > 1 else 0
            if choice is not None:
                works += 1
                if best is None or choice.cost < best.cost:
                    best, best_trials = choice, trials
            elif best is None and name not in self._searches.blockers(entry):
                useless[row] = ledger.node(name).generation
            # On a node with optional pods, the reach takes in one more priority.
            below = min(priority, reach.pods_below + has_optional)
            if (misses := misses + (choice is None)) >= _MISSES and below < sifted_for:
                left, sifted_for = (yield from self._sifted(left, request, below)), below
                nodes = self.mildest_nodes(left, priority)
            now = yield None
        if best is None:
            return None, now
        return (yield from self.on_node(entry, best.allocations[0].node, everyone, best_trials, now))

    def on_node(
        self,
        entry: PendingPod,
        name: str,
        reach: Reach,
        trials: Trials,
        now: float,
        gone: Collection[Allocation] = (),
        to_beat: Cost | None = None,
    ) -> Work[Found]:
        """The `gone` are evicted by someone else. After each pause it reads the ledger anew."""
        while True:
            try:
                return self._on_node(entry, name, reach, gone, trials, to_beat), now
            except PauseError:
                now = yield None

    def _useless_for(
        self, entry: PendingPod, request: Request, spared: Collection[str], now: float
    ) -> Integers:
        size, period = len(self._ledger.columns), now // _REMEMBER_SECONDS
        key = (request, entry.facts.priority, frozenset(spared), self._protections.version, size, period)
        fresh = np.zeros(size, np.int64)
        # Under pod rules, a node can become of use through a change to another.
        return fresh if is_concerned(self._ledger, entry.facts) else self._useless.setdefault(key, fresh)

    def _sifted(self, nodes: Mask, request: Request, below: int) -> Work[Mask]:
        """Pods that are leaving make room whatever their priority."""
        possible = yield from self._prospects.among(nodes, request, below)
        rows = (self._ledger.rows[name] for name in self._reservations.nodes_being_left())
        possible[[row for row in rows if row < len(nodes) and nodes[row]]] = True
        return possible

    def _on_node(
        self,
        entry: PendingPod,
        name: str,
        reach: Reach,
        gone: Collection[Allocation],
        trials: Trials,
        to_beat: Cost | None,
    ) -> Choice | None:
        protections = self._protections
        if isinstance(entry.request, Refusal) or not can_make_room(self._ledger.node(name), entry.pod):
            return None
        request = self._placer.under_quota(entry.facts, entry.request)
        node = self._reservations.future_node(entry, name, gone, reach.spared)
        possible = protections.victims_on([node], reach)
        # We cannot see every cause, such as a volume, for which kube-scheduler wants these gone.
        blockers = node.allocations.keys() & self._searches.blockers(entry).get(name, ())
        forced = [
            each for each in possible if blockers and any(c.pod.uid in blockers for c in each.allocations)
        ]
        node = vacated(node, allocations_of(forced))
        if not (blockers.isdisjoint(node.allocations) and within_budgets(forced, protections.budgets)):
            return None
        budgets = protections.budgets_after([*gone, *allocations_of(forced)])
        rules = self._reservations.future_rules(entry, name, [*gone, *allocations_of(forced)], reach.spared)
        others = [each for each in possible if each not in forced]
        more = NodeEviction(node, request, budgets, trials, rules, to_beat).cheapest(others)
        if more is None:
            return None
        if to_beat is not None and cost(forced + more) >= to_beat:
            # The node works, but will not be chosen, so it needs no cards.
            return Choice(forced + more, [], [])
        grants = self._placer.fit(vacated(node, allocations_of(more)), request)
        assert not isinstance(grants, Refusal)
        leaving = self._reservations.leaving(name, entry.facts.priority, reach.spared)
        return Choice(
            forced + more, [granted_allocation(entry.facts, name, Kind.NOMINATED, request, grants)], leaving
        )

    def rules_at(self, entry: PendingPod, name: str) -> RulesAt | None:
        return self._reservations.future_rules(entry, name)

    def mildest_nodes(self, offered: Mask, priority: int) -> Iterator[tuple[int, str, Cost]]:
        """Rows and names, with the least that victims there could cost; mildest first."""
        ledger = self._ledger
        lowest = ledger.columns.lowest_priority.astype(np.float64)
        for name in self._reservations.nodes_being_left():
            if self._reservations.leaving(name, priority):
                lowest[ledger.rows[name]] = -np.inf
        rows = np.flatnonzero(offered & (lowest[: len(offered)] < priority))
        has_optional = np.zeros(len(lowest), np.bool_)
        has_optional[[ledger.rows[name] for name in self._protections.nodes_with_optional_pods()]] = True
        in_order = rows[np.lexsort((~has_optional[rows], lowest[rows]))].tolist()
        names = [ledger.nodes[row].name for row in in_order]
        return (
            (row, name, least_cost(lowest[row], is_optional=bool(has_optional[row])))
            for row, name in zip(in_order, names, strict=True)
        )


def _empty_fit(request: Request) -> Callable[[NodeState], bool]:
    """False where no eviction could help. It is worked out once for each kind of node."""
    known: dict[Hashable, bool] = {}
    by_name = request.card_filter and (request.card_filter.use_uuids or request.card_filter.avoid_uuids)

    def fits_if_empty(node: NodeState) -> bool:
        if by_name or node.facts is None or node.facts.cards_refusal:
            return True
        kind = (*(card.kind for card in node.cards), *node.facts.allocatable.items())
        if kind not in known:
            known[kind] = fits(NodeState(node.name, node.facts), request)
        return known[kind]

    return fits_if_empty


def reach_to_beat(best: Cost, least: Cost, everyone: Reach, *, has_enough: bool) -> Reach:
    """Only victims that could be cheaper than the best are worth a look."""
    takes_equals = not has_enough or best.top_is_needed > least.top_is_needed
    harm, below = best.harm, int(best.top_priority) + takes_equals
    if harm is Harm.NONE:
        return Reach(below, _NOBODY, everyone.spared)
    return replace(everyone, groups_below=below) if harm is Harm.ENDS_GROUP else everyone


def could_beat(best: Cost, least: Cost, *, has_enough: bool) -> bool:
    """Whether a place whose victims cost at least that much could be cheaper."""
    return best[:3] > least[:3] if has_enough else best > least and best.pods > 0
