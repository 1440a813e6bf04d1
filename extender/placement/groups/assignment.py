"""One attempt at a plan: members are assigned set by set, each on what the earlier ones left."""

from collections.abc import Iterator, Sequence

import numpy as np

from extender.ledger.allocation import Allocation
from extender.ledger.columns import Integers, Mask, Rows
from extender.ledger.ledger import View
from extender.ledger.views import Snapshot
from extender.model.group import Mode, Slices
from extender.placement.groups.capacity import copies
from extender.placement.groups.distribution import distribute, match
from extender.placement.groups.gang import Member
from extender.placement.groups.plan_state import Piece, PlanState, PodSet, Scope
from extender.placement.groups.separation import Profile


class Assignment:
    def __init__(self, state: PlanState, earlier: Sequence[Allocation] = ()) -> None:
        self._state = state
        self._by_row: dict[int, list[Allocation]] = {}
        self._draft: Snapshot | None = None
        self._near = [row for _, row in state.anchors]
        self.assigned: dict[Profile, list[int]] = {}
        self.add(earlier)

    @property
    def allocations(self) -> list[Allocation]:
        """Each node's allocations come in the order in which they were granted."""
        return [each for allocations in self._by_row.values() for each in allocations]

    @property
    def view(self) -> View:
        """The cluster with the members assigned so far."""
        if self._draft is None and self._by_row:
            self._draft = Snapshot(self._state.view)
            for allocation in self.allocations:
                self._draft.add(allocation)
        return self._draft or self._state.view

    def add(self, allocations: Sequence[Allocation]) -> None:
        for allocation in allocations:
            row = self._state.view.rows[allocation.node]
            self._replace(row, [*self._by_row.get(row, ()), allocation])

    def room(self, pod_set: PodSet, rows: Rows) -> Integers:
        room = pod_set.room.copy()
        beside_others = []
        for row, allocations in self._by_row.items():
            alike = sum(self._state.set_of[each.pod.uid] is pod_set for each in allocations)
            room[row] = max(0, room[row] - alike)
            if alike < len(allocations):
                beside_others.append(row)
        if beside_others:
            left = copies(self.view, pod_set.request)
            room[beside_others] = np.minimum(room[beside_others], left[beside_others])
        return room[rows] * ~self._state.separation.barred(pod_set.profile, self.assigned, rows)

    def _replace(self, row: int, allocations: list[Allocation]) -> None:
        """`allocations` are for the node's earlier members, and then for new ones."""
        earlier = self._by_row.get(row, [])
        for allocation in allocations[len(earlier) :]:
            self.assigned.setdefault(self._state.set_of[allocation.pod.uid].profile, []).append(row)
            self._near.append(row)
        if self._draft is not None:
            for allocation in earlier:
                self._draft.remove(allocation)
            for allocation in allocations:
                self._draft.add(allocation)
        self._by_row[row] = allocations

    def assign(
        self, pod_set: PodSet, members: list[Member], scope: Scope, slices: Slices | None = None
    ) -> bool:
        """Assigns all of the members, which are alike and in rank order, or none."""
        if not len(scope.rows):
            return False
        room = self.room(pod_set, scope.rows)
        for reach in self._nearest_first(scope):
            while (places := self._choose(pod_set, members, scope, room * reach, slices)) is not None:
                if self._give_cards(pod_set, members, places, scope.rows, room):
                    return True
                if self._state.is_spent:
                    return False
        return False

    def _nearest_first(self, scope: Scope) -> Iterator[Mask | bool]:
        """Which of the scope's nodes to use: first those that share a narrow domain with the assigned."""
        domains = self._state.domains
        for level in range(domains.node_level - 1, scope.level, -1) if self._near else ():
            numbers = domains.numbers[level]
            yield np.isin(numbers[scope.rows], numbers[self._near])
        yield True

    def _choose(
        self, pod_set: PodSet, members: list[Member], scope: Scope, room: Integers, slices: Slices | None
    ) -> list[int] | None:
        """Each member's place in the scope."""
        state, rows = self._state, scope.rows
        common = room if pod_set.common is None else room * pod_set.common[rows]
        first = min(scope.level + 1, state.domains.node_level)
        if slices is not None and slices.level < first:
            slices = None
        shares = distribute(
            state.separation.thinned(pod_set.profile, rows, common),
            [numbers[rows] for numbers in state.domains.numbers[first:]],
            len(members),
            best_fit=state.gang.topology.mode is not Mode.UNCONSTRAINED,
            slice_at=slices.level - first if slices else -1,
            size=slices.size if slices else 1,
        )
        if shares is not None:
            places: list[int] = np.repeat(np.arange(len(rows)), shares).tolist()
            return places
        if pod_set.common is None or slices is not None or room.sum() < len(members):
            return None
        masks = [state.offered(member)[rows] for member in members]
        return match(masks, state.separation.thinned(pod_set.profile, rows, room))

    def _give_cards(
        self, pod_set: PodSet, members: list[Member], places: list[int], rows: Rows, room: Integers
    ) -> bool:
        """Where a node takes fewer than was thought, `room` is corrected and nobody is assigned."""
        state = self._state
        newcomers: dict[int, list[Member]] = {}
        for member, place in zip(members, places, strict=True):
            newcomers.setdefault(place, []).append(member)
        filled: dict[int, list[Allocation]] = {}
        for place, joining in newcomers.items():
            row = int(rows[place])
            # The earlier members may get other cards, since theirs were chosen with no thought for these.
            earlier = [state.members[each.pod.uid] for each in self._by_row.get(row, ())]
            allocations = state.filler.fill(state.view.nodes[row], earlier + joining)
            if len(allocations) == len(earlier) + len(joining):
                filled[row] = allocations
                continue
            room[place] = max(0, len(allocations) - len(earlier))
            if not earlier:
                # What stopped it was the cards, so nodes with like cards fare no better, in any attempt.
                states = state.view.columns.state
                alike = [row] if pod_set.request.card_filter else states == states[row]
                pod_set.room[alike] = np.minimum(pod_set.room[alike], len(allocations))
                np.minimum(room, pod_set.room[rows], out=room)
        if len(filled) < len(newcomers):
            return False
        for row, allocations in filled.items():
            self._replace(row, allocations)
        return True


class GreedyPass:
    """One try, in which the pod sets take their turns in `order`."""

    def __init__(self, state: PlanState, scope: Scope, order: Sequence[PodSet]) -> None:
        self._state = state
        self._scope = scope
        self._order = order
        self._assignment = Assignment(state)

    def assign_all(self, pieces: Sequence[Piece], *, one_by_one: bool = False) -> list[Allocation] | None:
        """`one_by_one` assigns even alike slices singly, which lets each use its own members' candidates."""
        slices = self._state.gang.slices
        if slices is not None and not self._assign_slices(pieces, slices, one_by_one):
            return None
        loose = [member for each in self._order for member in each.members if not (slices and member.sliced)]
        return self._assignment.allocations if self._assign(loose, self._scope) else None

    def _assign_slices(self, pieces: Sequence[Piece], slices: Slices, one_by_one: bool) -> bool:
        """Started slices have no choice of domain, so they go first. Short ones use what the rest leave."""
        started, mixed, short = [], [], []
        alike: list[Member] = []
        for piece in pieces:
            if piece.domain is not None:
                started.append(piece)
            elif len(piece.members) < slices.size:
                short.append(piece)
            elif one_by_one or len({self._state.set_of[member.pod.uid] for member in piece.members}) > 1:
                mixed.append(piece)
            else:
                alike += piece.members
        short.sort(key=lambda piece: -len(piece.members))
        return (
            all(self._assign_piece(piece, slices.level) for piece in started + mixed)
            and self._assign(alike, self._scope, slices)
            and all(self._assign_piece(piece, slices.level) for piece in short)
        )

    def _assign_piece(self, piece: Piece, level: int) -> bool:
        """Assigns one slice in the tightest domain that takes it."""
        state, rows = self._state, self._scope.rows
        numbers = state.domains.numbers[level][rows]
        first = state.set_of[piece.members[0].pod.uid]
        needed = sum(state.set_of[member.pod.uid] is first for member in piece.members)
        room = np.bincount(numbers, self._assignment.room(first, rows))
        domains = np.flatnonzero(room >= needed)
        if piece.domain is not None:
            domains = domains[domains == piece.domain]
        earlier = self._assignment.allocations
        for domain in domains[np.argsort(room[domains], kind="stable")].tolist():
            if self._assign(piece.members, Scope(level, rows[numbers == domain])):
                return True
            if state.is_spent:
                break
            if len(self._assignment.allocations) > len(earlier):
                self._assignment = Assignment(state, earlier)
        return False

    def _assign(self, members: list[Member], scope: Scope, slices: Slices | None = None) -> bool:
        by_set: dict[PodSet, list[Member]] = {each: [] for each in self._order}
        for member in members:
            by_set[self._state.set_of[member.pod.uid]].append(member)
        return all(
            self._assignment.assign(each, alike, scope, slices) for each, alike in by_set.items() if alike
        )
