"""The table of the kinds of workload, and pods as they read them."""

import sys
from functools import lru_cache

from extender.model.group import GroupKey, Membership
from extender.model.kube import Pod
from extender.model.pod import PodFacts
from extender.model.quantity import counting_number
from extender.model.quota import scope_of
from extender.model.rules import read_rules
from extender.workloads.job import Job
from extender.workloads.leader_worker_set import LeaderWorkerSet
from extender.workloads.pod_group import PodGroup
from extender.workloads.topology import admitted_by_kueue, read_topology
from extender.workloads.workload import Workload

# A pod belongs to the first kind that gives it a key.
WORKLOADS: dict[str, Workload] = {each.kind: each for each in (PodGroup(), LeaderWorkerSet(), Job())}
CONTROLLERS = tuple(each.controller for each in WORKLOADS.values() if each.controller)


def group_key(pod: Pod) -> GroupKey | None:
    for workload in WORKLOADS.values():
        if (key := workload.key(pod)) is not None:
            return key
    return None


def read_membership(pod: Pod, kind: str, levels: tuple[str, ...]) -> Membership:
    """Raises `InputError` with the cause."""
    workload, (topology, slices) = WORKLOADS[kind], read_topology(pod, levels)
    # Any kind's rank counts: a Job's pods may name a plain group.
    ranks = (each.rank(pod) for each in WORKLOADS.values())
    rank = counting_number(next((each for each in ranks if each is not None), ""))
    return Membership(workload.size(pod), rank, topology, slices, is_leader=workload.has_leader and rank == 0)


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
    )


@lru_cache(maxsize=4096)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in labels}
