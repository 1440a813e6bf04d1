"""Keeps the ledger and the lock lines in step with the cluster's nodes."""

import logging

from extender.model import kube, names
from extender.model.environment import CpuOnlyCluster
from extender.model.node import NodeFacts, read_node
from extender.model.reasons import Reason
from extender.service import clock
from extender.service.groups.registry import Groups
from extender.service.mirror import NamedMirror
from extender.service.state import State

log = logging.getLogger(__name__)


class NodeTracker:
    def __init__(self, state: State, groups: Groups) -> None:
        self._state = state
        self._groups = groups
        self.mirror = NamedMirror(kube.Node, self._update)
        # Most node events are lock writes and heartbeats, which change nothing that the ledger reads.
        self._digests: dict[str, int] = {}

    def _update(self, _namespace: str, name: str, node: kube.Node | None) -> None:
        state, now = self._state, clock.now()
        state.hand_overs.see_node(name, node, now, relisted=self.mirror.listing and state.loaded)
        if node is None:
            self._digests.pop(name, None)
            state.ledger.remove_node(name)
            self._groups.node_changed(name)
            return
        digest = _digest(node)
        if self._digests.get(name) != digest:
            self._digests[name] = digest
            self._register(read_node(node, state.settings), now)

    def _register(self, facts: NodeFacts, now: float) -> None:
        old = self._state.ledger.node(facts.name).facts
        self._state.ledger.set_node(facts)
        self._state.hand_overs.see_cards(old, facts, now)
        if old is not None and old != facts:
            self._groups.node_changed(facts.name)
        refusal = facts.cards_refusal
        if refusal and refusal.startswith(Reason.NODE_UNREADABLE) and refusal != (old and old.cards_refusal):
            log.warning("a node's cards cannot be read", extra={"node": facts.name, "cause": refusal})
        if facts.cards and not (old and old.cards) and isinstance(self._state.gpu_mode, CpuOnlyCluster):
            log.warning(
                "a node registers cards, but GPU_LIMITS is empty, which declares the cluster CPU-only",
                extra={"node": facts.name},
            )


def _digest(node: kube.Node) -> int:
    annotations = node.metadata.annotations
    return hash(
        (
            *(annotations.get(key) for key in (names.REGISTER, names.CORDON, names.LINKS)),
            tuple(node.metadata.labels.items()),
            tuple(node.status.allocatable.items()),
            node.spec,
        )
    )
