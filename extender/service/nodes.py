"""Keeps the ledger and the lock lines in step with the cluster's nodes."""

import logging
import time

from extender.devices import hami
from extender.devices.reading import read_node
from extender.devices.sources import NODE_ANNOTATIONS
from extender.model import kube
from extender.model.node import NodeFacts
from extender.model.refusal import Reason
from extender.model.settings import CpuOnlyCluster
from extender.service.groups.registry import Groups
from extender.service.lock_keeper import FIRST_LOOK_SECONDS
from extender.service.mirror import NamedMirror
from extender.service.pods import PodTracker
from extender.service.state import State

log = logging.getLogger(__name__)


class NodeTracker:
    def __init__(self, state: State, pods: PodTracker, groups: Groups) -> None:
        self._state = state
        self._pods = pods
        self._groups = groups
        self.mirror = NamedMirror(kube.Node, self._update)
        # Most node events are lock writes and heartbeats, which change nothing that the ledger reads.
        self._digests: dict[str, int] = {}

    def _update(self, _namespace: str, name: str, node: kube.Node | None) -> None:
        state, now = self._state, time.time()
        line = state.lines.of(name)
        if node is None:
            if line.held is not None:
                line.mark_gap()
            line.see(None, None, now, now)
            self._digests.pop(name, None)
            state.ledger.remove_node(name)
            self._groups.node_changed(name)
            state.lines.busy[name] = line
            return
        version, lock = node.metadata.resource_version, node.metadata.annotations.get(hami.LOCK)
        missed = self.mirror.listing and state.loaded and version != line.version
        if missed or (line.version is None and self._pods.awaiting_on(name)):
            line.mark_gap()
        line.see(version, lock, now, now + FIRST_LOOK_SECONDS)
        if lock is not None:
            state.lines.busy[name] = line
        digest = _digest(node)
        if self._digests.get(name) != digest:
            self._digests[name] = digest
            self._register(read_node(node, state.settings))

    def _register(self, facts: NodeFacts) -> None:
        old = self._state.ledger.node(facts.name).facts
        self._state.ledger.set_node(facts)
        if old is not None and old != facts:
            self._groups.node_changed(facts.name)
        refusal = facts.cards_refusal
        if refusal and refusal.reason is Reason.NODE_UNREADABLE and refusal != (old and old.cards_refusal):
            log.warning("a node's cards cannot be read", extra={"node": facts.name, "cause": str(refusal)})
        if facts.cards and not (old and old.cards) and isinstance(self._state.gpu_mode, CpuOnlyCluster):
            log.warning(
                "a node registers cards, but GPU_LIMITS is empty, which declares the cluster CPU-only",
                extra={"node": facts.name},
            )


def _digest(node: kube.Node) -> int:
    annotations = node.metadata.annotations
    return hash(
        (
            *map(annotations.get, NODE_ANNOTATIONS),
            tuple(node.metadata.labels.items()),
            tuple(node.status.allocatable.items()),
            node.spec,
        )
    )
