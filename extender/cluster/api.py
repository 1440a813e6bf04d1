"""What the service needs of a cluster. Objects travel as raw JSON, to be decoded by whoever reads them."""

import re
from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus
from typing import Any, Protocol

import msgspec

from extender.model import kube
from extender.model.errors import InputError
from extender.model.kube import Resource
from extender.model.pod import PodFacts

Json = Mapping[str, Any]


NODES = Resource("api/v1", "nodes", "Node")
PODS = Resource("api/v1", "pods", "Pod")
EVENTS = Resource("api/v1", "events", "Event")
QUOTAS = Resource("api/v1", "resourcequotas", "ResourceQuota")
NAMESPACES = Resource("api/v1", "namespaces", "Namespace")
CONFIG_MAPS = Resource("api/v1", "configmaps", "ConfigMap")
BUDGETS = Resource("apis/policy/v1", "poddisruptionbudgets", "PodDisruptionBudget")
VERSION, KUEUE_GROUP = "version", "apis/kueue.x-k8s.io"
# How the API server's refusal of a change to a pod's spec begins.
SPEC_IS_FIXED = "pod updates may not change fields"
_DENIED = re.compile(r"(admission webhook|ValidatingAdmissionPolicy) .* denied (the )?request")


class Page(msgspec.Struct, frozen=True):
    items: list[msgspec.Raw]
    version: str


class WatchEvent(msgspec.Struct, frozen=True):
    type: str
    object: msgspec.Raw


class ApiError(Exception):
    """A call failed. `status` is None if no answer came, and a write may then have landed all the same."""

    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_conflict(self) -> bool:
        return self.status == HTTPStatus.CONFLICT

    @property
    def is_missing(self) -> bool:
        return self.status == HTTPStatus.NOT_FOUND

    @property
    def is_denial(self) -> bool:
        """By a missing right, or by an admission policy or webhook, which may choose any status."""
        usual = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
        return self.status in usual or _DENIED.search(str(self)) is not None

    @property
    def is_transient(self) -> bool:
        return self.status is None or self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= 500


class Cluster(Protocol):
    """`namespace` is None for objects that have none. Every call may raise `ApiError`."""

    def list(self, resource: Resource, field_selector: str | None = None) -> AsyncIterator[Page]:
        """The current objects of all namespaces, page by page."""

    def watch(self, resource: Resource, version: str, seconds: int) -> AsyncIterator[WatchEvent]:
        """The changes after `version`. It ends after `seconds`; silence for longer is an error."""

    async def get(self, resource: Resource, namespace: str | None, name: str) -> bytes: ...

    async def discover(self, path: str) -> bytes:
        """What the API server says of itself: `VERSION`, or an API group."""

    async def patch(self, resource: Resource, namespace: str | None, name: str, patch: Json) -> bytes:
        """A JSON merge patch. A `resourceVersion` or `uid` in its metadata is a precondition."""

    async def create(self, resource: Resource, namespace: str | None, body: Json) -> bytes: ...

    async def ensure(self, resource: Resource, namespace: str, name: str) -> None:
        """Creates an empty object unless there is one, with a right that may be limited to its name."""

    async def bind(
        self, namespace: str, name: str, node: str, metadata: Json, *, dry_run: bool = False
    ) -> None:
        """`metadata` holds the Binding's preconditions, and what to merge into the pod."""

    async def evict(self, namespace: str, name: str, uid: str, *, dry_run: bool = False) -> None: ...

    async def patch_pod_status(self, namespace: str, name: str, status: Json) -> None: ...

    async def delete_pod(self, namespace: str, name: str, uid: str) -> None: ...

    async def close(self) -> None: ...


async def fetch_pod(cluster: Cluster, namespace: str, name: str) -> kube.Pod | None:
    """A live read. None if there is no such pod."""
    try:
        return kube.decode_pod(await cluster.get(PODS, namespace, name))
    except InputError as error:
        raise ApiError(None, f"pod {namespace}/{name} cannot be read: {error}") from None
    except ApiError as error:
        if error.is_missing:
            return None
        raise


async def patch_pod(cluster: Cluster, pod: PodFacts, metadata: Json) -> bytes:
    """The UID keeps the patch off a later pod of the same name."""
    return await cluster.patch(PODS, pod.namespace, pod.name, {"metadata": {"uid": pod.uid, **metadata}})


async def annotate_waiting_pod(cluster: Cluster, pod: PodFacts, annotations: Json) -> None:
    """A conflict if the pod is bound by then, since a change during its admission can fail it.

    Removing `nodeName` changes nothing on a waiting pod and is forbidden on a bound one. So the API server
    itself orders this write and the Binding, whoever binds and however old our view is.
    """
    patch = {"metadata": {"uid": pod.uid, "annotations": annotations}, "spec": {"nodeName": None}}
    try:
        await cluster.patch(PODS, pod.namespace, pod.name, patch)
    except ApiError as error:
        if SPEC_IS_FIXED in str(error):
            raise ApiError(HTTPStatus.CONFLICT, f"pod {pod} is bound already") from None
        raise
