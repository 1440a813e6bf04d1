"""A node behind the real kube-scheduler and the service, and the judge of what its containers got."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from dev import records, recount
from dev.api import Api
from dev.auditor import Auditor
from dev.cluster import why_waiting
from dev.device_plugin import environment
from dev.mirror import Mirror
from dev.node.rig import GpuNode
from dev.objects import Json, name_of
from dev.polling import eventually
from dev.service import Service
from dev.verdict import PATIENCE_SECONDS

# As in the chart. Without it, pods refused while a restarting plugin offers no GPUs sleep for five minutes.
SCHEDULER_FLAGS = ("--pod-max-in-unschedulable-pods-duration=30s",)
CARD_VARIABLES = ("NVIDIA_VISIBLE_DEVICES", "CUDA_DEVICE_MEMORY_LIMIT_", "CUDA_DEVICE_SM_LIMIT")


@dataclass
class Outcome:
    # By pod name, with the evidence.
    wrong: dict[str, str]
    failed: dict[str, str]
    # From the first pod's creation until the last container's.
    seconds: float


class Stage:
    def __init__(self, api: Api, node: GpuNode, service: Service) -> None:
        self.api = api
        self.node = node
        self.service = service
        self.pods = Mirror(api, "Pod")
        # By UID, the last that was seen of each pod, deleted or not.
        self.known: dict[str, Json] = {}
        self.pods.listeners.append(self._remember)
        self.auditor = Auditor(self)
        self._began = 0.0

    @property
    def mix_ups(self) -> list[str]:
        return list(self._wrong().values())

    @property
    def failed(self) -> dict[str, str]:
        failed = (pod for pod in self.known.values() if records.phase_of(pod) == "Failed")
        return {name_of(pod): pod["status"].get("message", "") for pod in failed}

    @property
    def unsettled(self) -> dict[str, str]:
        pending = (pod for pod in self.pods.by_uid.values() if records.phase_of(pod) == "Pending")
        return {name_of(pod): why_waiting(pod) for pod in pending}

    @property
    def admitted(self) -> int:
        return sum(bool(records.node_of(p)) and not records.awaits_admission(p) for p in self.known.values())

    async def submit(self, pods: Sequence[Json]) -> None:
        self._began = self._began or time.monotonic()
        uids = {records.uid_of(pod) for pod in await self.api.create_all(pods)}
        await eventually(lambda: uids <= self.known.keys(), "the new pods to show on the watch")

    async def next_pod_that(self, condition: Callable[[Json], object]) -> Json:
        """Returns as soon as the watch shows a pod turning so, which a poll would see too late."""
        found: asyncio.Future[Json] = asyncio.Future()

        def look(before: Json | None, after: Json | None) -> None:
            if after and condition(after) and not (before and condition(before)) and not found.done():
                found.set_result(after)

        self.pods.listeners.append(look)
        try:
            return await asyncio.wait_for(found, PATIENCE_SECONDS)
        finally:
            self.pods.listeners.remove(look)

    async def until(self, condition: Callable[[], object]) -> None:
        """Waits for as long as the line of pods keeps moving."""
        while not condition():
            before = len(self.unsettled)

            def moved(before: int = before) -> bool:
                assert condition() or len(self.unsettled) < before, self.unsettled
                return True

            await eventually(moved, "the line to move", timeout=PATIENCE_SECONDS)

    async def outcome(self) -> Outcome:
        """Waits until no pod is Pending."""
        await self.until(lambda: not self.unsettled)
        launches = self.node.kubelet.launches
        launched = {(each.pod_uid, each.container) for each in launches}
        for uid, pod in self.known.items():
            if records.phase_of(pod) == "Running":
                assert {(uid, each["name"]) for each in records.gpu_containers(pod)} <= launched
        return Outcome(self._wrong(), self.failed, launches[-1].at - self._began)

    async def until_at_rest(self) -> None:
        async def at_rest() -> bool:
            nodes, ledger = await self.api.items("Node"), await self.service.nodes()
            left = [
                *recount.locks_left(nodes),
                *await self.service.holds(),
                *recount.ledger_differences(ledger, nodes, self.pods.by_uid.values()),
            ]
            assert not left, left
            return True

        await eventually(at_rest, "locks and holds to end, and the ledger to equal the cluster")

    def _remember(self, before: Json | None, after: Json | None) -> None:
        if pod := after or before:
            self.known[records.uid_of(pod)] = pod

    def _wrong(self) -> dict[str, str]:
        """Compares each container's environment with its pod's record, which the auditor checks in turn."""
        wrong = {}
        for launch in self.node.kubelet.launches:
            pod = self.known[launch.pod_uid]
            shares = records.shares_of(pod).get(launch.container)
            due = environment(shares) if shares else {}
            got = {key: value for key, value in launch.env.items() if key.startswith(CARD_VARIABLES)}
            if got != due:
                wrong[name_of(pod)] = f"{name_of(pod)}/{launch.container} got {got}, not {due}"
        return wrong


@asynccontextmanager
async def staged(api: Api, node: GpuNode, service: Service) -> AsyncIterator[Stage]:
    stage = Stage(api, node, service)
    stage.auditor.know(await api.get("Node", node.name))
    await stage.pods.load()
    following = asyncio.create_task(stage.pods.follow())
    try:
        if service.process.running:
            await eventually(lambda: service.used_memory(node.name), "the service to know the node")
        yield stage
    finally:
        following.cancel()
