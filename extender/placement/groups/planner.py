"""Finds a node and cards for every unbound member of a group, or for none."""

from collections.abc import Sequence

import numpy as np

from extender.ledger.claim import Claim
from extender.ledger.columns import Mask
from extender.ledger.ledger import View
from extender.placement.groups.backtracking import Backtracking
from extender.placement.groups.board import Board, PodSet, Scope
from extender.placement.groups.check import RunningQuota, over_quota, unfit_members
from extender.placement.groups.filling import Fit
from extender.placement.groups.gang import Gang, Member
from extender.placement.groups.layout import Layout
from extender.placement.groups.pieces import Piece, cut
from extender.placement.groups.scopes import scopes
from extender.placement.groups.shortfall import shortfall


class Planner:
    """`view` must not count the members' own holds. It is left as it is."""

    def __init__(
        self, view: View, gang: Gang, by_policy: Fit, quota: RunningQuota, within: Mask | None = None
    ) -> None:
        self._board = Board(view, gang, by_policy, within)
        self._quota = quota
        self._pieces = cut(self._board)
        self._quota_refusal: str | None = None

    def plan(self) -> list[Claim] | None:
        """The claims, in the order in which they were granted."""
        board = self._board
        self._quota_refusal = over_quota(board.view, board.gang.members, self._quota)
        if self._quota_refusal is not None:
            return None
        backtracking = Backtracking(board, self._pieces)
        for scope in scopes(board):
            claims = self._seat_all(scope, board.pod_sets)
            if claims is None and len(board.pod_sets) > 1:
                claims = self._seat_all(scope, board.pod_sets[::-1])
            if claims is None and self._may_have_missed():
                claims = backtracking.search(scope)
            if claims is not None and self._is_within_quota(claims):
                return claims
            if board.is_spent:
                break
        return None

    def refusal(self, level_names: Sequence[str]) -> str:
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

    def _seat_all(self, scope: Scope, order: list[PodSet]) -> list[Claim] | None:
        board, slices = self._board, self._board.gang.slices
        layout: Layout | None = Layout(board)
        whole: list[Member] = []
        odd: list[Piece] = []
        for piece in self._pieces:
            first = board.set_of[piece.members[0].pod.uid]
            alike = first.common is None and all(
                board.set_of[each.pod.uid] is first for each in piece.members
            )
            if alike and piece.domain is None and slices and len(piece.members) == slices.size:
                whole += piece.members
            else:
                odd.append(piece)
        odd.sort(key=lambda piece: (piece.domain is None, -len(piece.members)))
        # Short pieces and members of no slice can use what the whole slices leave, so they come last.
        early = [
            piece
            for piece in odd
            if piece.domain is not None or (slices and len(piece.members) == slices.size)
        ]
        for piece in early:
            layout = layout and self._seat_piece(layout, piece, scope, order)
        if layout and not self._seat_by_set(layout, whole, scope, order, in_slices=True):
            return None
        for piece in odd[len(early) :]:
            layout = layout and self._seat_piece(layout, piece, scope, order)
        loose = [member for each in order for member in each.members if not (slices and member.sliced)]
        return layout.claims if layout and self._seat_by_set(layout, loose, scope, order) else None

    def _seat_by_set(
        self,
        layout: Layout,
        members: list[Member],
        scope: Scope,
        order: list[PodSet],
        *,
        in_slices: bool = False,
    ) -> bool:
        board = self._board
        by_set: dict[PodSet, list[Member]] = {each: [] for each in order}
        for member in members:
            by_set[board.set_of[member.pod.uid]].append(member)
        slices = board.gang.slices if in_slices else None
        return all(layout.seat(each, alike, scope, slices) for each, alike in by_set.items() if alike)

    def _seat_piece(self, layout: Layout, piece: Piece, scope: Scope, order: list[PodSet]) -> Layout | None:
        """Seats one slice in the tightest domain that takes it."""
        board = self._board
        assert board.gang.slices is not None
        level = board.gang.slices.level
        numbers = board.domains.numbers[level][scope.rows]
        first = board.set_of[piece.members[0].pod.uid]
        needed = sum(board.set_of[member.pod.uid] is first for member in piece.members)
        room = np.bincount(numbers, layout.room(first, scope.rows))
        domains = np.flatnonzero(room >= needed)
        if piece.domain is not None:
            domains = domains[domains == piece.domain]
        for domain in domains[np.argsort(room[domains], kind="stable")].tolist():
            seated = len(layout.claims)
            if self._seat_by_set(layout, piece.members, Scope(level, scope.rows[numbers == domain]), order):
                return layout
            if board.is_spent:
                break
            if len(layout.claims) > seated:
                layout = Layout(board, layout.claims[:seated])
        return None
