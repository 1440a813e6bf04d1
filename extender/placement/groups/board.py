"""What all attempts to plan one group share: its members by kind, and the room that each kind has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from extender.ledger.columns import Integers, Mask, Rows
from extender.ledger.ledger import View
from extender.model.group import Mode
from extender.model.request import Request
from extender.placement.groups.capacity import copies
from extender.placement.groups.filling import Filler, Fit
from extender.placement.groups.gang import Gang, Member
from extender.placement.groups.separation import Profile, Separation
from extender.placement.offer import KeptOffer

# The level of the scope that is the whole cluster.
CLUSTER = -1
# How often one plan may ask the fit rule. Past it the group is refused, never over-booked.
_WORK = 10_000
_WORK_PER_MEMBER = 20


@dataclass(eq=False)
class PodSet:
    """Members that differ only in name, rank and offer."""

    request: Request
    profile: Profile
    members: list[Member]
    # For each row, at most how many fit; 0 where the node is offered for none of them.
    room: Integers
    # The rows that are offered for all of them; None if their offers are alike.
    common: Mask | None


@dataclass(frozen=True)
class Scope:
    """The nodes among which members are placed, in the order of their label paths."""

    level: int
    rows: Rows


class Board:
    def __init__(self, view: View, gang: Gang, by_policy: Fit, within: Mask | None = None) -> None:
        self.view = view
        self.gang = gang
        self.domains = view.domains
        self.filler = Filler(by_policy)
        unbound = [anchor.member for anchor in gang.anchors if anchor.member]
        self.separation = Separation(view, [*gang.members, *unbound])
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
        self._offers: dict[KeptOffer, Mask] = {}
        self.pod_sets = self._sort_into_sets(gang.members)
        self.members = {member.pod.uid: member for member in gang.members}
        self.set_of = {member.pod.uid: each for each in self.pod_sets for member in each.members}

    @property
    def is_spent(self) -> bool:
        return self.filler.work > _WORK + _WORK_PER_MEMBER * len(self.gang.members)

    def offered(self, member: Member) -> Mask:
        if member.offer not in self._offers:
            self._offers[member.offer] = member.offer.mask(self.view) & self.usable
        return self._offers[member.offer]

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
            kinds.setdefault((member.request, self.separation.profile(member)), []).append(member)
        sets = []
        for (request, profile), alike in kinds.items():
            offers = [self.offered(member) for member in {each.offer: each for each in alike}.values()]
            room = copies(self.view, request) * reduce(np.logical_or, offers)
            common = reduce(np.logical_and, offers) if len(offers) > 1 else None
            sets.append(PodSet(request, profile, alike, room, common))
        return sorted(sets, key=lambda each: each.room.sum())


def in_rank_order(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda member: (member.rank is None, member.rank, member.pod.name))
