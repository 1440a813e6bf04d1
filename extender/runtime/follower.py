"""Follows one kind of object by list and watch, and knows whether its view is current."""

import asyncio
import logging
import time
from collections.abc import Container
from http import HTTPStatus
from typing import Protocol

import msgspec

from extender.cluster.api import ApiError, Cluster
from extender.model import kube
from extender.model.back_off import BackOff
from extender.model.errors import InputError
from extender.model.kube import Resource
from extender.runtime.pacing import paced

log = logging.getLogger(__name__)

# A view stays usable this long after its watch is known to be broken.
_BROKEN_GRACE_SECONDS = 5
_START_PATIENCE_SECONDS = 5
_PAUSE = BackOff(0.05, 2)
# Calls are answered between batches of this many events.
_BATCH = 10


class Mirror(Protocol):
    def begin_list(self) -> None:
        """What is known now and not seen before `end_list` has vanished."""

    def see(self, raw: msgspec.Raw, *, deleted: bool) -> str:
        """Returns the object's version."""

    def end_list(self) -> None: ...


class Follower:
    def __init__(self, cluster: Cluster, resource: Resource, mirror: Mirror, stale_seconds: float) -> None:
        self.resource = resource
        self._cluster = cluster
        self._mirror = mirror
        self._stale_seconds = stale_seconds
        self._version: str | None = None
        self._heard = time.monotonic()
        self._fresh_until = self._heard

    @property
    def fresh(self) -> bool:
        return time.monotonic() < self._fresh_until

    @property
    def age(self) -> float:
        """Seconds since the API server last showed this view to be current."""
        return time.monotonic() - self._heard

    async def load(self) -> None:
        """The first list. Raises `InputError` where waiting will not help."""
        give_up = time.monotonic() + _START_PATIENCE_SECONDS
        while True:
            try:
                return await self.list_once()
            except ApiError as error:
                passing = error.is_transient or error.status == HTTPStatus.GONE
                if not passing or (error.status is None and time.monotonic() > give_up):
                    raise InputError(f"cannot list {self.resource.plural}: {error}") from None
                if error.status is not None:
                    self._log_failure(error)
                await asyncio.sleep(1)

    async def follow(self, ends_on: Container[int | None] = ()) -> None:
        """Until cancelled, or until an `ApiError` has one of these statuses."""
        failures = 0
        while True:
            try:
                if self._version is None:
                    await self.list_once()
                else:
                    # The server ends each watch on time, which proves the connection even when nothing
                    # changes. After a failure that proof is wanted soon.
                    await self._watch(self._version, 1 if failures else max(1, int(self._stale_seconds / 3)))
                    failures = 0
            except ApiError as error:
                if error.status in ends_on:
                    raise
                if error.status == HTTPStatus.GONE:
                    self._version = None
                self._fresh_until = min(self._fresh_until, time.monotonic() + _BROKEN_GRACE_SECONDS)
                self._log_failure(error)
                await asyncio.sleep(_PAUSE.after(failures := failures + 1))

    async def list_once(self) -> None:
        self._mirror.begin_list()
        version = ""
        async for page in self._cluster.list(self.resource):
            version = page.version
            async for item in paced(page.items):
                self._take(item, deleted=False)
            if self.fresh:
                # The old view is whole and is being brought up to date, so it goes on serving.
                self._fresh_until = time.monotonic() + self._stale_seconds
        self._mirror.end_list()
        self._version = version
        self._confirm()

    async def _watch(self, version: str, seconds: int) -> None:
        started, count = time.monotonic(), 0
        async for event in self._cluster.watch(self.resource, version, seconds):
            if event.type == "BOOKMARK":
                self._version = _version_of(event.object)
            else:
                self._version = self._take(event.object, deleted=event.type == "DELETED")
            self._confirm()
            if (count := count + 1) % _BATCH == 0:
                await asyncio.sleep(0)
        if time.monotonic() - started < seconds / 2 and not count:
            raise ApiError(None, "the watch was closed early")
        self._confirm()

    def _take(self, raw: msgspec.Raw, *, deleted: bool) -> str | None:
        try:
            return self._mirror.see(raw, deleted=deleted)
        # One object must not keep the others from being seen, at the start either.
        except Exception as error:
            log.error("an object cannot be read", extra={"kind": self.resource.kind}, exc_info=error)
            return _version_of(raw)

    def _confirm(self) -> None:
        self._heard = time.monotonic()
        self._fresh_until = self._heard + self._stale_seconds

    def _log_failure(self, error: ApiError) -> None:
        log.warning("cannot follow the cluster", extra={"kind": self.resource.kind, "cause": str(error)})


def _version_of(raw: msgspec.Raw) -> str | None:
    try:
        return kube.decode(raw, kube.Identified).metadata.resource_version or None
    except InputError:
        return None
