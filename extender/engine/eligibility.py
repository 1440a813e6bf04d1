"""What can be told, without asking kube-scheduler, of the nodes that it would offer for a pod."""

from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Mask
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.model.kube import Pod
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts, claims_volumes
from extender.model.request import Request
from extender.model.rules import node_rules
from extender.placement.rules import Rules, admits, admitting

_UNREACHABLE = "node.kubernetes.io/unreachable"


def suits(node: NodeState, pod: Pod) -> bool:
    """By taints and node labels. A node that suits may still be refused for other causes."""
    return node.facts is not None and admits(node.facts, node_rules(pod.spec))


def can_make_room(node: NodeState, pod: Pod) -> bool:
    """No victim ever leaves an unreachable node, whatever the preemptor tolerates."""
    return node.facts is not None and is_reachable(node.facts) and suits(node, pod)


def is_reachable(node: NodeFacts) -> bool:
    return all(taint.key != _UNREACHABLE for taint in node.taints)


def lacks_totals(node: NodeState, request: Request) -> bool:
    """Whether the node is short of something that kube-scheduler counts."""
    slots = sum(card.slots - load.slots for card, load in zip(node.cards, node.loads, strict=True))
    return (
        not node.free("pods")
        or any(value > node.free(name) for name, value in request.host)
        or sum(ask.count for ask in request.asks) > slots
    )


def has_hidden_needs(pod: Pod) -> bool:
    """Whether kube-scheduler may refuse a node for a volume or a device claim, which we do not read."""
    return claims_volumes(pod) or bool(pod.spec.resource_claims)


def leans(pod: PodFacts) -> bool:
    """Whether another pod's arrival can open a node to it."""
    return pod.rules is not None and bool(pod.rules.leaning_terms)


def not_yet_offered(ledger: Ledger, pod: Pod, facts: PodFacts) -> tuple[Mask, bool]:
    """The nodes that only its affinity or spread closes for now, and whether any is open."""
    rules, suited = Rules(ledger, facts, _is_bound), admitting(ledger, node_rules(pod.spec))
    return suited & rules.unmet(), bool((suited & rules.allowed()).any())


def _is_bound(allocation: Allocation) -> bool:
    return allocation.kind is Kind.BOUND
