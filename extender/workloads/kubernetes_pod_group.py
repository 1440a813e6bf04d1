"""Kubernetes' own PodGroup, from 1.36 on. It is behind the feature gate GenericWorkload."""

from extender.model.group import Cell, GroupKey
from extender.model.kube import Object, Pod, Resource
from extender.workloads.workload import Controller, Count, Layout, Workload


class _Gang(Object, frozen=True):
    min_count: Count


class _Policy(Object, frozen=True):
    gang: _Gang | None = None


class _Level(Object, frozen=True):
    key: str


class _Constraints(Object, frozen=True):
    topology: tuple[_Level, ...] = ()


class _Spec(Object, frozen=True):
    scheduling_policy: _Policy
    scheduling_constraints: _Constraints = _Constraints()
    # "Pod" or "PodGroup" in 1.36, and then {"single": {}} or {"all": {}}.
    disruption_mode: str | dict[str, object] = "Pod"


class KubernetesObject(Controller, frozen=True):
    workload = "KubernetesPodGroup"

    spec: _Spec

    def layout(self) -> Layout | None:
        if (gang := self.spec.scheduling_policy.gang) is None:
            return None
        cells = tuple(Cell(level.key) for level in self.spec.scheduling_constraints.topology)
        is_whole = self.spec.disruption_mode in ("PodGroup", {"all": {}})
        return Layout(minimum=gang.min_count, cells=cells, is_evicted_whole=is_whole)


class KubernetesPodGroup(Workload):
    kind = KubernetesObject.workload
    controller = KubernetesObject
    resources = tuple(
        Resource(f"apis/scheduling.k8s.io/{version}", "podgroups", "PodGroup")
        for version in ("v1beta1", "v1alpha3", "v1alpha2")
    )
    spec_marks = ("schedulingGroup",)
    stands_apart = True

    def key(self, pod: Pod) -> GroupKey | None:
        name = pod.spec.scheduling_group.pod_group_name if pod.spec.scheduling_group else ""
        return GroupKey(self.kind, pod.metadata.namespace, name) if name else None
