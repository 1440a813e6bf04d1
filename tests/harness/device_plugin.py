"""A stand-in for the Allocate call of HAMi's device plugin, which is never told what pod it serves."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from tests.harness import records
from tests.harness.api import UNREACHABLE, Api, ApiError
from tests.harness.objects import (
    ASSIGNED_NODE,
    BIND_PHASE,
    BIND_TIME,
    LOCK,
    TO_ALLOCATE,
    Json,
    annotations_of,
    name_of,
)
from tests.harness.records import Share

T = TypeVar("T")


class AllocateError(Exception):
    pass


@dataclass(frozen=True)
class Grant:
    """What one Allocate call gave to a container, and whose record it came from."""

    shares: list[Share]
    source_uid: str
    # The container at the entry's position. Plugins before 2.9 do not look.
    named_container: str | None

    @property
    def env(self) -> dict[str, str]:
        return {
            "NVIDIA_VISIBLE_DEVICES": ",".join(share.uuid for share in self.shares),
            **{f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{share.memory}m" for i, share in enumerate(self.shares)},
            "CUDA_DEVICE_SM_LIMIT": str(self.shares[0].cores),
        }


async def persistently(call: Callable[[], Awaitable[T]]) -> T:
    """Rides out a restart of the API server, so that any failed pod is the scheduler's doing."""
    while True:
        try:
            return await call()
        except UNREACHABLE:
            pass
        except ApiError as error:
            if error.status < 500 and error.status != 429:
                raise
        await asyncio.sleep(0.2)


class DevicePlugin:
    def __init__(self, api: Api, version: tuple[int, int] = (2, 10)) -> None:
        self.version = version
        self._api = api

    async def allocate(self, node_name: str, count: int) -> Grant:
        pod = await self._pod_in_turn(node_name)
        entries = annotations_of(pod).get(TO_ALLOCATE, "").split(";")
        try:
            position, grant = self._next_entry(pod, count)
        except AllocateError:
            await self._finish(node_name, pod, "failed")
            raise
        entries[position] = ""
        await self._annotate(pod, {TO_ALLOCATE: ";".join(entries)})
        if not any("NVIDIA" in entry for entry in entries):
            await self._finish(node_name, pod, "success")
        return grant

    async def _pod_in_turn(self, node_name: str) -> Json:
        node = await persistently(lambda: self._api.find("Node", node_name))
        if node is None:
            raise AllocateError(f"node {node_name} is gone")
        lock = records.lock_of(node) or ""
        if "," not in lock:
            return await self._first_allocating_pod(node_name)
        if lock.count(",") != 2:
            raise AllocateError(f"malformed lock {lock}")
        _, namespace, name = lock.split(",")
        pod = await persistently(lambda: self._api.find("Pod", name, namespace))
        if pod is None:
            raise AllocateError(f"the lock names {namespace}/{name}, which does not exist")
        return pod

    async def _first_allocating_pod(self, node_name: str) -> Json:
        phases = ("allocating", "success") if self.version >= (2, 9) else ("allocating",)
        selector = f"spec.nodeName={node_name},status.phase=Pending"
        for pod in await persistently(lambda: self._api.items("Pod", fieldSelector=selector)):
            notes = annotations_of(pod)
            if (
                BIND_TIME in notes
                and notes.get(ASSIGNED_NODE) == node_name
                and notes.get(BIND_PHASE) in phases
            ):
                return pod
        raise AllocateError(f"no pod is being allocated on {node_name}")

    def _next_entry(self, pod: Json, count: int) -> tuple[int, Grant]:
        entries = records.device_list(annotations_of(pod).get(TO_ALLOCATE, ""))
        position = next((index for index, shares in enumerate(entries) if shares), None)
        if position is None:
            raise AllocateError(f"{records.key_of(pod)} has nothing left to allocate")
        if len(entries[position]) != count:
            raise AllocateError(f"{records.key_of(pod)} lists {len(entries[position])} cards, not {count}")
        containers = records.all_containers(pod)
        if self.version >= (2, 9) and position >= len(containers):
            raise AllocateError(f"{records.key_of(pod)} has no container at position {position}")
        named = containers[position]["name"] if self.version >= (2, 9) else None
        return position, Grant(entries[position], records.uid_of(pod), named)

    async def _finish(self, node_name: str, pod: Json, phase: str) -> None:
        await self._annotate(pod, {BIND_PHASE: phase})
        for _ in range(5):
            try:
                return await persistently(lambda: self._free_lock(node_name, pod))
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        return None

    async def _free_lock(self, node_name: str, pod: Json) -> None:
        node = await self._api.get("Node", node_name)
        lock = records.lock_of(node) or ""
        exact = lock.endswith(f",{pod['metadata']['namespace']},{name_of(pod)}")
        if exact or (self.version <= (2, 6) and name_of(pod) in lock):
            metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {LOCK: None}}
            await self._api.patch("Node", node_name, {"metadata": metadata})

    async def _annotate(self, pod: Json, annotations: dict[str, str]) -> None:
        namespace = pod["metadata"]["namespace"]
        try:
            await persistently(lambda: self._api.annotate("Pod", name_of(pod), annotations, namespace))
        except ApiError as error:
            raise AllocateError(str(error)) from error
