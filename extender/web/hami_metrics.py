"""HAMi's scheduler metrics, under its names and labels.

The text is written here because prometheus-client builds a whole reply in one go, which for the half a
million series of a large cluster would stop the service for seconds.
"""

import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from importlib.metadata import version

import msgspec

from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.ledger.usage import NamespaceUsage
from extender.model.grants import CardUse
from extender.model.node import Card, Load
from extender.model.quantity import MEBIBYTE
from extender.model.request import ContainerRole
from extender.model.settings import ResourceNames
from extender.runtime.pacing import paced

_ZONE = 'zone="vGPU"'

# For each name: its help, and what follows the labels that all cards' series have.
_CARD_SERIES: dict[str, tuple[str, Callable[[Card, Load], str]]] = {
    "gpu_memory_limit_bytes": ("The card's memory", lambda card, _: f"}} {card.memory * MEBIBYTE}"),
    "gpu_core_limit_ratio": ("The card's cores; 100 is one card", lambda card, _: f"}} {card.cores}"),
    "gpu_core_allocated_ratio": ("Cores booked on the card", lambda _, load: f"}} {load.cores}"),
    "gpu_shared_count": ("Containers that share the card", lambda _, load: f"}} {load.slots}"),
    "gpu_memory_allocated_bytes": (
        "Memory booked on the card",
        lambda card, load: f',device_cores="{card.cores}"}} {load.memory * MEBIBYTE}',
    ),
    "node_gpu_memory_allocated_ratio": (
        "The share of the card's memory that is booked, from 0 to 1",
        lambda card, load: f"}} {load.memory / card.memory if card.memory else 0:.6g}",
    ),
    "node_gpu_overview": (
        "Memory booked on the card, in bytes",
        lambda card, load: (
            f',device_cores="{card.cores}",device_memory_limit="{card.memory}"}} {load.memory * MEBIBYTE}'
        ),
    ),
}
# For each name: its help, and the factor from the ledger's unit to its own.
_CONTAINER_SERIES = {
    "vgpu_memory_allocated_bytes": ("Card memory booked for the container", MEBIBYTE),
    "vgpu_core_allocated_ratio": ("Cores booked for the container", 1),
}


class NodeSeries(msgspec.Struct, frozen=True, gc=False):
    """One node at one moment, so that its series agree however long the scrape takes."""

    labels: tuple[str, ...]
    cards: tuple[Card, ...]
    loads: tuple[Load, ...]
    # The lines of each container series, compressed, since they are kept until the node changes.
    containers: tuple[bytes, ...]
    instance_lines: bytes = b""


def node_series(node: NodeState) -> NodeSeries:
    if not node.is_hamis:
        # These series are of HAMi's cards alone, which they name by UUID.
        return NodeSeries((), (), (), (_packed(""),) * len(_CONTAINER_SERIES))
    shares = _container_shares(node).items()
    texts = (
        "".join([f"hami_{name}{{{labels}}} {share[figure] * scale}\n" for labels, share in shares])
        for figure, (name, (_, scale)) in enumerate(_CONTAINER_SERIES.items())
    )
    return NodeSeries(
        _card_labels(node), node.cards, tuple(node.loads), tuple(map(_packed, texts)), _instances(node)
    )


def _instances(node: NodeState) -> bytes:
    """As in HAMi, only those that the plugin has made."""
    made = (each for allocation in node.allocations.values() for each in allocation.created)
    lines = (
        f'hami_node_gpu_mig_instance_info{{node="{_escaped(node.name)}",device_uuid="{_escaped(each.card)}",'
        f'device_index="{node.cards[node.positions[each.card]].index}",mig_uuid="{_escaped(each.uuid)}",'
        f'profile="{_escaped(each.instance.profile)}",gpu_instance_id="{each.gpu_instance_id}",'
        f'compute_instance_id="{each.compute_instance_id}",placement_start="{each.instance.start}",'
        f'placement_size="{each.instance.size}",{_ZONE}}} 1\n'
        for each in dict.fromkeys(made)
        if each.card in node.positions
    )
    return "".join(lines).encode()


def _packed(text: str) -> bytes:
    # Lines repeat their neighbours, so small tables do as well, and are far quicker to set up.
    packer = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=11, memLevel=3)
    return packer.compress(text.encode()) + packer.flush()


async def hami_text(
    nodes: list[NodeSeries], usage: NamespaceUsage, names: ResourceNames, *, with_pods: bool
) -> AsyncIterator[bytes]:
    yield _head("build_info", "The scheduler's version")
    yield f'hami_build_info{{version="cardledger-{_version()}",{_ZONE}}} 1\n'.encode()
    for name, (text, tail) in _CARD_SERIES.items():
        yield _head(name, text)
        async for node in paced(nodes):
            cards = zip(node.labels, node.cards, node.loads, strict=True)
            yield "".join([f"hami_{name}{{{each}{tail(card, load)}\n" for each, card, load in cards]).encode()
    for figure, (name, (text, _)) in enumerate(_CONTAINER_SERIES.items() if with_pods else ()):
        yield _head(name, text)
        async for node in paced(nodes):
            yield zlib.decompress(node.containers[figure])
    yield _head("node_gpu_mig_instance_info", "A MIG instance's identity and placement")
    async for node in paced([node for node in nodes if node.instance_lines]):
        yield node.instance_lines
    tightest = [
        each async for space in paced(list(usage.quotas)) for each in _tightest_limits(usage, space, names)
    ]
    yield _head("resource_quota_limit", "The namespace's limit, in MiB or cores")
    async for labels, limit, _ in paced(tightest):
        yield f"hami_resource_quota_limit{{{labels}}} {limit}\n".encode()
    yield _head("resource_quota_used", "What counts against the namespace's limit")
    async for labels, limit, used in paced(tightest):
        yield f'hami_resource_quota_used{{{labels},limit="{limit}"}} {used}\n'.encode()


def _card_labels(node: NodeState) -> tuple[str, ...]:
    return tuple(
        f'node="{_escaped(node.name)}",device_uuid="{_escaped(card.uuid)}",device_index="{card.index}",'
        f'device_type="{_escaped(card.model)}",{_ZONE}'
        for card in node.cards
    )


def _container_shares(node: NodeState) -> dict[str, tuple[int, int]]:
    """MiB and cores by their labels. Equal labels are summed, since a scrape may not repeat a series."""
    cards = {
        card.uuid: (card.memory, f'node="{_escaped(node.name)}",device_uuid="{_escaped(card.uuid)}",{_ZONE}')
        for card in node.cards
    }
    shares: dict[str, tuple[int, int]] = {}
    for allocation in node.allocations.values():
        if not allocation.uses:
            continue
        pod = f'namespace="{_escaped(allocation.pod.namespace)}",pod="{_escaped(allocation.pod.name)}"'
        for use in allocation.uses:
            if use.uuid in cards:
                size, card = cards[use.uuid]
                for position, memory, cores in _split(allocation, use, size):
                    labels = f'{pod},container_index="{position}",{card}'
                    before = shares.get(labels, (0, 0))
                    shares[labels] = (before[0] + memory, before[1] + cores)
    return shares


def _split(allocation: Allocation, use: CardUse, size: int) -> Iterator[tuple[int, int, int]]:
    """The pod's use of a card by container. An init container counts for what it needs beyond the others."""
    memory, cores = use.memory or size, use.cores
    if len(allocation.grants) == 1:
        yield allocation.grants[0].position, memory, cores
        return
    first = None
    for grant in allocation.grants:
        for part in grant.cards:
            if part.uuid == use.uuid:
                first = grant.position if first is None else first
                if grant.role is not ContainerRole.INIT:
                    share = (min(memory, part.memory or size), min(cores, part.cores))
                    yield grant.position, *share
                    memory, cores = memory - share[0], cores - share[1]
    if memory or cores:
        yield first or 0, memory, cores


def _tightest_limits(
    usage: NamespaceUsage, namespace: str, names: ResourceNames
) -> Iterator[tuple[str, int, int]]:
    """HAMi's labels have room for one quota per resource, so it is the one with the least left."""
    quotas = usage.quotas.get(namespace, {}).values()
    for figure, resource in enumerate((names.memory, names.cores)):
        caps = [
            (limit.amount, usage.used(quota).figures[figure])
            for quota in quotas
            if (limit := quota.limits[figure]) is not None
        ]
        if caps:
            labels = f'namespace="{_escaped(namespace)}",quota_name="{resource}",{_ZONE}'
            yield labels, *min(caps, key=lambda cap: cap[0] - cap[1])


def _head(name: str, text: str) -> bytes:
    return f"# HELP hami_{name} {text}\n# TYPE hami_{name} gauge\n".encode()


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


@cache
def _version() -> str:
    return version("cardledger")
