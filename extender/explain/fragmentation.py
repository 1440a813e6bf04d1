"""Fragmented memory: free card memory that a waiting pod cannot use, and could if it were gathered."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from extender.engine.view import EngineView, PendingPod
from extender.engine.work import Work
from extender.ledger.columns import Mask
from extender.ledger.ledger import Ledger
from extender.model.request import Request
from extender.model.rules import NodeRules, node_rules
from extender.placement.card_rule import accepted_cards, passing_cards
from extender.placement.feasibility import feasible
from extender.placement.rules import admitting
from extender.placement.when_empty import when_empty

# The mean is over this many of the commonest requests.
_MOST_REQUESTS = 512


def fragmented_memory(
    ledger: Ledger, pods: Iterable[PendingPod], among: Collection[str] | None = None
) -> Work[int]:
    """The mean over the GPU pods, on all nodes or those named; 0 if there are none."""
    counts = Counter[tuple[Request, NodeRules]]()
    for entry in pods:
        yield None
        if isinstance(entry.request, Request) and entry.request.asks:
            counts[entry.request, node_rules(entry.pod.spec)] += 1
    unusable = total = 0
    rows = [ledger.rows[name] for name in among or () if name in ledger.rows]
    for (request, rules), count in counts.most_common(_MOST_REQUESTS):
        yield None
        nodes = admitting(ledger, rules)
        if among is not None:
            nodes = nodes & np.isin(np.arange(len(nodes)), rows, kind="table")
        unusable += count * _scattered(ledger, request, nodes)
        total += count
    return round(unusable / total) if total else 0


def fragmented_for_waiting(engine: EngineView, among: Collection[str] | None = None) -> Work[int]:
    return fragmented_memory(engine.ledger, list(engine.waiting.values()), among)


def _scattered(ledger: Ledger, request: Request, nodes: Mask) -> int:
    """The free MiB that the pod cannot use, of cards that it could; 0 if together they have too little."""
    columns, empty = ledger.columns, when_empty(ledger, request)
    nodes = nodes & (empty.room > 0)
    free = columns.free_memory * (accepted_cards(columns, request) & nodes)
    if not nodes.any() or free.sum() < min(charge.memory for charge, _ in empty.by_charge(nodes)):
        return 0
    usable = np.logical_or.reduce([passing_cards(ledger, request, ask) for ask in request.asks])
    return int(free.sum(where=~(usable & feasible(ledger, request))))
