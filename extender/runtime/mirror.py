"""Turns lists and watches into the engine's events."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import msgspec

from extender.engine.engine import Engine
from extender.engine.events import ObjectSeen, PodEnded, PodSeen
from extender.explain.card_time import CardTime
from extender.model import kube
from extender.model.errors import InputError
from extender.runtime.driver import Driver
from extender.runtime.labels import Labeller
from extender.runtime.shadow.judge import Shadow

T = TypeVar("T", bound=kube.Named)


@dataclass
class NamedMirror(Generic[T]):
    """For objects that are known by name."""

    _kind: type[T]
    _update: Callable[[ObjectSeen], None]
    _known: set[tuple[str, str]] = field(default_factory=set)
    _unlisted: set[tuple[str, str]] = field(default_factory=set)
    _lists: int = 0
    _listing: bool = False

    def begin_list(self) -> None:
        self._unlisted, self._listing = self._known.copy(), True

    def see(self, raw: msgspec.Raw, *, deleted: bool) -> str:
        seen: T | InputError
        metadata: kube.Identity
        try:
            metadata = (seen := kube.decode(raw, self._kind)).metadata
        except InputError as error:
            seen, metadata = error, kube.decode(raw, kube.Identified).metadata
        self._set((metadata.namespace, metadata.name), None if deleted else seen)
        return metadata.resource_version

    def end_list(self) -> None:
        for key in list(self._unlisted):
            self._set(key, None)
        self._lists, self._listing = self._lists + 1, False

    def _set(self, key: tuple[str, str], seen: T | InputError | None) -> None:
        self._unlisted.discard(key)
        (self._known.discard if seen is None else self._known.add)(key)
        self._update(ObjectSeen(self._kind, *key, seen, relisted=self._listing and self._lists > 0))


@dataclass
class PodMirror:
    """A shadow sees each pod before the engine does, and so meets it with the cluster as it was."""

    _engine: Engine
    _driver: Driver
    _labeller: Labeller
    _card_time: CardTime
    _shadow: Shadow | None
    _namespaces: set[str]
    _unlisted: set[str] = field(default_factory=set)
    lists: int = 0

    def begin_list(self) -> None:
        self.lists += 1
        self._unlisted = self._engine.uids()
        if self._shadow:
            self._shadow.begin_list()

    def see(self, raw: msgspec.Raw, *, deleted: bool) -> str:
        pod, engine = kube.decode_pod(raw), self._engine
        self._unlisted.discard(pod.uid)
        self._namespaces.add(pod.metadata.namespace)
        with self._driver.step() as now:
            if self._shadow:
                self._shadow.see(pod, now, deleted=deleted)
            if deleted:
                engine.see(PodEnded(pod.uid, pod), now)
            else:
                engine.see(PodSeen(pod), now)
                self._card_time.see_pod(pod, now)
            self._labeller.see(pod, now)
        if engine.role.loaded:
            # Left to the next call, a quiet hour's changes would all be paid for while kube-scheduler waits.
            _ = engine.ledger.columns
        return pod.metadata.resource_version

    def end_list(self) -> None:
        with self._driver.step() as now:
            while self._unlisted:
                self._engine.see(PodEnded(self._unlisted.pop()), now)
            if self._shadow:
                self._shadow.end_list(now)
