"""Turns a list and watch into "set" and "remove" calls, for objects that are known by name."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from extender.model import kube

T = TypeVar("T", bound=kube.Named)


class NamedMirror(Generic[T]):
    """`update` gets the namespace, the name, and the object, or None once it is gone."""

    def __init__(self, kind: type[T], update: Callable[[str, str, T | None], None]) -> None:
        self._kind: type[T] = kind
        self._update: Callable[[str, str, T | None], None] = update
        self._known: set[tuple[str, str]] = set()
        self._unlisted: set[tuple[str, str]] = set()
        self.listing = False

    def begin_list(self) -> None:
        self._unlisted = self._known.copy()
        self.listing = True

    def apply(self, raw: msgspec.Raw) -> str:
        decoded = kube.decode(raw, self._kind)
        key = (decoded.metadata.namespace, decoded.metadata.name)
        self._known.add(key)
        self._unlisted.discard(key)
        self._update(*key, decoded)
        return decoded.metadata.resource_version

    def delete(self, raw: msgspec.Raw) -> str:
        metadata = kube.decode(raw, kube.Named).metadata
        self._remove((metadata.namespace, metadata.name))
        return metadata.resource_version

    def end_list(self) -> None:
        while self._unlisted:
            self._remove(self._unlisted.pop())
        self.listing = False

    def _remove(self, key: tuple[str, str]) -> None:
        self._known.discard(key)
        self._update(*key, None)
