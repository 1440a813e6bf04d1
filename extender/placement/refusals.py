"""Every node's refusal of a request, remembered so that refusing again costs little."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from extender.ledger.columns import Integers, Mask, Rows
from extender.ledger.directory import Listing, Listings
from extender.ledger.ledger import View
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.placement.candidates import Candidates
from extender.placement.feasibility import (
    feasible_alone,
    is_exact,
    outcome_keys,
    room_for_all,
    surely_fitting,
)
from extender.placement.fit import Effort, fit

_REMEMBERED_REQUESTS = 128
# Up to here, asking each node is quicker than sorting the nodes by outcome.
_FEW_NODES = 8
_MOST_TALLIED = 100
NOT_SEARCHED = Reason.NODE_NOT_SEARCHED.because("one call's search ended before this node")
_NOT_TOGETHER = Reason.TOO_FEW_PASSED.because("each container fits alone, but not all of them together")


def refuse_all(candidates: Candidates, refusal: Refusal) -> Mapping[str, Refusal]:
    if isinstance(candidates.names, Listing):
        return Listings({refusal: candidates.names.of_rows(np.flatnonzero(candidates.mask))})
    return dict.fromkeys(candidates.names, refusal)


def tally(refused: Mapping[str, Refusal]) -> Counter[Refusal]:
    """How many nodes give each refusal."""
    if isinstance(refused, Listings):
        return Counter({refusal: len(names) for refusal, names in refused.by_value.items()})
    return Counter(refused.values())


def distinct(refused: Mapping[str, Refusal]) -> set[Refusal]:
    return set(refused.by_value if isinstance(refused, Listings) else refused.values())


class Refusals:
    """The answers for one request. Within the budget each is `fit`'s own, asked once per outcome."""

    def __init__(self, request: Request, size: int) -> None:
        self._request = request
        self._generations: Integers = np.zeros(size, np.int64)
        # None where the pod fits.
        self.by_row: NDArray[np.object_] = np.full(size, None, np.object_)
        self.passing: Mask = np.zeros(size, np.bool_)
        # The refusals again, as small numbers that sort quickly.
        self._numbers = np.zeros(size, np.min_scalar_type(3 * size + 3))
        self._numbering: dict[Refusal | None, int] = {}

    def suits(self, size: int) -> bool:
        """False once the ledger has grown, or refusals that have come and gone have used the numbers up."""
        return len(self.by_row) == size and len(self._numbering) <= 2 * size

    def refresh(self, view: View, rows: Rows, budget: float) -> None:
        request = self._request
        stale = rows[(self._generations != view.columns.generation)[rows]]
        if len(stale) > _FEW_NODES and not is_exact(request):
            sure, alone = surely_fitting(view, request)[stale], feasible_alone(view, request)[stale]
            crowded = alone & ~room_for_all(view, request)[stale]
            self._settle(view, stale[sure], [None])
            self._ask(view, stale[~alone], math.inf)
            # The emptiest are the likeliest to fit, and the quickest to search.
            open_rows = stale[alone & ~sure & ~crowded]
            self._ask(view, open_rows[np.argsort(view.columns.usage[open_rows], kind="stable")], budget)
            # These are refused for certain, so a search adds only the tally.
            is_worth_it = budget == math.inf or crowded.sum() <= _MOST_TALLIED
            untallied = self._ask(view, stale[crowded], budget) if is_worth_it else stale[crowded]
            self._settle(view, untallied, [_NOT_TOGETHER])
        else:
            self._ask(view, stale, math.inf if is_exact(request) else budget)

    def _ask(self, view: View, rows: Rows, budget: float) -> Rows:
        """Asks `fit` about the rows in order, until the budget is spent. Returns those that are left."""
        asked, spread = rows, np.arange(len(rows))
        if len(rows) > _FEW_NODES:
            keys = outcome_keys(view, self._request, rows)
            _, firsts, spread = np.unique(keys, return_index=True, return_inverse=True)
            order = np.argsort(firsts)
            asked, spread = rows[firsts[order]], np.argsort(order)[spread]
        effort, refusals = Effort(), list[Refusal | None]()
        for row in asked.tolist():
            if effort.spent >= budget:
                break
            outcome = fit(view.nodes[row], self._request, effort=effort)
            refusals.append(outcome if isinstance(outcome, Refusal) else None)
        left = rows[spread >= len(refusals)]
        self._settle(view, rows, [*refusals, NOT_SEARCHED], np.minimum(spread, len(refusals)))
        self._generations[left] = 0
        return left

    def _settle(self, view: View, rows: Rows, refusals: list[Refusal | None], spread: Rows | int = 0) -> None:
        """`spread` says which of the refusals each row has."""
        if not len(rows):
            return
        self.by_row[rows] = np.fromiter(refusals, np.object_, len(refusals))[spread]
        self.passing[rows] = np.array([each is None for each in refusals], np.bool_)[spread]
        numbers = [self._numbering.setdefault(each, len(self._numbering)) for each in refusals]
        self._numbers[rows] = np.array(numbers, self._numbers.dtype)[spread]
        self._generations[rows] = view.columns.generation[rows]

    def unsearched(self, view: View, rows: Rows) -> dict[str, Refusal]:
        """Those of the rows, just refreshed, that the budget did not reach."""
        return {view.nodes[row].name: NOT_SEARCHED for row in rows[self._generations[rows] == 0].tolist()}

    def of_candidates(self, candidates: Candidates) -> Mapping[str, Refusal]:
        """For candidates of which none passes."""
        if not isinstance(candidates.names, Listing):
            return dict(zip(candidates.names, self.by_row[candidates.rows].tolist(), strict=True))
        rows = np.flatnonzero(candidates.mask)
        rows = rows[np.argsort(self._numbers[rows], kind="stable")]
        ends = (np.flatnonzero(np.diff(self._numbers[rows])) + 1).tolist()
        alike = (rows[start:end] for start, end in pairwise([0, *ends, len(rows)]))
        return Listings({self.by_row[each[0]]: candidates.names.of_rows(each) for each in alike})


class RefusalMemory:
    def __init__(self) -> None:
        self._recent = LRUCache[Request, Refusals](_REMEMBERED_REQUESTS)

    def fitted_nowhere(self, request: Request) -> bool:
        """As of the last answers, which may be out of date."""
        return request in self._recent and not self._recent[request].passing.any()

    def about(self, view: View, request: Request, rows: Rows, budget: float = math.inf) -> Refusals:
        """The answers are current for `rows`, until the next call.

        Nodes past the `budget` of `Effort` are `NOT_SEARCHED`, and the next call goes on with them.
        """
        size = len(view.columns)
        refusals = self._recent.get(request)
        if refusals is None or not refusals.suits(size):
            refusals = self._recent[request] = Refusals(request, size)
        refusals.refresh(view, rows, budget)
        return refusals
