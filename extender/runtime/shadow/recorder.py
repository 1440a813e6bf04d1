"""Appends what a shadow sees to its recording: only what placement reads."""

import fcntl
import logging
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from extender.devices.sources import NODE_ANNOTATIONS, POD_ANNOTATIONS
from extender.engine.events import ObjectSeen
from extender.engine.view import EngineView
from extender.model import kube, names
from extender.model.errors import InputError
from extender.simulation.recording import (
    HEADER_LINES,
    Departure,
    Entry,
    Member,
    NodeGone,
    NodeSeen,
    Offered,
    QuotaSeen,
    Resident,
)
from extender.workloads.kinds import group_key, read_membership
from extender.workloads.topology import TOPOLOGY_ANNOTATIONS, pinned_by_kueue

log = logging.getLogger(__name__)


class Recorder:
    """Unbuffered, so that the file can be read at any time and a kill costs at most one line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Most events of nodes and quotas change nothing that is recorded.
        self._digests: dict[tuple[str, ...], int] = {}
        # As they were last written, and the inventory's `publications` by then.
        self._nodes: dict[str, kube.Node] = {}
        self._publications = 0
        try:
            self._file = path.open("a+b", buffering=0)
        except OSError as error:
            raise InputError(f"cannot record to {path}: {error.strerror or error}") from None
        try:
            self._begin()
        except (OSError, InputError) as error:
            self.close()
            raise InputError(
                f"cannot record to {path}: {getattr(error, 'strerror', None) or error}"
            ) from None

    def see_object(self, event: ObjectSeen) -> None:
        if event.kind is kube.Node:
            self._see_node(event.name, event.seen)
        else:
            self._see_quota(event.namespace, event.name, event.seen)

    def _see_node(self, name: str, node: kube.Node | InputError | None) -> None:
        entry: Entry = NodeGone(name)
        known = self._nodes.pop(name, None)
        if isinstance(node, kube.Node):
            meta = kube.Metadata(
                name, labels=node.metadata.labels, annotations=_picked(node, NODE_ANNOTATIONS)
            )
            self._nodes[name] = replace(node, metadata=meta, published=known and known.published)
            entry = NodeSeen(self._nodes[name])
            # A new node's devices may have been published before it.
            self._publications -= known is None
        self._write(entry, about=(name,))

    def _see_quota(self, namespace: str, name: str, quota: kube.ResourceQuota | InputError | None) -> None:
        kept = (
            replace(quota, metadata=kube.Metadata(name, namespace))
            if isinstance(quota, kube.ResourceQuota)
            else None
        )
        self._write(QuotaSeen(namespace, name, kept), about=(namespace, name))

    def see_pod(self, pod: kube.Pod, engine: EngineView, *, offered: bool) -> None:
        """`kube.Pod` has no field for an image, an argument or a variable."""
        self._see_published(engine)
        meta, member = pod.metadata, _member(pod, engine)
        # Named one by one, since any other annotation may hold a copy of the pod's environment.
        keys = (*POD_ANNOTATIONS, names.booking_key(pod.uid), *(TOPOLOGY_ANNOTATIONS if member else ()))
        meta = kube.Metadata(meta.name, meta.namespace, meta.uid, annotations=_picked(pod, keys))
        kept = kube.Pod(meta, pod.spec, replace(pod.status, conditions=()))
        self._write((Offered if offered else Resident)(kept, member, isinstance(pod, kube.UnreadablePod)))

    def _see_published(self, engine: EngineView) -> None:
        if self._publications != engine.inventory.publications:
            self._publications = engine.inventory.publications
            for name, node in self._nodes.items():
                if (published := engine.inventory.published(name)) != node.published:
                    self._nodes[name] = replace(node, published=published)
                    self._write(NodeSeen(self._nodes[name]), about=(name,))

    def see_end(self, uid: str) -> None:
        self._write(Departure(uid))

    def _write(self, entry: Entry, about: tuple[str, ...] = ()) -> None:
        line = msgspec.json.encode(entry) + b"\n"
        last, self._digests[about] = self._digests.get(about), hash(line)
        if self._file.closed or (about and last == hash(line)):
            return
        try:
            self._append(line)
        except OSError as error:
            # A recording with a hole would mislead, and the comparison is useful without one.
            log.error("the recording stops here", extra={"file": str(self._path), "cause": error.strerror})
            self.close()

    def close(self) -> None:
        self._file.close()

    def _begin(self) -> None:
        descriptor = self._file.fileno()
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("another shadow is recording to it") from None
        if size := os.fstat(descriptor).st_size:
            if os.pread(descriptor, len(HEADER_LINES[-1]), 0) not in HEADER_LINES:
                raise InputError("it exists, and is no recording that this cardledger reads")
            if os.pread(descriptor, 1, size - 1) != b"\n":
                self._append(b"\n")
        self._append(HEADER_LINES[-1])

    def _append(self, content: bytes) -> None:
        while content:
            content = content[self._file.write(content) :]


def _member(pod: kube.Pod, engine: EngineView) -> Member | None:
    if (key := group_key(pod)) is None or pinned_by_kueue(pod, engine.settings.topology_levels):
        return None
    # Each arm reads the topology for itself, with levels that the shadow may not know.
    others = _picked(pod, pod.metadata.annotations.keys() - TOPOLOGY_ANNOTATIONS)
    try:
        says = read_membership(replace(pod, metadata=replace(pod.metadata, annotations=others)), key.kind, ())
    except InputError:
        return None
    if (part := engine.part_of(pod, key, says)) is None:
        return None
    owner = " ".join(filter(None, (key.owner_uid, key.attempt, part.name)))
    return Member(key.kind, key.name, owner, part.size, part.rank)


def _picked(source: kube.Named, keys: Iterable[str]) -> dict[str, str]:
    return {key: source.metadata.annotations[key] for key in keys if key in source.metadata.annotations}
