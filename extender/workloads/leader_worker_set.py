"""LeaderWorkerSets, in which each leader and its workers are one group."""

from extender.model.group import GroupKey
from extender.model.kube import Pod
from extender.workloads.topology import read_count
from extender.workloads.workload import Workload

_PREFIX = "leaderworkerset.sigs.k8s.io/"
_NAME, _GROUP, _RANK, _SIZE = (_PREFIX + key for key in ("name", "group-index", "worker-index", "size"))


class LeaderWorkerSet(Workload):
    kind = "LeaderWorkerSet"
    has_leader = True

    def key(self, pod: Pod) -> GroupKey | None:
        labels = pod.metadata.labels
        if _NAME not in labels or _GROUP not in labels:
            return None
        return GroupKey(self.kind, pod.metadata.namespace, f"{labels[_NAME]}-{labels[_GROUP]}")

    def size(self, pod: Pod) -> int | None:
        return read_count(pod.metadata.annotations, _SIZE) if _SIZE in pod.metadata.annotations else None

    def rank(self, pod: Pod) -> str | None:
        return pod.metadata.labels.get(_RANK)

    def must_go_first(self, leader: Pod) -> bool:
        return _PREFIX + "exclusive-topology" in leader.metadata.annotations and self.rank(leader) == "0"
