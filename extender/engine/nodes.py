"""Keeps the ledger and the lock queues in step with the cluster's nodes."""

import logging
from dataclasses import dataclass, field
from functools import cache, partial

from extender.devices.dra.source import with_published
from extender.devices.reading import read_node
from extender.devices.sources import NODE_ANNOTATIONS
from extender.engine.bind.hand_overs import HandOvers
from extender.engine.cache.cache import Part
from extender.engine.groups.registry import Groups
from extender.engine.reservations.maintenance import Maintenance
from extender.engine.work import failure
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.errors import InputError
from extender.model.node import NodeFacts, closed_node
from extender.model.refusal import Reason
from extender.model.request import Request
from extender.model.settings import CpuOnlyCluster
from extender.placement.fit import fits
from extender.placement.rules import suits

log = logging.getLogger(__name__)

# A kube-scheduler that retries by itself has done so by then.
_HEAD_START_SECONDS = 2


@dataclass
class Nodes(Part):
    _hand_overs: HandOvers
    _groups: Groups
    _maintenance: Maintenance
    # Most node events are lock writes and heartbeats, which change nothing that the ledger reads.
    _digests: dict[str, int] = field(default_factory=dict)
    # What each node says itself, without the cards of DRA's drivers.
    _own: dict[str, NodeFacts] = field(default_factory=dict)

    def see(
        self, name: str, node: kube.Node | NodeFacts | InputError | None, now: float, *, relisted: bool
    ) -> None:
        try:
            if isinstance(node, NodeFacts):
                self._register(node, now)
            else:
                self._see(name, node, now, relisted=relisted)
        except Exception as error:
            self._see(name, InputError(failure(f"node {name}", error)), now, relisted=relisted)

    def rejoin(self, name: str, now: float) -> None:
        """For a change to the node, or to what DRA's drivers offer on it."""
        if (own := self._own.get(name)) is not None:
            claims, before = self._cache.claims, self._ledger.node(name).allocator
            self._register(with_published(own, claims.inventory.published(name), self._settings), now)
            if self._ledger.node(name).allocator is not before:
                claims.see_keys(claims.inventory.claims_on(name), now)

    def _see(self, name: str, node: kube.Node | InputError | None, now: float, *, relisted: bool) -> None:
        readable = node if isinstance(node, kube.Node) else None
        self._hand_overs.see_node(name, readable, now, relisted=relisted)
        if readable is None:
            self._digests.pop(name, None)
        elif self._digests.get(name) == (digest := _digest(readable)):
            return
        else:
            self._digests[name] = digest
        if not isinstance(node, InputError):
            self._maintenance.see_node(name, node, now)
        if node is None:
            self._own.pop(name, None)
            self._ledger.remove_node(name)
            self._groups.node_changed(name)
            return
        facts = closed_node(name, node) if isinstance(node, InputError) else read_node(node, self._settings)
        self._own[name] = facts
        self.rejoin(name, now)

    def _register(self, facts: NodeFacts, now: float) -> None:
        old = self._ledger.node(facts.name).facts
        self._ledger.set_node(facts)
        self._hand_overs.see_cards(old, facts, now)
        if old is not None and old != facts:
            self._groups.node_changed(facts.name)
        if old is None or old.allocatable != facts.allocatable:
            self._wake_for(self._ledger.node(facts.name), now)
        refusal = facts.cards_refusal
        if refusal and refusal.reason is Reason.NODE_UNREADABLE and refusal != (old and old.cards_refusal):
            log.warning("a node's cards cannot be read", extra={"node": facts.name, "cause": str(refusal)})
        for warning in set(facts.warnings) - set(old.warnings if old else ()):
            log.warning("a node's annotation has no effect", extra={"node": facts.name, "cause": warning})
        if facts.cards and not (old and old.cards) and isinstance(self._cache.gpu_mode, CpuOnlyCluster):
            log.warning(
                "a node registers cards, but GPU_LIMITS is empty, which declares the cluster CPU-only",
                extra={"node": facts.name},
            )

    def _wake_for(self, node: NodeState, now: float) -> None:
        """kube-scheduler 1.30 does not retry a pod that names card memory when a node comes or grows."""
        fits_here = cache(partial(fits, node))
        for entry in self._pending.sleeping.values():
            is_new = entry.candidates is not None and not entry.candidates.has(self._ledger, node.name)
            if (
                is_new
                and isinstance(entry.request, Request)
                and fits_here(entry.request)
                and suits(node, entry.pod)
            ):
                self._pending.wake_at(entry, now + _HEAD_START_SECONDS)


def _digest(node: kube.Node) -> int:
    annotations = map(node.metadata.annotations.get, NODE_ANNOTATIONS)
    labels, allocatable = node.metadata.labels.items(), node.status.allocatable.items()
    return hash((*annotations, *labels, *allocatable, node.spec, node.published))
