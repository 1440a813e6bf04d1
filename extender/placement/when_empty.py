"""What each node could do for a pod if no other were there."""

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
from extender.model.request import Request, total_asked
from extender.placement.card_rule import accepted_cards
from extender.placement.fit import fit

_FIGURES = len(Charge._fields)


class WhenEmpty(NamedTuple):
    """By row."""

    # At most how many copies of the pod fit. It is 0 only where none does.
    room: Integers
    # The least that one would book: a line for each figure of a `Charge`.
    booked: Integers


def when_empty(view: View, request: Request) -> WhenEmpty:
    columns = view.columns
    room, booked = columns.allocatable("pods").copy(), np.zeros((_FIGURES, len(columns)), np.int64)
    for name, value in request.host:
        np.minimum(room, columns.allocatable(name) // value, out=room)
    if not request.asks:
        return WhenEmpty(room, booked)
    room *= columns.gate == 0
    if (named := request.card_filter) is not None:
        # One node answers for all of its build, which only their UUIDs tell apart.
        room *= accepted_cards(columns, request).any(axis=0)
        named = replace(named, use_uuids=frozenset(), avoid_uuids=frozenset())
    request, rows = replace(request, card_filter=named, allowance=None), np.flatnonzero(room)
    _, firsts, spread = np.unique(columns.build[rows], return_index=True, return_inverse=True)
    answers = [_alone_on(view.nodes[row], request) for row in rows[firsts].tolist()]
    by_row = np.array(answers, np.int64).reshape(-1, 1 + _FIGURES)[spread].T
    room[rows], booked[:, rows] = np.minimum(room[rows], by_row[0]), by_row[1:]
    return WhenEmpty(room, booked)


def least_booked(view: View, request: Request, among: Mask | None = None) -> Charge:
    """What a quota must have left, for the pod to start on any of those nodes.

    Where none of them could hold it, any that could counts; and failing that, the smallest card.
    """
    room, booked = when_empty(view, request)
    for able in (room > 0) & (True if among is None else among), room > 0:
        if able.any():
            return Charge(*booked[:, able].min(axis=1).tolist())
    return total_asked(request, view.columns.smallest_card())


def _alone_on(node: NodeState, request: Request) -> tuple[int, int, int, int]:
    if isinstance(grants := fit(NodeState(node.name, node.facts), request), Refusal):
        return 0, *Charge()
    if len(request.asks) == 1 and len({card.whole_memory for card in node.cards}) == 1:
        least = charge_of(peak_use(grants), node)
    else:
        # Another choice of cards may book less than the first.
        least = total_asked(request, min(card.whole_memory for card in node.cards))
    return max(1, sum(card.memory for card in node.cards) // least.memory), *least
