"""When a pod must have ended."""

import math

import msgspec

from extender.model.kube import Pod
from extender.model.quantity import counting_number

_KUEUE_LIMIT = "kueue.x-k8s.io/max-exec-time-seconds"


class TimeLimit(msgspec.Struct, frozen=True, gc=False):
    """Both bounds include the pod's grace period. At least one is set."""

    # From the pod's own start.
    seconds: float | None = None
    # Unix seconds. A Job's clock runs while its pods wait.
    until: float | None = None

    def end(self, start: float) -> float:
        own = math.inf if self.seconds is None else start + self.seconds
        return own if self.until is None else min(own, self.until)


def allowed_seconds(active_deadline: int | None, labels: dict[str, str], has_kueue: bool) -> int | None:
    """The shorter of `activeDeadlineSeconds` and Kueue's label, which only Kueue enforces."""
    kueue = counting_number(labels[_KUEUE_LIMIT]) if has_kueue and _KUEUE_LIMIT in labels else None
    return min(filter(None, (active_deadline, kueue)), default=None)


def read_time_limit(pod: Pod, job_ends: float | None, has_kueue: bool) -> TimeLimit | None:
    seconds = allowed_seconds(pod.spec.active_deadline_seconds, pod.metadata.labels, has_kueue)
    if seconds is None and job_ends is None:
        return None
    grace = pod.spec.termination_grace_period_seconds
    return TimeLimit(*(None if bound is None else bound + grace for bound in (seconds, job_ends)))
