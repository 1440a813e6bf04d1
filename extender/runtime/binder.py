"""The writes of a bind: the node lock, then the Binding."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from extender.cluster.api import PODS, ApiError, Cluster, fetch_pod
from extender.cluster.readonly import SHADOW_REFUSAL
from extender.devices.lock import Holder, format_lock
from extender.engine.engine import BindError, DeniedError, Engine
from extender.engine.events import PodRead
from extender.engine.view import LockQueue, PendingPod
from extender.engine.work import failure as fault
from extender.ledger.allocation import Allocation
from extender.model import kube
from extender.model.errors import InputError
from extender.model.pod import bound_pod
from extender.runtime.driver import Driver
from extender.runtime.labels import guards_for, labels_for
from extender.runtime.lock_keeper import set_lock
from extender.runtime.meters import Meters
from extender.runtime.mirror import PodMirror

# Shares of kube-scheduler's `httpTimeout`: when to leave the queue, and when to answer whatever is happening.
_QUEUE_SHARE = 0.8
_ANSWER_SHARE = 0.95
_BINDING_TRIES = 3
# Without a bound, a burst would take every node's lock first and then time out on the Bindings.
_WRITERS = 32


@dataclass
class _OwnLock:
    """Every text and node version that one bind's lock has had."""

    cluster: Cluster
    node: str
    holder: Holder
    # Read before the lock is taken: whoever clears the lock first changes the pod's version.
    pod_version: str
    versions: list[str]
    texts: list[str] = field(default_factory=list)

    async def write(self) -> None:
        # Each text differs from the last, since a write that changes nothing makes no new version.
        self.texts.append(format_lock(self.holder, time.time() + len(self.texts)))
        self.versions.append(await set_lock(self.cluster, self.node, self.versions[-1], self.texts[-1]))


@dataclass
class Binder:
    _engine: Engine
    _driver: Driver
    _cluster: Cluster
    _mirror: PodMirror
    _meters: Meters
    _running: dict[str, tuple[str, asyncio.Task[str | None]]] = field(default_factory=dict)
    _resumed: dict[str, asyncio.Event] = field(default_factory=dict)
    _writers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_WRITERS))
    _draining: bool = False

    async def bind(self, pod: Holder, uid: str, node: str) -> str | None:
        """Returns the error, or None once the pod is bound to that node. `uid` may be empty."""
        patience = self._engine.settings.timeouts.bind
        deadline = self._driver.now() + patience * _QUEUE_SHARE
        try:
            async with asyncio.timeout(patience * _ANSWER_SHARE):
                uid = uid or (await self._read(pod, None)).uid
                while uid in self._running and self._running[uid][0] != node:
                    await asyncio.wait([self._running[uid][1]])
                if uid not in self._running:
                    self._running[uid] = (node, asyncio.create_task(self._bind(pod, uid, node, deadline)))
                # A write that is under way must be seen through, even if nobody waits for the answer.
                return await asyncio.shield(self._running[uid][1])
        except TimeoutError:
            return f"the API server is slow: pod {pod} is still being bound"
        except (BindError, ApiError) as error:
            return str(error)

    def resume(self, uid: str) -> None:
        if uid in self._resumed:
            self._resumed[uid].set()

    async def drain(self) -> None:
        self._draining = True
        while self._running:
            await asyncio.wait([task for _, task in self._running.values()])

    async def _bind(self, pod: Holder, uid: str, node: str, deadline: float) -> str | None:
        engine, entry = self._engine, None
        failure: Exception | None = None
        try:
            if self._draining or engine.role.shadow:
                raise BindError(SHADOW_REFUSAL if engine.role.shadow else "cardledger is shutting down")
            if (entry := await self._entry(pod, uid)) is not None:
                if (
                    self._check(entry, node, last=False).grants
                    and engine.ledger.node(node).allocator.needs_lock
                ):
                    await self._bind_in_turn(entry, node, deadline)
                else:
                    async with self._turn_to_write(deadline):
                        await self._write_binding(entry, self._check(entry, node, last=True), None)
        except (BindError, ApiError) as error:
            failure = None if engine.is_bound(uid) else error
        except Exception as error:
            failure = BindError(fault(f"pod {pod}", error))
        finally:
            del self._running[uid]
        if (allocation := engine.ledger.allocations.get(uid)) and failure is None and allocation.node != node:
            return f"pod {pod} is already bound to node {allocation.node}"
        if entry is not None:
            with self._driver.step() as now:
                engine.binds.end(entry, node, now, failure)
        return None if failure is None else str(failure)

    async def _entry(self, pod: Holder, uid: str) -> PendingPod | None:
        """None if the pod is bound already."""
        engine, entry = self._engine, self._engine.waiting.get(uid)
        self._require_ready()
        if entry is not None and (entry.facts.namespace, entry.facts.name) != (pod.namespace, pod.name):
            raise BindError(f"UID {uid} belongs to pod {entry.facts}, not to {pod}")
        if not engine.is_bound(uid) and (entry is None or not entry.pod.metadata.resource_version):
            live = await self._read(pod, uid)
            with self._driver.step() as now:
                entry = engine.binds.begin(live, now)
        return None if engine.is_bound(uid) else entry

    async def _read(self, pod: Holder, uid: str | None) -> kube.Pod:
        live = await fetch_pod(self._cluster, pod.namespace, pod.name)
        if live is None or live.finished or uid not in (None, live.uid):
            raise BindError(f"pod {pod} no longer exists" + (f" with UID {uid}" if uid else ""))
        return live

    def _require_ready(self) -> None:
        if (cause := self._driver.why_stale()) is not None:
            raise BindError(cause)

    def _check(self, entry: PendingPod, node: str, *, last: bool) -> Allocation:
        self._require_ready()
        with self._driver.step() as now:
            return self._engine.binds.check(entry, node, now, last=last)

    def _note_bound(self, *pods: kube.Pod) -> None:
        with self._driver.step() as now:
            for pod in pods:
                self._engine.see(PodRead(pod), now)

    @asynccontextmanager
    async def _turn_to_write(self, deadline: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(deadline - self._driver.now()):
                await self._writers.acquire()
        except TimeoutError:
            raise BindError("waited too long behind other binds: the API server is slow") from None
        try:
            yield
        finally:
            self._writers.release()

    async def _bind_in_turn(self, entry: PendingPod, node: str, deadline: float) -> None:
        with self._driver.step() as joined:
            queue = self._engine.binds.join(entry, node, deadline, joined)
        resumed = self._resumed[entry.uid] = asyncio.Event()
        try:
            while True:
                resumed.clear()
                with self._driver.step() as now:
                    has_turn = self._engine.binds.has_turn(entry, queue, now)
                if not has_turn:
                    await resumed.wait()
                    continue
                async with self._turn_to_write(deadline):
                    if queue.is_free(self._driver.now()) and await self._lock_and_bind(entry, queue):
                        self._meters.waited_for_lock(now - joined)
                        return
        finally:
            del self._resumed[entry.uid]

    async def _verify(self, queue: LockQueue) -> None:
        """Once a lock is freed, its pod is either on the node or unable to get there."""
        locks, lists = queue.unverified.copy(), self._mirror.lists
        pages = self._cluster.list(PODS, f"spec.nodeName={queue.node}")
        try:
            pods = [kube.decode_pod(item) async for page in pages for item in page.items]
        except InputError as error:
            raise BindError(f"a pod of node {queue.node} cannot be read: {error}") from None
        # A relist that began meanwhile would not report the end of a pod that only this read saw.
        if lists == self._mirror.lists:
            self._note_bound(*pods)
            queue.verified(locks)

    async def _lock_and_bind(self, entry: PendingPod, queue: LockQueue) -> bool:
        """False if the pod must ask for its turn again."""
        if queue.unverified:
            await self._verify(queue)
            return False
        allocation, meta = self._check(entry, queue.node, last=True), entry.pod.metadata
        with queue.write() as version:
            lock = _OwnLock(
                self._cluster, queue.node, Holder(meta.namespace, meta.name), meta.resource_version, [version]
            )
            try:
                await lock.write()
                queue.spend(version)
                await self._write_binding(entry, allocation, lock)
            except (BindError, ApiError) as error:
                if isinstance(error, ApiError) and error.is_conflict and len(lock.versions) == 1:
                    queue.spend(version)
                    return False
                queue.abandon(lock.texts)
                raise
        queue.vouch(lock.versions[1:])
        return True

    async def _write_binding(self, entry: PendingPod, allocation: Allocation, lock: _OwnLock | None) -> None:
        pod, node = entry.pod, allocation.node
        holder = Holder(pod.metadata.namespace, pod.metadata.name)
        binds, now = self._engine.binds, time.time()
        # Before Kubernetes 1.35 the API server drops a Binding's labels, and the `Labeller` follows up.
        labels = labels_for(allocation, self._engine.ledger.node(node).allocator.node_label)
        annotations = binds.binding_annotations(pod, allocation, now) | guards_for(
            self._engine, pod, allocation
        )
        metadata = {"uid": entry.uid, "annotations": annotations, "labels": labels}
        for tries_left in reversed(range(_BINDING_TRIES)):
            try:
                guard = {"resourceVersion": lock.pod_version} if lock else {}
                await self._cluster.bind(holder.namespace, holder.name, node, metadata | guard)
                break
            except ApiError as error:
                # The write may have landed, or the pod may merely have changed since we saw it.
                self._note_bound(live := await self._read(holder, entry.uid))
                if live.spec.node_name == node:
                    return
                is_waiting = not live.spec.node_name and live.metadata.deletion_timestamp is None
                if error.is_denial and is_waiting:
                    raise DeniedError(str(error)) from None
                if not (error.is_conflict and is_waiting and lock and tries_left):
                    raise
                lock.pod_version = live.metadata.resource_version
                try:
                    # A read would not do: someone who has fenced the pod may be about to clear the lock.
                    await lock.write()
                except ApiError as lost:
                    raise BindError(f"the lock of node {node} could not be confirmed: {lost}") from None
        self._note_bound(bound_pod(pod, node, annotations))
