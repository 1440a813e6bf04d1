"""Tells a pod that is refused idle cards who they are kept for."""

from extender.ledger.allocation import Kind
from extender.ledger.node_state import NodeState
from extender.ledger.views import vacated
from extender.model.pod import PodFacts
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.placement.fit import fits
from extender.placement.placer import Placer, Verdict

_KEPT_FOR = {
    Kind.RESERVED: "its idle cards are reserved for a job that has waited longer",
    Kind.DESTINATION: "its room is held for a pod that is being moved",
}
# Bounds a refusal's work. Further nodes give their cards' own reasons.
_MOST_NODES = 32


def kept_refusal(node: NodeState, request: Request) -> Refusal | None:
    """For a node that refuses the pod: the refusal, if only what the queue keeps there is in the way."""
    kept = [allocation for allocation in node.allocations.values() if allocation.kind in _KEPT_FOR]
    if kept and fits(vacated(node, kept), request):
        return Reason.NODE_RESERVED.because(_KEPT_FOR[kept[0].kind])
    return None


def naming_earmarks(placer: Placer, pod: PodFacts, request: Request, verdict: Verdict) -> Verdict:
    ledger = placer.ledger
    if pod.group is not None or not ledger.earmarks:
        return verdict
    request = placer.under_quota(pod, request)
    names = dict.fromkeys(
        allocation.node for earmark in ledger.earmarks for allocation in earmark.allocations
    )
    refusals = {name: kept_refusal(ledger.node(name), request) for name in list(names)[:_MOST_NODES]}
    named = {name: refusal for name, refusal in refusals.items() if refusal and name in verdict.refused}
    return Verdict([], {**verdict.refused, **named}) if named else verdict
