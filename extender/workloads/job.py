"""Jobs whose pods ask for a topology. The pods that run at one time are the group."""

import msgspec

from extender.model.group import GroupKey
from extender.model.kube import Condition, Int32, Object, Pod, Resource
from extender.model.quantity import counting_number
from extender.workloads.topology import has_topology_annotation
from extender.workloads.workload import Controller, GroupSize, Workload

_RANK = "batch.kubernetes.io/job-completion-index"
# Their Jobs are parts of something larger, whose size is not on the pod.
_UNSIZED_LABELS = ("jobset.sigs.k8s.io/jobset-name", "scheduling.x-k8s.io/pod-group")


class FailureRule(Object, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[Condition, ...] = ()


class FailurePolicy(Object, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class JobSpec(Object, frozen=True):
    parallelism: Int32 = 1
    completions: Int32 | None = None
    backoff_limit: Int32 = 6
    backoff_limit_per_index: Int32 | None = None
    pod_failure_policy: FailurePolicy = FailurePolicy()


class JobStatus(Object, frozen=True):
    succeeded: Int32 = 0
    failed: Int32 = 0
    # Such as "1,3-5".
    failed_indexes: str = ""


class JobObject(Controller, frozen=True):
    resource = Resource("apis/batch/v1", "jobs", "Job")

    spec: JobSpec = msgspec.field(default_factory=JobSpec)
    status: JobStatus = msgspec.field(default_factory=JobStatus)

    def retries_left(self) -> int | None:
        for rule in self.spec.pod_failure_policy.rules:
            if any(each.type == "DisruptionTarget" for each in rule.on_pod_conditions):
                if rule.action == "Count":
                    break
                return None if rule.action == "Ignore" else 0
        if self.spec.backoff_limit_per_index is not None:
            return None if self.spec.backoff_limit_per_index else 0
        return max(0, self.spec.backoff_limit - self.status.failed)

    def groups(self) -> dict[GroupKey, GroupSize]:
        meta, spec, given_up = self.metadata, self.spec, 0
        # Indexes that have used up their retries get no more pods.
        for span in filter(None, self.status.failed_indexes.split(",")):
            first, _, last = span.partition("-")
            given_up += (counting_number(last or first) or 0) - (counting_number(first) or 0) + 1
        completions = spec.parallelism if spec.completions is None else spec.completions
        size = GroupSize(
            max(1, min(spec.parallelism, completions)), completions - given_up, self.status.succeeded
        )
        return {GroupKey(Job.kind, meta.namespace, meta.name, meta.uid): size}


class Job(Workload):
    kind = "Job"
    controller = JobObject

    def key(self, pod: Pod) -> GroupKey | None:
        meta = pod.metadata
        if has_topology_annotation(meta.annotations) and meta.labels.keys().isdisjoint(_UNSIZED_LABELS):
            for owner in meta.owner_references:
                if owner.kind == self.kind:
                    return GroupKey(self.kind, meta.namespace, owner.name, owner.uid)
        return None

    def rank(self, pod: Pod) -> str | None:
        return pod.metadata.labels.get(_RANK, pod.metadata.annotations.get(_RANK))
