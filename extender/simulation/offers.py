"""The nodes that kube-scheduler would offer for a pod, where there is no kube-scheduler."""

from collections.abc import Sequence

import msgspec

from extender.engine.eligibility import suits
from extender.ledger.allocation import Kind
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.pod import PodFacts
from extender.model.selectors import required_affinity
from extender.placement.rules import rules_for
from extender.workloads.kinds import read_pod


class Offers:
    """By taints, node labels and the rules about bound pods. Room is the engine's to judge."""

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
        return self._beside_bound_pods(read_pod(pod), self._by_rules[rules])

    def _beside_bound_pods(self, pod: PodFacts, names: Sequence[str]) -> Sequence[str]:
        """The filter leaves these rules to kube-scheduler. A group's plan judges its affinities itself."""
        rules = rules_for(self._ledger, pod, lambda allocation: allocation.kind is Kind.BOUND)
        if rules is None or rules.unknown:
            return names
        closed = ~rules.allowed() if pod.group is None else rules.repelled()
        return [name for name in names if not closed[self._ledger.rows[name]]]


def is_schedulable(pod: kube.Pod) -> bool:
    return not (
        pod.spec.node_name or pod.finished or pod.metadata.deletion_timestamp or pod.spec.scheduling_gates
    )
