"""Builders for nodes in MIG mode and nodes under NVIDIA's stock plugin."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from dev.objects import GPU, Json, already_bound, card, card_id, node, with_metadata

MIG_ALLOCATIONS = "hami.io/vgpu-mig-allocations"
MODE = "nvidia.com/vgpu-mode"
# The tests' stockNodeSelector.
STOCK = {"example.com/plugin": "stock"}

# MiB, cores, size and starts, as an A100 of 40 GB reports them.
A100: dict[str, tuple[int, int, int, Iterable[int]]] = {
    "1g.5gb": (4864, 15, 1, range(7)),
    "2g.10gb": (9856, 29, 2, (0, 2, 4)),
    "3g.20gb": (19968, 43, 4, (0, 4)),
    "7g.40gb": (40192, 100, 8, (0,)),
}


def mig_card(*names: str, **fields: Any) -> Json:
    """An A100 as HAMi 2.10 registers it, with the named profiles or all of the chart's."""
    profiles = [
        {
            "name": name,
            "memoryMB": memory,
            "core": cores,
            "sliceCount": int(name[0]),
            "placements": [{"start": start, "size": size} for start in starts],
        }
        for name, (memory, cores, size, starts) in A100.items()
        if name in (names or A100)
    ]
    return card(40960, slots=7, model="NVIDIA A100-SXM4-40GB", mode="mig", **fields) | {
        "migProfiles": profiles
    }


def mig_node(name: str, *cards: Json, **fields: Any) -> Json:
    """Of one A100, unless given cards. The kubelet is still offered ten devices for each."""
    cards = cards or (mig_card(),)
    return _offering(node(name, *cards, **fields), {GPU: 10 * len(cards)})


def stock_node(
    name: str,
    count: int,
    memory: int = 81559,
    *,
    product: str = "NVIDIA-H100-80GB-HBM3",
    replicas: int = 1,
    resource: str = GPU,
    instances: Mapping[str, int] | None = None,
    **fields: Any,
) -> Json:
    """With GPU Feature Discovery's labels. `instances` are fixed ones, by A100 profile."""
    labels = {"gpu.product": product, "gpu.count": count, "gpu.memory": memory, "gpu.replicas": replicas}
    offered = {resource: count * replicas}
    for profile, number in (instances or {}).items():
        labels |= {f"mig-{profile}.count": number, f"mig-{profile}.memory": A100[profile][0]}
        offered[f"nvidia.com/mig-{profile}"] = number
    named = {f"nvidia.com/{key}": str(value) for key, value in labels.items()}
    return _offering(with_metadata(node(name, **fields), labels=named | STOCK), offered)


def with_instance(unbound: Json, node_name: str, profile: str, start: int, card_index: int = 0) -> Json:
    """A one-container pod as HAMi 2.10 left it."""
    memory, cores, size, _ = A100[profile]
    entry = {
        "containerIndex": 0,
        "deviceIndex": 0,
        "gpuUUID": card_id(node_name, card_index),
        "profile": profile,
        "placement": {"start": start, "size": size},
    }
    bound = already_bound(unbound, node_name, (card_index, memory, cores))
    return with_metadata(bound, annotations={MIG_ALLOCATIONS: json.dumps([entry])})


def is_stock(described: Json) -> bool:
    return bool(STOCK.items() <= described["metadata"].get("labels", {}).items())


def _offering(bare: Json, resources: Mapping[str, int]) -> Json:
    amounts = bare["status"]["allocatable"] | {name: str(count) for name, count in resources.items()}
    return bare | {"status": bare["status"] | {"capacity": amounts, "allocatable": dict(amounts)}}
