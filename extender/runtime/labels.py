"""Gives bound GPU pods their label for HAMi's node monitor and their guards, and erases spent records."""

import asyncio
import logging
from dataclasses import dataclass, field
from itertools import islice

from extender.cluster.api import ApiError, Cluster, patch_pod
from extender.engine.view import EngineView
from extender.ledger.allocation import Allocation
from extender.model import kube
from extender.model.guards import guards_lacking
from extender.model.pod import awaits_admission
from extender.model.record import format_record, has_record
from extender.model.selectors import has_labels
from extender.runtime.driver import Driver

log = logging.getLogger(__name__)

_LONGEST_LABEL_VALUE = 63
# Few at a time, so that binds keep the API server's attention.
_AT_ONCE = 4
# Longer than a call takes, so that none waits for more than one batch.
_PAUSE_SECONDS = 0.005
# A label costs the API server as much as a lock, so labels give way while this many pods queue to be bound.
_RUSH_PODS = 32
_LULL_SECONDS = 1
_LONGEST_DELAY_SECONDS = 20
_RETRY_SECONDS = 5


def labels_for(allocation: Allocation, label: str | None) -> dict[str, str]:
    can_be_labelled = allocation.grants and len(allocation.node) <= _LONGEST_LABEL_VALUE
    return {label: allocation.node} if label and can_be_labelled else {}


def guards_for(engine: EngineView, pod: kube.Pod, allocation: Allocation) -> dict[str, str]:
    """An autoscaler counts HAMi's slots as if they were cards, and so takes a full node for an empty one."""
    node = engine.ledger.node(allocation.node)
    is_miscounted = (allocation.grants or allocation.unreadable) and node.is_hamis and node.cards
    return guards_lacking(pod) if is_miscounted and engine.settings.guard_scale_down else {}


def _is_hamis_on_our_node(engine: EngineView, pod: kube.Pod) -> bool:
    facts = engine.ledger.node(pod.spec.node_name).facts
    is_ours = facts is not None and has_labels(facts.labels, engine.settings.node_selector)
    return is_ours and pod.spec.scheduler_name in engine.settings.hami_scheduler_names


@dataclass
class Labeller:
    """It works from what bound pods lack, so a restart repairs whatever was left undone."""

    _engine: EngineView
    _driver: Driver
    _cluster: Cluster
    # With the time that each was first seen, oldest first.
    _unlabelled: dict[str, tuple[Allocation, float]] = field(default_factory=dict)
    # Those whose patch failed, with when to try again. They are kept apart, and so hold up no other.
    _failed: dict[str, tuple[Allocation, float]] = field(default_factory=dict)
    # Patched or given up on, while the watch may still show them unlabelled.
    _done: set[str] = field(default_factory=set)
    # Those whose record still keeps a place for a pod that was moved for them.
    _in_use: set[str] = field(default_factory=set)
    # The guards that each lacks.
    _unguarded: dict[str, dict[str, str]] = field(default_factory=dict)

    def see(self, pod: kube.Pod, now: float) -> None:
        """After the engine has."""
        engine, uid = self._engine, pod.uid
        allocation = engine.ledger.allocations.get(uid) if pod.spec.node_name else None
        allocator = engine.ledger.node(pod.spec.node_name).allocator
        if allocator.is_easily_disturbed and awaits_admission(pod):
            return
        meta, labels = pod.metadata, labels_for(allocation, allocator.node_label) if allocation else {}
        is_recorded = has_record(meta.annotations)
        guards = guards_for(engine, pod, allocation) if allocation else {}
        self._unguarded.pop(uid, None)
        if allocation is None or (labels.items() <= meta.labels.items() and not (is_recorded or guards)):
            self._in_use.discard(uid)
            self._unlabelled.pop(uid, None)
            self._failed.pop(uid, None)
            self._done.discard(uid)
        elif not engine.role.shadow:
            is_ours = allocation.turn is not None or engine.settings.serves(pod.spec.scheduler_name)
            if is_ours and is_recorded and not engine.is_record_spent(uid):
                self._in_use.add(uid)
            if guards and (is_ours or _is_hamis_on_our_node(engine, pod)):
                self._unguarded[uid] = guards
            if (is_ours or uid in self._unguarded) and uid not in self._done and uid not in self._failed:
                self._unlabelled.setdefault(uid, (allocation, now))

    async def work(self) -> None:
        for uid in list(filter(self._engine.is_record_spent, self._in_use)):
            self._in_use.remove(uid)
            if (allocation := self._engine.ledger.allocations.get(uid)) is not None:
                self._unlabelled.setdefault(uid, (allocation, self._driver.now()))
        while self._engine.role.active and (batch := self._next_batch(self._driver.now())):
            if not all(await asyncio.gather(*map(self._label, batch))):
                return
            await asyncio.sleep(_PAUSE_SECONDS)

    def _next_batch(self, now: float) -> list[Allocation]:
        waiting, queued = self._unlabelled.values(), len(self._engine.waiting) - len(self._engine.sleeping)
        rush = waiting and queued >= _RUSH_PODS and now - next(reversed(waiting))[1] < _LULL_SECONDS
        oldest = islice(waiting, _AT_ONCE)
        batch = [each for each, seen in oldest if not rush or now - seen >= _LONGEST_DELAY_SECONDS]
        return batch or [each for each, when in islice(self._failed.values(), _AT_ONCE) if when <= now]

    async def _label(self, allocation: Allocation) -> bool:
        labels = labels_for(allocation, self._engine.ledger.node(allocation.node).allocator.node_label)
        uid, failed = allocation.pod.uid, False
        erased = format_record([]) if self._engine.is_record_spent(uid) else {}
        change = {"labels": labels, "annotations": {**erased, **self._unguarded.get(uid, {})}}
        try:
            await patch_pod(self._cluster, allocation.pod, change)
        except ApiError as error:
            failed = error.is_transient
            if not (failed or error.is_missing):
                log.warning("a pod was not labelled", extra={"pod": str(allocation.pod), "cause": str(error)})
        if self._unlabelled.pop(uid, None) or self._failed.pop(uid, None):
            if failed:
                self._failed[uid] = (allocation, self._driver.now() + _RETRY_SECONDS)
            elif uid in self._engine.ledger.allocations:
                self._done.add(uid)
        return not failed
