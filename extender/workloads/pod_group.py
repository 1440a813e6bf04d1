"""Plain pods that name their group as they would for Kueue."""

from extender.model.group import GroupKey, Seat
from extender.model.kube import Pod
from extender.model.quantity import counting_number
from extender.workloads.topology import read_count
from extender.workloads.workload import Workload

GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
GROUP_COUNT = "kueue.x-k8s.io/pod-group-total-count"
GROUP_RANK = "kueue.x-k8s.io/pod-group-pod-index"
GROUP_RANK_LABEL = "kueue.x-k8s.io/pod-group-pod-index-label"
# Kueue admits such a group on its first pod, since the others may be created only once that one runs.
_FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"
UNSIZED_ADVICE = (
    "the pod asks for a group or a topology, but its group's size is unknown, so it is placed alone. To "
    f"place pods together, give each the label {GROUP_NAME} and the annotation {GROUP_COUNT}"
)


class PodGroup(Workload):
    kind = "group"
    size_name = GROUP_COUNT
    sized_by_pods = True

    def key(self, pod: Pod) -> GroupKey | None:
        meta = pod.metadata
        name = meta.annotations.get(GROUP_NAME) or meta.labels.get(GROUP_NAME)
        if not name or meta.annotations.get(_FAST_ADMISSION) == "true":
            return None
        return GroupKey(self.kind, meta.namespace, name)

    def size(self, pod: Pod) -> int | None:
        annotations = pod.metadata.annotations
        return read_count(annotations, GROUP_COUNT) if GROUP_COUNT in annotations else None

    def seat(self, pod: Pod) -> Seat:
        labels, own_label = pod.metadata.labels, pod.metadata.annotations.get(GROUP_RANK_LABEL, GROUP_RANK)
        return Seat(index=counting_number(labels.get(own_label, labels.get(GROUP_RANK, ""))))
