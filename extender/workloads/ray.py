"""RayClusters, and so RayJobs and RayServices. The head and each worker group are the roles."""

import msgspec

from extender.model.group import GroupKey, Seat
from extender.model.kube import Object, Pod, Resource
from extender.model.quantity import counting_number
from extender.workloads.workload import Controller, Count, Layout, Role, Template, Workload, owned_key

# No worker group can have this name.
_HEAD = "(head)"


class _Head(Object, frozen=True):
    template: Template = msgspec.field(default_factory=Template)


class _WorkerGroup(Object, frozen=True):
    group_name: str
    template: Template = msgspec.field(default_factory=Template)
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False


class _Spec(Object, frozen=True):
    head_group_spec: _Head
    worker_group_specs: tuple[_WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False


class RayClusterObject(Controller, frozen=True):
    workload = "RayCluster"

    spec: _Spec

    def layout(self) -> Layout:
        spec, roles, rank = self.spec, {_HEAD: Role(1)}, 1
        for group in spec.worker_group_specs:
            hosts = max(1, group.num_of_hosts)
            replicas = min(max(group.replicas, group.min_replicas), group.max_replicas) * (not group.suspend)
            # The autoscaler lives in the head, and may take back any replica above the minimum.
            needed = min(replicas, group.min_replicas) if spec.enable_in_tree_autoscaling else replicas
            roles[group.group_name] = Role(
                needed * hosts, replica_size=hosts, whole_replicas=hosts > 1, first_rank=rank
            )
            rank += replicas * hosts
        templates = (spec.head_group_spec.template, *(each.template for each in spec.worker_group_specs))
        return Layout(roles, templates=templates)


class RayCluster(Workload):
    kind = RayClusterObject.workload
    controller = RayClusterObject
    resources = (Resource("apis/ray.io/v1", "rayclusters", kind),)
    marks = ("ray.io/cluster",)
    domain_per_role = True
    parents = ("RayJob", "RayService")

    def key(self, pod: Pod) -> GroupKey | None:
        """A RayJob's submitter, which comes only once the cluster is ready, has another owner."""
        return owned_key(pod, self.kind)

    def seat(self, pod: Pod) -> Seat:
        labels = pod.metadata.labels
        if labels.get("ray.io/node-type") == "head":
            return Seat(_HEAD, index=0)
        replica = counting_number(labels.get("ray.io/worker-group-replica-index", ""))
        host = counting_number(labels.get("ray.io/replica-host-index", "" if replica is None else "0"))
        return Seat(labels.get("ray.io/group", ""), replica, host)
