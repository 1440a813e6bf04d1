"""The back end with no cluster: objects from a file, in memory, on nodes that start every pod at once."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec
import orjson

from extender.cluster.api import (
    EVENTS,
    NAMESPACES,
    NODES,
    PODS,
    SPEC_IS_FIXED,
    ApiError,
    Json,
    Page,
    WatchEvent,
)
from extender.cluster.store import Key, Store, Stores, merged
from extender.devices import hami
from extender.devices.dra import objects as dra
from extender.devices.lock import LOCK, Holder, parse_lock
from extender.model import kube
from extender.model.errors import InputError
from extender.model.kube import Resource
from extender.workloads.kinds import stored_kind

_PAGE_SIZE = 500
_KEPT_EVENTS = 1000


class EmbeddedCluster:
    """Nothing is written back to the file."""

    def __init__(self, objects: Iterable[dict[str, Any]] = ()) -> None:
        self.stores = Stores()
        self._pods_by_node: dict[str, set[Key]] = {}
        for body in objects:
            self.put(body)

    def put(self, body: dict[str, Any]) -> bytes:
        """Creates or replaces an object, filling in what an API server would."""
        metadata = body["metadata"]
        namespace = (
            None if body["kind"] in (NODES.kind, NAMESPACES.kind) else metadata.get("namespace", "default")
        )
        key = (namespace, metadata["name"])
        defaults = {"uid": metadata.get("uid") or "/".join(filter(None, key))}
        if body["kind"] == PODS.kind and (node := body.get("spec", {}).get("nodeName")):
            self._pods_by_node.setdefault(node, set()).add(key)
            body = _admitted(body)
        store = self.stores[stored_kind(str(body.get("apiVersion")), body["kind"])]
        return store.write(key, body | {"metadata": metadata | defaults})

    def adopt(self, pod: kube.Pod, raw: msgspec.Raw) -> None:
        """Creates a pod that a filter call brings, since no one else can. A new UID replaces the old pod."""
        key, pods = (pod.metadata.namespace, pod.metadata.name), self.stores[PODS.kind]
        if key in pods.objects and kube.decode(pods.objects[key], kube.Identified).metadata.uid == pod.uid:
            return
        try:
            # The fields that `pod` skipped are unchecked, and the store must be able to write them all.
            orjson.dumps(body := orjson.loads(bytes(raw)))
        except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
            raise InputError(f"Pod cannot be kept: {error}") from None
        if key in pods.objects:
            self.delete(PODS, *key)
        self.put(body | {"kind": PODS.kind, "metadata": body["metadata"] | {"name": key[1]}})

    def delete(self, resource: Resource, namespace: str | None, name: str) -> None:
        store = self._store(resource)
        if resource == PODS:
            node = store.load((namespace, name)).get("spec", {}).get("nodeName")
            self._pods_by_node.get(node, set()).discard((namespace, name))
        store.delete((namespace, name))

    async def list(self, resource: Resource, field_selector: str | None = None) -> AsyncIterator[Page]:
        store = self._store(resource)
        keys: Iterable[Key] = store.objects
        if field_selector is not None:
            keys = self._pods_by_node.get(field_selector.removeprefix("spec.nodeName="), ())
        items, version = [store.objects[key] for key in keys], str(store.version)
        for start in range(0, max(1, len(items)), _PAGE_SIZE):
            yield Page([msgspec.Raw(item) for item in items[start : start + _PAGE_SIZE]], version)

    def watch(self, resource: Resource, version: str, seconds: int) -> AsyncIterator[WatchEvent]:
        return self._store(resource).watch(int(version), seconds)

    async def get(self, resource: Resource, namespace: str | None, name: str) -> bytes:
        return self.stores[resource.kind].read((namespace, name))

    async def discover(self, path: str) -> bytes:
        """A file names no version, and its pods' labels from Kueue are believed."""
        return b"{}"

    async def patch(self, resource: Resource, namespace: str | None, name: str, patch: Json) -> bytes:
        store, key = self.stores[resource.kind], (namespace, name)
        if resource == PODS and "spec" in patch:
            spec = store.load(key).get("spec", {})
            if merged(spec, patch["spec"]) != spec:
                raise ApiError(HTTPStatus.UNPROCESSABLE_ENTITY, SPEC_IS_FIXED)
        return store.patch(key, patch)

    async def create(self, resource: Resource, namespace: str | None, body: Json) -> bytes:
        store = self.stores[resource.kind]
        if (namespace, body["metadata"]["name"]) in store.objects:
            raise ApiError(
                HTTPStatus.CONFLICT, f'{resource.plural} "{body["metadata"]["name"]}" already exists'
            )
        if resource == EVENTS and len(store.objects) >= _KEPT_EVENTS:
            store.delete(next(iter(store.objects)))
        return self.put(merged(body, {"kind": resource.kind, "metadata": {"namespace": namespace}}))

    async def ensure(self, resource: Resource, namespace: str, name: str) -> None:
        if (namespace, name) not in self.stores[resource.kind].objects:
            await self.create(resource, namespace, {"metadata": {"name": name}})

    async def bind(
        self, namespace: str, name: str, node: str, metadata: Json, *, dry_run: bool = False
    ) -> None:
        pod = self.stores[PODS.kind].load((namespace, name), metadata)
        if pod.get("spec", {}).get("nodeName") or "deletionTimestamp" in pod["metadata"]:
            raise ApiError(HTTPStatus.CONFLICT, f'pod "{name}" is already bound or being deleted')
        if dry_run:
            return
        annotations = metadata.get("annotations", {})
        change = {"kind": PODS.kind, "metadata": {"annotations": annotations}, "spec": {"nodeName": node}}
        self.put(merged(pod, change))
        self.admit(Holder(namespace, name), node, has_cards=hami.TO_ALLOCATE in annotations)

    def admit(self, pod: Holder, node: str, *, has_cards: bool) -> None:
        asyncio.get_running_loop().call_soon(self.start, pod, node, has_cards)

    def start(self, pod: Holder, node: str, has_cards: bool) -> None:
        """Plays the kubelet and the device plugin."""
        served = {hami.BIND_PHASE: "success", hami.TO_ALLOCATE: ";"} if has_cards else {}
        with suppress(ApiError):
            running = {"metadata": {"annotations": served}, "status": {"phase": "Running"}}
            self.stores[PODS.kind].patch((pod.namespace, pod.name), running)
            nodes = self.stores[NODES.kind]
            lock = kube.decode(nodes.read((None, node)), kube.Named).metadata.annotations.get(LOCK)
            if lock is not None and parse_lock(lock).holder == pod:
                nodes.patch((None, node), {"metadata": {"annotations": {LOCK: None}}})

    async def evict(self, namespace: str, name: str, uid: str, *, dry_run: bool = False) -> None:
        self.stores[PODS.kind].load((namespace, name), {"uid": uid})
        if not dry_run:
            self.delete(PODS, namespace, name)

    async def patch_pod_status(self, namespace: str, name: str, status: Json) -> None:
        self.stores[PODS.kind].patch((namespace, name), {"status": status})

    async def delete_pod(self, namespace: str, name: str, uid: str) -> None:
        self.stores[PODS.kind].load((namespace, name), {"uid": uid})
        self.delete(PODS, namespace, name)

    async def close(self) -> None:
        """There is nothing to release."""

    def _store(self, resource: Resource) -> Store:
        """A custom kind is served from its first object on, and DRA from its first slice on."""
        kind = stored_kind(resource.api.removeprefix("apis/"), resource.kind)
        lacks_dra = kind in dra.BY_NAME and dra.ResourceSlice.__name__ not in self.stores
        if lacks_dra or (kind != resource.kind and kind not in self.stores):
            raise ApiError(HTTPStatus.NOT_FOUND, "the server could not find the requested resource")
        return self.stores[kind]


def _admitted(pod: dict[str, Any]) -> dict[str, Any]:
    """No kubelet will ever report on a pod that a file shows as served but Pending, so it runs."""
    annotations = pod["metadata"].get("annotations", {})
    is_served = hami.ALLOCATED in annotations and annotations.get(hami.BIND_PHASE) != "allocating"
    is_pending = pod.get("status", {}).get("phase", "Pending") == "Pending"
    return merged(pod, {"status": {"phase": "Running"}}) if is_served and is_pending else pod
