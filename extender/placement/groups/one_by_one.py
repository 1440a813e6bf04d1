"""Places members one by one, for a group in which one's place decides where the next may go."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from extender.ledger.allocation import Allocation
from extender.ledger.columns import Mask, Rows
from extender.placement.groups.gang import Member
from extender.placement.groups.plan_state import Piece, PlanState, PodSet, Scope

# Steps taken back, in one scope and over all of one plan's.
_RETREATS_PER_SCOPE = 300
_RETREATS = 1500


class OneByOne:
    """Its allocations come in an order in which kube-scheduler will pass each."""

    def __init__(self, state: PlanState, pieces: list[Piece]) -> None:
        self._state, self._pieces = state, pieces
        self._piece_of = {each.pod.uid: at for at, piece in enumerate(pieces) for each in piece.members}
        self._retreats_left = _RETREATS
        self._steps: list[tuple[Member, int]] = []
        self._done = Counter[PodSet]()
        self._on_row: dict[int, list[Member]] = {}
        # By piece, the rows of its members so far.
        self._started: dict[int, list[int]] = {}
        # The assignments that have been reached before, in some order, by their digests.
        self._seen: set[int] = set()
        self._digest = 0

    def search(self, scope: Scope) -> list[Allocation] | None:
        in_scope = np.zeros(len(self._state.view.nodes), np.int64)
        in_scope[scope.rows] = 1
        rooms = {each: each.room * in_scope for each in self._state.pod_sets}
        for each, room in rooms.items():
            if each.profile and not each.profile.could_spread(
                len(each.members), room, np.sum([*rooms.values()], axis=0)
            ):
                return None
        allocations = self._search(scope, min(_RETREATS_PER_SCOPE, self._retreats_left))
        return allocations if len(allocations) == len(self._state.members) else None

    def most(self, scope: Scope) -> list[Allocation]:
        """As far as the first try gets."""
        return self._search(scope, 0)

    def _search(self, scope: Scope, retreats: int) -> list[Allocation]:
        state, self._seen = self._state, set()
        self._room = {each: each.room.copy() for each in state.pod_sets}
        rows = self._promising_first(scope.rows)
        choices = [self._choices(rows)]
        while choices and len(self._steps) < len(state.members):
            if (choice := next(choices[-1], None)) is not None:
                self._step(*choice)
                choices.append(self._choices(rows))
            elif retreats and self._steps and not state.is_spent:
                retreats, self._retreats_left = retreats - 1, self._retreats_left - 1
                choices.pop()
                self._step_back()
            else:
                break
        filled = (state.filler.fill(state.view.nodes[row], placed) for row, placed in self._on_row.items())
        allocations = {allocation.pod.uid: allocation for each in filled for allocation in each}
        in_order = [allocations[member.pod.uid] for member, _ in self._steps if member.pod.uid in allocations]
        while self._steps:
            self._step_back()
        return in_order

    def _promising_first(self, rows: Rows) -> Rows:
        """First the domains that have room for all the members that must join someone there."""
        state, cramped = self._state, np.zeros(len(rows), np.int64)
        for each in state.pod_sets:
            rules = each.members[0].pod.rules
            for term in rules.affinity if rules else ():
                domains = state.view.neighbours.domains(term.key)[rows]
                room = np.bincount(domains, each.room[rows])[domains]
                cramped += (room < len(each.members)).astype(np.int64) + (room < len(state.members))
        return rows[np.argsort(cramped, kind="stable")]

    def _choices(self, rows: Rows) -> Iterator[tuple[Member, int]]:
        state = self._state
        for pod_set in state.pod_sets:
            if self._done[pod_set] == len(pod_set.members):
                continue
            member = pod_set.members[self._done[pod_set]]
            open_rows = rows[(self._room[pod_set][rows] > 0) & state.offered(member)[rows]]
            open_rows = open_rows[self._suits_slice(member, open_rows)]
            for row in open_rows[pod_set.profile.allowed(open_rows)] if pod_set.profile else open_rows:
                placed = [*self._on_row.get(row := int(row), ()), member]
                if self._digest + self._mark(member, row) in self._seen:
                    continue
                if len(state.filler.fill(state.view.nodes[row], placed)) == len(placed):
                    yield member, row

    def _suits_slice(self, member: Member, rows: Rows) -> Mask:
        state, at = self._state, self._piece_of.get(member.pod.uid)
        if at is None or state.gang.slices is None:
            return np.ones(len(rows), np.bool_)
        piece, numbers = self._pieces[at], state.domains.numbers[state.gang.slices.level]
        home = numbers[self._started[at][0]] if self._started.get(at) else piece.domain
        if home is not None:
            return np.asarray(numbers[rows] == home)
        pod_set = state.set_of[member.pod.uid]
        needed = sum(state.set_of[each.pod.uid] is pod_set for each in piece.members)
        return np.asarray(np.bincount(numbers[rows], self._room[pod_set][rows])[numbers[rows]] >= needed)

    def _step(self, member: Member, row: int) -> None:
        self._steps.append((member, row))
        self._on_row.setdefault(row, []).append(member)
        if (piece := self._piece_of.get(member.pod.uid)) is not None:
            self._started.setdefault(piece, []).append(row)
        self._count(member, row, 1)
        self._seen.add(self._digest)

    def _step_back(self) -> None:
        member, row = self._steps.pop()
        self._on_row[row].pop()
        if not self._on_row[row]:
            del self._on_row[row]
        if (piece := self._piece_of.get(member.pod.uid)) is not None:
            self._started[piece].pop()
        self._count(member, row, -1)

    def _count(self, member: Member, row: int, sign: int) -> None:
        pod_set = self._state.set_of[member.pod.uid]
        self._done[pod_set] += sign
        self._room[pod_set][row] -= sign
        self._digest += sign * self._mark(member, row)
        self._state.rules.count(member.pod, row, sign)

    def _mark(self, member: Member, row: int) -> int:
        """Equal for members that could swap places. Squared, since tuples' hashes add up too regularly."""
        uid = member.pod.uid
        kind = self._state.pod_sets.index(self._state.set_of[uid])
        return hash((kind, member.candidates.bits, self._piece_of.get(uid, -1), row)) ** 2
