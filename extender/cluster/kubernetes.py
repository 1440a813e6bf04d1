"""The back end for a real API server."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import getproxies

import aiohttp
import msgspec
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

from extender.cluster.api import PODS, ApiError, Json, Page, WatchEvent
from extender.cluster.nesting import decode_reply
from extender.model.errors import InputError
from extender.model.kube import Resource, decode

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PAGE_SIZE = 500
_PLAIN_METADATA = {"uid", "resourceVersion", "labels", "annotations"}
# Of a patched object only the version is read, and a node's status can be 50 KiB.
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=10)
_PAGE_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=5)
_WATCH_GRACE_SECONDS = 5
_THROTTLED_TRIES = 3
_LONGEST_RETRY_AFTER_SECONDS = 5
_RELOAD_CREDENTIALS_SECONDS = 10


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _Status(msgspec.Struct):
    code: int | None = None
    message: str = ""


async def connect(kubeconfig: str | Path | None, context: str | None = None) -> "KubernetesCluster":
    """With no file: the pod's own credentials, else the usual kubeconfig."""
    load = partial(_credentials, kubeconfig, context)
    try:
        return KubernetesCluster(*await load(), load)
    except OSError as error:
        raise InputError(f"the cluster's certificates cannot be used: {error}") from None


def default_kubeconfig() -> str | None:
    """The files that kubectl would read, if any of them exists."""
    return _usual_files() if _any_exists(_usual_files()) else None


def _usual_files() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def _any_exists(files: str) -> bool:
    return any(Path(each).expanduser().exists() for each in files.split(os.pathsep) if each)


async def _credentials(kubeconfig: str | Path | None, context: str | None) -> tuple[Configuration, str]:
    """With the namespace that they name."""
    configuration = Configuration()
    in_cluster = kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ
    path = str(kubeconfig or _usual_files())
    if not in_cluster and not _any_exists(path):
        advice = "" if kubeconfig else "; give --kubeconfig, --cluster or --demo"
        raise InputError(f"kubeconfig {path}: no such file{advice}")
    try:
        if in_cluster:
            config.load_incluster_config(client_configuration=configuration)
            namespace = _OWN_NAMESPACE.read_text() if _OWN_NAMESPACE.exists() else None
        else:
            loader = await config.load_kube_config(path, context, configuration, persist_config=False)
            namespace = loader.current_context["context"].get("namespace")
        # aiohttp would otherwise look for a proxy and a netrc file at every call, in a thread each.
        configuration.trust_env = _may_use_proxy(configuration.host)
    # The loader reports a malformed file with whatever exception it runs into.
    except Exception as error:
        source = "in-cluster credentials" if in_cluster else f"kubeconfig {path}"
        raise InputError(f"{source} cannot be used: {' '.join(str(error).split())}") from None
    return configuration, namespace or "default"


def _may_use_proxy(server: str) -> bool:
    """aiohttp knows NO_PROXY's plain names. Kubernetes' own programs also take ranges and wildcards."""
    proxies = getproxies()
    if not proxies.keys() & {"http", "https"}:
        return False
    host = urlsplit(server).hostname or ""
    for entry in map(str.strip, proxies.get("no", "").lower().split(",")):
        if entry == "*" or (entry.startswith("*.") and host.endswith(entry[1:])):
            return False
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry, strict=False):
                return False
    return True


class KubernetesCluster:
    def __init__(
        self,
        configuration: Configuration,
        namespace: str,
        reload: Callable[[], Awaitable[tuple[Configuration, str]]],
    ) -> None:
        self.host: str = configuration.host
        self.namespace = namespace
        self._configuration = configuration
        self._reload = reload
        self._client = RESTClientObject(configuration)
        # Connections of their own, so that a burst of writes cannot make the view stale.
        self._watch_client = RESTClientObject(configuration)
        self._loaded = time.monotonic()

    async def list(self, resource: Resource, field_selector: str | None = None) -> AsyncIterator[Page]:
        query = {"limit": str(_PAGE_SIZE)} | ({"fieldSelector": field_selector} if field_selector else {})
        query |= _label_query(resource)
        timeout = _CALL_TIMEOUT if field_selector else _PAGE_TIMEOUT
        while True:
            with self._failures():
                async with await self._request("GET", _path(resource), query, None, timeout) as response:
                    page = decode_reply(await response.read(), _List)
            yield Page(page.items or [], page.metadata.resource_version)
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    async def watch(self, resource: Resource, version: str, seconds: int) -> AsyncIterator[WatchEvent]:
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
            **_label_query(resource),
        }
        timeout = aiohttp.ClientTimeout(
            connect=_WATCH_GRACE_SECONDS, sock_read=seconds + _WATCH_GRACE_SECONDS
        )
        with self._failures():
            async with await self._request("GET", _path(resource), query, None, timeout) as response:
                # An object can be longer than aiohttp's line reader allows.
                unfinished = b""
                async for chunk in response.content.iter_any():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for line in filter(None, lines):
                        event = decode_reply(line, WatchEvent)
                        if event.type == "ERROR":
                            status = decode(event.object, _Status)
                            raise ApiError(status.code, status.message)
                        yield event

    async def get(self, resource: Resource, namespace: str | None, name: str) -> bytes:
        return await self._call("GET", _path(resource, namespace, name))

    async def discover(self, path: str) -> bytes:
        return await self._call("GET", path)

    async def patch(self, resource: Resource, namespace: str | None, name: str, patch: Json) -> bytes:
        return await self._call("PATCH", _path(resource, namespace, name), patch)

    async def create(self, resource: Resource, namespace: str | None, body: Json) -> bytes:
        return await self._call("POST", _path(resource, namespace), body)

    async def ensure(self, resource: Resource, namespace: str, name: str) -> None:
        await self.apply(resource, name, {"metadata": {"name": name}}, namespace)

    async def bind(
        self, namespace: str, name: str, node: str, metadata: Json, *, dry_run: bool = False
    ) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name, **metadata},
            "target": {"kind": "Node", "name": node},
        }
        query = {"dryRun": "All"} if dry_run else None
        await self._call("POST", _path(PODS, namespace, name) + "/binding", binding, query=query)

    async def evict(self, namespace: str, name: str, uid: str, *, dry_run: bool = False) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}} | ({"dryRun": ["All"]} if dry_run else {}),
        }
        # A 429 may be a disruption budget's no, so the caller decides whether to try again.
        await self._call("POST", _path(PODS, namespace, name) + "/eviction", eviction, tries=1)

    async def patch_pod_status(self, namespace: str, name: str, status: Json) -> None:
        await self._call("PATCH", _path(PODS, namespace, name) + "/status", {"status": status})

    async def delete_pod(self, namespace: str, name: str, uid: str) -> None:
        await self._call("DELETE", _path(PODS, namespace, name), {"preconditions": {"uid": uid}})

    async def apply(self, resource: Resource, name: str, content: Json, namespace: str | None = None) -> None:
        """A server-side apply, the one way to create an object with a right that is limited to its name."""
        body = {"apiVersion": resource.api.partition("/")[2], "kind": resource.kind, **content}
        query = {"fieldManager": "cardledger", "force": "true"}
        await self._call("PATCH", _path(resource, namespace, name), body, query=query)

    async def delete(self, resource: Resource, name: str) -> None:
        await self._call("DELETE", _path(resource, None, name))

    async def read(self, path: str, seconds: float) -> tuple[int, bytes]:
        """The status and the body, whatever they are. `ApiError` only if no answer comes."""
        timeout = aiohttp.ClientTimeout(total=seconds)
        with self._failures():
            async with await self._send("GET", path.lstrip("/"), None, None, timeout) as response:
                return response.status, await response.read()

    async def close(self) -> None:
        await self._client.close()
        await self._watch_client.close()

    async def _call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        tries: int = _THROTTLED_TRIES,
        query: dict[str, str] | None = None,
    ) -> bytes:
        with self._failures():
            async with await self._request(method, path, query, body, _CALL_TIMEOUT, tries) as response:
                return await response.read()

    async def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None,
        body: Json | None,
        timeout: aiohttp.ClientTimeout,
        tries: int = _THROTTLED_TRIES,
    ) -> aiohttp.ClientResponse:
        response = await self._send(method, path, query, body, timeout)
        if response.status < HTTPStatus.MULTIPLE_CHOICES:
            return response
        async with response:
            message = message_in(await response.read()) or f"HTTP {response.status}"
        if response.status == HTTPStatus.TOO_MANY_REQUESTS and tries > 1:
            wait = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(wait) if wait.isdecimal() else 1, _LONGEST_RETRY_AFTER_SECONDS))
            return await self._request(method, path, query, body, timeout, tries - 1)
        raise ApiError(response.status, message)

    async def _send(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None,
        body: Json | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        headers = {
            "Content-Type": _patch_type(body) if method == "PATCH" else "application/json",
            "Accept": _METADATA_ONLY if method == "PATCH" else "application/json",
            "User-Agent": "cardledger",
        }
        for credential in (await self._configuration.auth_settings()).values():
            # The library keeps a token file's line ends, which no header may hold.
            headers[credential["key"]] = " ".join(credential["value"].split())
        client = self._watch_client if query and "watch" in query else self._client
        # Straight to the library's session: its own `request` is slower to encode the body.
        response: aiohttp.ClientResponse = await client.pool_manager.request(
            method,
            f"{self.host.rstrip('/')}/{path}",
            params=query,
            headers=headers,
            data=None if body is None else msgspec.json.encode(body),
            timeout=timeout,
            proxy=client.proxy or None,
            proxy_headers=client.proxy_headers,
            server_hostname=client.server_hostname or None,
        )
        if response.status == HTTPStatus.UNAUTHORIZED:
            await self._reload_token()
        return response

    async def _reload_token(self) -> None:
        """The library never refreshes a kubeconfig's token, and cloud tokens expire within the hour."""
        if time.monotonic() - self._loaded > _RELOAD_CREDENTIALS_SECONDS:
            self._loaded = time.monotonic()
            self._configuration.api_key = (await self._reload())[0].api_key

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, InputError) as error:
            cause = str(error) or "timed out"
            raise ApiError(
                None, f"no answer from the API server at {self._configuration.host}: {cause}"
            ) from None


def _patch_type(patch: Json | None) -> str:
    """On labels and annotations a strategic patch is a merge patch, and costs the API server a fifth less."""
    if patch and "kind" in patch:
        return "application/apply-patch+yaml"
    plain = patch and patch.keys() == {"metadata"} and patch["metadata"].keys() <= _PLAIN_METADATA
    return "application/strategic-merge-patch+json" if plain else "application/merge-patch+json"


def _path(resource: Resource, namespace: str | None = None, name: str | None = None) -> str:
    parts = [resource.api]
    if namespace is not None:
        parts += ["namespaces", _segment(namespace)]
    parts.append(resource.plural)
    if name is not None:
        parts.append(_segment(name))
    return "/".join(parts)


def _label_query(resource: Resource) -> dict[str, str]:
    return {"labelSelector": resource.label} if resource.label else {}


def _segment(name: str) -> str:
    if not name.strip("."):
        raise ApiError(HTTPStatus.NOT_FOUND, f"no object can be named {name!r}")
    return quote(name, safe="")


def message_in(body: bytes) -> str:
    try:
        return decode(body, _Status).message
    except InputError:
        return body[:200].decode(errors="replace").strip()
