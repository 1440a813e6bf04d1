"""Builders for Kubernetes objects, as the plain dicts that the API server takes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Json = dict[str, Any]
Quantity = int | str

SCHEDULER_NAME = "cardledger"

GPU = "nvidia.com/gpu"
GPU_MEMORY = "nvidia.com/gpumem"
GPU_PERCENT = "nvidia.com/gpumem-percentage"
GPU_CORES = "nvidia.com/gpucores"

REGISTER = "hami.io/node-nvidia-register"
LOCK = "hami.io/mutex.lock"
ASSIGNED_NODE = "hami.io/vgpu-node"
ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
RECORD = "cardledger.io/queue"
MOVABLE = {"cardledger.io/movable": "true"}

GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
GROUP_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY = "kueue.x-k8s.io/podset-unconstrained-topology"

BLOCK = "example.com/block"
RACK = "example.com/rack"
HOSTNAME = "kubernetes.io/hostname"


def card(
    memory: int,
    *,
    slots: int = 10,
    cores: int = 100,
    model: str = "NVIDIA L4",
    numa: int = 0,
    healthy: bool = True,
    mode: str = "hami-core",
) -> Json:
    """A card as the device plugin registers it; `node` gives it its id and index."""
    return {
        "count": slots,
        "devmem": memory,
        "devcore": cores,
        "type": model,
        "numa": numa,
        "mode": mode,
        "health": healthy,
    }


def card_id(node_name: str, index: int) -> str:
    return f"GPU-{node_name}-{index}"


def register_annotation(node_name: str, cards: Iterable[int | Json], *, legacy: bool = False) -> str:
    """The JSON form of plugins from 2.8 on, or with `legacy` the comma form of 2.5 to 2.7."""
    numbered = [
        {"id": card_id(node_name, index), "index": index, **_as_card(each)}
        for index, each in enumerate(cards)
    ]
    if not legacy:
        # The plugin omits zero values, so an unhealthy card has no `health` at all.
        return json.dumps([{key: value for key, value in each.items() if value} for each in numbered])
    fields = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")
    rows = ({**each, "health": str(each["health"]).lower()} for each in numbered)
    return "".join(",".join(str(row[field]) for field in fields) + ":" for row in rows)


def node(
    name: str,
    *cards: int | Json,
    cpu: Quantity = 64,
    memory: Quantity = "256Gi",
    pods: int = 110,
    block: str | None = None,
    rack: str | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    taints: Sequence[Json] = (),
    legacy_register: bool = False,
) -> Json:
    """A Ready node. Each card is a `card(...)`, or just its MiB."""
    resources = {"cpu": str(cpu), "memory": str(memory), "pods": str(pods)}
    registered = {}
    if cards:
        resources[GPU] = str(sum(each["count"] for each in map(_as_card, cards) if each["health"]))
        registered[REGISTER] = register_annotation(name, cards, legacy=legacy_register)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {HOSTNAME: name, **_given({BLOCK: block, RACK: rack}), **(labels or {})},
            "annotations": {**registered, **(annotations or {})},
        },
        "spec": {"taints": list(taints)} if taints else {},
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def container(
    name: str = "main",
    *,
    gpus: Quantity | None = None,
    gpumem: Quantity | None = None,
    percent: Quantity | None = None,
    cores: Quantity | None = None,
    cpu: Quantity | None = None,
    memory: Quantity | None = None,
    sidecar: bool = False,
    host_port: int | None = None,
) -> Json:
    """A container that names exactly the resources given, as both limits and requests."""
    asked = {GPU: gpus, GPU_MEMORY: gpumem, GPU_PERCENT: percent, GPU_CORES: cores}
    amounts = {key: str(value) for key, value in _given({**asked, "cpu": cpu, "memory": memory}).items()}
    built: Json = {"name": name, "image": "pause", "resources": {"limits": amounts, "requests": {**amounts}}}
    if sidecar:
        built["restartPolicy"] = "Always"
    if host_port:
        built["ports"] = [{"containerPort": host_port, "hostPort": host_port}]
    return built


def pod(
    name: str,
    *containers: Json,
    init: Sequence[Json] = (),
    namespace: str = "default",
    uid: str | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: Any,
) -> Json:
    """A pod for our scheduler. Further keywords go into its spec: `nodeName="n1"`."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            **_given({"uid": uid}),
            "labels": dict(labels or {}),
            "annotations": dict(annotations or {}),
        },
        "spec": {
            "schedulerName": SCHEDULER_NAME,
            "containers": list(containers) or [container()],
            **({"initContainers": list(init)} if init else {}),
            **spec,
        },
    }


def gpu_pod(
    name: str,
    gpumem: Quantity | None = None,
    *,
    gpus: Quantity = 1,
    percent: Quantity | None = None,
    cores: Quantity | None = None,
    cpu: Quantity | None = None,
    **pod_fields: Any,
) -> Json:
    """A pod of one GPU container. Further keywords are those of `pod`."""
    return pod(name, container(gpus=gpus, gpumem=gpumem, percent=percent, cores=cores, cpu=cpu), **pod_fields)


def already_bound(unbound: Json, node_name: str, *shares: tuple[int, int, int]) -> Json:
    """A one-container pod as an earlier scheduler left it. Each share is (card index, MiB, cores)."""
    devices = "".join(f"{card_id(node_name, index)},NVIDIA,{mib},{cores}:" for index, mib, cores in shares)
    record = {ASSIGNED_NODE: node_name, ALLOCATED: devices + ";", TO_ALLOCATE: ";", BIND_PHASE: "success"}
    bound = with_metadata(unbound, annotations=record if shares else {})
    return {**bound, "spec": {**bound["spec"], "nodeName": node_name}}


def in_group(
    members: Sequence[Json],
    name: str,
    *,
    size: int | str | None = None,
    required: str | None = None,
    preferred: str | None = None,
) -> list[Json]:
    """The pods as one Kueue plain pod group, ranked in the order given."""
    annotations = {
        GROUP_SIZE: str(len(members) if size is None else size),
        **_given({REQUIRED_TOPOLOGY: required, PREFERRED_TOPOLOGY: preferred}),
    }
    return [
        with_metadata(member, labels={GROUP_NAME: name, GROUP_INDEX: str(rank)}, annotations=annotations)
        for rank, member in enumerate(members)
    ]


def with_metadata(
    original: Json, *, labels: Mapping[str, str] | None = None, annotations: Mapping[str, str] | None = None
) -> Json:
    metadata = original["metadata"]
    merged = {
        "labels": {**metadata.get("labels", {}), **(labels or {})},
        "annotations": {**metadata.get("annotations", {}), **(annotations or {})},
    }
    return {**original, "metadata": {**metadata, **merged}}


def manifest(api_version: str, kind: str, name: str, namespace: str | None = None, **fields: Any) -> Json:
    """Any other object: `manifest("v1", "ResourceQuota", "team", "default", spec={...})`."""
    metadata = {"name": name, **_given({"namespace": namespace})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def guarantee(namespace: str, amount: Quantity) -> Json:
    quota = manifest("v1", "ResourceQuota", "gpu", namespace, spec={})
    return with_metadata(quota, annotations={"cardledger.io/guaranteed-gpumem": str(amount)})


def name_of(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def annotations_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def _as_card(described: int | Json) -> Json:
    return card(described) if isinstance(described, int) else described


def _given(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
