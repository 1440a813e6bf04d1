"""Finds a node and cards for every unbound member of a group, or for none."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from extender.ledger.allocation import Allocation
from extender.ledger.columns import Mask
from extender.ledger.ledger import View
from extender.model.group import Mode
from extender.model.refusal import Reason, Refusal
from extender.model.request import total_asked
from extender.placement.groups.assignment import GreedyPass
from extender.placement.groups.backtracking import Backtracking
from extender.placement.groups.check import RunningQuota, nodes_where, over_quota, unfit_members
from extender.placement.groups.filling import Fit
from extender.placement.groups.gang import Gang
from extender.placement.groups.one_by_one import OneByOne
from extender.placement.groups.plan_state import CLUSTER, PlanState, Scope, cut_into_slices
from extender.placement.groups.shortfall import shortfall


class Planner:
    """`view` must not count the members' own holds. It is left as it is."""

    def __init__(
        self, view: View, gang: Gang, by_policy: Fit, quota: RunningQuota, within: Mask | None = None
    ) -> None:
        self._state = PlanState(view, gang, by_policy, within)
        self._quota, self._by_policy = quota, by_policy
        self._pieces = cut_into_slices(self._state)
        self._quota_refusal: Refusal | None = None

    def plan(self) -> list[Allocation] | None:
        """The allocations, in the order in which they were granted."""
        state = self._state
        self._quota_refusal = over_quota(state.view, state.gang.members, self._quota)
        if self._quota_refusal is not None:
            return None
        backtracking, one_by_one = Backtracking(state, self._pieces), OneByOne(state, self._pieces)
        for scope in _scopes(state):
            if state.rules.is_ordered:
                allocations = one_by_one.search(scope)
            elif (allocations := self._assign_greedily(scope)) is None and self._may_have_missed():
                allocations = backtracking.search(scope)
            if allocations is not None and self._is_within_quota(allocations) and not state.rules.unknown:
                return allocations
            if state.is_spent:
                break
        is_capped = self._quota_refusal is not None and self._quota_refusal.reason is Reason.TEAM_CAP
        return self._plan_on_other_models() if is_capped else None

    def _plan_on_other_models(self) -> list[Allocation] | None:
        """A plan meets the caps only once it is made, so the next keeps off the models at their cap."""
        state, members = self._state, self._state.gang.members
        allowance = self._quota.allowance(members[0].pod)
        assert allowance is not None
        uncapped, others = nodes_where(state.view, members, lambda each: not allowance.team_refusal(each))
        within = state.usable & (uncapped | others)
        if (within == state.usable).all():
            return None
        return Planner(state.view, state.gang, self._by_policy, self._quota, within).plan()

    def refusal(self, level_names: Sequence[str]) -> Refusal:
        """Why `plan` found nothing."""
        return self._quota_refusal or self._state.rules.unknown or shortfall(self._state, level_names)

    def _may_have_missed(self) -> bool:
        """One pass is exact for alike members, unless slices meet differing candidates or anti-affinity."""
        state, first = self._state, self._state.pod_sets[0]
        constraints = (
            bool(self._pieces),
            first.common is not None,
            state.separation.repels_own_kind(first.profile),
        )
        uneven = len({len(piece.members) for piece in self._pieces}) > 2
        return len(state.pod_sets) > 1 or sum(constraints) > 1 or uneven

    def _is_within_quota(self, allocations: list[Allocation]) -> bool:
        if self._quota.applies_to(allocations[0].pod):
            unfit = unfit_members(self._state.view, self._state.gang.members, allocations, self._quota)
            self._quota_refusal = next(iter(unfit.values()), None)
        return self._quota_refusal is None

    def _assign_greedily(self, scope: Scope) -> list[Allocation] | None:
        state, sets = self._state, self._state.pod_sets
        allocations = GreedyPass(state, scope, sets).assign_all(self._pieces)
        if allocations is None and len(sets) > 1:
            allocations = GreedyPass(state, scope, sets[::-1]).assign_all(self._pieces)
        if allocations is None and self._pieces and any(each.common is not None for each in sets):
            allocations = GreedyPass(state, scope, sets).assign_all(self._pieces, one_by_one=True)
        return allocations


def _scopes(state: PlanState) -> Iterator[Scope]:
    """The domains in which the group might fit, tightest first."""
    topology = state.gang.topology
    if topology.level is not None:
        required = topology.mode is Mode.REQUIRED
        for level in (topology.level,) if required else range(topology.level, -1, -1):
            homes = {state.domains.numbers[level][row] for _, row in state.anchors}
            if required or len(homes) < 2:
                yield from _domains(state, level)
        if required:
            return
    yield state.scope(CLUSTER)


def _domains(state: PlanState, level: int) -> Iterator[Scope]:
    possible = _might_hold_all(state, level)
    if (home := state.home(level)) is not None:
        possible &= np.arange(len(possible)) == home
    numbers = np.flatnonzero(possible)
    # The set that takes the largest share of its room decides which domain is tightest.
    main = min(state.pod_sets, key=lambda each: each.room.sum() / len(each.members))
    pods = units = state.by_domain(level, main.room)
    if (slices := state.gang.slices) is not None and slices.level > level:
        parents = np.zeros(len(state.domains.names[slices.level]), np.intp)
        parents[state.domains.numbers[slices.level]] = state.domains.numbers[level]
        whole = state.by_domain(slices.level, main.room) // slices.size
        units = np.bincount(parents, whole, len(pods)).astype(np.int64)
    for number in numbers[np.lexsort((pods[numbers], units[numbers]))].tolist():
        yield state.scope(level, number)


def _might_hold_all(state: PlanState, level: int) -> Mask:
    enough = [state.by_domain(level, each.room) >= len(each.members) for each in state.pod_sets]
    if len(state.pod_sets) > 1:
        columns = state.view.columns
        smallest = columns.smallest_card()
        memory, host = 0, Counter[str]()
        for each in state.pod_sets:
            memory += len(each.members) * total_asked(each.request, smallest)[0]
            for name, value in (*each.request.host, ("pods", 1)):
                host[name] += len(each.members) * value
        totals = [(columns.free(name), value) for name, value in host.items()]
        for free, value in (*totals, (columns.open_memory.sum(axis=0), memory)):
            # Summed as floats, which cannot overflow; the margin covers their rounding.
            enough.append(np.bincount(state.domains.numbers[level], free * state.usable) >= value * 0.999999)
    return np.asarray(np.logical_and.reduce(enough))
