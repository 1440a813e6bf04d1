"""Keeps the install's APIService, but only while a replica answers.

Kubernetes finishes deleting no namespace while any APIService is down. So the chart has none: the replicas
make it, the last to stop deletes it, and so does any that finds it unreachable. Its owner is the ClusterRole
that allows all this, so it also goes when that right does.
"""

import asyncio
import base64
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec

from extender.cluster.api import NAMESPACES, ApiError, Json
from extender.cluster.kubernetes import KubernetesCluster
from extender.cluster.reports import VERSION, keeper_role
from extender.model import kube
from extender.model.errors import InputError
from extender.model.kube import Resource
from extender.runtime.certificates_x509 import KeyPair, issue

log = logging.getLogger(__name__)

API_SERVICES = Resource("apis/apiregistration.k8s.io/v1", "apiservices", "APIService")
CLUSTER_ROLES = Resource("apis/rbac.authorization.k8s.io/v1", "clusterroles", "ClusterRole")
CONFIG_MAPS = Resource("api/v1", "configmaps", "ConfigMap")
# Where the API server says by which certificate its proxy is known.
_PROXY_CONFIG = ("kube-system", "extension-apiserver-authentication")
_PROXY_CONFIG_SECONDS = 60
ROUND_SECONDS = 2
# A replica that stops sets this annotation, and any that goes on removes it in its next round.
_ROLL_CALL = "cardledger.io/roll-call"
_ROLL_CALL_SECONDS = 2.5 * ROUND_SECONDS
# A pod takes a few seconds to become an endpoint of its Service.
UNREACHED_SECONDS = 20
_PAUSE_SECONDS = (15, 300)
# Each replica has a key of its own, in memory. The certificates of those that were killed drop off the end.
_MOST_CERTIFICATES = 32
_END_OF_CERTIFICATE = b"-----END CERTIFICATE-----\n"


class _ConfigMap(kube.Object, frozen=True):
    data: dict[str, str] = msgspec.field(default_factory=dict)


class _Condition(kube.Object, frozen=True):
    status: str = ""
    message: str = ""


class _Status(kube.Object, frozen=True):
    conditions: tuple[_Condition, ...] = ()


class _Spec(kube.Object, frozen=True):
    service: dict[str, str | int] | None = None
    ca_bundle: bytes = b""


class _ApiService(kube.Named, frozen=True):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def why_unreached(self) -> str | None:
        failed = (each.message for each in self.status.conditions if each.status == "False")
        return next(failed, None)


class ApiServiceKeeper:
    def __init__(
        self,
        cluster: KubernetesCluster,
        group: str,
        service: tuple[str, str],
        port: int,
        serve: Callable[[bytes, bytes, str], None],
    ) -> None:
        """`service` is a namespace and a name. `serve` gets a certificate, its key, and the callers' CA."""
        self.proxy_names: tuple[str, ...] = ()
        self._cluster, self._serve = cluster, serve
        self._group, self._name, self._namespace = group, f"{VERSION}.{group}", service[0]
        self._service = {"namespace": service[0], "name": service[1], "port": port}
        self._hosts = [f"{service[1]}.{service[0]}.svc"]
        self._pair = KeyPair(b"", b"")
        self._owner_uid = ""
        self._renew_at = self._paused_until = self._pause = 0.0
        self._unreached_since: float | None = None
        self._has_left = False
        self._turn = asyncio.Lock()

    async def sync(self, now: float, *, is_loaded: bool) -> None:
        """One round; `now` is monotonic. Raises `ApiError` or `InputError`."""
        async with self._turn:
            if self._has_left:
                return
            current = await self._read()
            unreached = current and current.why_unreached
            # A replica that keeps crashing, or whose rights go with its namespace, could not do it later.
            is_doomed = await self._is_namespace_ending()
            if is_doomed or self._gives_up(unreached or None, now) or (unreached and not is_loaded):
                if current is not None:
                    await self._delete()
                return
            await self._renew(now)
            if self._lacks_us(current) if current else is_loaded and now >= self._paused_until:
                await self._write(current, [self._pair.certificate, *self._others(current)])

    async def leave(self) -> None:
        async with self._turn:
            self._has_left = True
            try:
                if (current := await self._read()) and not await self._another_goes_on(current):
                    await self._delete()
            except (ApiError, InputError) as error:
                # An uninstall takes the right, and the APIService with it.
                if not (isinstance(error, ApiError) and error.is_denial):
                    log.warning("the APIService may be left behind", extra={"cause": str(error)})

    async def _another_goes_on(self, current: _ApiService) -> bool:
        if not (self._owner_uid and (others := self._others(current))):
            return False
        await self._write(None, others, {_ROLL_CALL: "true"})
        with suppress(TimeoutError):
            async with asyncio.timeout(_ROLL_CALL_SECONDS):
                while (seen := await self._read()) and _ROLL_CALL in seen.metadata.annotations:
                    await asyncio.sleep(_ROLL_CALL_SECONDS / 20)
                return True
        return False

    def _gives_up(self, cause: str | None, now: float) -> bool:
        if cause is None:
            self._unreached_since = None
            return False
        if self._unreached_since is None:
            self._unreached_since = now
        if now < self._unreached_since + UNREACHED_SECONDS:
            return False
        self._pause = min(max(2 * self._pause, _PAUSE_SECONDS[0]), _PAUSE_SECONDS[1])
        self._paused_until, self._unreached_since = now + self._pause, None
        log.warning(
            "the API server cannot reach --api-listen, so commands get no answer", extra={"cause": cause}
        )
        return True

    async def _is_namespace_ending(self) -> bool:
        namespace = kube.decode(await self._cluster.get(NAMESPACES, None, self._namespace), kube.Named)
        return namespace.metadata.deletion_timestamp is not None

    async def _renew(self, now: float) -> None:
        if now < self._renew_at:
            return
        data = kube.decode(await self._cluster.get(CONFIG_MAPS, *_PROXY_CONFIG), _ConfigMap).data
        if not (authority := data.get("requestheader-client-ca-file")):
            raise InputError(
                "the API server has no --requestheader-client-ca-file, so it can pass no call on"
            )
        self.proxy_names = kube.decode(data.get("requestheader-allowed-names", "[]"), tuple[str, ...])
        if not self._pair.is_good_for(self._hosts, datetime.now(UTC)):
            self._pair = issue(self._hosts, datetime.now(UTC))
        self._serve(self._pair.certificate, self._pair.key, authority)
        owner = await self._cluster.get(CLUSTER_ROLES, None, keeper_role(self._group))
        self._owner_uid = kube.decode(owner, kube.Named).metadata.uid
        self._renew_at = now + _PROXY_CONFIG_SECONDS

    def _lacks_us(self, current: _ApiService) -> bool:
        is_trusted = self._pair.certificate in current.spec.ca_bundle
        return (
            not is_trusted
            or current.spec.service != self._service
            or _ROLL_CALL in current.metadata.annotations
        )

    def _others(self, current: _ApiService | None) -> list[bytes]:
        parts = (current.spec.ca_bundle if current else b"").split(_END_OF_CERTIFICATE)[:-1]
        certificates = (each + _END_OF_CERTIFICATE for each in parts)
        return [each for each in certificates if each != self._pair.certificate][: _MOST_CERTIFICATES - 1]

    async def _read(self) -> _ApiService | None:
        with _unless(HTTPStatus.NOT_FOUND):
            return kube.decode(await self._cluster.get(API_SERVICES, None, self._name), _ApiService)
        return None

    async def _write(
        self, base: _ApiService | None, certificates: list[bytes], annotations: Json | None = None
    ) -> None:
        """Nothing is written if it has changed since `base`."""
        owner = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": CLUSTER_ROLES.kind}
        metadata = {
            "name": self._name,
            "annotations": annotations or {},
            "ownerReferences": [owner | {"name": keeper_role(self._group), "uid": self._owner_uid}],
            **({"resourceVersion": base.metadata.resource_version} if base else {}),
        }
        spec = {
            "group": self._group,
            "version": VERSION,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": self._service,
            "caBundle": base64.b64encode(b"".join(certificates)).decode(),
        }
        with _unless(HTTPStatus.CONFLICT):
            await self._cluster.apply(API_SERVICES, self._name, {"metadata": metadata, "spec": spec})

    async def _delete(self) -> None:
        # To take out its `service` would not do: the API server goes on listing it as stale.
        with _unless(HTTPStatus.NOT_FOUND):
            await self._cluster.delete(API_SERVICES, self._name)


@contextmanager
def _unless(status: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise
