"""Volcano's PodGroup. Its tasks are the roles."""

import msgspec

from extender.model.group import GroupKey, Seat
from extender.model.kube import Pod, Resource
from extender.model.quantity import counting_number
from extender.workloads.coscheduling import PodGroupSpec
from extender.workloads.workload import Controller, Count, Layout, Role, Workload

_NAMES = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")


class _Spec(PodGroupSpec, frozen=True):
    min_task_member: dict[str, Count] = msgspec.field(default_factory=dict)


class VolcanoObject(Controller, frozen=True):
    workload = "VolcanoPodGroup"

    spec: _Spec = _Spec()

    def layout(self) -> Layout:
        spec = self.spec
        # As in Volcano, the tasks' minimums count only if the group's own covers them all.
        tasks = spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}
        return Layout({name: Role(count) for name, count in tasks.items()}, spec.min_member, total=spec.total)


class VolcanoPodGroup(Workload):
    kind = VolcanoObject.workload
    controller = VolcanoObject
    resources = (Resource("apis/scheduling.volcano.sh/v1beta1", "podgroups", "PodGroup"),)
    marks = _NAMES
    stands_apart = True

    def key(self, pod: Pod) -> GroupKey | None:
        name = next(filter(None, map(pod.metadata.annotations.get, _NAMES)), None)
        return GroupKey(self.kind, pod.metadata.namespace, name) if name else None

    def seat(self, pod: Pod) -> Seat:
        annotations = pod.metadata.annotations
        index = counting_number(annotations.get("volcano.sh/task-index", ""))
        return Seat(annotations.get("volcano.sh/task-spec", ""), index=index)
