"""The victims whose end lets a whole group fit within some set of nodes."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import Any, TypeVar

from extender.ledger.allocation import Allocation
from extender.ledger.columns import Mask
from extender.ledger.ledger import View
from extender.ledger.node_state import NodeState
from extender.ledger.views import Snapshot, vacated
from extender.model.request import Request
from extender.placement.fit import allocation_refusal, fits
from extender.placement.groups.check import RunningQuota
from extender.placement.groups.filling import Fit
from extender.placement.groups.gang import Gang
from extender.placement.groups.member_rules import MemberRules, broken_rules
from extender.placement.groups.sections import planner_for
from extender.placement.victims import (
    Budgets,
    Victim,
    allocations_of,
    below,
    ceilings,
    cost,
    dearest_first,
    within_budgets,
)

# Members planned, over all attempts to spare one more victim by placing the group differently.
_REPLANNING_WORK = 2000
# Where budgets let only some victims go, so many choices among those are tried.
_MOST_BUDGET_CHOICES = 32

T = TypeVar("T")
# The cluster may change at every yield.
Steps = Generator[None, Any, T]
# The cluster as it is now, without the members' own holds and the pods that are leaving anyway;
# and the nodes that the group may use.
Look = Callable[[], tuple[View, Mask]]
# The victims, and the plan that holds once they are gone.
Clearance = tuple[list[Victim], list[Allocation]]


class _PlannedNodes:
    """Copies of a plan's nodes without the doomed pods, to which those that are spared return."""

    def __init__(
        self, view: View, plan: list[Allocation], doomed: Sequence[Victim], requests: dict[str, Request]
    ) -> None:
        self._requests = requests
        self._planned: dict[str, list[Allocation]] = {}
        for allocation in plan:
            self._planned.setdefault(allocation.node, []).append(allocation)
        self._nodes = {name: view.node(name).copy() for name in self._planned}
        # Two victims share a pod that is beyond its group's minimum.
        self._doomed: dict[str, dict[Victim, list[Allocation]]] = {name: {} for name in self._planned}
        for victim in doomed:
            for allocation in victim.allocations:
                if allocation.node in self._doomed:
                    self._doomed[allocation.node].setdefault(victim, []).append(allocation)

    def have_room_for(self, victim: Victim) -> bool:
        return all(self._has_room(name, victim) for name in self._names(victim))

    def spare(self, victim: Victim) -> None:
        for name in self._names(victim):
            del self._doomed[name][victim]

    def _names(self, victim: Victim) -> set[str]:
        return {each.node for each in victim.allocations} & self._nodes.keys()

    def closed_by(self, victim: Victim) -> set[str]:
        """The nodes that would take no member at all if it stayed."""
        requests, nodes = (
            set(self._requests.values()),
            (self._with(name, victim) for name in self._names(victim)),
        )
        return {node.name for node in nodes if not any(fits(node, each) for each in requests)}

    def _with(self, name: str, spared: Victim) -> NodeState:
        gone = (each for victim, own in self._doomed[name].items() if victim is not spared for each in own)
        return vacated(self._nodes[name], gone)

    def _has_room(self, name: str, spared: Victim) -> bool:
        node = self._with(name, spared)
        for allocation in self._planned[name]:
            if allocation_refusal(node, self._requests[allocation.pod.uid], allocation) is not None:
                return False
            node.add(allocation)
        return True


class GroupEviction:
    def __init__(self, look: Look, gang: Gang, by_policy: Fit, quota: RunningQuota) -> None:
        self._look = look
        self._gang = gang
        self._by_policy = by_policy
        self._quota = quota
        self._requests = {member.pod.uid: member.request for member in gang.members}
        self._rules = MemberRules(look()[0], [member.pod for member in gang.members])

    def cheapest(self, victims: list[Victim], budgets: Budgets) -> Steps[Clearance | None]:
        """Pauses between plans, so its answer must be confirmed before anyone is evicted."""
        if (plan := (yield from self._next_plan([]))) is not None:
            return [], plan
        victims = [victim for victim in victims if within_budgets([victim], budgets)]
        # With every victim gone, those that a member must join would be gone too.
        others = [victim for victim in victims if not self._rules.need(victim.allocations)]
        if (found := (yield from self._cheapest_of(others, budgets))) or len(others) == len(victims):
            return found
        return (yield from self._cheapest_of(victims, budgets))

    def needed_among(self, victims: list[Victim]) -> Steps[Clearance | None]:
        """One plan, and those of the victims that it needs. The earlier are spared first."""
        plan = yield from self._next_plan(victims)
        return None if plan is None else ((yield from self._needed_by(plan, victims)), plan)

    def _cheapest_of(self, victims: list[Victim], budgets: Budgets) -> Steps[Clearance | None]:
        if not victims or (with_all := (yield from self._next_plan(victims))) is None:
            return None
        yield
        for ceiling in ceilings(victims):
            pool = dearest_first(below(victims, ceiling))
            for allowed in chain([pool], _as_budgets_allow(pool, budgets, len(with_all))):
                plan = with_all if len(allowed) == len(victims) else (yield from self._next_plan(allowed))
                if plan is None and allowed is pool:
                    break
                if plan is None:
                    continue
                found = [(yield from self._fewest(allowed, plan))]
                if len(plan) < len(found[0][0]) and len(allowed) * len(plan) <= _REPLANNING_WORK:
                    # Members that need whole nodes are better off sparing the crowded nodes first.
                    crowds = Counter(each.node for each in allocations_of(allowed))
                    crowded_first = sorted(allowed, key=lambda each: -crowds[each.allocations[0].node])
                    found.append((yield from self._fewest(crowded_first, plan)))
                if found := [each for each in found if within_budgets(each[0], budgets)]:
                    return min(found, key=lambda each: cost(each[0]))
        return None

    def _next_plan(self, victims: Sequence[Victim]) -> Steps[list[Allocation] | None]:
        yield
        view, within = self._look()
        return planner_for(_without(view, victims), self._gang, self._by_policy, self._quota, within).plan()

    def _fewest(self, pool: list[Victim], plan: list[Allocation]) -> Steps[Clearance]:
        """First with room to choose among all of the pool, where the group is small enough to replan."""
        replans = _REPLANNING_WORK // len(plan)
        doomed = pool if len(pool) <= replans else (yield from self._needed_by(plan, pool))
        is_minimal, nodes = doomed is not pool, self._planned_nodes(plan, doomed)
        # The nodes that no plan can do without, so that their other victims need no further try.
        vital = set[str]()
        for victim in doomed[:replans]:
            yield
            rest = [other for other in doomed if other is not victim]
            if not self._rules.minds(victim.allocations) and nodes.have_room_for(victim):
                nodes.spare(victim)
                doomed = rest
            elif not vital.isdisjoint(closed := nodes.closed_by(victim)):
                continue
            elif (other_plan := (yield from self._next_plan(rest))) is not None:
                doomed, plan, is_minimal = rest, other_plan, False
                nodes = self._planned_nodes(plan, doomed)
            elif len(victim.allocations) == 1 and not self._rules.kinds:
                vital |= closed
        if not is_minimal or self._rules.kinds:
            doomed = yield from self._needed_by(plan, doomed)
        return doomed, plan

    def _needed_by(self, plan: list[Allocation], pool: list[Victim]) -> Steps[list[Victim]]:
        """Spares each victim that these very allocations can do without."""
        yield
        nodes, needed = self._planned_nodes(plan, pool), list[Victim]()
        for done, victim in enumerate(pool, start=1):
            yield
            if nodes.have_room_for(victim) and not (
                self._rules.minds(victim.allocations) and self._breaks_rules(plan, needed + pool[done:])
            ):
                nodes.spare(victim)
            else:
                needed.append(victim)
        return needed

    def _planned_nodes(self, plan: list[Allocation], doomed: list[Victim]) -> _PlannedNodes:
        return _PlannedNodes(self._look()[0], plan, doomed, self._requests)

    def _breaks_rules(self, plan: list[Allocation], doomed: list[Victim]) -> bool:
        view = _without(self._look()[0], doomed)
        return any(each.node not in view.rows for each in plan) or bool(broken_rules(view, plan))


def _without(view: View, victims: Sequence[Victim]) -> View:
    """Some may have ended by themselves since they were listed."""
    return Snapshot(
        view, (each for each in allocations_of(victims) if each.pod.uid in view.node(each.node).allocations)
    )


def _as_budgets_allow(pool: list[Victim], budgets: Budgets, members: int) -> Iterator[list[Victim]]:
    """Parts of the pool that could go all at once, first that with the cheapest victims."""
    guarded, cheapest = [each for each in reversed(pool) if each.budgets], list[Victim]()
    for victim in guarded:
        cheapest += [victim] if within_budgets([*cheapest, victim], budgets) else []
    others = islice(
        combinations(guarded, len(cheapest)), min(_MOST_BUDGET_CHOICES, _REPLANNING_WORK // members)
    )
    for chosen in map(set, dict.fromkeys(chain([tuple(cheapest)], others))):
        if within_budgets(chosen, budgets):
            yield [victim for victim in pool if not victim.budgets or victim in chosen]
