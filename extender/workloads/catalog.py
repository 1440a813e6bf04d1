"""The workloads' objects as the cluster has shown them, and why some kinds cannot be read."""

import enum
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from extender.devices.dra.inventory import Inventory
from extender.devices.reading import resolve_request
from extender.model import names
from extender.model.errors import InputError
from extender.model.kube import Metadata, Pod
from extender.model.settings import Settings
from extender.workloads.kinds import WORKLOADS
from extender.workloads.workload import Controller, Layout, Revision, Template

# The kind, the namespace and the name.
ObjectKey = tuple[str, str, str]


class Outage(enum.Enum):
    # The API server has no such resource, in any version that we read.
    NOT_SERVED = enum.auto()
    FORBIDDEN = enum.auto()
    # Such as a time-out, or a conversion webhook that is down.
    FAILING = enum.auto()


class Trouble(msgspec.Struct, frozen=True):
    outage: Outage
    cause: str


class Known(msgspec.Struct, frozen=True):
    """One workload's object."""

    # Empty if it cannot be told.
    uid: str = ""
    # None if its pods are placed singly, or if there is an `error`.
    layout: Layout | None = None
    error: str | None = None
    # The kind and name of the owner by which users know it, such as a TrainJob.
    parent: tuple[str, str] | None = None
    # Whether it is known to have GPU pods that come to us.
    brings_gpus: bool = False


def opts_out(metadata: Metadata) -> bool:
    return metadata.annotations.get(names.PLACE_TOGETHER, "").strip().lower() == "false"


class Catalog:
    def __init__(self, settings: Settings, inventory: Inventory | None = None) -> None:
        self._settings, self._inventory = settings, inventory or Inventory(settings)
        self.objects: dict[ObjectKey, Known] = {}
        # By kind.
        self.troubles: dict[str, Trouble] = {}
        # For each workload, by its revisions' own keys: what its pods call the revision, and the template.
        self._revisions: dict[ObjectKey, dict[ObjectKey, tuple[str, Template]]] = {}
        self._revised: dict[ObjectKey, ObjectKey] = {}

    def see(self, key: ObjectKey, seen: Controller | InputError | None) -> bool:
        """None for an object that is gone. Returns whether anything changed."""
        old = self.objects.pop(key, None)
        if seen is not None:
            try:
                if isinstance(seen, InputError):
                    raise seen
                self.objects[key] = self._read(key[0], seen)
                self._add_revisions(key)
            except InputError as error:
                self.objects[key] = Known(error=str(error))
        return old != self.objects.get(key)

    def see_revision(self, key: ObjectKey, seen: Revision | InputError | None) -> set[ObjectKey]:
        """Returns the workloads whose layout may have changed."""
        changed = set()
        if (owner := self._revised.pop(key, None)) is not None:
            changed.add(owner)
            del self._revisions[owner][key]
            if not self._revisions[owner]:
                del self._revisions[owner]
        if isinstance(seen, Revision) and (read := seen.read()) is not None:
            changed.add(owner := (*key[:2], read[0]))
            self._revised[key], self._revisions.setdefault(owner, {})[key] = owner, read[1:]
        for each in changed:
            self._add_revisions(each)
        return changed

    def find(self, key: ObjectKey, uid: str) -> Known | None:
        """`uid` is the one that its pods name, if they name one."""
        known = self.objects.get(key)
        return None if known is None or (uid and known.uid and uid != known.uid) else known

    def _add_revisions(self, key: ObjectKey) -> None:
        known, revisions = self.objects.get(key), dict(self._revisions.get(key, {}).values())
        if known is not None and known.layout is not None and known.layout.revisions != revisions:
            self.objects[key] = replace(known, layout=replace(known.layout, revisions=revisions))

    def _read(self, kind: str, seen: Controller) -> Known:
        meta, layout = seen.metadata, seen.layout()
        parents = ((o.kind, o.name) for o in meta.owner_references if o.kind in WORKLOADS[kind].parents)
        parent = next(parents, None)
        if layout is None or any(map(opts_out, (meta, *(each.metadata for each in layout.templates)))):
            return Known(meta.uid, parent=parent)
        with_gpus = self._with_gpus(filter(None, (*layout.templates, layout.total)), meta.namespace)
        if layout.templates and not (with_gpus or layout.asks_for_topology or WORKLOADS[kind].sized_by_pods):
            return Known(meta.uid, parent=parent)
        ours = ("", "default-scheduler", *self._settings.scheduler_names)
        return Known(meta.uid, layout, None, parent, any(t.spec.scheduler_name in ours for t in with_gpus))

    def _with_gpus(self, templates: Iterable[Template], namespace: str) -> list[Template]:
        def asks(template: Template) -> bool:
            pod = self._inventory.joined(Pod(replace(template.metadata, namespace=namespace), template.spec))
            try:
                return bool(resolve_request(pod, self._settings).asks)
            except InputError:
                # Its pods will be refused with the cause, and the rest must not start without them.
                return True

        return list(filter(asks, templates))
