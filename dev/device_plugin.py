"""A stand-in for the Allocate call of HAMi's device plugin, which is never told what pod it serves."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from dev import instances, records
from dev.api import UNREACHABLE, Api, ApiError
from dev.fleet import MIG_ALLOCATIONS
from dev.objects import (
    ASSIGNED_NODE,
    BIND_PHASE,
    BIND_TIME,
    LOCK,
    TO_ALLOCATE,
    Json,
    annotations_of,
    name_of,
)
from dev.records import Card, Share

T = TypeVar("T")
# The seconds before each try at removing the lock.
RELEASE_BACKOFF = (0, 0.1, 0.2, 0.4, 0.8)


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
        return environment(self.shares)


def environment(shares: list[Share]) -> dict[str, str]:
    """The variables that hold a container to these cards and limits."""
    return {
        "NVIDIA_VISIBLE_DEVICES": ",".join(share.uuid for share in shares),
        **{f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{share.memory}m" for i, share in enumerate(shares)},
        "CUDA_DEVICE_SM_LIMIT": str(shares[0].cores),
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
    """Makes the API calls of that version of the plugin, in its order, for any node and at full speed."""

    def __init__(self, api: Api, version: tuple[int, int] = (2, 10)) -> None:
        self.version = version
        # So many times, the read that follows the last entry fails. The lock then stays behind.
        self.reads_to_fail = 0
        # By UUID, the cards in MIG mode.
        self.mig_cards: dict[str, Card] = {}
        # The names of pods whose containers run on after their deletion.
        self.lingering: set[str] = set()
        self._api = api

    async def allocate(self, node_name: str, count: int) -> Grant:
        try:
            pod = await self._pod_in_turn(node_name)
        except ApiError as error:
            raise AllocateError(str(error)) from error
        entries = annotations_of(pod).get(TO_ALLOCATE, "").split(";")
        try:
            position, grant = self._next_entry(pod, count)
            if grant.shares[0].uuid in self.mig_cards:
                await self._make_instances(node_name, pod, position, grant)
            entries[position] = ""
            # Each rewrite adds a separator.
            await self._annotate(pod, {TO_ALLOCATE: ";".join(entries) + ";"})
        except (AllocateError, ApiError) as error:
            await self._finish(node_name, pod, "failed")
            raise AllocateError(str(error)) from error
        if await self._is_served(pod):
            await self._finish(node_name, pod, "success")
        return grant

    async def _call(self, call: Callable[[], Awaitable[T]]) -> T:
        return await persistently(call)

    async def _read_node(self, name: str) -> Json:
        return await self._call(lambda: self._api.get("Node", name))

    async def _pod_in_turn(self, node_name: str) -> Json:
        lock = records.lock_of(await self._read_node(node_name)) or ""
        if "," not in lock:
            return await self._first_allocating_pod(node_name)
        if lock.count(",") != 2:
            raise AllocateError(f"malformed lock {lock}")
        _, namespace, name = lock.split(",")
        return await self._call(lambda: self._api.get("Pod", name, namespace))

    async def _first_allocating_pod(self, node_name: str) -> Json:
        phases = ("allocating", "success") if self.version >= (2, 9) else ("allocating",)
        selector = f"spec.nodeName={node_name},status.phase=Pending"
        for pod in await self._call(lambda: self._api.items("Pod", fieldSelector=selector)):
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

    async def _make_instances(self, node_name: str, pod: Json, position: int, grant: Grant) -> None:
        """It makes exactly what the pod's annotation says, and reuses an equal instance, whoever has it."""
        others = await self._call(lambda: self._api.items("Pod", fieldSelector=f"spec.nodeName={node_name}"))
        try:
            listed = instances.entries_of(pod)
            made = [
                (other, each) for other in others for each in instances.entries_of(other) if "migUUID" in each
            ]
        except ValueError as error:
            raise AllocateError(f"reconcile MIG allocations: {error}") from error
        made = [(other, each) for other, each in made if not records.is_finished(other)]
        if any(records.is_terminating(other) and name_of(other) in self.lingering for other, _ in made):
            raise AllocateError("reconcile MIG allocations: an instance to destroy is in use")
        existing = {instances.Instance.of(each) for other, each in made if not records.is_terminating(other)}
        own = sorted(
            (each for each in listed if each["containerIndex"] == position),
            key=lambda each: each["deviceIndex"],
        )
        if [each["gpuUUID"] for each in own] != [share.uuid for share in grant.shares]:
            raise AllocateError(
                f"{records.key_of(pod)} has {len(own)} MIG reservations that do not match its devices"
            )
        for entry in own:
            instance = instances.Instance.of(entry)
            in_the_way = any(instance.overlaps(other) for other in existing - {instance})
            if in_the_way or not instance.is_offered_by(self.mig_cards[instance.uuid]):
                raise AllocateError(f"cannot create {instance}")
            existing.add(instance)
            entry.update(
                migUUID=f"MIG-{instance.uuid}-{instance.start}",
                gpuInstanceID=instance.start,
                computeInstanceID=0,
            )
        # It is not tried again, so any write to the pod since it was read fails the pod.
        metadata = {
            "resourceVersion": pod["metadata"]["resourceVersion"],
            "annotations": {MIG_ALLOCATIONS: json.dumps(listed)},
        }
        await self._call(
            lambda: self._api.patch("Pod", name_of(pod), {"metadata": metadata}, pod["metadata"]["namespace"])
        )

    async def _is_served(self, pod: Json) -> bool:
        try:
            fresh = await self._call(lambda: self._api.get("Pod", name_of(pod), pod["metadata"]["namespace"]))
        except ApiError:
            return False
        served = "NVIDIA" not in annotations_of(fresh).get(TO_ALLOCATE, "")
        if served and self.reads_to_fail:
            self.reads_to_fail -= 1
            return False
        return served

    async def _finish(self, node_name: str, pod: Json, phase: str) -> None:
        try:
            await self._annotate(pod, {BIND_PHASE: phase})
        except ApiError:
            if self.version < (2, 10):
                return
        with contextlib.suppress(ApiError):
            await self._release(node_name, pod)

    async def _release(self, node_name: str, pod: Json) -> None:
        """Before 2.10 the owner is checked once, and whatever lock a later read finds is removed."""
        node = await self._read_node(node_name)
        if not self._owns_lock(pod, node):
            return
        for attempt, seconds in enumerate(RELEASE_BACKOFF):
            await asyncio.sleep(seconds)
            with contextlib.suppress(ApiError):
                if attempt or self.version >= (2, 7):
                    node = await self._read_node(node_name)
                if self.version < (2, 10) or self._owns_lock(pod, node):
                    await self._remove_lock(node)
                return

    def _owns_lock(self, pod: Json, node: Json) -> bool:
        lock = records.lock_of(node) or ""
        if self.version <= (2, 6):
            return name_of(pod) in lock
        return lock.endswith(f",{pod['metadata']['namespace']},{name_of(pod)}")

    async def _remove_lock(self, node: Json) -> None:
        metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {LOCK: None}}
        await self._call(lambda: self._api.patch("Node", name_of(node), {"metadata": metadata}))

    async def _annotate(self, pod: Json, annotations: dict[str, str]) -> None:
        namespace = pod["metadata"]["namespace"]
        await self._call(lambda: self._api.annotate("Pod", name_of(pod), annotations, namespace))
