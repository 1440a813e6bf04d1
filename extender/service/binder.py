"""The bind verb: the final check, the node lock, then the Binding."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from extender.cluster.api import ApiError
from extender.cluster.readonly import SHADOW_REFUSAL
from extender.devices import hami
from extender.devices.hami.lock import Holder, awaits_allocate, format_lock
from extender.ledger.claim import Claim, Kind
from extender.model import kube
from extender.model.refusal import Refusal
from extender.service.groups.registry import Groups
from extender.service.lines import Line
from extender.service.lock_keeper import LockKeeper
from extender.service.pending import Pending
from extender.service.pods import PodTracker
from extender.service.state import State

log = logging.getLogger(__name__)

# Shares of kube-scheduler's `httpTimeout`: when to leave the line, and when to answer whatever is happening.
_LINE_SHARE = 0.8
_ANSWER_SHARE = 0.95
_BINDING_TRIES = 3
# Without a bound, a burst would take every node's lock first and then time out on the Bindings.
_WRITERS = 32


class BindError(Exception):
    """The pod was not bound. The message goes to kube-scheduler, which will try again."""


class Binder:
    def __init__(self, state: State, pods: PodTracker, groups: Groups, locks: LockKeeper) -> None:
        self._state = state
        self._pods = pods
        self._groups = groups
        self._locks = locks
        self._running: dict[str, tuple[str, asyncio.Task[str | None]]] = {}
        self._draining = False
        self._writers = asyncio.Semaphore(_WRITERS)

    async def bind(self, pod: Holder, uid: str, node: str) -> str | None:
        """Returns the error, or None once the pod is bound to that node. `uid` may be empty."""
        patience = self._state.settings.timeouts.bind
        started = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(patience * _ANSWER_SHARE):
                uid = uid or (await self._read(pod, None)).uid
                while uid in self._running and self._running[uid][0] != node:
                    await asyncio.wait([self._running[uid][1]])
                if uid not in self._running:
                    work = self._bind(pod, uid, node, started + patience * _LINE_SHARE)
                    self._running[uid] = (node, asyncio.create_task(work))
                # A write that is under way must be seen through, even if nobody waits for the answer.
                return await asyncio.shield(self._running[uid][1])
        except TimeoutError:
            return f"the API server is slow: pod {pod} is still being bound"
        except (BindError, ApiError) as error:
            return str(error)

    async def drain(self) -> None:
        self._draining = True
        while self._running:
            await asyncio.wait([task for _, task in self._running.values()])

    async def _bind(self, pod: Holder, uid: str, node: str, deadline: float) -> str | None:
        state = self._state
        entry = before = None
        try:
            if self._draining or state.shadow:
                raise BindError(SHADOW_REFUSAL if state.shadow else "cardledger is shutting down")
            self._require_ready()
            entry = await self._entry(pod, uid)
            if entry is not None:
                before = state.ledger.holds.get(uid)
                if self._check(entry, node, last=False).grants and state.ledger.node(node).source.needs_lock:
                    await self._bind_cards(entry, state.lines.of(node), deadline)
                else:
                    async with self._turn_to_write(deadline):
                        await self._write_binding(entry, self._check(entry, node, last=True), None)
        except (BindError, ApiError) as error:
            if not self._pods.is_bound(uid):
                return self._fail(entry, before, node, str(error))
        finally:
            del self._running[uid]
            if (left := state.ledger.holds.get(uid)) is not None and left.kind is Kind.BINDING:
                state.ledger.drop(uid)
        claim = state.ledger.claims.get(uid)
        if claim is not None and claim.node != node:
            return f"pod {pod} is already bound to node {claim.node}"
        if entry is not None and claim is not None:
            cards = ", ".join(f"{use.uuid} ({use.memory} MiB, {use.cores} cores)" for use in claim.uses)
            state.meters.bound(succeeded=True)
            log.info("bound a pod", extra={"pod": str(pod), "node": node, "cards": cards})
            state.events.normal(entry.facts, "BindingSucceed", f"bound to {node}{cards and ': '}{cards}")
        return None

    def _fail(self, entry: Pending | None, before: Claim | None, node: str, cause: str) -> str:
        state = self._state
        if entry is not None:
            held = state.ledger.holds.get(entry.uid)
            if held is not None and held.kind in (Kind.BINDING, Kind.SINGLE):
                state.ledger.drop(entry.uid)
                # A group's hold and a preemptor's room outlive a failed bind.
                if before is not None and before.kind in (Kind.GROUP, Kind.ROOM):
                    state.ledger.put(before)
            self._groups.bind_failed(entry)
            state.meters.bound(succeeded=False)
            log.info("a bind failed", extra={"pod": str(entry.facts), "node": node, "cause": cause})
            state.events.warning(entry.facts, "BindingFailed", f"not bound to {node}: {cause}")
        return cause

    async def _entry(self, pod: Holder, uid: str) -> Pending | None:
        """None if the pod is bound already."""
        entry = self._state.pending.get(uid)
        if entry is not None and (entry.facts.namespace, entry.facts.name) != (pod.namespace, pod.name):
            raise BindError(f"UID {uid} belongs to pod {entry.facts}, not to {pod}")
        if not self._pods.is_bound(uid) and (entry is None or not entry.pod.metadata.resource_version):
            live = await self._read(pod, uid)
            if live.spec.node_name:
                self._pods.note_bound(live)
            entry = self._pods.note_call(live, time.time())
        return None if self._pods.is_bound(uid) else entry

    async def _read(self, pod: Holder, uid: str | None) -> kube.Pod:
        live = await self._state.read_pod(pod.namespace, pod.name)
        if live is None or live.finished or uid not in (None, live.uid):
            raise BindError(f"pod {pod} no longer exists" + (f" with UID {uid}" if uid else ""))
        return live

    def _require_ready(self) -> None:
        if (cause := self._state.why_not_ready()) is not None:
            raise BindError(cause)

    def _require_pending(self, entry: Pending) -> None:
        if self._state.pending.get(entry.uid) is not entry:
            raise BindError(f"pod {entry.facts} no longer waits to be bound")

    def _check(self, entry: Pending, node: str, *, last: bool) -> Claim:
        """Checks the pod against the node and books it, with no `await` between the two."""
        state = self._state
        self._require_ready()
        self._require_pending(entry)
        if isinstance(entry.request, Refusal):
            raise BindError(entry.request)
        outcome = self._groups.bind_refusal(entry, node, last=last) or state.placer.claim(
            entry.facts, entry.request, node, Kind.BINDING, None
        )
        if isinstance(outcome, Refusal):
            raise BindError(outcome)
        state.ledger.put(outcome)
        return outcome

    @asynccontextmanager
    async def _turn_to_write(self, deadline: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(deadline):
                await self._writers.acquire()
        except TimeoutError:
            raise BindError("waited too long behind other binds: the API server is slow") from None
        try:
            yield
        finally:
            self._writers.release()

    async def _bind_cards(self, entry: Pending, line: Line, deadline: float) -> None:
        line.waiting += 1
        joined = time.monotonic()
        self._state.lines.busy[line.node] = line
        self._locks.steer(line, time.time())
        try:
            async with asyncio.timeout_at(deadline):
                await line.turn.acquire()
            try:
                version = await self._free_version(entry, line, deadline)
                self._state.meters.waited_for_lock(time.monotonic() - joined)
                while not await self._try_under_lock(entry, line, version, deadline):
                    version = await self._free_version(entry, line, deadline)
            finally:
                line.turn.release()
        except TimeoutError:
            holder = (
                f", which is held by pod {line.held.lock.holder}"
                if line.held and line.held.lock.holder
                else ""
            )
            raise BindError(f"waited too long for the lock of node {line.node}{holder}") from None
        finally:
            line.waiting -= 1

    async def _free_version(self, entry: Pending, line: Line, deadline: float) -> str:
        """Waits for a version of the node that is unlocked, and whose pods are all in the ledger."""
        async with asyncio.timeout_at(deadline):
            while True:
                self._require_pending(entry)
                if line.version is None:
                    raise BindError(f"node {line.node} no longer exists")
                if not line.is_free:
                    if line.held and line.held.lock.holder == Holder(entry.facts.namespace, entry.facts.name):
                        self._locks.examine(line, for_holder=True)
                    elif line.held and (stuck := self._state.ledger.node(line.node).stuck) is not None:
                        raise BindError(stuck)
                    await line.next_change()
                elif line.doubts:
                    async with self._writers:
                        await self._catch_up(line)
                else:
                    return line.version

    async def _catch_up(self, line: Line) -> None:
        """Once every lock in doubt is freed, its pod is either on the node or unable to get there."""
        doubts, version = line.doubts.copy(), line.version
        if version is None or not line.is_free:
            return
        pods = await self._pods.read_node(line.node)
        unserved = [
            pod for pod in pods if awaits_allocate(pod) and hami.BIND_PHASE in pod.metadata.annotations
        ]
        if unserved and any(isinstance(doubt, int) for doubt in doubts):
            # The lock was lost, as when a node is created anew. That pod would take the next one's cards.
            holder = Holder(unserved[0].metadata.namespace, unserved[0].metadata.name)
            if await self._lock(line, version, format_lock(holder, time.time())) is None:
                return
        line.doubts -= doubts

    async def _lock(self, line: Line, version: str, text: str) -> str | None:
        """The node's new version, or None if someone else changed it first."""
        try:
            written = await self._locks.set_lock(line.node, version, text)
        except ApiError as error:
            if not error.is_conflict:
                raise
            written = None
        line.spent = version
        return written

    async def _try_under_lock(self, entry: Pending, line: Line, version: str, deadline: float) -> bool:
        async with self._turn_to_write(deadline):
            return line.version == version and await self._lock_and_bind(entry, line, version)

    async def _lock_and_bind(self, entry: Pending, line: Line, version: str) -> bool:
        claim = self._check(entry, line.node, last=True)
        lock = _OwnLock(self._locks, line.node, Holder(entry.facts.namespace, entry.facts.name))
        # Read before the lock is taken: whoever clears the lock first changes the pod's version.
        pod_version = entry.pod.metadata.resource_version
        line.writing = True
        try:
            if (locked := await self._lock(line, version, lock.next_text())) is None:
                return False
            lock.versions.append(locked)
            self._state.lines.busy[line.node] = line
            await self._write_binding(entry, claim, (lock, pod_version))
            line.vouch(lock.versions)
            return True
        except (BindError, ApiError):
            await self._locks.clear_own(line.node, lock.texts)
            raise
        finally:
            line.writing = False

    async def _write_binding(
        self, entry: Pending, claim: Claim, guard: "tuple[_OwnLock, str] | None"
    ) -> None:
        """`guard` is the lock, with a version of the pod read before it. None if no lock is needed."""
        pod = entry.pod
        holder = Holder(pod.metadata.namespace, pod.metadata.name)
        source = self._state.ledger.node(claim.node).source
        annotations = (
            source.binding_annotations(pod, claim.node, claim.grants, time.time()) if claim.grants else {}
        )
        metadata = {"uid": entry.uid, "annotations": annotations} | (
            {"resourceVersion": guard[1]} if guard else {}
        )
        for tries_left in reversed(range(_BINDING_TRIES)):
            try:
                await self._state.cluster.bind(holder.namespace, holder.name, claim.node, metadata)
                break
            except ApiError as error:
                # The write may have landed, or the pod may merely have changed since we saw it.
                live = await self._read(holder, entry.uid)
                if live.spec.node_name:
                    self._pods.note_bound(live)
                    if live.spec.node_name == claim.node:
                        return
                retry = (
                    error.is_conflict and not live.spec.node_name and live.metadata.deletion_timestamp is None
                )
                if not (retry and guard and tries_left):
                    raise
                await guard[0].confirm()
                metadata["resourceVersion"] = live.metadata.resource_version
        bound = msgspec.structs.replace(
            pod,
            metadata=msgspec.structs.replace(
                pod.metadata, annotations=pod.metadata.annotations | annotations
            ),
            spec=msgspec.structs.replace(pod.spec, node_name=claim.node),
        )
        self._pods.note_bound(bound)


class _OwnLock:
    """Every text and node version that one bind's lock has had."""

    def __init__(self, locks: LockKeeper, node: str, holder: Holder) -> None:
        self._locks = locks
        self._node = node
        self._holder = holder
        self._taken = time.time()
        self.texts: list[str] = []
        self.versions: list[str] = []

    def next_text(self) -> str:
        # Each text differs from the last, since a write that changes nothing makes no new version.
        self.texts.append(format_lock(self._holder, self._taken + len(self.texts)))
        return self.texts[-1]

    async def confirm(self) -> None:
        """A read would not do: someone who has fenced the pod may be about to clear the lock."""
        try:
            self.versions.append(await self._locks.set_lock(self._node, self.versions[-1], self.next_text()))
        except ApiError as error:
            raise BindError(f"the lock of node {self._node} could not be confirmed: {error}") from None
