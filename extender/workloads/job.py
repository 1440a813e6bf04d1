"""Jobs whose pods ask for a topology. The pods that run at one time are the group."""

import msgspec

from extender.model.group import GroupKey, Seat
from extender.model.kube import Condition, Int32, Object, Pod, Resource, parse_time
from extender.model.quantity import counting_number
from extender.model.time_limit import allowed_seconds
from extender.workloads.topology import has_topology_annotation
from extender.workloads.workload import Controller, Layout, Role, Workload, owned_key

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# An evicted container ends by SIGTERM, or by SIGKILL if it outstays its grace period.
_EVICTED_EXIT_CODES = (143, 137)


def completion_index(pod: Pod) -> int | None:
    meta = pod.metadata
    return counting_number(meta.labels.get(COMPLETION_INDEX, meta.annotations.get(COMPLETION_INDEX, "")))


class _ExitCodes(Object, frozen=True):
    operator: str = "In"
    values: tuple[int, ...] = ()


class FailureRule(Object, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[Condition, ...] = ()
    on_exit_codes: _ExitCodes | None = None

    def matches_eviction(self, exit_code: int) -> bool:
        if codes := self.on_exit_codes:
            return (exit_code in codes.values) == (codes.operator == "In")
        return any(
            each.type == "DisruptionTarget" and each.status in ("", "True") for each in self.on_pod_conditions
        )


class FailurePolicy(Object, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class JobSpec(Object, frozen=True):
    parallelism: Int32 = 1
    completions: Int32 | None = None
    backoff_limit: Int32 = 6
    backoff_limit_per_index: Int32 | None = None
    pod_failure_policy: FailurePolicy = FailurePolicy()
    active_deadline_seconds: int | None = None

    @property
    def pods_in_all(self) -> int:
        return self.parallelism if self.completions is None else self.completions

    @property
    def pods_at_once(self) -> int:
        return min(self.parallelism, self.pods_in_all)


class JobStatus(Object, frozen=True):
    succeeded: Int32 = 0
    failed: Int32 = 0
    start_time: str | None = None
    # Such as "1,3-5".
    failed_indexes: str = ""


class JobObject(Controller, frozen=True):
    workload = "Job"

    spec: JobSpec = msgspec.field(default_factory=JobSpec)
    status: JobStatus = msgspec.field(default_factory=JobStatus)

    def retries_left(self) -> int | None:
        rules = self.spec.pod_failure_policy.rules
        actions = {
            next((rule.action for rule in rules if rule.matches_eviction(code)), "Count")
            for code in _EVICTED_EXIT_CODES
        }
        if actions - {"Ignore", "Count"}:
            return 0
        if actions == {"Ignore"}:
            return None
        if self.spec.backoff_limit_per_index is not None:
            return None if self.spec.backoff_limit_per_index else 0
        return max(0, self.spec.backoff_limit - self.status.failed)

    def ends(self, has_kueue: bool) -> float | None:
        seconds = allowed_seconds(self.spec.active_deadline_seconds, self.metadata.labels, has_kueue)
        started = parse_time(self.status.start_time)
        return None if seconds is None or started is None else started + seconds

    def layout(self) -> Layout:
        given_up = 0
        # Indexes that have used up their retries get no more pods.
        for span in filter(None, self.status.failed_indexes.split(",")):
            first, _, last = span.partition("-")
            given_up += (counting_number(last or first) or 0) - (counting_number(first) or 0) + 1
        role = Role(
            max(1, self.spec.pods_at_once),
            completions=self.spec.pods_in_all - given_up,
            succeeded=self.status.succeeded,
        )
        return Layout({"": role})


class Job(Workload):
    kind = JobObject.workload
    controller = JobObject
    resources = (Resource("apis/batch/v1", "jobs", "Job"),)
    built_in = True

    def key(self, pod: Pod) -> GroupKey | None:
        return owned_key(pod, self.kind) if has_topology_annotation(pod.metadata.annotations) else None

    def seat(self, pod: Pod) -> Seat:
        return Seat(index=completion_index(pod))
