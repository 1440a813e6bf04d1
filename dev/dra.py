"""Builders for Dynamic Resource Allocation, with slices as each driver's source publishes them."""

from collections.abc import Sequence
from typing import Any

from dev.api import Api, ApiError
from dev.objects import Json, container, manifest, node, pod

API_VERSION = "resource.k8s.io/v1"
NVIDIA, HAMI, AMD, INTEL = "gpu.nvidia.com", "hami-core-gpu.project-hami.io", "gpu.amd.com", "gpu.intel.com"
MIG = "mig.nvidia.com"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
# kube-controller-manager's name for it.
CONTROLLER = "resourceclaim-controller"
# On by default from Kubernetes 1.36.
GATES = "--feature-gates=" + ",".join(
    f"DRA{each}=true"
    for each in ("ConsumableCapacity", "PartitionableDevices", "DeviceTaints", "ExtendedResource")
)
# With that gate, kube-scheduler 1.34 waits for the API of taint rules.
APISERVER_FLAGS = (GATES, "--runtime-config=resource.k8s.io/v1alpha3=true")
CARD_MEMORY = 16384
_LABEL = "example.com/dra"
_SELECTORS = {
    NVIDIA: f"device.driver == '{NVIDIA}' && device.attributes['{NVIDIA}'].type == 'gpu'",
    MIG: f"device.driver == '{NVIDIA}' && device.attributes['{NVIDIA}'].type == 'mig'",
    HAMI: f"device.driver == '{HAMI}' && device.attributes['{HAMI}'].type == 'hami-gpu'",
}
# An A30's: the name, the memory slices that it takes, and its MiB and multiprocessors.
_PROFILES = (("1g.6gb", 1, 5952, 14), ("2g.12gb", 2, 12032, 28))


async def is_served(api: Api) -> bool:
    try:
        return bool(await api.request("GET", f"/apis/{API_VERSION}"))
    except ApiError:
        return False


def dra_node(name: str, **fields: Any) -> Json:
    return node(name, labels={_LABEL: "true"}, **fields)


def is_dra(described: Json) -> bool:
    return _LABEL in described["metadata"].get("labels", {})


def device_class(name: str, **spec: Any) -> Json:
    """As its driver's chart installs it."""
    expression = _SELECTORS.get(name, f"device.driver == '{name}'")
    return manifest(API_VERSION, "DeviceClass", name, spec={"selectors": _cel([expression]), **spec})


def resource_slice(
    node_name: str, driver: str, devices: Sequence[Json], *, part: str = "", **spec: Any
) -> Json:
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1} | spec.pop("pool", {})
    body = {"driver": driver, "nodeName": node_name, "pool": pool, "devices": list(devices), **spec}
    return manifest(API_VERSION, "ResourceSlice", f"{node_name}-{driver}{part}", spec=body)


def nvidia_slice(node_name: str, cards: int, memory: int = CARD_MEMORY, **fields: Any) -> Json:
    return resource_slice(
        node_name, NVIDIA, [nvidia_gpu(node_name, at, memory, **fields) for at in range(cards)]
    )


def hami_slice(node_name: str, cards: int, memory: int = CARD_MEMORY, *, idle: int = 0) -> Json:
    """The first `idle` cards are tainted. Kubernetes 1.34 gives out no share for which those lack room."""
    devices = [hami_gpu(node_name, at, memory) for at in range(idle + cards)]
    tainted = [
        each | {"taints": [{"key": "example.com/idle", "effect": "NoSchedule"}]} for each in devices[:idle]
    ]
    return resource_slice(node_name, HAMI, tainted + devices[idle:])


def nvidia_gpu(
    node_name: str, at: int, memory: int = CARD_MEMORY, *, model: str = "NVIDIA L4", shares: int | None = None
) -> Json:
    """With `shares`, as under the driver's option --consumable-shares."""
    about = {"type": "gpu", "uuid": f"GPU-{node_name}-{at}", "resource.kubernetes.io/pciBusID": _address(at)}
    device = _device(f"gpu-{at}", about | _of_nvidia(at, model), {"memory": f"{memory}Mi"})
    if shares is not None:
        device["allowMultipleAllocations"] = True
        device["capacity"]["memory"] |= _policy("0", "0", f"{memory}Mi", "1Mi")
        device["capacity"]["shares"] = {"value": str(shares)} | _policy("1", "1", str(shares), "1")
    return device


def hami_gpu(node_name: str, at: int, memory: int = CARD_MEMORY, *, model: str = "NVIDIA L4") -> Json:
    about = {"type": "hami-gpu", "uuid": f"GPU-{node_name}-{at}", "minor": at, "pcieBusID": _address(at)}
    device = _device(f"hami-gpu-{at}", about | _of_nvidia(at, model), {"memory": f"{memory}Mi", "cores": 100})
    device["capacity"]["memory"] |= _policy(f"{memory}Mi", "1Mi", f"{memory}Mi", "1Mi")
    device["capacity"]["cores"] |= _policy("100", "0", "100", "1")
    return device | {"allowMultipleAllocations": True}


def dynamic_mig(node_name: str, at: int) -> tuple[Json, list[Json]]:
    """An A30's set of counters, and its devices: the card, and every instance that could be made."""
    name = f"gpu-{at}-counter-set"

    def counters(first: int, size: int, memory: int, processors: int) -> Json:
        slices = {f"memory-slice-{each}": 1 for each in range(first, first + size)}
        return _values({"memory": f"{memory}Mi", "multiprocessors": processors, **slices})

    whole = counters(0, 4, 24192, 56)
    card = nvidia_gpu(node_name, at, 24192, model="NVIDIA A30")
    devices = [card | {"consumesCounters": [{"counterSet": name, "counters": whole}]}]
    for profile, size, memory, processors in _PROFILES:
        about = {"type": "mig", "parentUUID": f"GPU-{node_name}-{at}", "profile": profile}
        for first in range(0, 4, size):
            device = _device(
                f"gpu-{at}-mig-{profile.replace('.', '')}-{first}",
                about | _of_nvidia(at, "NVIDIA A30"),
                {"memory": f"{memory}Mi", "multiprocessors": processors},
            )
            drawn = {"counterSet": name, "counters": counters(first, size, memory, processors)}
            devices.append(device | {"consumesCounters": [drawn]})
    return {"name": name, "counters": whole}, devices


def mig_slice(node_name: str, cards: int) -> Json:
    """In the form of Kubernetes 1.34, where counters and devices share a slice."""
    parts = [dynamic_mig(node_name, at) for at in range(cards)]
    devices = [device for _, devices in parts for device in devices]
    return resource_slice(node_name, NVIDIA, devices, sharedCounters=[counters for counters, _ in parts])


def amd_gpu(node_name: str, at: int, *, partitions: int = 1) -> list[Json]:
    """An MI300X, whole or in fixed partitions."""
    about: Json = {"type": "amdgpu", "pciAddr": _address(at), "deviceID": f"{node_name}{at}"}
    if partitions > 1:
        about = {
            "type": "amdgpu-partition",
            "parentPciAddr": _address(at),
            "parentDeviceID": f"{node_name}{at}",
        }
    about |= {"family": "AI", "productName": "AMD_Instinct_MI300X_OAM", PCIE_ROOT: _root(at)}
    sizes = {"memory": f"{196608 // partitions}Mi", "computeUnits": 304 // partitions}
    return [
        _device(f"gpu-{card}-{128 + card}", about | {"cardIndex": card, "renderIndex": 128 + card}, sizes)
        for card in range(8 * at, 8 * at + partitions)
    ]


def intel_gpu(at: int, *, healthy: bool = True) -> Json:
    about = {"model": "Flex 170", "family": "Data Center Flex", "driver": "i915", "sriov": True}
    about |= {
        "pciAddress": _address(at),
        "health": "Healthy" if healthy else "Unhealthy",
        PCIE_ROOT: _root(at),
    }
    device = _device(f"0000-{at:02}-00-0-0x56c0", about, {"memory": "14248Mi", "millicores": "1k"})
    return device if healthy else device | {"taints": [{"key": "HealthIssues-Memory", "effect": "NoExecute"}]}


def request(
    of_class: str = NVIDIA, *selectors: str, name: str = "gpu", count: int | None = 1, **fields: Any
) -> Json:
    """No `count` asks for all. `memory` in MiB, and `cores`, are capacities; other keywords are fields."""
    memory, cores = fields.pop("memory", None), fields.pop("cores", None)
    asked = ({} if memory is None else {"memory": f"{memory}Mi"}) | (
        {} if cores is None else {"cores": str(cores)}
    )
    exactly: Json = {"deviceClassName": of_class, "selectors": _cel(selectors), **fields}
    exactly |= {"allocationMode": "All"} if count is None else {"count": count}
    return {"name": name, "exactly": exactly | ({"capacity": {"requests": asked}} if asked else {})}


def first_available(*requests: Json, name: str = "gpu") -> Json:
    return {
        "name": name,
        "firstAvailable": [each["exactly"] | {"name": f"o{at}"} for at, each in enumerate(requests)],
    }


def claim(name: str, *requests: Json, namespace: str = "default", constraints: Sequence[Json] = ()) -> Json:
    devices = {"requests": list(requests), "constraints": list(constraints)}
    return manifest(API_VERSION, "ResourceClaim", name, namespace, spec={"devices": devices})


def template(name: str, *requests: Json, **fields: Any) -> Json:
    made = claim(name, *requests, **fields)
    return made | {"kind": "ResourceClaimTemplate", "spec": {"spec": made["spec"]}}


def allocated(unallocated: Json, published: Json, *indexes: int, memory: int = 0, cores: int = 0) -> Json:
    """The claim with those devices of the slice; with `memory`, shares of them."""
    spec, share = published["spec"], {"consumedCapacity": {"memory": f"{memory}Mi", "cores": str(cores)}}
    results = [
        {"request": "gpu", "driver": spec["driver"], "pool": spec["pool"]["name"]}
        | {"device": spec["devices"][at]["name"], **(share if memory else {})}
        for at in indexes
    ]
    return unallocated | {"status": {"allocation": {"devices": {"results": results}}}}


def by_name(name: str) -> Json:
    return {"name": name, "resourceClaimName": name}


def by_template(name: str) -> Json:
    return {"name": name, "resourceClaimTemplateName": name}


def claiming(name: str, *sources: Json | str, cpu: int | str | None = None, **fields: Any) -> Json:
    """A pod. A source that is just a name is a template's."""
    claims = [by_template(each) if isinstance(each, str) else each for each in sources]
    main = container(cpu=cpu)
    main["resources"]["claims"] = [{"name": each["name"]} for each in claims]
    return pod(name, main, resourceClaims=claims, **fields)


def _of_nvidia(at: int, model: str) -> Json:
    versions = {"cudaComputeCapability": {"version": "8.9.0"}, "driverVersion": {"version": "580.65.6"}}
    return {
        "productName": model,
        "brand": "Nvidia",
        "architecture": "Ada Lovelace",
        PCIE_ROOT: _root(at),
    } | versions


def _address(at: int) -> str:
    return f"0000:{at + 1:02x}:00.0"


def _root(at: int) -> str:
    return f"pci0000:{at // 2:02x}"


def _device(name: str, attributes: Json, capacity: Json) -> Json:
    kinds = {str: "string", int: "int", bool: "bool"}
    typed = {
        key: {kinds[type(value)]: value} if type(value) in kinds else value
        for key, value in attributes.items()
    }
    return {"name": name, "attributes": typed, "capacity": _values(capacity)}


def _values(amounts: Json) -> Json:
    return {name: {"value": str(value)} for name, value in amounts.items()}


def _policy(default: str, least: str, most: str, step: str) -> Json:
    return {"requestPolicy": {"default": default, "validRange": {"min": least, "max": most, "step": step}}}


def _cel(expressions: Sequence[str]) -> list[Json]:
    return [{"cel": {"expression": each}} for each in expressions]
