"""LeaderWorkerSets, in which each leader and its workers are one group."""

from msgspec.structs import replace

from extender.model.group import Cell, GroupKey, Seat
from extender.model.kube import Object, Pod, Resource
from extender.model.quantity import counting_number
from extender.workloads.pod_group import GROUP_NAME
from extender.workloads.topology import admitted_by_kueue, read_count
from extender.workloads.workload import Controller, Layout, Revision, Template, Workload, follower

_PREFIX = "leaderworkerset.sigs.k8s.io/"
_NAME, _GROUP, _RANK, _SIZE = (_PREFIX + key for key in ("name", "group-index", "worker-index", "size"))
_REVISION = _PREFIX + "template-revision-hash"
_EXCLUSIVE = _PREFIX + "exclusive-topology"
_SUBGROUP, _SUBGROUP_SIZE = _PREFIX + "subgroup-index", _PREFIX + "subgroup-size"
_SUBGROUP_EXCLUSIVE = _PREFIX + "subgroup-exclusive-topology"


class _Templates(Object, frozen=True):
    worker_template: Template
    leader_template: Template | None = None


class _Spec(Object, frozen=True):
    leader_worker_template: _Templates
    startup_policy: str = "LeaderCreated"


class LeaderWorkerSetObject(Controller, frozen=True):
    workload = "LeaderWorkerSet"

    spec: _Spec

    def layout(self) -> Layout:
        both = self.spec.leader_worker_template
        return Layout(
            templates=(both.leader_template or both.worker_template, both.worker_template),
            leaders_first=self.spec.startup_policy == "LeaderReady",
        )


class _Patch(Object, frozen=True):
    spec: _Spec


class _Revision(Revision, frozen=True):
    workload = LeaderWorkerSetObject.workload
    resource = Resource("apis/apps/v1", "controllerrevisions", "ControllerRevision", label=_NAME)

    data: _Patch

    def read(self) -> tuple[str, str, Template] | None:
        labels = self.metadata.labels
        if _NAME not in labels or _REVISION not in labels:
            return None
        return labels[_NAME], labels[_REVISION], self.data.spec.leader_worker_template.worker_template


class LeaderWorkerSet(Workload):
    kind = LeaderWorkerSetObject.workload
    controller = LeaderWorkerSetObject
    revision = _Revision
    resources = (Resource("apis/leaderworkerset.x-k8s.io/v1", "leaderworkersets", kind),)
    marks = (_NAME,)
    sized_by_pods = True

    def key(self, pod: Pod) -> GroupKey | None:
        meta, labels = pod.metadata, pod.metadata.labels
        # A plain group's name counts if a user gave it. Kueue stamps one on every replica.
        is_plain = (GROUP_NAME in labels or GROUP_NAME in meta.annotations) and not admitted_by_kueue(pod)
        if _NAME not in labels or _GROUP not in labels or is_plain:
            return None
        name = f"{labels[_NAME]}-{labels[_GROUP]}"
        return GroupKey(self.kind, meta.namespace, name, attempt=labels.get(_REVISION, ""))

    def object_name(self, pod: Pod) -> str | None:
        return pod.metadata.labels.get(_NAME)

    def size(self, pod: Pod) -> int | None:
        return read_count(pod.metadata.annotations, _SIZE) if _SIZE in pod.metadata.annotations else None

    def seat(self, pod: Pod) -> Seat:
        return Seat(index=counting_number(pod.metadata.labels.get(_RANK, "")))

    def cells(self, pod: Pod) -> tuple[Cell, ...]:
        labels, annotations = pod.metadata.labels, pod.metadata.annotations
        cells = [Cell(annotations[_EXCLUSIVE])] if _EXCLUSIVE in annotations else []
        if _SUBGROUP in labels and _SUBGROUP_EXCLUSIVE in annotations:
            cells.append(Cell(annotations[_SUBGROUP_EXCLUSIVE], labels[_SUBGROUP]))
        return tuple(cells)

    def is_leader(self, pod: Pod) -> bool:
        return pod.metadata.labels.get(_RANK) == "0"

    def must_go_first(self, leader: Pod, layout: Layout | None) -> bool:
        return _EXCLUSIVE in leader.metadata.annotations or bool(layout and layout.leaders_first)

    def followers(self, leader: Pod, layout: Layout | None) -> list[Pod]:
        """Without the object, the workers are taken to be like their leader."""
        meta, size = leader.metadata, self.size(leader) or 1
        template = Template(meta, leader.spec)
        if layout:
            template = layout.revisions.get(meta.labels.get(_REVISION, ""), layout.templates[-1])
        annotations = template.metadata.annotations | _own(meta.annotations)
        template = replace(template, metadata=replace(template.metadata, annotations=annotations))
        subgroup_size = counting_number(meta.annotations.get(_SUBGROUP_SIZE, ""))
        workers = []
        for rank in range(1, size):
            labels = _own(meta.labels) | {_RANK: str(rank)}
            if subgroup_size:
                # Where only the workers alone fill whole subgroups, the leader is an extra.
                is_extra = subgroup_size > 1 and (size - 1) % subgroup_size == 0
                labels[_SUBGROUP] = str((rank - is_extra) // subgroup_size)
            workers.append(follower(leader, template, f"{meta.name}-{rank}", labels))
        return workers


def _own(marks: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in marks.items() if key.startswith(_PREFIX)}
