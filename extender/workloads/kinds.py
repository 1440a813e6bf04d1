"""The table of the kinds of workload, and pods as they read them."""

import sys
from functools import lru_cache

from extender.model.errors import InputError, quoted
from extender.model.group import GroupKey, Membership, Seat
from extender.model.guards import is_daemon
from extender.model.kube import Pod
from extender.model.pod import PodFacts
from extender.model.quota import scope_of
from extender.model.rules import read_rules
from extender.model.settings import Settings
from extender.workloads.coscheduling import CoschedulingPodGroup
from extender.workloads.job import Job
from extender.workloads.job_set import JobSet
from extender.workloads.kubeflow import KubeflowJob
from extender.workloads.kubernetes_pod_group import KubernetesPodGroup
from extender.workloads.leader_worker_set import LeaderWorkerSet
from extender.workloads.mpi_job import MpiJob
from extender.workloads.pod_group import PodGroup
from extender.workloads.ray import RayCluster
from extender.workloads.topology import POD_SET_GROUP, admitted_by_kueue, read_topology
from extender.workloads.volcano import VolcanoPodGroup
from extender.workloads.workload import Workload

# A pod belongs to the first kind that gives it a key. A PodGroup that an operator adds to its own kind
# comes after that kind, as its minimum may count pods that cannot exist yet.
# After a change here, `make chart-kinds` brings the chart up to date.
_KINDS: tuple[Workload, ...] = (
    LeaderWorkerSet(),
    PodGroup(),
    JobSet(),
    *map(KubeflowJob, ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")),
    MpiJob(),
    RayCluster(),
    CoschedulingPodGroup(),
    VolcanoPodGroup(),
    KubernetesPodGroup(),
    Job(),
)
WORKLOADS = {each.kind: each for each in _KINDS}
_CUSTOM_KINDS = {
    (resource.api, resource.kind): f"{resource.kind}.{resource.api.split('/')[1]}"
    for each in _KINDS
    for resource in each.resources
    if not each.built_in
}
# By `stored_kind`.
CONTROLLERS = {
    _CUSTOM_KINDS.get((resource.api, resource.kind), resource.kind): each.controller
    for each in _KINDS
    for resource in each.resources
    if each.controller
}


def enabled_workloads(settings: Settings) -> list[Workload]:
    """Raises `InputError` if the settings name a kind that does not exist."""
    for kind in settings.ignored_workloads:
        if kind not in WORKLOADS:
            raise InputError(f"ignoredWorkloads has {quoted(kind)}; choose from {', '.join(WORKLOADS)}")
    return [each for each in _KINDS if each.kind not in settings.ignored_workloads]


def stored_kind(api_version: str, kind: str) -> str:
    """A custom kind with its API group, as kubectl writes it, if we read that version."""
    return _CUSTOM_KINDS.get((f"apis/{api_version}", kind), kind)


def group_key(pod: Pod) -> GroupKey | None:
    for workload in _KINDS:
        if (key := workload.key(pod)) is not None:
            return key
    return None


def read_seat(pod: Pod, kind: str) -> Seat:
    """Any kind's index counts: a Job's pods may name a plain group, or a PodGroup."""
    seat = WORKLOADS[kind].seat(pod)
    if seat.index is not None or WORKLOADS[kind].domain_per_role:
        return seat
    indexes = (each.seat(pod).index for each in _KINDS if not each.domain_per_role)
    return Seat(seat.role, index=next((index for index in indexes if index is not None), None))


def read_membership(pod: Pod, kind: str, levels: tuple[str, ...]) -> Membership:
    """Raises `InputError` with the cause."""
    workload, seat, (topology, slices) = WORKLOADS[kind], read_seat(pod, kind), read_topology(pod, levels)
    section = ""
    if workload.domain_per_role and (topology or slices):
        section = pod.metadata.annotations.get(POD_SET_GROUP) or seat.role
    is_leader, cells = workload.is_leader(pod), workload.cells(pod)
    return Membership(workload.size(pod), seat.index, topology, slices, is_leader, section, cells)


def read_pod(pod: Pod) -> PodFacts:
    meta = pod.metadata
    return PodFacts(
        uid=pod.uid,
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        priority=pod.spec.priority,
        labels=_shared_labels(tuple(meta.labels.items())),
        scope=scope_of(pod),
        group=group_key(pod),
        kueue=admitted_by_kueue(pod),
        terminating=meta.deletion_timestamp is not None,
        rules=read_rules(pod),
        owner=sys.intern(meta.owner_references[0].uid) if meta.owner_references else "",
        daemon=bool(meta.owner_references) and is_daemon(pod),
    )


@lru_cache(maxsize=4096)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in labels}
