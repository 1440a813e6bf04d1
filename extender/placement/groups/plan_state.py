"""What all attempts to plan one group share: its members by kind, and the room that each kind has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from extender.ledger.columns import Integers, Mask, Rows
from extender.ledger.ledger import View
from extender.model.group import Mode
from extender.model.request import Request
from extender.placement.candidates import NodeSet
from extender.placement.groups.capacity import copies
from extender.placement.groups.filling import Filler, Fit
from extender.placement.groups.gang import Anchor, Gang, Member
from extender.placement.groups.member_rules import MemberRules
from extender.placement.groups.separation import Profile, Separation

# The level of the scope that is the whole cluster.
CLUSTER = -1
# How often one plan may ask the fit rule. Past it the group is refused, never over-booked.
_WORK = 10_000
_WORK_PER_MEMBER = 20


@dataclass(eq=False)
class PodSet:
    """Members that differ only in name, rank and candidates."""

    request: Request
    profile: Profile
    members: list[Member]
    # For each row, at most how many fit; 0 where the node is offered for none of them.
    room: Integers
    # The rows that are offered for all of them; None if their candidates are alike.
    common: Mask | None


@dataclass(frozen=True)
class Scope:
    """The nodes among which members are placed, in the order of their label paths."""

    level: int
    rows: Rows


class PlanState:
    def __init__(self, view: View, gang: Gang, by_policy: Fit, within: Mask | None = None) -> None:
        self.view = view
        self.gang = gang
        self.domains = view.domains
        self.filler = Filler(by_policy)
        self.rules = MemberRules(view, [member.pod for member in gang.members])
        self.separation = Separation(view, self.rules)
        self.usable: Mask = view.columns.known > 0
        if gang.topology.mode is not Mode.UNCONSTRAINED or gang.slices:
            self.usable &= self.domains.labelled
        # An anchor on a node that is lost, or has lost its labels, holds nobody to it.
        self.anchors = [
            (anchor, row)
            for anchor in gang.anchors
            if (row := view.rows.get(anchor.node)) is not None and self.usable[row]
        ]
        if within is not None:
            self.usable &= within
        self._masks: dict[NodeSet, Mask] = {}
        self.pod_sets = self._sort_into_sets(gang.members)
        self.members = {member.pod.uid: member for member in gang.members}
        self.set_of = {member.pod.uid: each for each in self.pod_sets for member in each.members}

    @property
    def is_spent(self) -> bool:
        return self.filler.work > _WORK + _WORK_PER_MEMBER * len(self.gang.members)

    def offered(self, member: Member) -> Mask:
        if member.candidates not in self._masks:
            self._masks[member.candidates] = member.candidates.mask(self.view) & self.usable
        return self._masks[member.candidates]

    def scope(self, level: int, domain: int = 0) -> Scope:
        rows = self.domains.in_order if level == CLUSTER else self.domains.rows_of(level, domain)
        return Scope(level, rows[self.usable[rows]])

    def by_domain(self, level: int, values: Integers) -> Integers:
        totals = np.bincount(self.domains.numbers[level], values, len(self.domains.names[level]))
        return totals.astype(np.int64)

    def home(self, level: int) -> int | None:
        """The domain that holds most of the anchors."""
        if not self.anchors:
            return None
        return int(np.bincount(self.domains.numbers[level][[row for _, row in self.anchors]]).argmax())

    def _sort_into_sets(self, members: Sequence[Member]) -> list[PodSet]:
        """The set that is hardest to place comes first."""
        kinds: dict[tuple[Request, Profile], list[Member]] = {}
        for member in in_rank_order(members):
            kinds.setdefault((member.request, self.rules.of(member.pod)), []).append(member)
        sets = []
        for (request, profile), alike in kinds.items():
            masks = [self.offered(member) for member in {each.candidates: each for each in alike}.values()]
            room = copies(self.view, request) * reduce(np.logical_or, masks)
            if profile is not None:
                room *= ~profile.repelled() if self.rules.is_ordered else profile.allowed()
            common = reduce(np.logical_and, masks) if len(masks) > 1 else None
            sets.append(PodSet(request, profile, alike, room, common))
        return sorted(sets, key=lambda each: each.room.sum())


def in_rank_order(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda member: (member.rank is None, member.rank, member.pod.name))


@dataclass(frozen=True)
class Piece:
    """The unbound members of one slice."""

    members: list[Member]
    # The domain that the slice's settled members have fixed, at the slices' level.
    domain: int | None = None


def cut_into_slices(state: PlanState) -> list[Piece]:
    """Consecutive ranks share a slice. Without sound ranks, the started slices are topped up first."""
    gang = state.gang
    if gang.slices is None:
        return []
    size, numbers = gang.slices.size, state.domains.numbers[gang.slices.level]
    members = in_rank_order([member for member in gang.members if member.sliced])
    anchors = [(anchor.rank, int(numbers[row])) for anchor, row in state.anchors if anchor.sliced]
    ranks = [*(member.rank for member in members), *(rank for rank, _ in anchors)]
    if None in ranks or len(set(ranks)) < len(ranks):
        return _without_ranks(members, Counter(domain for _, domain in anchors), size)
    everyone: list[Member | Anchor] = [*gang.members, *gang.anchors]
    outside = {each.rank for each in everyone if not each.sliced and each.rank is not None} - set(ranks)

    def slice_of(rank: int | None) -> int:
        assert rank is not None
        return (rank - sum(other < rank for other in outside)) // size

    homes = {slice_of(rank): domain for rank, domain in anchors}
    pieces: dict[int, Piece] = {}
    for member in members:
        number = slice_of(member.rank)
        pieces.setdefault(number, Piece([], homes.get(number))).members.append(member)
    return list(pieces.values())


def _without_ranks(members: list[Member], settled: Counter[int], size: int) -> list[Piece]:
    pieces = []
    for domain, count in sorted(settled.items()):
        if members and (missing := -count % size):
            pieces.append(Piece(members[:missing], domain))
            members = members[missing:]
    return pieces + [Piece(members[start : start + size]) for start in range(0, len(members), size)]
