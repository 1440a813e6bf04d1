"""The back end of a shadow: it reads a cluster and can write nothing to it."""

from collections.abc import AsyncIterator
from http import HTTPStatus

from extender.cluster.api import ApiError, Cluster, Json, Page, WatchEvent
from extender.model.kube import Resource

SHADOW_REFUSAL = "this cardledger is a shadow, and writes nothing"


class ReadOnlyCluster:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def list(self, resource: Resource, field_selector: str | None = None) -> AsyncIterator[Page]:
        return self._cluster.list(resource, field_selector)

    def watch(self, resource: Resource, version: str, seconds: int) -> AsyncIterator[WatchEvent]:
        return self._cluster.watch(resource, version, seconds)

    async def get(self, resource: Resource, namespace: str | None, name: str) -> bytes:
        return await self._cluster.get(resource, namespace, name)

    async def discover(self, path: str) -> bytes:
        return await self._cluster.discover(path)

    async def patch(self, resource: Resource, namespace: str | None, name: str, patch: Json) -> bytes:
        raise ApiError(HTTPStatus.FORBIDDEN, SHADOW_REFUSAL)

    async def create(self, resource: Resource, namespace: str | None, body: Json) -> bytes:
        raise ApiError(HTTPStatus.FORBIDDEN, SHADOW_REFUSAL)

    async def ensure(self, resource: Resource, namespace: str, name: str) -> None:
        raise ApiError(HTTPStatus.FORBIDDEN, SHADOW_REFUSAL)

    async def bind(
        self, namespace: str, name: str, node: str, metadata: Json, *, dry_run: bool = False
    ) -> None:
        raise ApiError(HTTPStatus.FORBIDDEN, SHADOW_REFUSAL)

    async def evict(self, namespace: str, name: str, uid: str, *, dry_run: bool = False) -> None:
        raise ApiError(HTTPStatus.FORBIDDEN, SHADOW_REFUSAL)

    async def patch_pod_status(self, namespace: str, name: str, status: Json) -> None:
        raise ApiError(HTTPStatus.FORBIDDEN, SHADOW_REFUSAL)

    async def delete_pod(self, namespace: str, name: str, uid: str) -> None:
        raise ApiError(HTTPStatus.FORBIDDEN, SHADOW_REFUSAL)

    async def close(self) -> None:
        await self._cluster.close()
