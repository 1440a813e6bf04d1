"""Seats a whole group in one scope: its slices first, then the members that are in none."""

from collections.abc import Sequence

import numpy as np

from extender.ledger.claim import Claim
from extender.model.group import Slices
from extender.placement.groups.board import Board, PodSet, Scope
from extender.placement.groups.gang import Member
from extender.placement.groups.layout import Layout
from extender.placement.groups.pieces import Piece


class Seating:
    """One try, in which the pod sets take their turns in `order`."""

    def __init__(self, board: Board, scope: Scope, order: Sequence[PodSet]) -> None:
        self._board = board
        self._scope = scope
        self._order = order
        self._layout = Layout(board)

    def seat_all(self, pieces: Sequence[Piece], *, one_by_one: bool = False) -> list[Claim] | None:
        """`one_by_one` seats even alike slices singly, which lets each use its own members' offers."""
        slices = self._board.gang.slices
        if slices is not None and not self._seat_slices(pieces, slices, one_by_one):
            return None
        loose = [member for each in self._order for member in each.members if not (slices and member.sliced)]
        return self._layout.claims if self._seat(loose, self._scope) else None

    def _seat_slices(self, pieces: Sequence[Piece], slices: Slices, one_by_one: bool) -> bool:
        """Started slices have no choice of domain, so they go first. Short ones use what the rest leave."""
        started, mixed, short = [], [], []
        alike: list[Member] = []
        for piece in pieces:
            if piece.domain is not None:
                started.append(piece)
            elif len(piece.members) < slices.size:
                short.append(piece)
            elif one_by_one or len({self._board.set_of[member.pod.uid] for member in piece.members}) > 1:
                mixed.append(piece)
            else:
                alike += piece.members
        short.sort(key=lambda piece: -len(piece.members))
        return (
            all(self._seat_piece(piece, slices.level) for piece in started + mixed)
            and self._seat(alike, self._scope, slices)
            and all(self._seat_piece(piece, slices.level) for piece in short)
        )

    def _seat_piece(self, piece: Piece, level: int) -> bool:
        """Seats one slice in the tightest domain that takes it."""
        board, rows = self._board, self._scope.rows
        numbers = board.domains.numbers[level][rows]
        first = board.set_of[piece.members[0].pod.uid]
        needed = sum(board.set_of[member.pod.uid] is first for member in piece.members)
        room = np.bincount(numbers, self._layout.room(first, rows))
        domains = np.flatnonzero(room >= needed)
        if piece.domain is not None:
            domains = domains[domains == piece.domain]
        earlier = self._layout.claims
        for domain in domains[np.argsort(room[domains], kind="stable")].tolist():
            if self._seat(piece.members, Scope(level, rows[numbers == domain])):
                return True
            if board.is_spent:
                break
            if len(self._layout.claims) > len(earlier):
                self._layout = Layout(board, earlier)
        return False

    def _seat(self, members: list[Member], scope: Scope, slices: Slices | None = None) -> bool:
        by_set: dict[PodSet, list[Member]] = {each: [] for each in self._order}
        for member in members:
            by_set[self._board.set_of[member.pod.uid]].append(member)
        return all(self._layout.seat(each, alike, scope, slices) for each, alike in by_set.items() if alike)
