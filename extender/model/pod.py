"""The little that is kept about every pod."""

import enum
import sys

import msgspec

from extender.model.group import GroupKey
from extender.model.kube import Pod
from extender.model.quota import QuotaScope
from extender.model.rules import PodRules
from extender.model.time_limit import TimeLimit


class PodFacts(msgspec.Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    priority: int = 0
    # Shared between pods, so never changed.
    labels: dict[str, str] = {}
    scope: QuotaScope = QuotaScope()
    group: GroupKey | None = None
    kueue: bool = False
    terminating: bool = False
    rules: PodRules | None = None
    # The UID of its owner, such as a Job. A pod with none is not replaced once it is evicted.
    owner: str = ""
    # Read only for an unbound pod.
    time_limit: TimeLimit | None = None
    daemon: bool = False

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def has_soft_preferences(pod: Pod) -> bool:
    """Whether kube-scheduler's own scores could prefer a node that is not among our best."""
    affinity = pod.spec.affinity
    rules = (affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ()
    return any(rule is not None and rule.preferred for rule in rules) or any(
        constraint.when_unsatisfiable == "ScheduleAnyway"
        for constraint in pod.spec.topology_spread_constraints
    )


def claims_volumes(pod: Pod) -> bool:
    """Whether kube-scheduler may wait for a volume to be provisioned before it asks for the bind."""
    return any(each.persistent_volume_claim or each.ephemeral for each in pod.spec.volumes)


def has_hidden_needs(pod: Pod) -> bool:
    """Whether kube-scheduler may refuse a node for a volume or a device claim that we do not judge."""
    return claims_volumes(pod) or has_hidden_claims(pod)


def has_hidden_claims(pod: Pod) -> bool:
    return bool(pod.spec.resource_claims) and not (pod.spec.claimed and pod.spec.claimed.is_complete)


def why_unschedulable(pod: Pod) -> str | None:
    """kube-scheduler's message, if it has refused the pod."""
    return next((each.message for each in pod.status.conditions if each.reason == "Unschedulable"), None)


def controller_of(pod: Pod) -> str | None:
    """The UID of what would make another pod in its stead, on any node."""
    owners = (each for each in pod.metadata.owner_references if each.kind not in ("DaemonSet", "Node"))
    return next((sys.intern(each.uid) for each in owners if each.controller), None)


class Health(enum.Enum):
    PENDING = enum.auto()
    UNREADY = enum.auto()
    READY = enum.auto()


def health_of(pod: Pod) -> Health:
    """A hand-written pod has no conditions, and is taken to be ready."""
    status = pod.status
    if status.conditions and status.phase == "Pending":
        return Health.PENDING
    is_unready = any(each.type == "Ready" and each.status != "True" for each in status.conditions)
    return Health.UNREADY if is_unready else Health.READY


def awaits_admission(pod: Pod) -> bool:
    """Whether the kubelet may still call the device plugin for this bound pod."""
    status = pod.status
    return status.phase == "Pending" and not (status.container_statuses or status.init_container_statuses)


def was_rejected(pod: Pod, count_resource: str) -> bool:
    """Whether the kubelet failed the pod because it could not get its cards."""
    return pod.finished and pod.status.reason in ("UnexpectedAdmissionError", f"OutOf{count_resource}")


def bound_pod(pod: Pod, node: str, annotations: dict[str, str]) -> Pod:
    """As a Binding with these annotations leaves it."""
    metadata = msgspec.structs.replace(pod.metadata, annotations=pod.metadata.annotations | annotations)
    return msgspec.structs.replace(
        pod, metadata=metadata, spec=msgspec.structs.replace(pod.spec, node_name=node)
    )


def is_schedulable(pod: Pod) -> bool:
    return not (
        pod.spec.node_name or pod.finished or pod.metadata.deletion_timestamp or pod.spec.scheduling_gates
    )
