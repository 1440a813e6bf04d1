"""Clears node locks that nobody needs."""

import logging
import uuid
from collections.abc import Collection

from extender.cluster.api import NODES, ApiError
from extender.model import kube, names
from extender.model.allocation import awaits_admission, was_rejected, was_served
from extender.model.lock import HAMI_EXPIRY_SECONDS, Holder, Lock, parse_lock
from extender.model.pod import read_pod
from extender.service import clock
from extender.service.lock_queue import HeldLock, LockQueue
from extender.service.pods import PodTracker
from extender.service.state import State

log = logging.getLogger(__name__)

_LOOK_AGAIN_SECONDS = 1
# Fencing a live writer is safe, but costs it a retry.
_WRITER_GRACE_SECONDS = 3
# The plugin releases a lock before its pod's admission ends, so by then it never will.
_RELEASE_OVERDUE_SECONDS = 10
_OWN_CLEARING_TRIES = 3
# When the API server is slow many locks look overdue, and reading them all would slow it further.
_EXAMINED_AT_ONCE = 8


class LockKeeper:
    def __init__(self, state: State, pods: PodTracker) -> None:
        self._state = state
        self._pods = pods
        self._examining: set[str] = set()

    async def set_lock(self, node: str, version: str, text: str | None) -> str:
        """Writes the lock if the node is still at `version`, and returns its new version."""
        patch = {"metadata": {"resourceVersion": version, "annotations": {names.LOCK: text}}}
        written = await self._state.cluster.patch(NODES, None, node, patch)
        return kube.decode(written, kube.Named).metadata.resource_version

    async def clear_own(self, node: str, texts: Collection[str]) -> None:
        """After a failed bind. If this fails too, `tend` sees the lock and goes on trying."""
        for _ in range(_OWN_CLEARING_TRIES):
            try:
                metadata = kube.decode(await self._state.cluster.get(NODES, None, node), kube.Named).metadata
                text = metadata.annotations.get(names.LOCK)
                if text is not None and text in texts:
                    await self._clear_if_void(node, metadata.resource_version, parse_lock(text), None)
                return
            except ApiError as error:
                if not error.is_conflict:
                    return

    def tend(self, now: float) -> None:
        locked = [
            (queue.held.examine_at, queue.node)
            for queue in self._state.hand_overs.busy.values()
            if queue.held
        ]
        for examine_at, node in sorted(locked):
            if now >= examine_at and len(self._examining) < _EXAMINED_AT_ONCE:
                self.examine(self._state.hand_overs.of(node), now)

    def examine(self, queue: LockQueue, now: float, *, for_holder: bool = False) -> None:
        """`for_holder`: the lock's own pod is being bound again, so its writer has given up."""
        held, version, is_ours = queue.held, queue.version, self._state.hand_overs.is_ours(queue.node)
        allowed = is_ours and (self._state.active or for_holder) and queue.node not in self._examining
        if held and version and allowed and not (queue.writing or queue.admitting or queue.pause(now)):
            self._examining.add(queue.node)
            self._state.spawn(self._examine(queue.node, version, held, for_holder))

    async def _examine(self, node: str, version: str, held: HeldLock, for_holder: bool) -> None:
        held.examine_at = clock.now() + _LOOK_AGAIN_SECONDS
        try:
            await self._clear_if_void(node, version, held.lock, held, for_holder=for_holder)
        except ApiError as error:
            if not (error.is_conflict or error.is_missing):
                log.warning("a lock was not examined", extra={"node": node, "cause": str(error)})
                held.examined = True
        finally:
            self._examining.discard(node)

    async def _clear_if_void(
        self, node: str, version: str, lock: Lock, held: HeldLock | None, *, for_holder: bool = False
    ) -> None:
        """`held` is None for our own lock. `version` predates the fence, so a confirmed lock survives."""
        queue = self._state.hand_overs.of(node)
        if lock.holder is None:
            expired = held is not None and clock.now() - held.seen > HAMI_EXPIRY_SECONDS
            cause = "it names no pod and has expired" if expired else None
        else:
            cause = await self._why_void(queue, lock.holder, held, for_holder)
        if held is not None and (queue.admitting or queue.pause(clock.now())):
            return
        if cause is not None:
            await self.set_lock(node, version, None)
            self._state.meters.cleared_lock()
            log.info("cleared a node lock", extra={"node": node, "lock": lock.text, "cause": cause})
        elif held is not None and clock.now() - held.seen >= _WRITER_GRACE_SECONDS:
            held.examined = True

    async def _why_void(
        self, queue: LockQueue, holder: Holder, held: HeldLock | None, for_holder: bool
    ) -> str | None:
        pod, now = await self._state.read_pod(holder.namespace, holder.name), clock.now()
        if pod is None or was_rejected(pod):
            # We may have missed the mishap itself, as in a restart.
            if held is not None and held is queue.held and not held.outlasted_pause:
                self._state.hand_overs.pause_for(queue, holder, now, deleted=pod is None)
            return "its pod has ended"
        if pod.spec.node_name:
            self._pods.note_bound(pod)
        if pod.spec.node_name == queue.node and (was_served(pod) or not pod.finished):
            if held is None or awaits_admission(pod):
                return None
            held.served = held.served or now
            held.examine_at = held.served + _RELEASE_OVERDUE_SECONDS
            return "the plugin has not released it" if now >= held.examine_at else None
        if pod.spec.node_name or pod.finished:
            return "its pod needs it no more"
        if held is not None:
            if self._is_hamis(pod):
                if now - held.seen < HAMI_EXPIRY_SECONDS:
                    return None
            elif now - held.seen < _WRITER_GRACE_SECONDS and not for_holder:
                return None
        # A Binding that is still on its way carries an older version, and now gets 409.
        fence = {
            "resourceVersion": pod.metadata.resource_version,
            "annotations": {names.FENCE: uuid.uuid4().hex},
        }
        await self._state.patch_pod(read_pod(pod), fence)
        return "its pod was never bound"

    def _is_hamis(self, pod: kube.Pod) -> bool:
        """HAMi's Bindings carry no version, so they cannot be fenced. Only HAMi annotates an unbound pod."""
        settings, scheduler = self._state.settings, pod.spec.scheduler_name
        signs = (
            scheduler in settings.hami_scheduler_names,
            not settings.serves(scheduler),
            pod.metadata.annotations.get(names.BIND_PHASE) == "allocating",
        )
        return sum(signs) >= 2
