"""Every node's refusal of a request, remembered so that refusing again costs little."""

import numpy as np
from numpy.typing import NDArray

from extender.ledger.columns import Integers, Mask, Rows
from extender.ledger.ledger import View
from extender.model.request import Request
from extender.placement.fit import fit
from extender.placement.survey import outcome_keys

# Strings; None where the pod fits.
Texts = NDArray[np.object_]

_REMEMBERED_REQUESTS = 128
# Up to here, asking each node is quicker than sorting all nodes by outcome.
_FEW_NODES = 24


class Refusals:
    """The answers for one request. The text is always `fit`'s own, asked once per distinct outcome."""

    def __init__(self, request: Request, size: int) -> None:
        self._request = request
        self._generations: Integers = np.zeros(size, np.int64)
        self.texts: Texts = np.full(size, None, np.object_)
        self.passing: Mask = np.zeros(size, np.bool_)

    def refresh(self, view: View, rows: Rows) -> None:
        generations = view.columns.generation
        stale = rows[(self._generations != generations)[rows]]
        asked, spread = stale, np.arange(len(stale))
        if len(stale) > _FEW_NODES:
            distinct, spread = np.unique(outcome_keys(view, self._request)[stale], return_inverse=True)
            asked = np.empty(len(distinct), np.intp)
            asked[spread] = stale
        outcomes = [fit(view.nodes[row], self._request) for row in asked.tolist()]
        texts = np.array([outcome if isinstance(outcome, str) else None for outcome in outcomes], np.object_)
        self.texts[stale] = texts[spread]
        self.passing[stale] = np.array([text is None for text in texts], np.bool_)[spread]
        self._generations[stale] = generations[stale]


class RefusalMemory:
    def __init__(self) -> None:
        self._recent: dict[Request, Refusals] = {}

    def fitted_nowhere(self, request: Request) -> bool:
        """As of the last answers, which may be out of date."""
        return request in self._recent and not self._recent[request].passing.any()

    def about(self, view: View, request: Request, rows: Rows) -> Refusals:
        """The answers are current for `rows`, until the next call."""
        size = len(view.columns)
        refusals = self._recent.pop(request, None)
        if refusals is None or len(refusals.texts) != size:
            refusals = Refusals(request, size)
        self._recent[request] = refusals
        if len(self._recent) > _REMEMBERED_REQUESTS:
            del self._recent[next(iter(self._recent))]
        refusals.refresh(view, rows)
        return refusals
