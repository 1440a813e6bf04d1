"""The parts of Kubernetes objects that are read. Decoding skips every other field."""

from datetime import UTC, datetime
from typing import Annotated, TypeVar

import msgspec

from extender.model.dra import Claimed, Published
from extender.model.errors import InputError

T = TypeVar("T")
# The API server always sends strings; hand-written YAML has numbers too.
Quantity = str | int | float
# As in the API. A larger number would overflow the ledger's columns.
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]


class Object(msgspec.Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    """The base of everything in this module."""


class NestingError(InputError):
    pass


def decode(raw: bytes | bytearray | str | msgspec.Raw, kind: type[T]) -> T:
    """Decodes JSON, turning every way that it can fail into an `InputError`."""
    try:
        return msgspec.json.decode(raw, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(str(error)) from None
    except RecursionError:
        raise NestingError("JSON is nested too deeply") from None


def format_time(now: float) -> str:
    return datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str | None) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp() if text else None
    except (ValueError, OverflowError):
        return None


class Resource(msgspec.Struct, frozen=True):
    api: str
    plural: str
    kind: str
    # If set, only the objects that have this label are listed and watched.
    label: str = ""


class Owner(Object, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Identity(Object, frozen=True):
    name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""


class Metadata(Identity, frozen=True):
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class Named(Object, frozen=True):
    """Any object, read for its metadata alone."""

    metadata: Metadata


class Requirement(Object, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Object, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class Resources(Object, frozen=True):
    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}


class Port(Object, frozen=True):
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"
    container_port: int = 0


class Container(Object, frozen=True):
    name: str = ""
    resources: Resources = msgspec.field(default_factory=Resources)
    restart_policy: str | None = None
    ports: tuple[Port, ...] = ()


class AffinityTerm(Object, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedTerm(Object, frozen=True):
    pod_affinity_term: AffinityTerm | None = None


class NodeTerm(Object, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Object, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class _Preferring(Object, frozen=True):
    preferred: tuple[WeightedTerm, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class NodeAffinity(_Preferring, frozen=True):
    required: NodeSelector | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class PodAffinity(_Preferring, frozen=True):
    required: tuple[AffinityTerm, ...] = msgspec.field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Object, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Object, frozen=True):
    when_unsatisfiable: str = ""
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    max_skew: Int32 = 1
    min_domains: Int32 = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Toleration(Object, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Gate(Object, frozen=True):
    name: str = ""


class Present(Object, frozen=True):
    """A block of which only the presence matters."""


class Volume(Object, frozen=True):
    persistent_volume_claim: Present | None = None
    ephemeral: Present | None = None


class _Placement(Object, frozen=True):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"


class SchedulingGroup(Object, frozen=True):
    pod_group_name: str = ""


class PodClaim(Object, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(_Placement, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    priority: Int32 = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    host_network: bool = False
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[Gate, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    # Not in the API: see `model/dra.py`.
    claimed: Claimed | None = None


class Terminated(Object, frozen=True):
    exit_code: int = 0


class ContainerState(Object, frozen=True):
    terminated: Terminated | None = None


class ContainerStatus(Object, frozen=True):
    name: str = ""
    state: ContainerState | None = None
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}


class Condition(Object, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class _Phase(Object, frozen=True):
    phase: str = "Pending"


class PodStatus(_Phase, frozen=True):
    reason: str = ""
    nominated_node_name: str = ""
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim | None = None


class Pod(Named, frozen=True):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def uid(self) -> str:
        """The UID, or the name where a hand-written pod has none."""
        return self.metadata.uid or f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class UnreadablePod(Pod, frozen=True):
    """Only the name, the node and the phase of a pod whose other fields cannot be decoded."""

    cause: str = ""


class Identified(Object, frozen=True):
    """Any object, read for so little that it can hardly fail."""

    metadata: Identity


class _Outline(Identified, frozen=True):
    spec: _Placement = _Placement()
    status: _Phase = _Phase()


def decode_pod(raw: bytes | msgspec.Raw) -> Pod:
    """For a pod from the cluster, which takes its room whether or not we can read it."""
    try:
        return decode(raw, Pod)
    except InputError as error:
        return unreadable(decode(raw, _Outline), f"the pod cannot be read: {error}")


def unreadable(pod: Pod | _Outline, cause: str) -> UnreadablePod:
    outline = msgspec.convert(pod, _Outline, from_attributes=True)
    return msgspec.convert(msgspec.to_builtins(outline) | {"cause": cause}, UnreadablePod)


class Taint(Object, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Object, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Object, frozen=True):
    allocatable: dict[str, Quantity] = {}


class Node(Named, frozen=True):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)
    # Not in the API: see `model/dra.py`.
    published: Published | None = None


class Namespace(Named, frozen=True):
    """Read for its labels."""


class ScopeRequirement(Object, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Object, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Object, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector | None = None


class ResourceQuota(Named, frozen=True):
    spec: QuotaSpec = msgspec.field(default_factory=QuotaSpec)


class BudgetSpec(Object, frozen=True):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Object, frozen=True):
    disruptions_allowed: Int32 = 0
    current_healthy: Int32 = 0
    desired_healthy: Int32 = 0


class DisruptionBudget(Named, frozen=True):
    spec: BudgetSpec = msgspec.field(default_factory=BudgetSpec)
    status: BudgetStatus = msgspec.field(default_factory=BudgetStatus)
