"""JobSets, and so TrainJobs. Each restart's pods are one group, and each replicated Job is a role."""

import msgspec
from msgspec.structs import replace

from extender.model.group import Cell, GroupKey, Seat
from extender.model.kube import Metadata, Object, Pod, Resource
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.quantity import counting_number
from extender.workloads.job import COMPLETION_INDEX, JobSpec, completion_index
from extender.workloads.workload import Awaits, Controller, Count, Layout, Role, Template, Workload, follower

_PREFIX = "jobset.sigs.k8s.io/"
_NAME, _UID, _ATTEMPT, _ROLE, _JOB = (
    _PREFIX + key
    for key in ("jobset-name", "jobset-uid", "restart-attempt", "replicatedjob-name", "job-index")
)
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
# The nodes were labelled for each Job beforehand, so its pods need not follow a leader.
_BY_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class _JobSpec(JobSpec, frozen=True):
    template: Template = msgspec.field(default_factory=Template)


class _JobTemplate(Object, frozen=True):
    spec: _JobSpec
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class _Dependency(Object, frozen=True):
    name: str
    status: str


class _ReplicatedJob(Object, frozen=True):
    name: str
    template: _JobTemplate
    replicas: Count = 1
    depends_on: tuple[_Dependency, ...] = ()


class _StartupPolicy(Object, frozen=True):
    startup_policy_order: str = "AnyOrder"


class _Spec(Object, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...]
    startup_policy: _StartupPolicy = _StartupPolicy()


class _RoleStatus(Object, frozen=True):
    name: str
    # Counts Jobs.
    succeeded: Count = 0


class _Status(Object, frozen=True):
    replicated_jobs_status: tuple[_RoleStatus, ...] = ()


class JobSetObject(Controller, frozen=True):
    workload = "JobSet"

    spec: _Spec
    status: _Status = _Status()

    def layout(self) -> Layout:
        in_order = self.spec.startup_policy.startup_policy_order == "InOrder"
        done = {each.name: each.succeeded for each in self.status.replicated_jobs_status}
        roles: dict[str, Role] = {}
        rank = 0
        for each in self.spec.replicated_jobs:
            job, waits_for = each.template.spec, sorted(f"{on.name} {on.status}" for on in each.depends_on)
            roles[each.name] = Role(
                each.replicas * job.pods_at_once,
                stage=each.name if in_order else ",".join(waits_for),
                completions=each.replicas * job.pods_in_all,
                succeeded=done.get(each.name, 0) * job.pods_in_all,
                replica_size=job.pods_at_once,
                first_rank=rank,
                awaits=self._awaits(each, tuple(roles) if in_order else ()),
            )
            rank += roles[each.name].minimum
        return Layout(
            roles, templates=tuple(each.template.spec.template for each in self.spec.replicated_jobs)
        )

    def _awaits(self, role: _ReplicatedJob, earlier: tuple[str, ...]) -> Awaits | None:
        if not (ready := earlier or tuple(on.name for on in role.depends_on if on.status == "Ready")):
            return None
        template, given = (
            role.template.spec.template,
            self.metadata.annotations | role.template.metadata.annotations,
        )
        inherited = {key: given[key] for key in (_EXCLUSIVE, _BY_SELECTOR) if key in given}
        metadata = replace(template.metadata, annotations=template.metadata.annotations | inherited)
        complete = tuple(on.name for on in role.depends_on if on.status != "Ready")
        return Awaits(Template(metadata, template.spec), ready, complete)


class JobSet(Workload):
    kind = JobSetObject.workload
    controller = JobSetObject
    resources = (Resource("apis/jobset.x-k8s.io/v1alpha2", "jobsets", kind),)
    marks = (_NAME,)
    domain_per_role = True
    parents = ("TrainJob",)
    has_stages = True

    def key(self, pod: Pod) -> GroupKey | None:
        meta, labels = pod.metadata, pod.metadata.labels
        if _NAME not in labels or _ROLE not in labels:
            return None
        return GroupKey(
            self.kind, meta.namespace, labels[_NAME], labels.get(_UID, ""), labels.get(_ATTEMPT, "")
        )

    def seat(self, pod: Pod) -> Seat:
        labels = pod.metadata.labels
        return Seat(labels[_ROLE], counting_number(labels.get(_JOB, "")), completion_index(pod))

    def cells(self, pod: Pod) -> tuple[Cell, ...]:
        labels, annotations = pod.metadata.labels, pod.metadata.annotations
        if _EXCLUSIVE not in annotations or _BY_SELECTOR in annotations:
            return ()
        return (Cell(annotations[_EXCLUSIVE], f"{labels[_ROLE]}-{labels.get(_JOB, '')}"),)

    def is_leader(self, pod: Pod) -> bool:
        """JobSet's webhook refuses the Job's other pods until this one is bound."""
        return bool(self.cells(pod)) and completion_index(pod) == 0

    def must_go_first(self, leader: Pod, layout: Layout | None) -> bool:
        return True

    def followers(self, leader: Pod, layout: Layout | None) -> list[Pod]:
        meta = leader.metadata
        role = layout.roles.get(meta.labels[_ROLE]) if layout else None
        job = f"{meta.labels[_NAME]}-{meta.labels[_ROLE]}-{meta.labels.get(_JOB, '')}"
        return [
            follower(leader, Template(meta, leader.spec), f"{job}-{index}", {COMPLETION_INDEX: str(index)})
            for index in range(1, role.replica_size if role and role.minimum <= MAX_GROUP_SIZE else 0)
        ]

    def awaited(self, member: Pod, name: str, role: Role) -> list[Pod]:
        assert role.awaits is not None
        labels = member.metadata.labels
        shared = {key: labels[key] for key in (_NAME, _UID, _ATTEMPT) if key in labels} | {_ROLE: name}
        return [
            follower(
                member,
                role.awaits.template,
                f"{labels[_NAME]}-{name}-{job}-{index}",
                shared | {_JOB: str(job), COMPLETION_INDEX: str(index)},
            )
            for job, index in (divmod(number, role.replica_size) for number in range(role.minimum))
        ]
