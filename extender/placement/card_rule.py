"""Whether a card can take a container: for one card, and for all of the ledger's cards at once.

A property test holds the two forms equal. They rely on `Columns.open_memory` for what no request changes.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from extender.ledger.columns import CLOSURES, CardColumn, Columns, Integers, Mask, Rows
from extender.ledger.ledger import View
from extender.ledger.node_state import Load
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.node import Card
from extender.model.refusal import Reason, Refusal
from extender.model.request import WHOLE_CARD_CORES, Ask, CardFilter, ContainerRole, FixedMemory, Request
from extender.placement.units.rule import free_units, unit_refusal

_NO_STATES: Integers = np.zeros(1, np.int64)
# It has a list of UUIDs, and accepts every card.
_NAMES_NO_CARD = CardFilter(avoid_uuids=frozenset(" "))
_EVERY_ROW = slice(None)
_CLOSURES = len(CLOSURES)
_TYPE, _UUID, _SLOTS, _EXCLUSIVE, _MEMORY, _CORES, _COMPUTE, ABSENT = range(_CLOSURES, _CLOSURES + 8)


def card_refusal(card: Card, load: Load, ask: Ask, request: Request) -> Reason | None:
    """The first rule that the card fails, in HAMi's order."""
    if card.closed is not None:
        return card.closed
    if request.card_filter is not None:
        if not request.card_filter.accepts_kind(card.model, card.mode):
            return Reason.CARD_TYPE
        if not card.pool and not request.card_filter.accepts_uuid(card.uuid):
            return Reason.CARD_UUID
    if ask.resource is not None and not card.pool:
        return Reason.CARD_TYPE
    if card.unit is not None:
        return unit_refusal(card, load, ask, request)
    if load.slots >= card.slots:
        return Reason.CARD_SLOTS
    if load.exclusive_pods or (load.slots and request.card_policy.exclusive):
        return Reason.CARD_EXCLUSIVE
    if load.memory + ask.memory.on(card.memory) > card.memory:
        return Reason.CARD_MEMORY
    if not ask.cores:
        # No cores means no compute limit, which a card whose compute is all promised cannot give.
        return Reason.CARD_COMPUTE if load.cores >= card.cores > 0 else None
    if load.cores + ask.cores > card.cores:
        return Reason.CARD_CORES
    if load.slots and ask.cores == card.cores == WHOLE_CARD_CORES:
        return Reason.CARD_EXCLUSIVE
    return None


def card_outcomes(columns: Columns, request: Request, ask: Ask, named: Mask | None) -> NDArray[np.uint8]:
    """`card_refusal` for every shared card, as numbers: 0 where it passes."""
    shared = columns.used_slots > 0
    rules = [(columns.present == 0, ABSENT)]
    rules += [(columns.closure == closure, closure) for closure in range(1, _CLOSURES)]
    if request.card_filter is not None:
        rules.append((~_accepted_kinds(columns, request.card_filter), _TYPE))
    if named is not None:
        rules.append((~named, _UUID))
    if ask.resource is not None:
        rules.append((columns.present > 0, _TYPE))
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
    if ask.resource is not None:
        passing[:] = False
    if columns.unit_states:
        states = columns.unit_state[:, at]
        passing = np.where(states > 0, _unit_table(columns, request, ask)[states] > 0, passing)
    if request.card_filter is not None:
        passing &= _accepted_kinds(columns, request.card_filter)[:, at]
        passing &= accepted_uuids(columns, request.card_filter)[:, at]
    return np.asarray(passing)


def units_per_node(view: View, request: Request, ask: Ask) -> Integers:
    """For nodes that are `in_units`, where a container may have several units of one card."""
    columns = view.columns
    units = _unit_table(columns, request, ask)[columns.unit_state]
    if request.card_filter is not None:
        units *= passing_cards(view, request, ask)
    return np.asarray(units.sum(axis=0))


def _unit_table(columns: Columns, request: Request, ask: Ask) -> Integers:
    """The scalar rule, asked once for each state. UUIDs are left to the caller."""
    named = request.card_filter is not None and bool(
        request.card_filter.use_uuids or request.card_filter.avoid_uuids
    )
    key = (ask, named, request.numa_bind, request.card_policy.exclusive)
    table = columns.unit_tables.get(key, _NO_STATES)
    if len(table) <= len(columns.unit_states):
        plain = replace(request, card_filter=_NAMES_NO_CARD if named else None)
        more = [
            0 if card_refusal(card, load, ask, plain) else free_units(card, load, ask)
            for card, load in islice(columns.unit_states, len(table) - 1, None)
        ]
        table = columns.unit_tables[key] = np.append(table, more)
    return table


def copies_on_card(card: Card, load: Load, memory: int, cores: int) -> int:
    """How many containers of that size a card that passes could take."""
    copies = min(card.slots - load.slots, (card.memory - load.memory) // memory)
    return min(copies, (card.cores - load.cores) // cores) if cores else copies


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


def rivals(request: Request) -> dict[Ask, list[Ask]]:
    """For each size of container that lasts, those that need as much of a card or more, itself included.

    A card takes no more of them than it takes copies of that size.
    """
    lasting = [size_of(ask) for ask in request.asks if ask.role is not ContainerRole.INIT]
    by_size = {size: [ask for ask in lasting if _is_within(size, ask)] for size in dict.fromkeys(lasting)}
    return {size: asks for size, asks in by_size.items() if len(asks) > 1}


def size_of(ask: Ask) -> Ask:
    """Equal for containers that ask for the same."""
    return replace(ask, position=0, role=ContainerRole.APP)


def _is_within(small: Ask, large: Ask) -> bool:
    return (
        type(small.memory) is type(large.memory)
        and small.memory.on(MAX_CARD_AMOUNT) <= large.memory.on(MAX_CARD_AMOUNT)
        and small.cores <= large.cores
    )


def roomy_cards(view: View, request: Request, asks: Sequence[Ask]) -> Mask:
    """Of the shared cards that pass the last of the asks, some that still do with all the others on them."""
    columns = view.columns
    if request.card_policy.exclusive or asks[-1].cores == WHOLE_CARD_CORES:
        return np.zeros(columns.memory.shape, np.bool_)
    memory = sum(np.asarray(_memory_needed(columns, ask), np.int64) for ask in asks)
    # A container of no cores needs some to be left.
    cores = sum(ask.cores for ask in asks) + (not asks[-1].cores)
    has_room = (columns.open_memory >= memory) & (columns.free_cores >= cores)
    return np.asarray(has_room & (columns.free_slots >= len(asks)))


def ask_refusal(cards: Sequence[Card], loads: Sequence[Load], ask: Ask, request: Request) -> Refusal | None:
    """Why too few of the cards can take the container; None if enough can."""
    reasons = [card_refusal(card, load, ask, request) for card, load in zip(cards, loads, strict=True)]
    passed = usable = reasons.count(None)
    if any(card.unit for card in cards):
        return _units_refusal(cards, loads, reasons, ask, request)
    if request.numa_bind and passed:
        by_numa = Counter(card.numa for card, reason in zip(cards, reasons, strict=True) if reason is None)
        usable = max(by_numa.values())
    if usable >= ask.count:
        return None
    counts = Counter(reason for reason in reasons if reason is not None)
    counts.update({Reason.CARD_NUMA: passed - usable, Reason.TOO_FEW_PASSED: usable})
    return Refusal.of_cards(counts, len(cards))


def _units_refusal(
    cards: Sequence[Card], loads: Sequence[Load], reasons: list[Reason | None], ask: Ask, request: Request
) -> Refusal | None:
    by_numa = Counter[int]()
    for card, load, reason in zip(cards, loads, reasons, strict=True):
        by_numa[card.numa] += 0 if reason else free_units(card, load, ask)
    if (max(by_numa.values()) if request.numa_bind else by_numa.total()) >= ask.count:
        return None
    lack = Reason.CARD_NUMA if by_numa.total() >= ask.count else Reason.TOO_FEW_PASSED
    return Refusal.of_cards(Counter(reason or lack for reason in reasons), len(cards))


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


def accepted_uuids(columns: Columns, card_filter: CardFilter) -> Mask:
    accepted = np.full(columns.model.shape, not card_filter.use_uuids)
    for uuid in card_filter.use_uuids | card_filter.avoid_uuids:
        for place in columns.places.get(uuid, ()):
            accepted[place] = card_filter.accepts_uuid(uuid)
    return accepted
