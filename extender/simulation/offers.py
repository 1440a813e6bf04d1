"""The nodes that kube-scheduler would offer for a pod, where there is no kube-scheduler."""

from collections.abc import Sequence

import msgspec

from extender.engine.eligibility import suits
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.selectors import required_affinity


class Offers:
    """By taints and node labels. What a node has left is the engine's to judge."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # The ledger replaces a node's state whenever the node itself changes.
        self._nodes: list[NodeState] = []
        self._by_rules: dict[object, Sequence[str]] = {}

    def to(self, pod: kube.Pod) -> Sequence[str]:
        ledger, spec = self._ledger, pod.spec
        if self._nodes != ledger.nodes:
            self._nodes, self._by_rules = ledger.nodes.copy(), {}
        rules = (*spec.node_selector.items(), required_affinity(spec), spec.tolerations)
        if rules not in self._by_rules:
            names = [node.name for node in ledger.nodes if suits(node, pod)]
            self._by_rules[rules] = ledger.directory.look_up(msgspec.json.encode(names)) or names
        return self._by_rules[rules]


def is_schedulable(pod: kube.Pod) -> bool:
    return not (
        pod.spec.node_name or pod.finished or pod.metadata.deletion_timestamp or pod.spec.scheduling_gates
    )
