"""Labels bound GPU pods with their node, by which HAMi's node monitor selects them."""

import asyncio
import logging
import time
from itertools import islice

from extender.cluster.api import ApiError
from extender.ledger.claim import Claim
from extender.model import kube, names
from extender.service.state import State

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


class Labeller:
    """It works from what bound pods lack, so a restart repairs whatever was left undone."""

    def __init__(self, state: State) -> None:
        self._state = state
        # With the time that each was first seen, oldest first.
        self._unlabelled: dict[str, tuple[Claim, float]] = {}
        # Patched or given up on, while the watch may still show them unlabelled.
        self._done: set[str] = set()

    def see(self, pod: kube.Pod, claim: Claim, *, bound_by_us: bool) -> None:
        label = self._state.ledger.node(claim.node).source.node_label
        if label is None or label in pod.metadata.labels:
            self.forget(pod.uid)
        elif claim.grants and len(claim.node) <= _LONGEST_LABEL_VALUE and pod.uid not in self._done:
            ours = bound_by_us or self._state.settings.serves(pod.spec.scheduler_name)
            if ours and not self._state.shadow:
                self._unlabelled.setdefault(pod.uid, (claim, time.time()))

    def forget(self, uid: str) -> None:
        self._unlabelled.pop(uid, None)
        self._done.discard(uid)

    async def work(self) -> None:
        while self._state.active and (batch := self._next_batch(time.time())):
            if not all(await asyncio.gather(*map(self._label, batch))):
                return
            await asyncio.sleep(_PAUSE_SECONDS)

    def _next_batch(self, now: float) -> list[Claim]:
        waiting, pending = self._unlabelled.values(), self._state.pending
        queued = len(pending.by_uid) - len(pending.sleeping)
        rush = waiting and queued >= _RUSH_PODS and now - next(reversed(waiting))[1] < _LULL_SECONDS
        oldest = islice(waiting, _AT_ONCE)
        return [claim for claim, seen in oldest if not rush or now - seen >= _LONGEST_DELAY_SECONDS]

    async def _label(self, claim: Claim) -> bool:
        label = self._state.ledger.node(claim.node).source.node_label
        change = {"labels": {label: claim.node}, "annotations": {names.ROOM: None}}
        try:
            await self._state.patch_pod(claim.pod, change)
        except ApiError as error:
            if error.is_transient:
                return False
            if not error.is_missing:
                log.warning("a pod was not labelled", extra={"pod": str(claim.pod), "cause": str(error)})
        if self._unlabelled.pop(claim.pod.uid, None) is not None:
            self._done.add(claim.pod.uid)
        return True
