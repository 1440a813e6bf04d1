"""The parts of DRA's objects that are read."""

from msgspec import field

from extender.model.dra import Attribute
from extender.model.kube import Named, Object, Quantity, Resource, Taint, Toleration

GROUP = "resource.k8s.io"


class _Expression(Object, frozen=True):
    expression: str = ""


class Selector(Object, frozen=True):
    cel: _Expression = _Expression()


class _Range(Object, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 1


class _Policy(Object, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: _Range = _Range()


class Amount(Object, frozen=True):
    value: Quantity
    request_policy: _Policy = _Policy()


class _CounterSet(Object, frozen=True):
    name: str
    counters: dict[str, Amount] = field(default_factory=dict)


class _Consumption(Object, frozen=True):
    counter_set: str
    counters: dict[str, Amount] = field(default_factory=dict)


class ListedDevice(Object, frozen=True):
    name: str
    attributes: dict[str, Attribute] = field(default_factory=dict)
    capacity: dict[str, Amount] = field(default_factory=dict)
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[_Consumption, ...] = ()
    taints: tuple[Taint, ...] = ()


class Pool(Object, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(Object, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[ListedDevice, ...] = ()
    shared_counters: tuple[_CounterSet, ...] = ()


class ResourceSlice(Named, frozen=True):
    spec: _SliceSpec = _SliceSpec()


class _ClassSpec(Object, frozen=True):
    selectors: tuple[Selector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Named, frozen=True):
    spec: _ClassSpec = _ClassSpec()


class RuleSelector(Object, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    # Only in the alpha API, up to Kubernetes 1.34.
    device_class_name: str | None = None
    selectors: tuple[Selector, ...] = ()


class RuleSpec(Object, frozen=True):
    device_selector: RuleSelector | None = None
    taint: Taint = field(default_factory=Taint)


class DeviceTaintRule(Named, frozen=True):
    spec: RuleSpec = field(default_factory=RuleSpec)


class _Capacities(Object, frozen=True):
    requests: dict[str, Quantity] = field(default_factory=dict)


class Alternative(Object, frozen=True):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: _Capacities = field(default_factory=_Capacities)


class DeviceRequest(Object, frozen=True):
    name: str = ""
    exactly: Alternative | None = None
    first_available: tuple[Alternative, ...] = ()


class _Constraint(Object, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class Requests(Object, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[_Constraint, ...] = ()


class _ClaimSpec(Object, frozen=True):
    devices: Requests = Requests()


class AllocatedDevice(Object, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str | None = field(default=None, name="shareID")
    consumed_capacity: dict[str, Quantity] = field(default_factory=dict)


class _Results(Object, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class _Allocation(Object, frozen=True):
    devices: _Results = _Results()


class _Consumer(Object, frozen=True):
    resource: str = "pods"


class _ClaimStatus(Object, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()


class ResourceClaim(Named, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()


class _TemplateSpec(Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class ResourceClaimTemplate(Named, frozen=True):
    spec: _TemplateSpec = _TemplateSpec()


def _served(kind: type[Named], plural: str, *versions: str) -> tuple[type[Named], tuple[Resource, ...]]:
    return kind, tuple(Resource(f"apis/{GROUP}/{each}", plural, kind.__name__) for each in versions)


# With the versions that are read, in the order in which they are best loaded.
KINDS = dict(
    (
        _served(DeviceTaintRule, "devicetaintrules", "v1", "v1beta2", "v1alpha3"),
        _served(ResourceSlice, "resourceslices", "v1"),
        _served(DeviceClass, "deviceclasses", "v1"),
        _served(ResourceClaimTemplate, "resourceclaimtemplates", "v1"),
        _served(ResourceClaim, "resourceclaims", "v1"),
    )
)
BY_NAME = {kind.__name__: kind for kind in KINDS}
# Without any one of these, claims cannot be told from each other.
NEEDED = frozenset(BY_NAME) - {DeviceTaintRule.__name__}
