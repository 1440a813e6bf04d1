"""The node that a pool's `shape` describes, as its device plugin would register it."""

import msgspec

from extender.devices import hami
from extender.devices.reading import read_node
from extender.devices.sources import DEFAULT_SOURCE, source_serving
from extender.model import kube
from extender.model.node import NodeFacts
from extender.model.node_pools import NodePool, PoolShape
from extender.model.request import WHOLE_CARD_CORES
from extender.model.settings import NVIDIA_GPU, Settings

# The kubelet's default.
_POD_SLOTS = 110


def described_node(pool: NodePool, shape: PoolShape, settings: Settings) -> NodeFacts:
    """Its nodes are taken to share every topology level for which the shape gives no label."""
    name = f"pool {pool}"
    labels = {
        **dict.fromkeys(settings.topology_levels, f"that of {name}"),
        "kubernetes.io/os": "linux",
        f"{NVIDIA_GPU}.product": shape.model.replace(" ", "-"),
        f"{NVIDIA_GPU}.count": str(shape.cards),
        f"{NVIDIA_GPU}.memory": str(shape.card_memory),
        **settings.node_selector,
        **shape.labels,
        **pool.selector,
    }
    source = source_serving(labels, settings) or DEFAULT_SOURCE
    is_shared = source is DEFAULT_SOURCE
    per_card = str(shape.slots) if is_shared else labels.get(f"{NVIDIA_GPU}.replicas", "1")
    allocatable: dict[str, kube.Quantity] = {
        "cpu": shape.cpu,
        "memory": shape.memory,
        "pods": _POD_SLOTS,
        source.count_resource(settings): shape.cards * int(per_card) if per_card.isdecimal() else shape.cards,
    }
    annotations = {hami.REGISTER: _register(shape)} if is_shared else {}
    node = kube.Node(
        kube.Metadata(name, labels=labels, annotations=annotations),
        kube.NodeSpec(taints=tuple(kube.Taint(each.key, each.value, each.effect) for each in shape.taints)),
        kube.NodeStatus(allocatable),
    )
    return read_node(node, settings)


def _register(shape: PoolShape) -> str:
    card = {
        # The plugin puts the vendor before every model, and a card without it is another vendor's.
        "type": shape.model if "nvidia" in shape.model.lower() else f"NVIDIA-{shape.model}",
        "count": shape.slots,
        "devmem": shape.card_memory,
        "devcore": WHOLE_CARD_CORES,
        "health": True,
        "mode": "mig" if shape.mig_profiles else "",
        "migProfiles": shape.mig_profiles,
    }
    cards = [{"id": f"GPU-new-{index}", "index": index, **card} for index in range(shape.cards)]
    return msgspec.json.encode(cards).decode()
