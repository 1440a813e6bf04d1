"""Finds a node and cards for every unbound member of a group, or for none."""

from collections.abc import Sequence

from extender.ledger.claim import Claim
from extender.ledger.columns import Mask
from extender.ledger.ledger import View
from extender.model.refusal import Refusal
from extender.placement.groups.backtracking import Backtracking
from extender.placement.groups.board import Board, Scope
from extender.placement.groups.check import RunningQuota, over_quota, unfit_members
from extender.placement.groups.filling import Fit
from extender.placement.groups.gang import Gang
from extender.placement.groups.pieces import cut
from extender.placement.groups.scopes import scopes
from extender.placement.groups.seating import Seating
from extender.placement.groups.shortfall import shortfall


class Planner:
    """`view` must not count the members' own holds. It is left as it is."""

    def __init__(
        self, view: View, gang: Gang, by_policy: Fit, quota: RunningQuota, within: Mask | None = None
    ) -> None:
        self._board = Board(view, gang, by_policy, within)
        self._quota = quota
        self._pieces = cut(self._board)
        self._quota_refusal: Refusal | None = None

    def plan(self) -> list[Claim] | None:
        """The claims, in the order in which they were granted."""
        board = self._board
        self._quota_refusal = over_quota(board.view, board.gang.members, self._quota)
        if self._quota_refusal is not None:
            return None
        backtracking = Backtracking(board, self._pieces)
        for scope in scopes(board):
            claims = self._seat_greedily(scope)
            if claims is None and self._may_have_missed():
                claims = backtracking.search(scope)
            if claims is not None and self._is_within_quota(claims):
                return claims
            if board.is_spent:
                break
        return None

    def refusal(self, level_names: Sequence[str]) -> Refusal:
        """Why `plan` found nothing."""
        return self._quota_refusal or shortfall(self._board, level_names)

    def _may_have_missed(self) -> bool:
        """Seating is exact for alike members, unless slices meet differing offers or anti-affinity."""
        board, first = self._board, self._board.pod_sets[0]
        constraints = (
            bool(self._pieces),
            first.common is not None,
            board.separation.repels_own_kind(first.profile),
        )
        uneven = len({len(piece.members) for piece in self._pieces}) > 2
        return len(board.pod_sets) > 1 or sum(constraints) > 1 or uneven

    def _is_within_quota(self, claims: list[Claim]) -> bool:
        if self._quota.applies_to(claims[0].pod):
            unfit = unfit_members(self._board.view, self._board.gang.members, claims, self._quota)
            self._quota_refusal = next(iter(unfit.values()), None)
        return self._quota_refusal is None

    def _seat_greedily(self, scope: Scope) -> list[Claim] | None:
        board, sets = self._board, self._board.pod_sets
        claims = Seating(board, scope, sets).seat_all(self._pieces)
        if claims is None and len(sets) > 1:
            claims = Seating(board, scope, sets[::-1]).seat_all(self._pieces)
        if claims is None and self._pieces and any(each.common is not None for each in sets):
            claims = Seating(board, scope, sets).seat_all(self._pieces, one_by_one=True)
        return claims
