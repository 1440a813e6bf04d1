"""The search for a single pod: its victims are all on the node that it takes, or in a group with one."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from extender.engine.cache.pending import PendingPod
from extender.engine.eviction.policy import Choice
from extender.engine.eviction.protections import Reach
from extender.engine.eviction.search import Found, Search, Site
from extender.engine.feasible import can_make_room
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.node_state import NodeState
from extender.ledger.views import vacated
from extender.model.refusal import Refusal
from extender.placement.fit import fits
from extender.placement.node_eviction import NodeEviction, PauseError, Trials
from extender.placement.rules import is_concerned
from extender.placement.victims import Cost, allocations_of, cost, less, within_budgets

_ENOUGH_NODES = 100
# For a pod of several containers, this much `Effort` is enough too, once one node works.
_ENOUGH_EFFORT = 12_000
# After this many nodes that were of no use, the arrays are asked about the rest.
_MISSES = 8
_REMEMBER_SECONDS = 30


@dataclass
class ByNode(Search):
    _entry: PendingPod

    def on_node(self, name: str, gone: Collection[Allocation], now: float) -> Work[Found]:
        """The victims that one node needs, besides the `gone`, whom someone else evicts."""
        return self._on_node(name, self._everyone, Trials(), now, gone)

    def _survey(self, now: float) -> Work[None]:
        yield from ()
        ledger, entry, policy = self._ledger, self._entry, self._policy
        if (feasible := policy.feasible(entry)) is None or isinstance(entry.request, Refusal):
            return
        self._request = self._placer.under_quota(entry.facts, entry.request, policy.refunds)
        # Under pod rules or teams' limits, a node can become of use through a change to another.
        is_tied = policy.minds_teams or policy.refunds or is_concerned(ledger, entry.facts)
        is_lasting = policy.by_priority_alone and not (policy.lifted or is_tied)
        about = policy.priority, frozenset(self._spared), self._tools.protections.version
        question = (self._request, *about, now // _REMEMBER_SECONDS) if is_lasting else None
        self._useless = self._tools.candidates.useless_for(question)
        self._left = feasible.mask(ledger) & (self._useless != ledger.columns.generation)
        self._sites = self._mildest_nodes(self._left)
        self._has_optional = bool(self._tools.units.nodes_with_optional_pods())
        self._misses, self._spent, self._sifted_for = 0, 0, math.inf
        self._empty_fits: dict[Hashable, bool] = {}

    def _has_enough(self, best: Cost, works: int) -> bool:
        # Only a lower top `rank` can beat a lone victim, so its equals need not be compared.
        return best.pods == 1 or works >= _ENOUGH_NODES or self._spent >= _ENOUGH_EFFORT

    def _clear(self, site: Site, reach: Reach, to_beat: Cost | None, now: float) -> Work[Found]:
        ledger, (name,), choice = self._ledger, site.names, None
        if (row := ledger.rows.get(name, len(self._left))) >= len(self._left):
            return None, now
        self._left[row] = False
        if self._fits_if_empty(ledger.node(name)):
            choice, now = yield from self._on_node(name, reach, site.trials, now, to_beat=to_beat)
            self._spent += site.trials.effort.spent if len(self._request.asks) > 1 else 0
        if choice is None and to_beat is None and name not in self._blockers():
            self._useless[row] = ledger.node(name).generation
        self._misses += choice is None
        # On a node with optional pods, the reach takes in one more priority.
        below = min(self._everyone.pods_below, reach.pods_below + self._has_optional)
        if self._misses >= _MISSES and below < self._sifted_for:
            possible = yield from self._tools.candidates.among(self._left, self._request, below)
            # Pods that are leaving make room whatever their priority.
            rows = (ledger.rows[each] for each in self._tools.departures.nodes())
            possible[[each for each in rows if each < len(possible) and self._left[each]]] = True
            self._left, self._sifted_for, self._sites = possible, below, self._mildest_nodes(possible)
        return choice, now

    def _confirm(self, site: Site, choice: Choice, now: float) -> Work[Found]:
        return self._on_node(site.names[0], self._everyone, site.trials, now)

    def _on_node(
        self,
        name: str,
        reach: Reach,
        trials: Trials,
        now: float,
        gone: Collection[Allocation] = (),
        to_beat: Cost | None = None,
    ) -> Work[Found]:
        """After each pause it reads the ledger anew."""
        while True:
            try:
                return self._victims_on(name, reach, gone, trials, to_beat), now
            except PauseError:
                now = yield None

    def _victims_on(
        self, name: str, reach: Reach, gone: Collection[Allocation], trials: Trials, to_beat: Cost | None
    ) -> Choice | None:
        entry, policy, departures = self._entry, self._policy, self._tools.departures
        if isinstance(entry.request, Refusal) or not can_make_room(self._ledger.node(name), entry.pod):
            return None
        request = self._placer.under_quota(entry.facts, entry.request, policy.refunds)
        node = departures.node_after(entry.facts, name, [*gone, *policy.lifted], self._outlook)
        possible = self._tools.protections.victims_among(node.allocations.values(), policy, reach)
        # We cannot see every cause, such as a volume, for which kube-scheduler wants these gone.
        blockers = node.allocations.keys() & self._blockers().get(name, ())
        forced = [v for v in possible if blockers and any(each.pod.uid in blockers for each in v.allocations)]
        node, budgets = vacated(node, allocations_of(forced)), policy.budgets()
        if not (blockers.isdisjoint(node.allocations) and within_budgets(forced, budgets)):
            return None
        gone = [*gone, *allocations_of(forced)]
        budgets = less(budgets, policy.spent_by([each for each in gone if not each.pod.terminating]))
        rules = departures.rules_after(entry.facts, name, [*gone, *policy.lifted], self._outlook)
        others = [each for each in possible if each not in forced]
        if (more := NodeEviction(node, request, budgets, trials, rules, to_beat).cheapest(others)) is None:
            return None
        if to_beat is not None and cost(forced + more) >= to_beat:
            # The node works, but will not be chosen, so it needs no cards.
            return Choice(forced + more, [], [])
        grants = self._placer.fit(vacated(node, allocations_of(more)), request)
        assert not isinstance(grants, Refusal)
        place = granted_allocation(entry.facts, name, Kind.NOMINATED, request, grants)
        return Choice(forced + more, [place], departures.on(name, self._outlook))

    def _blockers(self) -> dict[str, list[str]]:
        return self._policy.must_go(self._entry)

    def _fits_if_empty(self, node: NodeState) -> bool:
        """False where no eviction could help. It is worked out once for each kind of node."""
        wanted = self._request.card_filter
        if (
            (wanted and (wanted.use_uuids or wanted.avoid_uuids))
            or not node.facts
            or node.facts.cards_refusal
        ):
            return True
        kind = (*(card.kind for card in node.cards), *node.facts.allocatable.items())
        if kind not in self._empty_fits:
            self._empty_fits[kind] = fits(NodeState(node.name, node.facts), self._request)
        return self._empty_fits[kind]
