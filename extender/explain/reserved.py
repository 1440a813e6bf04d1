"""Tells a pod of the idle cards that are reserved for others, and whether it could borrow them."""

from collections.abc import Mapping

from extender.engine.view import EngineView, PendingPod
from extender.ledger.views import vacated
from extender.model.kube import format_time
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.model.words import listed
from extender.placement.fit import fits

# A loan for less is no use: the pod has yet to be created again.
_SHORTEST_LOAN_SECONDS = 60


def reserved_verdict(engine: EngineView, reserved: Mapping[str, Refusal]) -> str | None:
    """`reserved` has the nodes that are open to the pod, and on which nothing else is in its way."""
    if not reserved:
        return None
    on_those = (each for each in engine.reservations if not reserved.keys().isdisjoint(each.waits))
    if owners := listed(filter(None, map(engine.reserved_for, on_those))):
        return f"It would fit on {listed(reserved)}, but the idle cards there are reserved for {owners}."
    name, refusal = next(iter(reserved.items()))
    return f"It would fit on {name}, but {refusal.detail}."


def loan_for(
    engine: EngineView, entry: PendingPod, request: Request, reserved: Mapping[str, Refusal], now: float
) -> str | None:
    """Only where a deadline is all that the pod lacks."""
    request = engine.placer.under_quota(entry.facts, request)
    for name in reserved:
        lenders = {
            each: each.start
            for each in engine.ledger.reservations
            if any(held.node == name for held in each.held)
            if each.start is not None and each.start > now + _SHORTEST_LOAN_SECONDS
        }
        lent = (held for each in lenders for held in each.held)
        if lenders and fits(vacated(engine.ledger.node(name), lent), request):
            end = format_time(min(lenders.values()))
            return f"Give it a deadline that ends it by {end}: it could then borrow the idle cards of {name}."
    return None
