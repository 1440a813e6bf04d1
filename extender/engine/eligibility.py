"""What can be told, without asking kube-scheduler, of the nodes that it would offer for a pod."""

from extender.ledger.node_state import NodeState
from extender.model.kube import Pod
from extender.model.request import Request
from extender.model.selectors import untolerated, wants_node
from extender.placement.groups.gang import host_ports


def suits(node: NodeState, pod: Pod) -> bool:
    """By taints and node labels. A node that suits may still be refused for other causes."""
    return (
        node.facts is not None
        and wants_node(pod.spec, node.name, node.facts.labels)
        and not untolerated(node.facts.taints, pod.spec.tolerations, soft=False)
    )


def lacks_totals(node: NodeState, request: Request) -> bool:
    """Whether the node is short of something that kube-scheduler counts."""
    slots = sum(card.slots - load.slots for card, load in zip(node.cards, node.loads, strict=True))
    return (
        not node.free("pods")
        or any(value > node.free(name) for name, value in request.host)
        or sum(ask.count for ask in request.asks) > slots
    )


def minds_neighbours(pod: Pod) -> bool:
    """Whether kube-scheduler may want a pod gone for more than the resources that it takes."""
    affinity = pod.spec.affinity
    repels = affinity and affinity.pod_anti_affinity and affinity.pod_anti_affinity.required
    return bool(repels or host_ports(pod) or pod.spec.topology_spread_constraints)
