"""MPIJobs: v2beta1 from the MPI operator, and v1 from Kubeflow's training operator."""

import msgspec
from msgspec.structs import replace

from extender.model.group import GroupKey, Seat
from extender.model.kube import Condition, Object, Pod, Resource
from extender.model.quantity import counting_number
from extender.workloads.kubeflow import JOB_NAME, PREFIX, ReplicaSpec, RunPolicy, replicas_layout
from extender.workloads.workload import Awaits, Controller, Layout, Role, Workload, follower, owned_key

_ROLE = PREFIX + "job-role"


class _Spec(Object, frozen=True):
    mpi_replica_specs: dict[str, ReplicaSpec] = msgspec.field(default_factory=dict)
    run_policy: RunPolicy = RunPolicy()
    launcher_creation_policy: str = "AtStartup"
    run_launcher_as_worker: bool = False


class _Status(Object, frozen=True):
    conditions: tuple[Condition, ...] = ()


class MpiJobObject(Controller, frozen=True):
    workload = "MPIJob"

    spec: _Spec
    status: _Status = _Status()

    def layout(self) -> Layout:
        spec = self.spec
        layout = replicas_layout(spec.mpi_replica_specs, spec.run_policy)
        if not layout.roles.keys() >= {"launcher", "worker"}:
            return layout
        launcher = layout.roles["launcher"]
        worker = replace(layout.roles["worker"], first_index=int(spec.run_launcher_as_worker))
        if spec.launcher_creation_policy != "WaitForWorkersReady":
            return replace(layout, roles={"launcher": launcher, "worker": worker})
        # The launcher is created once every worker is ready, so no smaller minimum could ever start.
        specs = {name.lower(): each for name, each in spec.mpi_replica_specs.items()}
        awaits = None if self._has_ended else Awaits(specs["launcher"].template, ("worker",))
        roles = {
            "worker": replace(worker, minimum=specs["worker"].replicas),
            "launcher": replace(launcher, stage="launcher", awaits=awaits),
        }
        return replace(layout, roles=roles, minimum=None)

    @property
    def _has_ended(self) -> bool:
        """Its workers may run on, but no launcher will come."""
        ends = (each for each in self.status.conditions if each.type in ("Succeeded", "Failed"))
        return any(each.status == "True" for each in ends)


class MpiJob(Workload):
    kind = MpiJobObject.workload
    controller = MpiJobObject
    resources = (
        Resource("apis/kubeflow.org/v2beta1", "mpijobs", kind),
        Resource("apis/kubeflow.org/v1", "mpijobs", kind),
    )
    marks = (JOB_NAME,)
    domain_per_role = True
    has_stages = True

    def key(self, pod: Pod) -> GroupKey | None:
        """By name alone: in v2beta1 the launcher belongs to a Job, and does not carry the MPIJob's UID."""
        labels = pod.metadata.labels
        if (key := owned_key(pod, self.kind)) is not None:
            return replace(key, owner_uid="")
        if labels.get(_ROLE) == "launcher" and JOB_NAME in labels and owned_key(pod, "Job"):
            return GroupKey(self.kind, pod.metadata.namespace, labels[JOB_NAME])
        return None

    def seat(self, pod: Pod) -> Seat:
        labels = pod.metadata.labels
        if "launcher" in (labels.get(_ROLE), labels.get(PREFIX + "replica-type")):
            return Seat("launcher", index=0)
        return Seat("worker", index=counting_number(labels.get(PREFIX + "replica-index", "")))

    def awaited(self, member: Pod, name: str, role: Role) -> list[Pod]:
        assert role.awaits is not None
        job = self.object_name(member) or ""
        return [follower(member, role.awaits.template, f"{job}-{name}", {JOB_NAME: job, _ROLE: name})]
