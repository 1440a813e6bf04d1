"""The PodGroup of the coscheduling plugin, from Kubernetes' scheduler-plugins."""

import msgspec

from extender.model.group import GroupKey
from extender.model.kube import Container, Object, Pod, PodSpec, Quantity, Resource, Resources
from extender.workloads.workload import Controller, Count, Layout, Template, Workload

_NAME = "scheduling.x-k8s.io/pod-group"


class PodGroupSpec(Object, frozen=True):
    min_member: Count = 1
    min_resources: dict[str, Quantity] = msgspec.field(default_factory=dict)

    @property
    def total(self) -> Template:
        return Template(spec=PodSpec(containers=(Container(resources=Resources(self.min_resources)),)))


class CoschedulingObject(Controller, frozen=True):
    workload = "CoschedulingPodGroup"

    spec: PodGroupSpec = PodGroupSpec()

    def layout(self) -> Layout:
        return Layout(minimum=self.spec.min_member, total=self.spec.total)


class CoschedulingPodGroup(Workload):
    kind = CoschedulingObject.workload
    controller = CoschedulingObject
    resources = (Resource("apis/scheduling.x-k8s.io/v1alpha1", "podgroups", "PodGroup"),)
    marks = (_NAME,)
    stands_apart = True

    def key(self, pod: Pod) -> GroupKey | None:
        name = pod.metadata.labels.get(_NAME)
        return GroupKey(self.kind, pod.metadata.namespace, name) if name else None
