"""Says how much of a group fits where, and what ran out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from extender.model.group import Mode
from extender.model.refusal import Reason, Refusal
from extender.placement.groups.board import CLUSTER, Board, Scope
from extender.placement.groups.gang import Member
from extender.placement.groups.layout import Layout
from extender.placement.refusals import Refusals

_NOT_OFFERED = "not offered by kube-scheduler"


def shortfall(board: Board, level_names: Sequence[str]) -> Refusal:
    gang = board.gang
    if not board.usable.any():
        labels = ", ".join(level_names)
        return Reason.GROUP_NOT_FIT.because(
            f"{Reason.NODE_NO_TOPOLOGY}: no node has all of the labels {labels}"
        )
    scope = _roomiest(board)
    layout, left_out = _seat_most(board, scope)
    settled = len(gang.anchors)
    counts = f"{settled + len(layout.claims)} of {settled + len(gang.members)} pods fit"
    if scope.level == CLUSTER:
        where = "in the cluster"
    else:
        name = board.domains.names[scope.level][board.domains.numbers[scope.level][scope.rows[0]]]
        why = "where the group has started" if board.anchors else "the roomiest"
        where = f"in {level_names[scope.level]} {name}, {why}"
    if left_out is None:
        slices = gang.slices
        how = (
            f"in slices of {slices.size} per {level_names[slices.level]}"
            if slices
            else "in any seating tried"
        )
        return Reason.GROUP_NOT_FIT.because(f"{counts} {where}, but not {how}")
    causes = _causes(board, layout, left_out, scope)
    tally = ", ".join(
        f"{cause} on {count} of {len(scope.rows)} nodes" for cause, count in sorted(causes.items())
    )
    return Reason.GROUP_NOT_FIT.because(f"{counts} {where}; then {tally}")


def _roomiest(board: Board) -> Scope:
    topology = board.gang.topology
    if topology.mode is not Mode.REQUIRED or topology.level is None:
        return board.scope(CLUSTER)
    level = topology.level
    if (home := board.home(level)) is not None:
        return board.scope(level, home)
    seats = sum(np.minimum(board.by_domain(level, each.room), len(each.members)) for each in board.pod_sets)
    # Where nothing fits anywhere, nodes that were at least offered give the more telling causes.
    offered = board.by_domain(level, board.offered(board.pod_sets[0].members[0]).astype(np.int64))
    usable = board.by_domain(level, board.usable.astype(np.int64))
    return board.scope(level, int(np.lexsort((usable == 0, offered == 0, -np.asarray(seats)))[0]))


def _seat_most(board: Board, scope: Scope) -> tuple[Layout, Member | None]:
    """Seats members wherever they fit, and returns the first that is left out."""
    layout, left_out = Layout(board), None
    for pod_set in board.pod_sets:
        waiting = pod_set.members
        room = board.separation.thinned(pod_set.profile, scope.rows, layout.room(pod_set, scope.rows))
        view, claims = layout.view, []
        for place in np.flatnonzero(room).tolist():
            row = scope.rows[place]
            welcome = waiting if pod_set.common is None else [m for m in waiting if board.offered(m)[row]]
            filled = board.filler.fill(view.nodes[row], welcome[: room[place]])
            seated = {claim.pod.uid for claim in filled}
            claims += filled
            waiting = [member for member in waiting if member.pod.uid not in seated]
            if not waiting:
                break
        layout.add(claims)
        left_out = left_out or next(iter(waiting), None)
    return layout, left_out


def _causes(board: Board, layout: Layout, member: Member, scope: Scope) -> Counter[str]:
    rows = scope.rows
    refusals = Refusals(member.request, len(layout.view.columns))
    refusals.refresh(layout.view, rows)
    causes = Counter[str]()
    outcomes = zip(refusals.by_row[rows].tolist(), board.offered(member)[rows].tolist(), strict=True)
    for (refusal, offered), count in Counter(outcomes).items():
        if refusal is None:
            names = [Reason.GROUP_CONFLICT.value if offered else _NOT_OFFERED]
        elif refusal.reason is Reason.NODE_RESOURCE:
            names = [f"{refusal.reason} ({refusal.detail})"]
        else:
            names = [reason.value for reason in refusal.reasons if reason is not Reason.TOO_FEW_PASSED]
        causes.update(dict.fromkeys(names or [Reason.TOO_FEW_PASSED.value], count))
    return causes
