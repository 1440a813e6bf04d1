"""Cuts a group's unbound members into slices."""

from collections import Counter
from dataclasses import dataclass

from extender.placement.groups.board import Board, in_rank_order
from extender.placement.groups.gang import Member


@dataclass(frozen=True)
class Piece:
    """The unbound members of one slice."""

    members: list[Member]
    # The domain that the slice's settled members have fixed, at the slices' level.
    domain: int | None = None


def cut(board: Board) -> list[Piece]:
    """Consecutive ranks share a slice. Without sound ranks, the started slices are topped up first."""
    gang = board.gang
    if gang.slices is None:
        return []
    size, numbers = gang.slices.size, board.domains.numbers[gang.slices.level]
    members = in_rank_order([member for member in gang.members if member.sliced])
    anchors = [(anchor.rank, int(numbers[row])) for anchor, row in board.anchors if anchor.sliced]
    ranks = [*(member.rank for member in members), *(rank for rank, _ in anchors)]
    if None in ranks or len(set(ranks)) < len(ranks):
        return _without_ranks(members, Counter(domain for _, domain in anchors), size)
    everyone = [(each.rank, each.sliced) for each in gang.members] + [
        (a.rank, a.sliced) for a in gang.anchors
    ]
    outside = {rank for rank, sliced in everyone if not sliced and rank is not None} - set(ranks)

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
