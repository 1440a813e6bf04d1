"""Fragmented memory: free card memory that the pods in demand cannot use."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from extender.engine.view import EngineView
from extender.engine.work import Work
from extender.ledger.ledger import Ledger
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.placement.card_rule import passing_cards
from extender.placement.feasibility import feasible

# The mean is over this many of the commonest requests.
_MOST_REQUESTS = 512


def fragmented_memory(ledger: Ledger, requests: Iterable[Request | Refusal]) -> Work[int]:
    """The free MiB that one of the GPU pods could not use now, averaged over them; 0 if there are none."""
    counts = Counter[Request]()
    for request in requests:
        yield None
        if isinstance(request, Request) and request.asks:
            counts[request] += 1
    unusable = pods = 0
    for request, count in counts.most_common(_MOST_REQUESTS):
        yield None
        cards = np.logical_or.reduce([passing_cards(ledger, request, ask) for ask in request.asks])
        unusable += count * int(ledger.columns.free_memory.sum(where=~(cards & feasible(ledger, request))))
        pods += count
    return round(unusable / pods) if pods else 0


def fragmented_for_waiting(engine: EngineView) -> Work[int]:
    return fragmented_memory(engine.ledger, [entry.request for entry in engine.waiting.values()])
