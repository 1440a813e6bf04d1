"""How many copies of a pod each node could take.

The count is never too low. It is exact for a pod with one GPU container, unless that binds several cards
to a NUMA node. The planner corrects the others when it comes to give out real cards.
"""

import numpy as np

from extender.ledger.columns import Integers
from extender.ledger.ledger import View
from extender.model.request import Ask, ContainerRole, Request
from extender.placement.card_rule import copies_per_card, devices_per_node


def copies(view: View, request: Request) -> Integers:
    columns = view.columns
    room = columns.free("pods").copy()
    for name, value in request.host:
        np.minimum(room, columns.free(name) // value, out=room)
    if request.asks:
        room *= columns.gate == 0
    for ask in request.asks:
        sets = _sets_of_cards(copies_per_card(view, request, ask), ask.count)
        if columns.card_states:
            devices = devices_per_node(view, request, ask, for_copies=True)
            sets = np.where(columns.by_state, devices // ask.count, sets)
        np.minimum(room, sets, out=room)
    lasting = [ask for ask in request.asks if ask.role is not ContainerRole.INIT]
    if len(lasting) > 1:
        smallest = np.maximum(1, columns.smallest_memory)
        memory = sum(ask.count * _least_memory(ask, smallest) for ask in lasting)
        by_memory = columns.open_memory.sum(axis=0, dtype=np.int64) // memory
        np.minimum(room, by_memory, out=room, where=columns.by_state == 0)
    return room


def _sets_of_cards(per_card: Integers, count: int) -> Integers:
    """A pod takes `count` distinct cards, so room on one large card cannot make up for the others."""
    sets: Integers = per_card.sum(axis=0) // count
    while count > 1:
        fewer = np.minimum(per_card, sets).sum(axis=0) // count
        if (fewer == sets).all():
            break
        sets = fewer
    return sets


def _least_memory(ask: Ask, smallest: Integers) -> Integers:
    sizes, spread = np.unique(smallest, return_inverse=True)
    return np.array([ask.memory.on(size) for size in sizes.tolist()], np.int64)[spread]
