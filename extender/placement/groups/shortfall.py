"""Says how much of a group fits where, and what ran out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from extender.model.group import Mode
from extender.model.refusal import Reason, Refusal
from extender.placement.groups.assignment import Assignment
from extender.placement.groups.check import large_enough
from extender.placement.groups.gang import Member
from extender.placement.groups.one_by_one import OneByOne
from extender.placement.groups.plan_state import CLUSTER, PlanState, Scope
from extender.placement.placer import SEARCH_BUDGET
from extender.placement.refusals import Refusals

_NOT_OFFERED = "not offered by kube-scheduler"


def shortfall(state: PlanState, level_names: Sequence[str]) -> Refusal:
    gang = state.gang
    if not state.usable.any():
        labels = ", ".join(level_names)
        return Reason.GROUP_NOT_FIT.because(
            f"{Reason.NODE_NO_TOPOLOGY}: no node has all of the labels {labels}"
        )
    scope = _roomiest(state)
    assignment, left_out = _assign_most(state, scope)
    settled = len(gang.anchors)
    counts = f"{settled + len(assignment.allocations)} of {settled + len(gang.members)} pods fit"
    if scope.level == CLUSTER:
        where = "in the cluster"
    else:
        name = state.domains.names[scope.level][state.domains.numbers[scope.level][scope.rows[0]]]
        why = "where the group has started" if state.anchors else "the roomiest"
        where = f"in {level_names[scope.level]} {name}, {why}"
    if left_out is None:
        how = "in any seating tried"
        if gang.slices:
            how = f"in slices of {gang.slices.size} per {level_names[gang.slices.level]}"
        return Reason.GROUP_NOT_FIT.because(f"{counts} {where}, but not {how}")
    causes = _causes(state, assignment, left_out, scope)
    tally = ", ".join(
        f"{cause} on {count} of {len(scope.rows)} nodes" for cause, count in sorted(causes.items())
    )
    return Reason.GROUP_NOT_FIT.because(f"{counts} {where}; then {tally}")


def _roomiest(state: PlanState) -> Scope:
    """A domain that is too small for the group comes last, however much of it is free."""
    topology = state.gang.topology
    if topology.mode is not Mode.REQUIRED or topology.level is None:
        return state.scope(CLUSTER)
    level = topology.level
    if (home := state.home(level)) is not None:
        return state.scope(level, home)
    fitting = sum(np.minimum(state.by_domain(level, each.room), len(each.members)) for each in state.pod_sets)
    large = large_enough(state.view, state.gang.members, state.domains.numbers[level], state.usable)
    free = state.by_domain(level, state.view.columns.open_memory.sum(axis=0) * state.usable) * large
    # Where nothing fits anywhere, nodes that were at least offered give the more telling causes.
    offered = state.by_domain(level, state.offered(state.pod_sets[0].members[0]).astype(np.int64))
    usable = state.by_domain(level, state.usable.astype(np.int64))
    order = np.lexsort((usable == 0, offered == 0, -free, -np.asarray(fitting), ~large))
    return state.scope(level, int(order[0]))


def _assign_most(state: PlanState, scope: Scope) -> tuple[Assignment, Member | None]:
    """Assigns members wherever they fit, and returns the first that is left out."""
    assignment, left_out = Assignment(state), None
    if state.rules.is_ordered:
        assignment.add(allocations := OneByOne(state, []).most(scope))
        for allocation in allocations:
            state.rules.count(allocation.pod, state.view.rows[allocation.node])
        placed = {each.pod.uid for each in allocations}
        unplaced = (member for each in state.pod_sets for member in each.members)
        return assignment, next((member for member in unplaced if member.pod.uid not in placed), None)
    for pod_set in state.pod_sets:
        waiting = pod_set.members
        room = state.separation.thinned(pod_set.profile, scope.rows, assignment.room(pod_set, scope.rows))
        view, allocations = assignment.view, []
        for place in np.flatnonzero(room).tolist():
            row = scope.rows[place]
            welcome = waiting if pod_set.common is None else [m for m in waiting if state.offered(m)[row]]
            filled = state.filler.fill(view.nodes[row], welcome[: room[place]])
            assigned = {each.pod.uid for each in filled}
            allocations += filled
            waiting = [member for member in waiting if member.pod.uid not in assigned]
            if not waiting:
                break
        assignment.add(allocations)
        left_out = left_out or next(iter(waiting), None)
    return assignment, left_out


def _causes(state: PlanState, assignment: Assignment, member: Member, scope: Scope) -> Counter[str]:
    rows = scope.rows
    refusals = Refusals(member.request, len(assignment.view.columns))
    refusals.refresh(assignment.view, rows, SEARCH_BUDGET)
    causes = Counter[str]()
    by_row = refusals.by_row[rows]
    if (rules := state.rules.of(member.pod)) is not None:
        roomy = refusals.passing[rows]
        by_row[roomy] = rules.refusals(rows[roomy])
    outcomes = zip(by_row.tolist(), state.offered(member)[rows].tolist(), strict=True)
    for (refusal, offered), count in Counter(outcomes).items():
        if refusal is None:
            names = [Reason.GROUP_CONFLICT.value if offered else _NOT_OFFERED]
        elif refusal.reason is Reason.NODE_RESOURCE:
            names = [f"{refusal.reason} ({refusal.detail})"]
        else:
            names = [reason.value for reason in refusal.reasons if reason is not Reason.TOO_FEW_PASSED]
        causes.update(dict.fromkeys(names or [Reason.TOO_FEW_PASSED.value], count))
    return causes
