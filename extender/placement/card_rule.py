"""`Allocator.card_refusal` for all of the ledger's cards at once. A property test holds the two equal.

Additive cards are judged by arithmetic. Of any other, its allocator is asked once for each state.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import islice

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.ledger.columns import CLOSURES, CardColumn, Columns, Integers, Mask, Rows
from extender.ledger.ledger import View
from extender.model.request import WHOLE_CARD_CORES, Ask, CardFilter, FixedMemory, Request

_NO_STATES: Integers = np.zeros(1, np.int64)
# It has a list of UUIDs, and accepts every card.
_NAMES_NO_CARD = CardFilter(avoid_uuids=frozenset(" "))
_EVERY_ROW = slice(None)
_CLOSURES = len(CLOSURES)
_TYPE, _UUID, _SMALL, _SLOTS, _EXCLUSIVE, _MEMORY, _CORES, _COMPUTE, ABSENT = range(_CLOSURES, _CLOSURES + 9)


def card_outcomes(columns: Columns, request: Request, ask: Ask, named: Mask | None) -> NDArray[np.uint8]:
    """`card_refusal` for every additive card, as numbers: 0 where it passes."""
    shared = columns.used_slots > 0
    rules = [(columns.present == 0, ABSENT)]
    rules += [(columns.closure == closure, closure) for closure in range(1, _CLOSURES)]
    if request.card_filter is not None:
        rules.append((~_accepted_kinds(columns, request.card_filter), _TYPE))
    if named is not None:
        rules.append((~named, _UUID))
    if ask.resource is not None:
        rules.append((columns.present > 0, _TYPE))
    if ask.least_card:
        rules.append((columns.memory < ask.least_card, _SMALL))
    rules.append((columns.free_slots == 0, _SLOTS))
    rules.append(((columns.exclusive_pods > 0) | (shared & request.card_policy.exclusive), _EXCLUSIVE))
    rules.append((columns.free_memory < _memory_needed(columns, ask), _MEMORY))
    if ask.cores:
        rules.append((columns.free_cores < ask.cores, _CORES))
    else:
        rules.append(((columns.free_cores == 0) & (columns.cores > 0), _COMPUTE))
    if ask.cores == WHOLE_CARD_CORES:
        rules.append((shared & (columns.cores == WHOLE_CARD_CORES), _EXCLUSIVE))
    outcomes = np.zeros(columns.model.shape, np.uint8)
    for fails, outcome in rules:
        outcomes += (fails & (outcomes == 0)).view(np.uint8) * np.uint8(outcome)
    return outcomes


def passing_cards(view: View, request: Request, ask: Ask, at: Rows | slice = _EVERY_ROW) -> Mask:
    """Where `card_refusal` gives None."""
    columns = view.columns
    need = _memory_needed(columns, ask)
    need = need if isinstance(need, int) else need[:, at]
    if ask.cores:
        passing = (columns.open_memory[:, at] >= need) & (columns.free_cores[:, at] >= ask.cores)
    else:
        passing = columns.open_memory_without_cores[:, at] >= need
    if request.card_policy.exclusive:
        passing &= columns.used_slots[:, at] == 0
    elif ask.cores == WHOLE_CARD_CORES:
        passing &= (columns.used_slots[:, at] == 0) | (columns.cores[:, at] != WHOLE_CARD_CORES)
    if ask.least_card:
        passing &= columns.memory[:, at] >= ask.least_card
    if ask.resource is not None:
        passing[:] = False
    if columns.card_states:
        states = columns.card_state[:, at]
        by_state = (_device_table(columns, request, ask) > 0).take(states)
        if (copies := _copies_by_amounts(columns, ask, at)) is not None:
            by_state &= copies > 0
        passing = np.where(states > 0, by_state, passing)
    if request.card_filter is not None:
        passing &= _accepted_kinds(columns, request.card_filter)[:, at]
        passing &= accepted_uuids(columns, request.card_filter)[:, at]
    return np.asarray(passing)


def devices_per_node(view: View, request: Request, ask: Ask, *, for_copies: bool = False) -> Integers:
    """For nodes that go `by_state`, where a container may have several devices of one card."""
    columns = view.columns
    devices = _device_table(columns, request, ask, for_copies=for_copies)[columns.card_state]
    if (copies := _copies_by_amounts(columns, ask)) is not None:
        np.minimum(devices, copies, out=devices)
    if request.card_filter is not None:
        devices *= passing_cards(view, request, ask)
    return np.asarray(devices.sum(axis=0))


def _copies_by_amounts(columns: Columns, ask: Ask, at: Rows | slice = _EVERY_ROW) -> CardColumn | None:
    """At most. A shared device's states leave its memory and cores out, or there would be no end of them."""
    if not (ask.is_predicted and ask.resource and isinstance(ask.memory, FixedMemory)):
        return None
    # A share of no memory is charged 1 MiB.
    limits = [columns.free_memory[:, at] // ask.memory.mebibytes] * (ask.memory.mebibytes > 1)
    limits += [columns.free_cores[:, at] // ask.cores] if ask.cores else []
    return reduce(np.minimum, limits) if limits else None


def _device_table(columns: Columns, request: Request, ask: Ask, *, for_copies: bool = False) -> Integers:
    """The scalar rule, asked once for each state. UUIDs are left to the caller."""
    named = request.card_filter is not None and bool(
        request.card_filter.use_uuids or request.card_filter.avoid_uuids
    )
    key = (ask, named, request.numa_bind, request.card_policy.exclusive, for_copies)
    table = columns.device_tables.get(key, _NO_STATES)
    if len(table) <= len(columns.card_states):
        plain = replace(request, card_filter=_NAMES_NO_CARD if named else None)
        more = [
            0
            if allocator.card_refusal(card, load, ask, plain)
            else (allocator.free_for_copies if for_copies else allocator.free_devices)(card, load, ask)
            for allocator, card, load in islice(columns.card_states, len(table) - 1, None)
        ]
        table = columns.device_tables[key] = np.append(table, more)
    return table


def copies_per_card(view: View, request: Request, ask: Ask) -> Integers:
    """`copies_on_card` for every card; 0 where it does not pass."""
    columns = view.columns
    passing = passing_cards(view, request, ask)
    if request.card_policy.exclusive:
        return passing.astype(np.int64)
    room = np.minimum(columns.open_memory // _memory_needed(columns, ask), columns.free_slots)
    if ask.cores:
        np.minimum(room, columns.free_cores // min(ask.cores, WHOLE_CARD_CORES), out=room)
    return np.asarray(room * passing, np.int64)


def roomy_cards(view: View, request: Request, asks: Sequence[Ask]) -> Mask:
    """Of the additive cards that pass the last of the asks, some that still do beside all the others."""
    columns = view.columns
    if request.card_policy.exclusive or asks[-1].cores == WHOLE_CARD_CORES:
        return np.zeros(columns.memory.shape, np.bool_)
    memory = sum(np.asarray(_memory_needed(columns, ask), np.int64) for ask in asks)
    # A container of no cores needs some to be left.
    cores = sum(ask.cores for ask in asks) + (not asks[-1].cores)
    has_room = (columns.open_memory >= memory) & (columns.free_cores >= cores)
    return np.asarray(has_room & (columns.free_slots >= len(asks)))


def _memory_needed(columns: Columns, ask: Ask) -> CardColumn | int:
    if isinstance(ask.memory, FixedMemory):
        return ask.memory.mebibytes
    return columns.share_of_memory(ask.memory.percent)


def _accepted_kinds(columns: Columns, card_filter: CardFilter) -> Mask:
    accepted = np.zeros(columns.model.shape, np.bool_)
    for (model, mode), number in columns.models.items():
        if card_filter.accepts_kind(model, mode):
            accepted |= columns.model == number
    return accepted


def accepted_cards(columns: Columns, request: Request) -> Mask:
    """The open cards that the pod's annotations accept."""
    accepted = columns.closure == 0
    if (named := request.card_filter) is not None:
        accepted &= _accepted_kinds(columns, named) & accepted_uuids(columns, named)
    return np.asarray(accepted)


def accepted_uuids(columns: Columns, card_filter: CardFilter) -> Mask:
    accepted = np.full(columns.model.shape, not card_filter.use_uuids)
    for uuid in card_filter.use_uuids | card_filter.avoid_uuids:
        for place in columns.places.get(uuid, ()):
            accepted[place] = card_filter.accepts_uuid(uuid)
    return accepted
