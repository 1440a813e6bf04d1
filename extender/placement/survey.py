"""The fit rule for all nodes at once. A property test holds it equal to `fit`."""

import numpy as np
from numpy.typing import NDArray

from extender.ledger.columns import CLOSURES, CardColumn, Columns, Mask, Rows
from extender.ledger.ledger import View
from extender.model.request import WHOLE_CARD_CORES, Ask, CardFilter, FixedMemory, Request

Keys = NDArray[np.uint64]

_EVERY_ROW = slice(None)
_CLOSURES = len(CLOSURES)
_TYPE, _UUID, _SLOTS, _EXCLUSIVE, _MEMORY, _CORES, _COMPUTE, _ABSENT = range(_CLOSURES, _CLOSURES + 8)
# Summed over a node's cards, these give equal sums only for equal tallies, barring a 64-bit collision.
_TALLY_WEIGHTS = np.random.default_rng(0).integers(2**64, size=_ABSENT + 1, dtype=np.uint64)
_MIX = np.uint64(0x9E3779B97F4A7C15)
# Copying rows out pays where they are fewer than one in this many.
_FEW_ROWS = 4


def is_exact(request: Request) -> bool:
    """Whether `candidates` is the whole answer. If not, it may include nodes that `fit` refuses."""
    if len(request.asks) != 1:
        return not request.asks
    return request.allowance is None and not (request.numa_bind and request.asks[0].count > 1)


def candidates(view: View, request: Request) -> Mask:
    """The nodes with room for the pod, where each container is taken alone."""
    columns = view.columns
    mask = columns.free("pods") > 0
    for name, value in request.host:
        mask &= columns.free(name) >= value
    if request.asks:
        mask &= columns.gate == 0
    for ask in request.asks:
        mask &= has_enough(passing_cards(view, request, ask), ask.count)
    return mask


def has_enough(cards: Mask, count: int) -> Mask:
    if count == 1:
        return np.asarray(cards.any(axis=0))
    return np.asarray(cards.view(np.uint8).sum(axis=0, dtype=np.uint8) >= count)


def memory_needed(columns: Columns, ask: Ask) -> CardColumn | int:
    if isinstance(ask.memory, FixedMemory):
        return ask.memory.mebibytes
    return columns.share_of_memory(ask.memory.percent)


def passing_cards(view: View, request: Request, ask: Ask, at: Rows | slice = _EVERY_ROW) -> Mask:
    columns = view.columns
    need = memory_needed(columns, ask)
    need = need if isinstance(need, int) else need[:, at]
    if ask.cores:
        passing = (columns.open_memory[:, at] >= need) & (columns.free_cores[:, at] >= ask.cores)
    else:
        passing = columns.open_memory_without_cores[:, at] >= need
    if request.card_policy.exclusive:
        passing &= columns.used_slots[:, at] == 0
    elif ask.cores == WHOLE_CARD_CORES:
        passing &= (columns.used_slots[:, at] == 0) | (columns.cores[:, at] != WHOLE_CARD_CORES)
    if request.card_filter is not None:
        passing &= accepted_cards(view, request.card_filter)[:, at]
    return np.asarray(passing)


def accepted_cards(view: View, card_filter: CardFilter) -> Mask:
    accepted = _accepted_kinds(view.columns, card_filter)
    accepted &= _accepted_uuids(view.columns, card_filter)
    return accepted


def _accepted_kinds(columns: Columns, card_filter: CardFilter) -> Mask:
    accepted = np.zeros(columns.model.shape, np.bool_)
    for (model, mode), number in columns.models.items():
        if card_filter.accepts_kind(model, mode):
            accepted |= columns.model == number
    return accepted


def _accepted_uuids(columns: Columns, card_filter: CardFilter) -> Mask:
    accepted = np.full(columns.model.shape, not card_filter.use_uuids)
    for uuid in card_filter.use_uuids | card_filter.avoid_uuids:
        for place in columns.places.get(uuid, ()):
            accepted[place] = card_filter.accepts_uuid(uuid)
    return accepted


def outcome_keys(view: View, request: Request, rows: Rows | None = None) -> Keys:
    """One number for each of the rows, or for all: equal where `fit` gives the same refusal, or none."""
    columns = view.columns
    named = None if request.card_filter is None else _accepted_uuids(columns, request.card_filter)
    if rows is not None and _FEW_ROWS * len(rows) < len(columns):
        return _outcome_keys(columns.of_rows(rows), request, None if named is None else named[:, rows])
    keys = _outcome_keys(columns, request, named)
    return keys if rows is None else keys[rows]


def _outcome_keys(columns: Columns, request: Request, named: Mask | None) -> Keys:
    """`named` is the cards that the pod's lists of UUIDs accept."""
    parts = [columns.known, columns.free("pods") > 0]
    parts += [columns.free(name) >= value for name, value in request.host]
    if request.asks:
        parts += [columns.gate, columns.card_count]
    if request.allowance is not None:
        parts.append(columns.smallest_memory)
    undecided = np.ones(len(columns), np.bool_)
    for ask in request.asks:
        outcomes = _card_outcomes(columns, request, ask, named)
        # After the first container that fails, the others no longer matter.
        parts.append(_TALLY_WEIGHTS.take(outcomes).sum(axis=0) * undecided)
        if not request.numa_bind:
            undecided &= has_enough(outcomes == 0, ask.count)
    if not is_exact(request):
        parts.append(columns.state * undecided)
        if named is not None:
            # Alike cards are not alike to a pod that names some of them.
            places = np.arange(len(columns.model), dtype=np.uint64)[:, None]
            parts.append((named.astype(np.uint64) << places).sum(axis=0) * undecided)
    keys = np.zeros(len(columns), np.uint64)
    for part in parts:
        keys = (keys ^ (keys >> np.uint64(32))) * _MIX + part.astype(np.uint64)
    return keys


def _card_outcomes(columns: Columns, request: Request, ask: Ask, named: Mask | None) -> NDArray[np.uint8]:
    """`card_refusal` for every card, as numbers: 0 where it passes."""
    shared = columns.used_slots > 0
    rules = [(columns.present == 0, _ABSENT)]
    rules += [(columns.closure == closure, closure) for closure in range(1, _CLOSURES)]
    if request.card_filter is not None:
        rules.append((~_accepted_kinds(columns, request.card_filter), _TYPE))
    if named is not None:
        rules.append((~named, _UUID))
    rules.append((columns.free_slots == 0, _SLOTS))
    rules.append(((columns.exclusive_pods > 0) | (shared & request.card_policy.exclusive), _EXCLUSIVE))
    rules.append((columns.free_memory < memory_needed(columns, ask), _MEMORY))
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
