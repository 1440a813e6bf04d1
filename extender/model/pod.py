"""The little that is kept about every pod."""

import sys
from functools import lru_cache

import msgspec

from extender.model.group import GroupKey, admitted_by_kueue, group_key
from extender.model.kube import Pod
from extender.model.quota import QuotaScope, scope_of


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

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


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
    )


@lru_cache(maxsize=4096)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in labels}


def claims_volumes(pod: Pod) -> bool:
    """Whether kube-scheduler may wait for a volume to be provisioned before it asks for the bind."""
    return any(each.persistent_volume_claim or each.ephemeral for each in pod.spec.volumes)


def has_soft_preferences(pod: Pod) -> bool:
    """Whether kube-scheduler's own scores could prefer a node that is not among our best."""
    affinity = pod.spec.affinity
    rules = (affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ()
    return any(rule is not None and rule.preferred for rule in rules) or any(
        constraint.when_unsatisfiable == "ScheduleAnyway"
        for constraint in pod.spec.topology_spread_constraints
    )
