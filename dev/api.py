"""A small client for the Kubernetes API, on plain dicts."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path

import aiohttp
import orjson

from dev.objects import Json, name_of

# For calls that name a kind. `create` reads the version from the object, so it takes any kind.
API_VERSIONS = {
    "Job": "batch/v1",
    "ReplicaSet": "apps/v1",
    "ControllerRevision": "apps/v1",
    "StatefulSet": "apps/v1",
    "Deployment": "apps/v1",
    "PodDisruptionBudget": "policy/v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "APIService": "apiregistration.k8s.io/v1",
    "Lease": "coordination.k8s.io/v1",
    "NodeClaim": "karpenter.sh/v1",
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    **dict.fromkeys(
        ("ResourceSlice", "DeviceClass", "ResourceClaim", "ResourceClaimTemplate"), "resource.k8s.io/v1"
    ),
    **dict.fromkeys(
        ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), "rbac.authorization.k8s.io/v1"
    ),
}
CLUSTER_SCOPED = {
    "Node",
    "Namespace",
    "APIService",
    "PersistentVolume",
    "StorageClass",
    "ResourceSlice",
    "DeviceClass",
    "DeviceTaintRule",
    "PriorityClass",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "ResourceFlavor",
    "ClusterQueue",
    "ClusterTrainingRuntime",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "NodePool",
    "NodeClaim",
    "KWOKNodeClass",
}
UNREACHABLE = (aiohttp.ClientError, TimeoutError)
PARALLEL_CREATES = 16


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def collection_path(kind: str, namespace: str | None, api_version: str | None = None) -> str:
    version = api_version or API_VERSIONS.get(kind, "v1")
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    scope = "" if namespace is None or kind in CLUSTER_SCOPED else f"/namespaces/{namespace}"
    singular = kind.lower()
    plural = (
        singular[:-1] + "ies" if singular.endswith("y") else singular + ("es" if singular[-1] == "s" else "s")
    )
    return f"{root}{scope}/{plural}"


class Api:
    """An async context manager. Any status from 400 up raises `ApiError`."""

    def __init__(self, url: str, token: str, ca_file: Path) -> None:
        self._session = aiohttp.ClientSession(
            url,
            headers={"Authorization": f"Bearer {token}"},
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file)),
            timeout=aiohttp.ClientTimeout(total=120),
        )

    async def __aenter__(self) -> "Api":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, body: Json | None = None, params: Mapping[str, str] | None = None
    ) -> Json:
        headers = {
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"
        }
        data = None if body is None else orjson.dumps(body)
        async with self._session.request(method, path, data=data, params=params, headers=headers) as response:
            content = await response.read()
        if response.status >= 400:
            raise ApiError(response.status, f"{method} {path}: {content.decode(errors='replace')}")
        reply: Json = orjson.loads(content)
        return reply

    async def create(self, obj: Json) -> Json:
        namespace = obj["metadata"].get("namespace", "default")
        return await self.request("POST", collection_path(obj["kind"], namespace, obj["apiVersion"]), obj)

    async def create_all(self, objects: Iterable[Json]) -> list[Json]:
        """Creates them together, in no set order."""
        turns = asyncio.Semaphore(PARALLEL_CREATES)

        async def create(obj: Json) -> Json:
            async with turns:
                return await self.create(obj)

        return await asyncio.gather(*map(create, objects))

    async def ensure(self, obj: Json) -> None:
        """Creates the object, unless one of that name exists."""
        try:
            await self.create(obj)
        except ApiError as error:
            if error.status != 409:
                raise

    async def get(self, kind: str, name: str, namespace: str = "default") -> Json:
        return await self.request("GET", f"{collection_path(kind, namespace)}/{name}")

    async def find(self, kind: str, name: str, namespace: str = "default") -> Json | None:
        try:
            return await self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def items(self, kind: str, namespace: str | None = None, **params: str) -> list[Json]:
        """Lists one namespace, or all."""
        return list((await self.request("GET", collection_path(kind, namespace), params=params))["items"])

    async def patch(
        self, kind: str, name: str, changes: Json, namespace: str = "default", *, status: bool = False
    ) -> Json:
        """A merge patch: None removes a key."""
        path = f"{collection_path(kind, namespace)}/{name}{'/status' if status else ''}"
        return await self.request("PATCH", path, changes)

    async def annotate(
        self, kind: str, name: str, annotations: Mapping[str, str | None], namespace: str = "default"
    ) -> Json:
        return await self.patch(kind, name, {"metadata": {"annotations": dict(annotations)}}, namespace)

    async def delete(
        self,
        kind: str,
        name: str,
        namespace: str = "default",
        *,
        grace: int | None = None,
        uid: str | None = None,
    ) -> None:
        """Does nothing if the object is gone, or is no longer the one with `uid`."""
        options = {
            "gracePeriodSeconds": grace,
            "preconditions": {"uid": uid},
            "propagationPolicy": "Background",
        }
        try:
            await self.request("DELETE", f"{collection_path(kind, namespace)}/{name}", options)
        except ApiError as error:
            if error.status != 404 and not (uid and error.status == 409):
                raise

    async def watch(self, kind: str, resource_version: str) -> AsyncIterator[tuple[str, Json]]:
        """(event type, object) for all namespaces, until the server ends the stream."""
        params = {"watch": "true", "resourceVersion": resource_version}
        path = collection_path(kind, None)
        async with self._session.get(path, params=params, timeout=aiohttp.ClientTimeout()) as response:
            if response.status >= 400:
                raise ApiError(response.status, await response.text())
            async for line in split_lines(response):
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event["type"], event["object"]

    async def service_account_token(self, name: str, namespace: str) -> str:
        path = f"{collection_path('ServiceAccount', namespace)}/{name}/token"
        return str(
            (await self.request("POST", path, {"spec": {"expirationSeconds": 3600}}))["status"]["token"]
        )

    async def clear(self) -> None:
        """Removes nodes and workloads at once, so that the next test can share this API server."""
        # Nodes go before quotas, whose end would have room offered to the pods that they held back.
        for kind in ("Job", "ReplicaSet", "PodDisruptionBudget", "Node", "ResourceQuota"):
            await asyncio.gather(*(self._remove(kind, obj) for obj in await self.items(kind)))
        # A controller may still create a pod for an owner that has just gone.
        while pods := await self.items("Pod"):
            await asyncio.gather(*(self._remove("Pod", pod) for pod in pods))

    async def clear_claims(self) -> None:
        for kind in ("ResourceSlice", "ResourceClaim", "ResourceClaimTemplate"):
            await asyncio.gather(*(self._remove(kind, obj) for obj in await self.items(kind)))

    async def _remove(self, kind: str, obj: Json) -> None:
        namespace = obj["metadata"].get("namespace", "default")
        await self.delete(kind, name_of(obj), namespace, grace=0)
        if obj["metadata"].get("finalizers"):
            try:
                await self.patch(kind, name_of(obj), {"metadata": {"finalizers": None}}, namespace)
            except ApiError as error:
                if error.status != 404:
                    raise


async def split_lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Lines of any length, which aiohttp's own reader would refuse."""
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line
