"""Whether another scheduler's choice scores the same as ours, so that only their order tells them apart."""

from itertools import combinations

import numpy as np

from extender.devices.hami.shares.search import card_score
from extender.engine.view import EngineView, PendingPod
from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.ledger.views import as_seen_by
from extender.model.grants import Grants
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.placement.fit import allocation_refusal
from extender.placement.rules import suits


def is_tie(engine: EngineView, entry: PendingPod, our_node: str, theirs: Allocation) -> bool:
    """Their node scores as ours does, and their cards as the best of that node."""
    if isinstance(entry.request, Refusal):
        return False
    placer, view = engine.placer, as_seen_by(engine.ledger, [entry.facts], outrank=False)
    request, node = placer.under_quota(entry.facts, entry.request), view.node(theirs.node)
    best = placer.fit(node, request)
    if isinstance(best, Refusal) or allocation_refusal(node, request, theirs) or not suits(node, entry.pod):
        return False
    rows = np.array([view.rows[our_node], view.rows[theirs.node]])
    nodes_tie = (
        our_node == theirs.node
        or np.ptp(placer.scores(view, request, rows, entry.pod.spec.tolerations)) < 1e-9
    )
    # Of equal options a node policy takes the first.
    chosen = placer.policies[request.node_policy].choose(node, request, iter((theirs.grants, best)))
    return (
        bool(nodes_tie)
        and chosen == theirs.grants
        and _scores(node, request, chosen) == _scores(node, request, best)
    )


def _scores(node: NodeState, request: Request, grants: Grants) -> list[tuple[list[float], int]]:
    """For each container, the card policy's scores of its cards, and how well those are linked."""
    asks, scores = {ask.position: ask for ask in request.asks}, []
    links = node.facts.links if node.facts and request.card_policy.by_links else None
    for grant in grants:
        places = [node.positions[use.uuid] for use in grant.cards if use.uuid in node.positions]
        each = (
            card_score(node.cards[at], node.loads[at], asks[grant.position], request.weights) for at in places
        )
        pairs = list(combinations(places, 2)) or [
            (at, other) for at in places for other in range(len(node.cards))
        ]
        scores.append(
            (sorted(round(score, 9) for score in each), sum(links[a][b] for a, b in pairs) if links else 0)
        )
    return scores
