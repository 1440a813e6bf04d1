"""Versioned objects in memory, with the list, watch and precondition rules of an API server."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

import msgspec
import orjson

from extender.cluster.api import ApiError, Json, WatchEvent

# A watcher that falls further behind than this must list again.
HISTORY = 20_000

# The namespace, or None for a node, and the name.
Key = tuple[str | None, str]


class Store:
    """The objects of one kind, kept as JSON since that is both compact and what readers want."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.objects: dict[Key, bytes] = {}
        self.version = 0
        self._history: deque[WatchEvent] = deque(maxlen=HISTORY)
        self._changed = asyncio.Event()

    def read(self, key: Key) -> bytes:
        if key not in self.objects:
            raise ApiError(HTTPStatus.NOT_FOUND, f'{self.kind.lower()} "{key[1]}" not found')
        return self.objects[key]

    def load(self, key: Key, preconditions: Json | None = None) -> dict[str, Any]:
        current: dict[str, Any] = orjson.loads(self.read(key))
        for field, expected in (preconditions or {}).items():
            if field in ("uid", "resourceVersion") and expected != current["metadata"][field]:
                raise ApiError(HTTPStatus.CONFLICT, f'{self.kind.lower()} "{key[1]}" has another {field}')
        return current

    def write(self, key: Key, body: dict[str, Any]) -> bytes:
        change = "MODIFIED" if key in self.objects else "ADDED"
        self.objects[key] = self._announce(change, body)
        return self.objects[key]

    def patch(self, key: Key, patch: Json) -> bytes:
        return self.write(key, merged(self.load(key, patch.get("metadata")), patch))

    def delete(self, key: Key) -> None:
        body = self.load(key)
        del self.objects[key]
        self._announce("DELETED", body)

    async def watch(self, version: int, seconds: float) -> AsyncIterator[WatchEvent]:
        end = asyncio.get_running_loop().time() + seconds
        while True:
            missed = self.version - version
            if missed > len(self._history):
                raise ApiError(HTTPStatus.GONE, "the version is too old")
            events = list(itertools.islice(reversed(self._history), missed))
            version = self.version
            self._changed.clear()
            for event in reversed(events):
                yield event
            try:
                async with asyncio.timeout_at(end):
                    if version == self.version:
                        await self._changed.wait()
            except TimeoutError:
                return

    def _announce(self, change: str, body: dict[str, Any]) -> bytes:
        self.version += 1
        body["metadata"] = body["metadata"] | {"resourceVersion": str(self.version)}
        # orjson's result keeps its whole scratch buffer, which is many times a small object's size.
        encoded = bytes(memoryview(orjson.dumps(body)))
        self._history.append(WatchEvent(change, msgspec.Raw(encoded)))
        self._changed.set()
        return encoded


class Stores(dict[str, Store]):
    def __missing__(self, kind: str) -> Store:
        return self.setdefault(kind, Store(kind))


def merged(target: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result
