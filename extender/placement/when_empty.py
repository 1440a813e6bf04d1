"""What each node could do for a pod if no other were there."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from extender.ledger.columns import Integers, Mask
from extender.ledger.ledger import View
from extender.ledger.node_state import NodeState
from extender.ledger.usage import charge_of
from extender.model.grants import peak_use
from extender.model.quota import Charge
from extender.model.refusal import Refusal
from extender.model.request import Request, least_shares, total_asked
from extender.model.shares import words_of
from extender.placement.card_rule import accepted_cards
from extender.placement.fit import fit


class WhenEmpty(NamedTuple):
    """By row."""

    # At most how many copies of the pod fit. It is 0 only where none does.
    room: Integers
    # The least that one would book, as its place among the `charges`.
    booked: Integers
    charges: list[Charge]

    def by_charge(self, among: Mask | bool = True) -> Iterator[tuple[Charge, Mask]]:
        """Those of the nodes that could hold the pod, by what it would book there."""
        able = (self.room > 0) & among
        return (
            (self.charges[at], able & (self.booked == at)) for at in np.unique(self.booked[able]).tolist()
        )


def when_empty(view: View, request: Request) -> WhenEmpty:
    columns = view.columns
    room, booked = columns.allocatable("pods").copy(), np.zeros(len(columns), np.int64)
    for name, value in request.host:
        np.minimum(room, columns.allocatable(name) // value, out=room)
    if not request.asks:
        return WhenEmpty(room, booked, [Charge()])
    room *= columns.gate == 0
    if (named := request.card_filter) is not None:
        # One node answers for all of its build, which only their UUIDs tell apart.
        room *= accepted_cards(columns, request).any(axis=0)
        named = replace(named, use_uuids=frozenset(), avoid_uuids=frozenset())
    request, rows = replace(request, card_filter=named, allowance=None), np.flatnonzero(room)
    _, firsts, spread = np.unique(columns.build[rows], return_index=True, return_inverse=True)
    answers = [_alone_on(view.nodes[row], request) for row in rows[firsts].tolist()]
    copies = np.array([count for count, _ in answers], np.int64)
    room[rows], booked[rows] = np.minimum(room[rows], copies[spread]), spread
    return WhenEmpty(room, booked, [charge for _, charge in answers])


def least_booked(view: View, request: Request, among: Mask | None = None) -> Charge:
    """What its caps must have left, for the pod to start on any of those nodes.

    Where none of them could hold it, any that could counts; and failing that, the smallest card.
    """
    empty = when_empty(view, request)
    for nodes in True if among is None else among, True:
        if charges := [charge for charge, _ in empty.by_charge(nodes)]:
            return _least_of(charges)
    return total_asked(request, view.columns.smallest_card())


def _least_of(charges: list[Charge]) -> Charge:
    """Its one model has the words that all of theirs have, so only a cap on them all applies to it."""
    memory, cores, cards = map(min, zip(*(each.figures for each in charges), strict=True))
    if not (share := min(sum(amount for _, amount in each.shares) for each in charges)):
        return Charge(memory, cores, cards)
    common = frozenset.intersection(*(words_of(model) for each in charges for model, _ in each.shares))
    return Charge(memory, cores, cards, ((" ".join(sorted(common)), share),))


def _alone_on(node: NodeState, request: Request) -> tuple[int, Charge]:
    if isinstance(grants := fit(NodeState(node.name, node.facts), request), Refusal):
        return 0, Charge()
    kinds = {(card.model, card.memory, card.cores) for card in node.cards}
    if len(request.asks) == 1 and len({(card.model, card.whole_memory) for card in node.cards}) == 1:
        least = charge_of(peak_use(grants), node)
    else:
        # Another choice of cards may book less than the first.
        least = total_asked(request, min(card.whole_memory for card in node.cards))
        # A replica is less of its card than was asked for.
        shares = min(least_shares(request, kinds).shares, charge_of(peak_use(grants), node).shares)
        least = least._replace(shares=shares)
    return max(1, sum(card.memory for card in node.cards) // least.memory), least
