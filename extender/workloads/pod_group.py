"""Plain pods that name their group as they would for Kueue."""

from extender.model.group import GroupKey
from extender.model.kube import Pod
from extender.workloads.topology import read_count
from extender.workloads.workload import Workload

GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
GROUP_COUNT = "kueue.x-k8s.io/pod-group-total-count"
GROUP_RANK = "kueue.x-k8s.io/pod-group-pod-index"
GROUP_RANK_LABEL = "kueue.x-k8s.io/pod-group-pod-index-label"
UNSIZED_ADVICE = (
    "the pod asks for a group or a topology, but its group's size is unknown, so it is placed alone. To "
    f"place pods together, give each the label {GROUP_NAME} and the annotation {GROUP_COUNT}"
)


class PodGroup(Workload):
    kind = "group"
    size_name = GROUP_COUNT

    def key(self, pod: Pod) -> GroupKey | None:
        meta = pod.metadata
        name = meta.annotations.get(GROUP_NAME) or meta.labels.get(GROUP_NAME)
        return GroupKey(self.kind, meta.namespace, name) if name else None

    def size(self, pod: Pod) -> int | None:
        annotations = pod.metadata.annotations
        return read_count(annotations, GROUP_COUNT) if GROUP_COUNT in annotations else None

    def rank(self, pod: Pod) -> str | None:
        labels, own_label = pod.metadata.labels, pod.metadata.annotations.get(GROUP_RANK_LABEL)
        return labels[own_label] if own_label in labels else labels.get(GROUP_RANK)
