"""Tries every assignment of a small group, for when assigning it set by set has failed."""

import numpy as np

from extender.ledger.allocation import Allocation
from extender.placement.groups.gang import Member
from extender.placement.groups.plan_state import Piece, PlanState, Scope
from extender.placement.groups.separation import Profile

_MOST_MEMBERS = 16
_MOST_NODES = 16
# Calls of the fit rule, over all of one plan's scopes.
_MOST_WORK = 3000


class Backtracking:
    def __init__(self, state: PlanState, pieces: list[Piece]) -> None:
        self._state = state
        self._pieces = pieces
        self._piece_of = {each.pod.uid: at for at, piece in enumerate(pieces) for each in piece.members}
        self._members = [member for each in state.pod_sets for member in each.members]
        self._work_left = _MOST_WORK

    def search(self, scope: Scope) -> list[Allocation] | None:
        state = self._state
        if len(self._members) > _MOST_MEMBERS or self._work_left <= 0:
            return None
        room = sum(np.minimum(each.room[scope.rows], len(each.members)) for each in state.pod_sets)
        roomiest = np.sort(np.argsort(-np.asarray(room), kind="stable")[:_MOST_NODES])
        self._rows = scope.rows[roomiest]
        self._assigned = dict[Profile, list[int]]()
        self._homes = [piece.domain for piece in self._pieces]
        self._allocations: dict[int, list[Allocation]] = {}
        self._placed: dict[int, list[Member]] = {}
        found = self._extend(0, 0)
        return [each for allocations in self._allocations.values() for each in allocations] if found else None

    def _extend(self, done: int, last_place: int) -> bool:
        if done == len(self._members):
            return True
        state, member = self._state, self._members[done]
        pod_set, piece = state.set_of[member.pod.uid], self._piece_of.get(member.pod.uid)
        open_rows = state.offered(member)[self._rows] & (pod_set.room[self._rows] > 0)
        open_rows &= ~state.separation.barred(pod_set.profile, self._assigned, self._rows)
        if done and self._are_twins(member, self._members[done - 1]):
            open_rows[:last_place] = False
        for place in np.flatnonzero(open_rows).tolist():
            row = int(self._rows[place])
            home = self._homes[piece] if piece is not None else None
            domain = int(state.domains.numbers[state.gang.slices.level][row]) if state.gang.slices else None
            if self._work_left <= 0 or home not in (None, domain):
                continue
            before = self._allocations.get(row, [])
            placed = self._placed.setdefault(row, [])
            placed.append(member)
            if len(allocations := self._fill(row, placed)) == len(placed):
                self._allocations[row] = allocations
                self._assigned.setdefault(pod_set.profile, []).append(row)
                if piece is not None:
                    self._homes[piece] = domain
                if self._extend(done + 1, place):
                    return True
                self._allocations[row] = before
                self._assigned[pod_set.profile].pop()
                if piece is not None:
                    self._homes[piece] = home
            placed.pop()
        return False

    def _fill(self, row: int, placed: list[Member]) -> list[Allocation]:
        filler = self._state.filler
        work = filler.work
        # A pod that asks for no cores is let onto a card only while some of its compute is unpromised.
        in_order = sorted(placed, key=lambda member: all(ask.cores for ask in member.request.asks))
        allocations = filler.fill(self._state.view.nodes[row], in_order)
        self._work_left -= filler.work - work
        return allocations

    def _are_twins(self, one: Member, other: Member) -> bool:
        """Swapping twins gives no new assignment."""
        uid, other_uid = one.pod.uid, other.pod.uid
        return (
            self._state.set_of[uid] is self._state.set_of[other_uid]
            and one.candidates == other.candidates
            and self._piece_of.get(uid) == self._piece_of.get(other_uid)
        )
