"""Decides which node locks nobody needs."""

from dataclasses import dataclass, field

from extender.devices.hami.booking import cannot_be_fenced, was_served
from extender.devices.lock import EXPIRY_SECONDS, Holder
from extender.engine.bind.hand_overs import HandOvers
from extender.engine.bind.lock_queue import HeldLock, LockQueue
from extender.engine.cache.cache import Part
from extender.engine.decisions import LOCK_CLEARED, Decision
from extender.engine.effects import Examine
from extender.engine.pods import Pods
from extender.model import kube
from extender.model.pod import awaits_admission, was_rejected

_LOOK_AGAIN_SECONDS = 1
# Fencing a live writer is safe, but costs it a retry.
_WRITER_GRACE_SECONDS = 3
# The plugin releases a lock before its pod's admission ends, so by then it never will.
_RELEASE_OVERDUE_SECONDS = 10
# When the API server is slow many locks look overdue, and reading them all would slow it further.
_EXAMINED_AT_ONCE = 8


@dataclass
class Locks(Part):
    _hand_overs: HandOvers
    _pods: Pods
    _examining: set[str] = field(default_factory=set)

    def tend(self, now: float) -> None:
        locked = [(each.held.examine_at, each.node) for each in self._hand_overs.busy.values() if each.held]
        for examine_at, node in sorted(locked):
            if now >= examine_at and len(self._examining) < _EXAMINED_AT_ONCE:
                self.examine(self._hand_overs.of(node), now)

    def examine(self, queue: LockQueue, now: float, *, for_holder: bool = False) -> None:
        held, version, node = queue.held, queue.version, queue.node
        is_own = held is not None and held.lock.text in queue.abandoned
        allowed = (self._role.active or for_holder or is_own) and self._hand_overs.is_ours(node)
        busy = queue.writing or queue.admitting or queue.pause(now) or node in self._examining
        if held and version and allowed and not busy:
            self._examining.add(node)
            held.examine_at = now + _LOOK_AGAIN_SECONDS
            self._emit(Examine(node, version, held.lock, for_holder))

    def judge(self, asked: Examine, pod: kube.Pod | None, now: float) -> str | None:
        """Why the lock is to be cleared, given its pod as just read. An unbound pod must first be fenced."""
        queue = self._hand_overs.of(asked.node)
        if (held := queue.held) is None or held.lock != asked.lock:
            return None
        if (holder := held.lock.holder) is None:
            cause = "it names no pod and has expired" if now - held.seen > EXPIRY_SECONDS else None
        else:
            cause = self._why_void(queue, held, holder, pod, now, for_holder=asked.for_holder)
        held.examined |= cause is None and now - held.seen >= _WRITER_GRACE_SECONDS
        return None if queue.admitting or queue.pause(now) else cause

    def done(self, asked: Examine, *, cleared: str | None, failed: bool) -> None:
        """`cleared` is the cause. One that cannot be examined or cleared counts as not moving."""
        self._examining.discard(asked.node)
        if cleared:
            self._emit(Decision(LOCK_CLEARED, message=f"{cleared}: {asked.lock.text}", node=asked.node))
        elif failed and (held := self._hand_overs.of(asked.node).held) is not None:
            held.examined = True

    def _why_void(
        self,
        queue: LockQueue,
        held: HeldLock,
        holder: Holder,
        pod: kube.Pod | None,
        now: float,
        *,
        for_holder: bool,
    ) -> str | None:
        is_abandoned = held.lock.text in queue.abandoned
        if pod is None or was_rejected(pod, self._ledger.node(queue.node).count_resource):
            # We may have missed the mishap itself, as in a restart.
            if not (held.outlasted_pause or is_abandoned):
                self._hand_overs.pause_for(queue, holder, now, deleted=pod is None)
            return "its pod has ended"
        self._pods.note_bound(pod, now)
        if pod.spec.node_name == queue.node and (was_served(pod) or not pod.finished):
            if awaits_admission(pod):
                return None
            held.served = held.served or now
            held.examine_at = held.served + _RELEASE_OVERDUE_SECONDS
            return "the plugin has not released it" if now >= held.examine_at else None
        if pod.spec.node_name or pod.finished:
            return "its pod needs it no more"
        grace = 0 if for_holder else _WRITER_GRACE_SECONDS
        patience = EXPIRY_SECONDS if cannot_be_fenced(pod, self._settings) else grace
        return "its pod was never bound" if is_abandoned or now - held.seen >= patience else None
