"""One attempt at a plan: members are seated set by set, each on what the earlier ones left."""

from collections.abc import Iterator, Sequence

import numpy as np

from extender.ledger.claim import Claim
from extender.ledger.columns import Integers, Rows
from extender.ledger.draft import Draft
from extender.ledger.ledger import View
from extender.model.group import Mode, Slices
from extender.placement.groups.board import Board, PodSet, Scope
from extender.placement.groups.capacity import copies
from extender.placement.groups.dealing import deal, match
from extender.placement.groups.gang import Member
from extender.placement.groups.separation import Profile


class Layout:
    def __init__(self, board: Board, earlier: Sequence[Claim] = ()) -> None:
        self._board = board
        self._by_row: dict[int, list[Claim]] = {}
        self._draft: Draft | None = None
        self._near = [row for _, row in board.anchors]
        self.seated: dict[Profile, list[int]] = {}
        for anchor, row in board.anchors:
            if anchor.member is not None:
                self.seated.setdefault(board.separation.profile(anchor.member), []).append(row)
        self.add(earlier)

    @property
    def claims(self) -> list[Claim]:
        """Each node's claims come in the order in which they were granted."""
        return [claim for claims in self._by_row.values() for claim in claims]

    @property
    def view(self) -> View:
        """The cluster with the members seated so far."""
        if self._draft is None and self._by_row:
            self._draft = Draft(self._board.view)
            for claim in self.claims:
                self._draft.add(claim)
        return self._draft or self._board.view

    def add(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            row = self._board.view.rows[claim.node]
            self._replace(row, [*self._by_row.get(row, ()), claim])

    def room(self, pod_set: PodSet, rows: Rows) -> Integers:
        room = pod_set.room.copy()
        beside_others = []
        for row, claims in self._by_row.items():
            alike = sum(self._board.set_of[claim.pod.uid] is pod_set for claim in claims)
            room[row] = max(0, room[row] - alike)
            if alike < len(claims):
                beside_others.append(row)
        if beside_others:
            left = copies(self.view, pod_set.request)
            room[beside_others] = np.minimum(room[beside_others], left[beside_others])
        return room[rows] * ~self._board.separation.barred(pod_set.profile, self.seated, rows)

    def _replace(self, row: int, claims: list[Claim]) -> None:
        """`claims` are for the node's earlier members, and then for new ones."""
        earlier = self._by_row.get(row, [])
        for claim in claims[len(earlier) :]:
            self.seated.setdefault(self._board.set_of[claim.pod.uid].profile, []).append(row)
            self._near.append(row)
        if self._draft is not None:
            for claim in earlier:
                self._draft.remove(claim)
            for claim in claims:
                self._draft.add(claim)
        self._by_row[row] = claims

    def seat(
        self, pod_set: PodSet, members: list[Member], scope: Scope, slices: Slices | None = None
    ) -> bool:
        """Seats all of the members, which are alike and in rank order, or none."""
        if not len(scope.rows):
            return False
        room = self.room(pod_set, scope.rows)
        for reach in self._nearest_first(scope):
            while (places := self._choose(pod_set, members, scope, room * reach, slices)) is not None:
                if self._give_cards(pod_set, members, places, scope.rows, room):
                    return True
                if self._board.is_spent:
                    return False
        return False

    def _nearest_first(self, scope: Scope) -> Iterator[Integers | int]:
        """Which of the scope's nodes to use: first those that share a narrow domain with the seated."""
        domains = self._board.domains
        for level in range(domains.node_level - 1, scope.level, -1) if self._near else ():
            yield np.isin(domains.numbers[level][scope.rows], domains.numbers[level][self._near]).astype(
                np.int64
            )
        yield 1

    def _choose(
        self, pod_set: PodSet, members: list[Member], scope: Scope, room: Integers, slices: Slices | None
    ) -> list[int] | None:
        """Each member's place in the scope."""
        board, rows = self._board, scope.rows
        common = room if pod_set.common is None else room * pod_set.common[rows]
        first = min(scope.level + 1, board.domains.node_level)
        if slices is not None and slices.level < first:
            slices = None
        shares = deal(
            board.separation.thinned(pod_set.profile, rows, common),
            [numbers[rows] for numbers in board.domains.numbers[first:]],
            len(members),
            best_fit=board.gang.topology.mode is not Mode.UNCONSTRAINED,
            slice_at=slices.level - first if slices else -1,
            size=slices.size if slices else 1,
        )
        if shares is not None:
            places: list[int] = np.repeat(np.arange(len(rows)), shares).tolist()
            return places
        if pod_set.common is None or slices is not None or room.sum() < len(members):
            return None
        offers = [board.offered(member)[rows] for member in members]
        return match(offers, board.separation.thinned(pod_set.profile, rows, room))

    def _give_cards(
        self, pod_set: PodSet, members: list[Member], places: list[int], rows: Rows, room: Integers
    ) -> bool:
        """Where a node takes fewer than was thought, `room` is corrected and nobody is seated."""
        board = self._board
        newcomers: dict[int, list[Member]] = {}
        for member, place in zip(members, places, strict=True):
            newcomers.setdefault(place, []).append(member)
        filled: dict[int, list[Claim]] = {}
        for place, joining in newcomers.items():
            row = int(rows[place])
            # The earlier members may get other cards, since theirs were chosen with no thought for these.
            earlier = [board.members[claim.pod.uid] for claim in self._by_row.get(row, ())]
            claims = board.filler.fill(board.view.nodes[row], earlier + joining)
            if len(claims) == len(earlier) + len(joining):
                filled[row] = claims
                continue
            room[place] = max(0, len(claims) - len(earlier))
            if not earlier:
                # What stopped it was the cards, so nodes with like cards fare no better, in any attempt.
                states = board.view.columns.state
                alike = [row] if pod_set.request.card_filter else states == states[row]
                pod_set.room[alike] = np.minimum(pod_set.room[alike], len(claims))
                np.minimum(room, pod_set.room[rows], out=room)
        if len(filled) < len(newcomers):
            return False
        for row, claims in filled.items():
            self._replace(row, claims)
        return True
