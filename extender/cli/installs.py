"""Asks an install's leader through Kubernetes' API server, with the rights of a kubeconfig."""

import asyncio
import os
import re
import sys
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from extender.cli.addresses import NotInReachError, Reply, cause_in
from extender.cluster.api import ApiError
from extender.cluster.kubernetes import KubernetesCluster, connect, default_kubeconfig, message_in
from extender.cluster.reports import GROUP_SUFFIX, VERSION, group_of, reports_path, viewer_role
from extender.model.errors import InputError, quoted
from extender.model.kube import decode

T = TypeVar("T")

_FINDING_SECONDS = 5
# A killed leader's Lease runs out after 15 seconds, and its successor must then be seen to renew it.
_FAILOVER_SECONDS = 30
_PAUSE_SECONDS = (0.02, 0.5)
_NAMESPACE = re.compile("[a-z0-9][a-z0-9-]{0,62}")


class _Group(msgspec.Struct):
    name: str


class _Groups(msgspec.Struct):
    groups: list[_Group]


class Install:
    """Call `find` first, and `close` last."""

    def __init__(self, chosen_namespace: str | None) -> None:
        self.namespace = "default"
        self._chosen = chosen_namespace
        self._cluster: KubernetesCluster | None = None
        self._scheduler = ""
        # On a thread of its own, so that commands need not be coroutines.
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __str__(self) -> str:
        return f"the install {quoted(self._scheduler)}"

    def find(self, kubeconfig: Path | None, context: str | None, scheduler: str | None) -> None:
        if not (kubeconfig or context or default_kubeconfig() or "KUBERNETES_SERVICE_HOST" in os.environ):
            raise NotInReachError("there is no kubeconfig", has_kubeconfig=False)
        try:
            self._cluster = self._wait_for(connect(kubeconfig or default_kubeconfig(), context))
            listing = self._wait_for(self._read("/apis", _FINDING_SECONDS))
        except (ApiError, InputError) as error:
            raise NotInReachError(str(error)) from None
        self.namespace, host = self._cluster.namespace, self._cluster.host
        try:
            groups = [each.name for each in decode(listing.body, _Groups).groups]
        except InputError:
            raise InputError(f"the API server at {host} says: {message_in(listing.body)}") from None
        found = sorted(each.removesuffix(GROUP_SUFFIX) for each in groups if each.endswith(GROUP_SUFFIX))
        if not found:
            raise NotInReachError(f"the cluster at {host} has no install of cardledger that answers")
        self._scheduler = _choose(found, scheduler)

    def get(self, path: str, patience: float, about: str | None = None) -> Reply:
        """Of the whole cluster where the caller may see that, unless it chose a namespace."""
        own = about or self._chosen or self.namespace
        if not _NAMESPACE.fullmatch(own):
            raise InputError(f"no namespace can be named {quoted(own)}")
        for scope in [own] if self._chosen and not about else [None, own]:
            whole = reports_path(group_of(self._scheduler), scope) + path
            reply = self._wait_for(self._ask_leader(whole, patience))
            if reply.status != HTTPStatus.FORBIDDEN or cause_in(reply.body):
                return reply
        raise InputError(
            f"{message_in(reply.body)}. The roles view, edit and admin include that right, "
            f"and the ClusterRole {viewer_role(self._scheduler)} gives it alone"
        )

    def close(self) -> None:
        if self._cluster is not None:
            self._wait_for(self._cluster.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _ask_leader(self, path: str, patience: float) -> Reply:
        """A standby declines, and between two leaders nobody answers."""
        deadline, pause = time.monotonic() + min(patience, _FAILOVER_SECONDS), _PAUSE_SECONDS[0]
        while True:
            try:
                reply = await self._read(path, patience)
                if _is_final(reply):
                    return reply
                cause = cause_in(reply.body) or self._why_silent(reply)
            except ApiError as error:
                cause = str(error)
            if time.monotonic() + pause > deadline:
                raise InputError(cause)
            await asyncio.sleep(pause)
            pause = min(1.3 * pause, _PAUSE_SECONDS[1])

    def _why_silent(self, reply: Reply) -> str:
        if reply.status == HTTPStatus.UNAUTHORIZED:
            return f"the API server says: {message_in(reply.body)}"
        return (
            f"cardledger does not answer through the APIService {VERSION}.{group_of(self._scheduler)} "
            f"(HTTP {reply.status}): see whether its pods run, and what their log says"
        )

    async def _read(self, path: str, patience: float) -> Reply:
        assert self._cluster is not None
        return Reply(*await self._cluster.read(path, patience))

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _is_final(reply: Reply) -> bool:
    if reply.status == HTTPStatus.SERVICE_UNAVAILABLE:
        # A probe says in plain text that the view is stale. The API's own refusals pass with time.
        return reply.body.startswith(b"cardledger")
    return reply.status in (HTTPStatus.OK, HTTPStatus.FORBIDDEN) or cause_in(reply.body) is not None


def _choose(found: list[str], wanted: str | None) -> str:
    names = ", ".join(found)
    if wanted is None and len(found) == 1:
        return found[0]
    if wanted is None and sys.stdin.isatty() and sys.stderr.isatty():
        print(f"Which install? ({names}): ", end="", file=sys.stderr, flush=True)
        with suppress(EOFError):
            wanted = input().strip()
    if wanted is None:
        raise InputError(f"the cluster has several installs: say which with --scheduler, one of {names}")
    if wanted not in found:
        raise InputError(f"no install has the schedulerName {quoted(wanted)}; choose from {names}")
    return wanted
