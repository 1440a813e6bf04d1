"""Keeps nodes and pods in step with DRA's objects."""

from dataclasses import dataclass

from extender.engine.cache.cache import Part
from extender.engine.events import ObjectSeen
from extender.engine.nodes import Nodes
from extender.engine.pods import Pods
from extender.workloads.catalog import Trouble


@dataclass
class Claims(Part):
    _nodes: Nodes
    _pods: Pods

    def see(self, event: ObjectSeen, now: float) -> None:
        users = self._cache.claims
        changes = users.inventory.see(event.kind, event.namespace, event.name, event.seen)
        if users.inventory.is_followed:
            for name in changes.nodes:
                self._nodes.rejoin(name, now)
            users.see_keys(changes.keys, now)
            if changes.meanings:
                self._spoil_waiting()

    def see_kind(self, kind: str, trouble: Trouble | None, now: float) -> None:
        if self._cache.claims.see_kind(kind, trouble, now):
            for name in list(self._cache.claims.inventory.nodes()):
                self._nodes.rejoin(name, now)
            self._spoil_waiting()

    def see_version(self, minor_version: int | None) -> None:
        self._cache.claims.inventory.see_version(minor_version)
        self._spoil_waiting()

    def rejoin_pods(self, now: float) -> None:
        stale = self._cache.claims.stale
        while stale:
            self._pods.see(stale.popitem()[1], now)

    def _spoil_waiting(self) -> None:
        claims = self._cache.claims
        for uid, entry in self._pending.by_uid.items():
            if entry.watched and claims.inventory.joined(entry.pod) != entry.pod:
                claims.stale.setdefault(uid, entry.pod)
