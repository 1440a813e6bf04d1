"""Clears node locks that nobody needs, and steers pods away from those that do not move."""

import logging
import time
import uuid
from collections.abc import Collection

from extender.cluster.api import NODES, ApiError
from extender.devices import hami
from extender.devices.hami.lock import HAMI_EXPIRY_SECONDS, Holder, Lock, awaits_allocate, parse_lock
from extender.model import kube, names
from extender.model.refusal import Reason
from extender.service.lines import HeldLock, Line
from extender.service.pods import PodTracker
from extender.service.state import State
from extender.workloads.kinds import read_pod

log = logging.getLogger(__name__)

# Most locks are gone by then, so they cost no read.
FIRST_LOOK_SECONDS = 0.5
_LOOK_AGAIN_SECONDS = 1
# Fencing a live writer is safe, but costs it a retry.
_WRITER_GRACE_SECONDS = 3
_CROWDED_SECONDS = 6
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
        patch = {"metadata": {"resourceVersion": version, "annotations": {hami.LOCK: text}}}
        written = await self._state.cluster.patch(NODES, None, node, patch)
        return kube.decode(written, kube.Named).metadata.resource_version

    async def clear_own(self, node: str, texts: Collection[str]) -> None:
        """After a failed bind. If this fails too, `tend` sees the lock and goes on trying."""
        for _ in range(_OWN_CLEARING_TRIES):
            try:
                metadata = kube.decode(await self._state.cluster.get(NODES, None, node), kube.Named).metadata
                text = metadata.annotations.get(hami.LOCK)
                if text is not None and text in texts:
                    await self._clear_if_void(node, metadata.resource_version, parse_lock(text), None)
                return
            except ApiError as error:
                if not error.is_conflict:
                    return

    def tend(self, now: float) -> None:
        state = self._state
        for line in sorted(
            state.lines.busy.values(), key=lambda line: line.held.examine_at if line.held else 0
        ):
            self.steer(line, now)
            if line.held is not None:
                due = now >= line.held.examine_at and len(self._examining) < _EXAMINED_AT_ONCE
                if due and not self._is_being_served(line, line.held):
                    self.examine(line)
            elif not line.waiting:
                del state.lines.busy[line.node]
                if line.version is None and not line.doubts:
                    del state.lines.by_node[line.node]

    def steer(self, line: Line, now: float) -> None:
        timeouts, held = self._state.settings.timeouts, line.held
        stuck = None
        if (
            held
            and held.age(now) >= timeouts.stuck_lock
            and (held.examined or self._is_being_served(line, held))
        ):
            holder = f"pod {held.lock.holder}" if held.lock.holder else "a writer that names no pod"
            stuck = Reason.NODE_LOCK_STUCK.because(f"{hami.LOCK} is still held by {holder}")
            line.notify()
        crowded = line.expected_wait(now) > min(_CROWDED_SECONDS, timeouts.bind / 4)
        self._state.ledger.set_congestion(line.node, stuck=stuck, crowded=crowded)

    def examine(self, line: Line, *, for_holder: bool = False) -> None:
        """`for_holder`: the lock's own pod is being bound again, so its writer has given up."""
        held, version = line.held, line.version
        allowed = self._state.active or for_holder
        if held and version and allowed and not line.writing and line.node not in self._examining:
            self._examining.add(line.node)
            self._state.spawn(self._examine(line.node, version, held, for_holder))

    def _is_being_served(self, line: Line, held: HeldLock) -> bool:
        return held.lock.holder in self._pods.awaiting_on(line.node)

    async def _examine(self, node: str, version: str, held: HeldLock, for_holder: bool) -> None:
        held.examine_at = time.time() + _LOOK_AGAIN_SECONDS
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
        if lock.holder is None:
            expired = held is not None and held.age(time.time()) > HAMI_EXPIRY_SECONDS
            cause = (
                "it names no pod and has expired" if expired and not self._pods.awaiting_on(node) else None
            )
        else:
            cause = await self._why_void(node, lock.holder, held, for_holder)
        if cause is not None:
            await self.set_lock(node, version, None)
            self._state.meters.cleared_lock()
            log.info("cleared a node lock", extra={"node": node, "lock": lock.text, "cause": cause})
        elif held is not None and time.time() - held.seen >= _WRITER_GRACE_SECONDS:
            held.examined = True

    async def _why_void(
        self, node: str, holder: Holder, held: HeldLock | None, for_holder: bool
    ) -> str | None:
        pod = await self._state.read_pod(holder.namespace, holder.name)
        if pod is None or pod.finished:
            return "its pod has ended"
        if pod.spec.node_name:
            self._pods.note_bound(pod)
            return None if pod.spec.node_name == node and awaits_allocate(pod) else "its pod needs it no more"
        if held is not None:
            now = time.time()
            if self._is_hamis(pod):
                if held.age(now) < HAMI_EXPIRY_SECONDS:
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
            pod.metadata.annotations.get(hami.BIND_PHASE) == "allocating",
        )
        return sum(signs) >= 2
