"""A stand-in for every node's kubelet: it admits pods in turn, runs nothing, and finishes deletions."""

import asyncio
import contextlib
from collections import defaultdict
from datetime import UTC, datetime
from typing import Self

from dev import records
from dev.api import Api, ApiError
from dev.device_plugin import AllocateError, DevicePlugin, Grant, persistently
from dev.dra import is_dra
from dev.fleet import is_stock
from dev.mirror import Mirror
from dev.objects import BIND_PHASE, Json, annotations_of, name_of
from dev.tasks import Tasks


class Kubelet:
    """An async context manager that serves all nodes, with none of the real one's delays."""

    def __init__(self, api: Api, *, allocate_seconds: float = 0, plugin: tuple[int, int] = (2, 10)) -> None:
        self.allocate_seconds = allocate_seconds
        self.plugin = DevicePlugin(api, plugin)
        self.pods = Mirror(api, "Pod")
        self.pods.listeners.append(self._on_pod)
        # By pod UID, then container name.
        self.grants: dict[str, dict[str, Grant]] = {}
        # Each time a container was refused its cards, or given ones that are not its own.
        self.mix_ups: list[str] = []
        self._api = api
        self._seen: set[str] = set()
        self._stock_nodes: set[str] = set()
        # The node of each pod whose Allocate calls have begun.
        self._allocating: dict[str, str] = {}
        self._ending: set[str] = set()
        self._kept: set[str] = set()
        self.plugin.lingering = self._kept
        self._stalls: dict[str, asyncio.Event] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks = Tasks()

    async def __aenter__(self) -> Self:
        await self.pods.load()
        self._tasks.spawn(self.pods.follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.close()

    def know(self, *nodes: Json) -> None:
        """Tells it which plugin each node has, and in which mode."""
        self._stock_nodes.update(name_of(node) for node in nodes if is_stock(node) or is_dra(node))
        self.plugin.mig_cards |= {
            card.uuid: card for node in nodes for card in records.cards_of(node) if card.profiles
        }

    def env(self, pod: Json, container: str = "main") -> dict[str, str]:
        return self.grants[records.uid_of(pod)][container].env

    def stall(self, node_name: str) -> None:
        """No Allocate starts on this node until `resume`."""
        self._stalls.setdefault(node_name, asyncio.Event())

    def resume(self, node_name: str) -> None:
        if stall := self._stalls.pop(node_name, None):
            stall.set()

    def is_allocating(self, node_name: str) -> bool:
        return node_name in self._allocating.values()

    def keep_terminating(self, *pod_names: str) -> None:
        """Once deleted, these pods linger until `let_go`, as in a long grace period."""
        self._kept.update(pod_names)

    def let_go(self, *pod_names: str) -> None:
        self._kept.difference_update(pod_names)
        for pod in self.pods.by_uid.values():
            self._finish_deletion(pod)

    async def end(self, pod: Json, phase: str) -> None:
        """Reports that the pod has `Succeeded` or `Failed`."""
        await self._set_status(pod, {"phase": phase, "conditions": _conditions(pod, ready=False)})

    def _on_pod(self, _before: Json | None, pod: Json | None) -> None:
        if pod is None or not (node_name := records.node_of(pod)):
            return
        if records.uid_of(pod) not in self._seen and records.phase_of(pod) == "Pending":
            self._seen.add(records.uid_of(pod))
            self._tasks.spawn(self._admit(node_name, pod))
        self._finish_deletion(pod)

    async def _admit(self, node_name: str, pod: Json) -> None:
        uid, failure = records.uid_of(pod), None
        if self._needs_cards(pod) and node_name not in self._stock_nodes:
            async with self._turns[node_name]:
                while stall := self._stalls.get(node_name):
                    await stall.wait()
                if self._still_allocates(uid):
                    self._allocating[uid] = node_name
                    failure = await self._try_to_allocate(node_name, pod)
                    del self._allocating[uid]
        if (current := self.pods.by_uid.get(uid)) is None:
            return
        if records.is_terminating(current):
            self._finish_deletion(current)
            if uid not in self._ending and not records.is_finished(current):
                await self._set_status(pod, failure or admitted(pod))
        elif not records.is_finished(current):
            await (self._set_status(pod, failure) if failure else self._start_containers(pod))

    def _needs_cards(self, pod: Json) -> bool:
        # A pod created as already served stands for one that ran before the test began.
        served = annotations_of(pod).get(BIND_PHASE) == "success" and not records.awaits_allocate(pod)
        return bool(records.gpu_containers(pod)) and not served

    def _still_allocates(self, uid: str) -> bool:
        pod = self.pods.by_uid.get(uid)
        return pod is not None and not records.is_finished(pod) and not records.is_terminating(pod)

    async def _try_to_allocate(self, node_name: str, pod: Json) -> Json | None:
        """Returns the status of a pod that fails."""
        try:
            await self._allocate(node_name, pod)
        except AllocateError as error:
            if not await self._failed_by_its_deletion(pod, error):
                self.mix_ups.append(f"{records.key_of(pod)} failed admission: {error}")
            message = f"Pod was rejected: Allocate failed due to {error}, which is unexpected"
            return {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
        return None

    async def _start_containers(self, pod: Json) -> None:
        await self._set_status(pod, _running(pod))

    async def _failed_by_its_deletion(self, pod: Json, error: AllocateError) -> bool:
        live = await persistently(lambda: self._api.find("Pod", name_of(pod), pod["metadata"]["namespace"]))
        # A deletion that began while the pod was unbound has no grace period, even if a Binding slips in.
        if live is None or records.uid_of(live) != records.uid_of(pod):
            return True
        # A deletion is a write too, and so fails the plugin's conditional patch of a MIG pod.
        is_conflict = isinstance(error.__cause__, ApiError) and error.__cause__.status == 409
        return is_conflict and records.is_terminating(live)

    async def _allocate(self, node_name: str, pod: Json) -> None:
        uid, own = records.uid_of(pod), records.shares_of(pod)
        for container in records.gpu_containers(pod):
            if (name := container["name"]) in self.grants.get(uid, {}):
                continue
            await asyncio.sleep(self.allocate_seconds)
            grant = await self.plugin.allocate(node_name, records.card_count(container))
            self.grants.setdefault(uid, {})[name] = grant
            if grant.source_uid != uid or grant.shares != own.get(name):
                self.mix_ups.append(f"{records.key_of(pod)} was given another's cards: {grant}")
            elif grant.named_container not in (None, name):
                self.mix_ups.append(
                    f"{records.key_of(pod)} lists {name}'s cards under {grant.named_container}"
                )

    def _finish_deletion(self, pod: Json) -> None:
        uid = records.uid_of(pod)
        busy = uid in self._ending or uid in self._allocating or name_of(pod) in self._kept
        if records.is_terminating(pod) and records.node_of(pod) and not busy:
            self._ending.add(uid)
            self._tasks.spawn(self._remove(pod))

    async def _remove(self, pod: Json) -> None:
        # Only a force delete makes a pod vanish with no word from its kubelet. A Job may wait for that word.
        if records.awaits_admission(pod) or (
            pod["metadata"].get("finalizers") and not records.is_finished(pod)
        ):
            await self._set_status(pod, {"phase": "Failed"})
        uid, namespace = records.uid_of(pod), pod["metadata"]["namespace"]
        await persistently(lambda: self._api.delete("Pod", name_of(pod), namespace, grace=0, uid=uid))

    async def _set_status(self, pod: Json, status: Json) -> None:
        patch = {"metadata": {"uid": records.uid_of(pod)}, "status": status}
        namespace = pod["metadata"]["namespace"]
        # The pod may have been deleted, or replaced under its name, meanwhile.
        with contextlib.suppress(ApiError):
            await persistently(lambda: self._api.patch("Pod", name_of(pod), patch, namespace, status=True))


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _conditions(pod: Json, *, ready: bool) -> list[Json]:
    scheduled = [each for each in pod["status"].get("conditions", []) if each["type"] == "PodScheduled"]
    # A Deployment's minReadySeconds count from the transition.
    return [*scheduled, {"type": "Ready", "status": str(ready), "lastTransitionTime": _now()}]


def admitted(pod: Json) -> Json:
    """The first status of an admitted pod, which stays Pending until its containers start."""
    state = {"waiting": {"reason": "ContainerCreating"}}
    waiting = {"image": "pause", "imageID": "", "restartCount": 0, "ready": False, "state": state}
    return {
        "conditions": _conditions(pod, ready=False),
        "containerStatuses": [{"name": each["name"], **waiting} for each in pod["spec"]["containers"]],
    }


def _running(pod: Json) -> Json:
    now = _now()
    common = {"image": "pause", "imageID": "", "restartCount": 0, "ready": True}
    running = {**common, "state": {"running": {"startedAt": now}}}
    done = {**common, "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": _conditions(pod, ready=True),
        "containerStatuses": [{"name": each["name"], **running} for each in pod["spec"]["containers"]],
        "initContainerStatuses": [
            {"name": each["name"], **(running if each.get("restartPolicy") == "Always" else done)}
            for each in pod["spec"].get("initContainers", [])
        ],
    }
