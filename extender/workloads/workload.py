"""What a kind of workload must tell about its groups."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Protocol

import msgspec
from msgspec.structs import replace

from extender.model.group import Cell, GroupKey, Seat
from extender.model.kube import Metadata, Named, Object, Pod, PodSpec, Resource
from extender.workloads.topology import has_topology_annotation

Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
FIRST_STAGE = ""


class Template(Object, frozen=True):
    """What a controller makes its pods from."""

    metadata: Metadata = msgspec.field(default_factory=Metadata)
    spec: PodSpec = msgspec.field(default_factory=PodSpec)


class Awaits(msgspec.Struct, frozen=True):
    """When a role's pods will be created, and from what."""

    template: Template
    # The roles that must run first, and those that must have ended.
    ready: tuple[str, ...]
    complete: tuple[str, ...] = ()


class Role(msgspec.Struct, frozen=True):
    """The pods of one template."""

    # How many of them must be in the group's first plan.
    minimum: int
    # Roles of one stage bind together. A later stage's pods are created only once the earlier ones run.
    stage: str = FIRST_STAGE
    # How many can succeed in all, if they are not replaced once they have; and how many are known to have.
    completions: int | None = None
    succeeded: int = 0
    replica_size: int = 1
    # Whether a replica beyond the minimum is of use only whole.
    whole_replicas: bool = False
    # The index that its first pod carries, and that pod's rank among the pods of all roles.
    first_index: int = 0
    first_rank: int = 0
    # Whether the pod with the first index must be among the minimum, since the others meet there.
    hosts_rendezvous: bool = False
    # For a role of a later stage that runs beside earlier ones, and so has its room held with theirs.
    awaits: Awaits | None = None


class Layout(msgspec.Struct, frozen=True):
    """What a workload's object knows, and its pods do not carry."""

    # In the order of their stages.
    roles: dict[str, Role] = {}
    # How many pods of the first stage bind together, whatever their roles, if the object says.
    minimum: int | None = None
    # All of the workload's templates, or none.
    templates: tuple[Template, ...] = ()
    # Where there are no templates: what the pods ask for in all, as if they were one.
    total: Template | None = None
    # Those that every member is in.
    cells: tuple[Cell, ...] = ()
    # Workers are created only once their leader runs.
    leaders_first: bool = False
    # Not even a pod beyond the minimum may be evicted alone.
    is_evicted_whole: bool = False
    # The workers' template as each revision has it, since a rollout may leave a replica on an older one.
    revisions: dict[str, Template] = {}

    @property
    def gives_size(self) -> bool:
        return bool(self.roles) or self.minimum is not None

    @property
    def asks_for_topology(self) -> bool:
        return any(has_topology_annotation(each.metadata.annotations) for each in self.templates)


class Controller(Named, frozen=True):
    """The object that stands for a workload."""

    # The `kind` of its `Workload`.
    workload: ClassVar[str]

    def layout(self) -> Layout | None:
        """None if its pods are no group. Raises `InputError` with the cause."""
        raise NotImplementedError

    def ends(self, has_kueue: bool) -> float | None:
        """The Unix seconds at which its pods are stopped, if it has a deadline."""
        return None

    def retries_left(self) -> int | None:
        """How many of its pods can be evicted before it fails. None if any number can."""
        return None


class Revision(Named, frozen=True):
    """An object that keeps one version of a workload's templates."""

    # The `kind` of its `Workload`.
    workload: ClassVar[str]
    resource: ClassVar[Resource]

    def read(self) -> tuple[str, str, Template] | None:
        """The workload's name, the revision as its pods name it, and the workers' template."""
        raise NotImplementedError


class Workload(Protocol):
    # As the `ignoredWorkloads` setting names it.
    kind: str
    size_name: str = "size"
    controller: type[Controller] | None = None
    revision: type[Revision] | None = None
    # The versions of its object that can be read, the preferred one first.
    resources: tuple[Resource, ...] = ()
    # A pod with no GPU is sent to the webhook if it has one of these labels or annotations, or spec fields.
    marks: tuple[str, ...] = ()
    spec_marks: tuple[str, ...] = ()
    # Whether every cluster serves its object.
    built_in: bool = False
    # Whether its pods carry the group's size, so that they need not wait for the object.
    sized_by_pods: bool = False
    # Whether the object is a group of pods that something else creates.
    stands_apart: bool = False
    # Whether each role's topology is its own, as in Kueue. Otherwise all members share one domain.
    domain_per_role: bool = False
    # The kinds of owner by which users know such a workload, such as the TrainJob above a JobSet.
    parents: tuple[str, ...] = ()
    # Whether a role of it can await others.
    has_stages: bool = False

    def key(self, pod: Pod) -> GroupKey | None:
        """None for a pod of another kind."""

    def object_name(self, pod: Pod) -> str | None:
        """The name of the pod's `controller`. None for a pod of another kind."""
        return key.name if (key := self.key(pod)) else None

    def seat(self, pod: Pod) -> Seat:
        return Seat()

    def size(self, pod: Pod) -> int | None:
        """None if the pod does not say. Raises `InputError` with the cause."""
        return None

    def cells(self, pod: Pod) -> tuple[Cell, ...]:
        return ()

    def is_leader(self, pod: Pod) -> bool:
        """Whether the other pods of its replica may not be created until it is scheduled."""
        return False

    def must_go_first(self, leader: Pod, layout: Layout | None) -> bool:
        """Whether they are certain not to be."""
        return False

    def followers(self, leader: Pod, layout: Layout | None) -> list[Pod]:
        """Those pods, as nearly as they can be told before they exist."""
        return []

    def awaited(self, member: Pod, name: str, role: Role) -> list[Pod]:
        """The pods of a role that awaits others, likewise. `member` is any pod of the group."""
        return []


def owned_key(pod: Pod, kind: str) -> GroupKey | None:
    """For a pod whose owner is the workload itself."""
    meta = pod.metadata
    for owner in meta.owner_references:
        if owner.kind == kind:
            return GroupKey(kind, meta.namespace, owner.name, owner.uid)
    return None


def follower(leader: Pod, template: Template, name: str, labels: Mapping[str, str]) -> Pod:
    """A pod that the leader's controller has yet to create. `labels` are added to the template's."""
    metadata = replace(
        leader.metadata,
        name=name,
        uid=f"{leader.uid}/{name}",
        labels={**template.metadata.labels, **labels},
        annotations=template.metadata.annotations,
    )
    return Pod(metadata, template.spec)
