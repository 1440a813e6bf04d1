"""The fit rule for all nodes at once. A property test holds it equal to `fit`."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extender.devices.hami.shares.rule import rivals, size_of
from extender.ledger.columns import Columns, Mask, Rows
from extender.ledger.ledger import View
from extender.model.quota import Allowance, Charge
from extender.model.request import Ask, Request, least_shares, most_asked, total_asked
from extender.model.shares import matches
from extender.placement.card_rule import (
    ABSENT,
    accepted_uuids,
    card_outcomes,
    copies_per_card,
    devices_per_node,
    passing_cards,
    roomy_cards,
)

Keys = NDArray[np.uint64]

# Summed over a node's cards, these give equal sums only for equal tallies, barring a 64-bit collision.
_TALLY_WEIGHTS = np.random.default_rng(0).integers(2**64, size=ABSENT + 1, dtype=np.uint64)
_MIX = np.uint64(0x9E3779B97F4A7C15)
# Copying rows out pays where they are fewer than one in this many.
_FEW_ROWS = 4


def is_exact(request: Request) -> bool:
    """Whether `feasible` is the whole answer. If not, it may include nodes that `fit` refuses."""
    if request.is_predicted:
        return False
    if len(request.asks) != 1:
        return not request.asks
    return request.allowance is None and not (request.numa_bind and request.asks[0].count > 1)


def feasible(view: View, request: Request) -> Mask:
    """The nodes that may have room for the pod. It fits on no other."""
    mask = feasible_alone(view, request)
    return mask & room_for_all(view, request) if len(request.asks) > 1 and mask.any() else mask


def feasible_alone(view: View, request: Request) -> Mask:
    """The nodes with room for the pod, where each container is taken alone."""
    columns = view.columns
    mask = _open_to(columns, request)
    for ask in _sizes(request):
        enough = _usable(columns, request, ask, passing_cards(view, request, ask)) >= ask.count
        if ask.count > 1 and columns.card_states:
            enough = np.where(columns.by_state, devices_per_node(view, request, ask) >= ask.count, enough)
        mask &= enough
    return mask


def room_for_all(view: View, request: Request) -> Mask:
    """False where the containers that run together are too many for the additive cards."""
    mask = np.ones(len(view.columns), np.bool_)
    for size, asks in rivals(request).items():
        room = np.minimum(copies_per_card(view, request, size), len(asks)).sum(axis=0)
        mask &= room >= sum(ask.count for ask in asks)
    return np.asarray(mask | (view.columns.by_state > 0))


def surely_fitting(view: View, request: Request) -> Mask:
    """Nodes that need no search: whichever cards a container takes, enough are left for the next."""
    columns = view.columns
    mask = _open_to(columns, request) & (columns.by_state == 0)
    if request.allowance is not None:
        largest = columns.memory.max(axis=0, initial=0)
        mask &= _within(request.allowance, largest, partial(most_asked, request))
        mask &= _within_team_caps(columns, request, surely=True)
    taken = 0
    for done, ask in enumerate(request.asks):
        if not mask.any():
            break
        passing = passing_cards(view, request, ask)
        enough = _usable(columns, request, ask, passing) >= ask.count + taken
        if done:
            roomy = passing & roomy_cards(view, request, request.asks[: done + 1])
            enough |= _usable(columns, request, ask, roomy) >= ask.count
        mask &= enough
        taken += ask.count
    return np.asarray(mask)


def _sizes(request: Request) -> Collection[Ask]:
    return request.asks if len(request.asks) < 2 else dict.fromkeys(map(size_of, request.asks))


def _open_to(columns: Columns, request: Request) -> Mask:
    """All that `fit` asks of a node before it looks at single cards."""
    mask = columns.free("pods") > 0
    for name, value in request.host:
        mask &= columns.free(name) >= value
    if request.asks:
        mask &= columns.gate == 0
    if request.asks and request.allowance is not None:
        within = _within(request.allowance, columns.smallest_memory, partial(total_asked, request))
        mask &= (within & _within_team_caps(columns, request)) | (columns.by_state > 0)
    return mask


def _within(allowance: Allowance, card_memory: NDArray[Any], asked: Callable[[int], Charge]) -> Mask:
    sizes = np.unique(card_memory).tolist()
    return np.isin(card_memory, [size for size in sizes if allowance.refusal(asked(size)) is None])


def _within_team_caps(columns: Columns, request: Request, *, surely: bool = False) -> Mask | bool:
    """The nodes on whose cards the pod may stay within them, or `surely` does. Each build is asked once."""
    if (allowance := request.allowance) is None or not allowance.team_caps:
        return True
    _, firsts, spread = np.unique(columns.build, return_index=True, return_inverse=True)
    models, answers = list(columns.models), []
    for row in firsts.tolist():
        cards = np.stack([columns.model[:, row], columns.memory[:, row], columns.cores[:, row]], axis=1)
        present = cards[columns.present[:, row] > 0].tolist()
        kinds = {(models[number][0], memory, cores) for number, memory, cores in present}
        if surely and max(len(kinds), len(request.asks)) > 1:
            answers.append(
                not any(matches(cap.key, kind[0]) for cap in allowance.team_caps for kind in kinds)
            )
        else:
            answers.append(allowance.refusal(least_shares(request, kinds)) is None)
    return np.array(answers, np.bool_)[spread]


def _usable(columns: Columns, request: Request, ask: Ask, cards: Mask) -> NDArray[np.uint8]:
    """For each node, how many of these cards one container can have together."""
    if not request.numa_bind or ask.count == 1:
        return _count(cards)
    by_numa = [_count(cards & (columns.numa == numa)) for numa in range(columns.numa.max(initial=0) + 1)]
    return np.asarray(np.max(by_numa, axis=0))


def _count(cards: Mask) -> NDArray[np.uint8]:
    return np.asarray(cards.view(np.uint8).sum(axis=0, dtype=np.uint8))


def has_enough(cards: Mask, count: int) -> Mask:
    if count == 1:
        return np.asarray(cards.any(axis=0))
    return _count(cards) >= count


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
        parts.append(columns.build if request.allowance.team_caps else columns.smallest_memory)
    undecided = np.ones(len(columns), np.bool_)
    for ask in _sizes(request):
        outcomes = card_outcomes(columns, request, ask, named)
        usable = _usable(columns, request, ask, outcomes == 0)
        # Only the first container that fails is in the refusal.
        fails = undecided & (usable < ask.count)
        parts.append((_TALLY_WEIGHTS.take(outcomes).sum(axis=0) + usable) * fails)
        undecided &= ~fails
    if not is_exact(request):
        undecided &= _open_to(columns, request)
    has_states = bool(request.asks and columns.card_states)
    if has_states:
        # The tallies are of additive cards. Nodes of other cards are alike only if they are in every way.
        undecided = (undecided & (not is_exact(request))) | (columns.by_state > 0)
    if has_states or not is_exact(request):
        parts.append(columns.state * undecided)
        if named is not None:
            # Alike cards are not alike to a pod that names some of them.
            places = np.arange(len(columns.model), dtype=np.uint64)[:, None]
            parts.append((named.astype(np.uint64) << places).sum(axis=0) * undecided)
    keys = np.zeros(len(columns), np.uint64)
    for part in parts:
        keys = (keys ^ (keys >> np.uint64(32))) * _MIX + part.astype(np.uint64)
    return keys
