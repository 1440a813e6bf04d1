"""PyTorchJob and its siblings from Kubeflow's training operator, which differ only in their names."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from extender.model.errors import InputError
from extender.model.group import GroupKey, Seat
from extender.model.kube import Object, Pod, Resource
from extender.model.quantity import counting_number
from extender.workloads.workload import Controller, Count, Layout, Role, Template, Workload, owned_key

PREFIX = "training.kubeflow.org/"
JOB_NAME = PREFIX + "job-name"
# In the order of their ranks. The first that a job has is the one that the others report to.
_LEADING_ROLES = ("master", "chief", "launcher")


class ReplicaSpec(Object, frozen=True):
    replicas: Count = 1
    template: Template = msgspec.field(default_factory=Template)


class _SchedulingPolicy(Object, frozen=True):
    min_available: Count | None = None


class RunPolicy(Object, frozen=True):
    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()


class _ElasticPolicy(Object, frozen=True):
    min_replicas: Count | None = None
    max_replicas: Count | None = None
    rdzv_host: str | None = None


def replicas_layout(specs: Mapping[str, ReplicaSpec], policy: RunPolicy, least: int = 0) -> Layout:
    """Below the whole job, any pods make up the minimum, as long as the leading one is among them.

    `least` is how many the program itself needs, if it says.
    """
    if not specs:
        raise InputError("it has no replica specs")
    sizes = {name.lower(): each.replicas for name, each in specs.items()}
    total = sum(sizes.values())
    minimum = min(max(policy.scheduling_policy.min_available or 0, least) or total, total)
    roles, rank = {}, 0
    for name in sorted(sizes, key=lambda name: (name not in _LEADING_ROLES, name)):
        needed = minimum == total or name in _LEADING_ROLES
        roles[name] = Role(sizes[name] if needed else 0, first_rank=rank)
        rank += sizes[name]
    return Layout(roles, minimum, tuple(each.template for each in specs.values() if each.replicas))


class _Spec(Object, frozen=True):
    pytorch_replica_specs: dict[str, ReplicaSpec] = msgspec.field(default_factory=dict)
    tf_replica_specs: dict[str, ReplicaSpec] = msgspec.field(default_factory=dict)
    xgb_replica_specs: dict[str, ReplicaSpec] = msgspec.field(default_factory=dict)
    paddle_replica_specs: dict[str, ReplicaSpec] = msgspec.field(default_factory=dict)
    jax_replica_specs: dict[str, ReplicaSpec] = msgspec.field(default_factory=dict)
    run_policy: RunPolicy = RunPolicy()
    elastic_policy: _ElasticPolicy | None = None


class KubeflowObject(Controller, frozen=True):
    spec: _Spec

    def layout(self) -> Layout:
        spec = self.spec
        specs = (
            spec.pytorch_replica_specs
            or spec.tf_replica_specs
            or spec.xgb_replica_specs
            or spec.paddle_replica_specs
            or spec.jax_replica_specs
        )
        # A PaddleJob has such a policy too, which its operator ignores.
        if (elastic := spec.elastic_policy) is None or not spec.pytorch_replica_specs:
            return replicas_layout(specs, spec.run_policy)
        layout = replicas_layout(specs, spec.run_policy, elastic.min_replicas or elastic.max_replicas or 0)
        worker = layout.roles.get("worker")
        if (
            elastic.rdzv_host
            or worker is None
            or not any(specs[name].replicas for name in specs if name.lower() == "worker")
        ):
            return layout
        worker = replace(worker, minimum=max(1, worker.minimum), hosts_rendezvous=True)
        return replace(layout, roles=layout.roles | {"worker": worker})


class KubeflowJob(Workload):
    marks = (JOB_NAME,)
    domain_per_role = True

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.controller = type(kind, (KubeflowObject,), {"workload": kind})
        self.resources = (Resource("apis/kubeflow.org/v1", f"{kind.lower()}s", kind),)

    def key(self, pod: Pod) -> GroupKey | None:
        return owned_key(pod, self.kind)

    def seat(self, pod: Pod) -> Seat:
        labels = pod.metadata.labels
        index = counting_number(labels.get(PREFIX + "replica-index", ""))
        return Seat(labels.get(PREFIX + "replica-type", "").lower(), index=index)
