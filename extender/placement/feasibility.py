"""The fit rule for all nodes at once. A property test holds it equal to `fit`."""

import numpy as np
from numpy.typing import NDArray

from extender.ledger.columns import Columns, Mask, Rows
from extender.ledger.ledger import View
from extender.model.request import Request
from extender.placement.card_rule import ABSENT, accepted_uuids, card_outcomes, passing_cards, units_per_node

Keys = NDArray[np.uint64]

# Summed over a node's cards, these give equal sums only for equal tallies, barring a 64-bit collision.
_TALLY_WEIGHTS = np.random.default_rng(0).integers(2**64, size=ABSENT + 1, dtype=np.uint64)
_MIX = np.uint64(0x9E3779B97F4A7C15)
# Copying rows out pays where they are fewer than one in this many.
_FEW_ROWS = 4


def is_exact(request: Request) -> bool:
    """Whether `feasible` is the whole answer. If not, it may include nodes that `fit` refuses."""
    if len(request.asks) != 1:
        return not request.asks
    return request.allowance is None and not (request.numa_bind and request.asks[0].count > 1)


def feasible(view: View, request: Request) -> Mask:
    """The nodes with room for the pod, where each container is taken alone."""
    columns = view.columns
    mask = columns.free("pods") > 0
    for name, value in request.host:
        mask &= columns.free(name) >= value
    if request.asks:
        mask &= columns.gate == 0
    for ask in request.asks:
        enough = has_enough(passing_cards(view, request, ask), ask.count)
        if ask.count > 1 and columns.unit_states:
            enough = np.where(columns.in_units, units_per_node(view, request, ask) >= ask.count, enough)
        mask &= enough
    return mask


def has_enough(cards: Mask, count: int) -> Mask:
    if count == 1:
        return np.asarray(cards.any(axis=0))
    return np.asarray(cards.view(np.uint8).sum(axis=0, dtype=np.uint8) >= count)


def outcome_keys(view: View, request: Request, rows: Rows | None = None) -> Keys:
    """One number for each of the rows, or for all: equal where `fit` gives the same refusal, or none."""
    columns = view.columns
    named = None if request.card_filter is None else accepted_uuids(columns, request.card_filter)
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
        outcomes = card_outcomes(columns, request, ask, named)
        # After the first container that fails, the others no longer matter.
        parts.append(_TALLY_WEIGHTS.take(outcomes).sum(axis=0) * undecided)
        if not request.numa_bind:
            undecided &= has_enough(outcomes == 0, ask.count)
    has_units = bool(request.asks and columns.unit_states)
    if has_units:
        # The tallies are of shared cards. Nodes of other cards are alike only if they are in every way.
        undecided = (undecided & (not is_exact(request))) | (columns.in_units > 0)
    if has_units or not is_exact(request):
        parts.append(columns.state * undecided)
        if named is not None:
            # Alike cards are not alike to a pod that names some of them.
            places = np.arange(len(columns.model), dtype=np.uint64)[:, None]
            parts.append((named.astype(np.uint64) << places).sum(axis=0) * undecided)
    keys = np.zeros(len(columns), np.uint64)
    for part in parts:
        keys = (keys ^ (keys >> np.uint64(32))) * _MIX + part.astype(np.uint64)
    return keys
