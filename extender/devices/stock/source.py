"""A stock node's cards, from its labels and allocatable, and the resources that only it has."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from extender.devices import hami
from extender.devices.allocator import Allocator
from extender.devices.hami import request as hami_request
from extender.devices.stock.allocator import PoolCard, Pools, Unit
from extender.model.errors import InputError, quoted
from extender.model.kube import Container, Node, Pod
from extender.model.limits import MAX_CARD_AMOUNT, MAX_CARDS_PER_NODE
from extender.model.node import Card, NodeFacts
from extender.model.quantity import amount, counting_number
from extender.model.request import (
    WHOLE_CARD_CORES,
    Ask,
    MemoryShare,
    Request,
    containers_of,
    declared,
)
from extender.model.selectors import has_labels
from extender.model.settings import NVIDIA_GPU, Settings

# Fixed MIG instances, and replicas that the plugin renames. The chart has the same pattern.
OTHER_RESOURCES = "nvidia[.]com/(mig-.+|gpu[.]shared)"
GPU_RESOURCE = re.compile(f"{re.escape(NVIDIA_GPU)}|{OTHER_RESOURCES}")
_SHARED = ".shared"
_COMPUTE_SLICES = re.compile(r"mig-(?:\dc[.])?(\d)g[.]", re.IGNORECASE)
_SLICES_OF_A_CARD = 7
_CANNOT_CORDON = f"{hami.CORDON} closes nothing on a stock node, where the kubelet picks the cards"


class Stock:
    """Pods ask as they do of HAMi."""

    name = "stock"
    allocators: Sequence[Allocator[Any]] = (Pools(),)
    # Only to say what is amiss.
    node_annotations: Sequence[str] = (hami.CORDON, hami.REGISTER)
    pod_annotations: Sequence[str] = ()

    def serves(self, labels: Mapping[str, str], settings: Settings) -> bool:
        selector = settings.stock_node_selector
        return selector is not None and has_labels(labels, selector)

    def count_resource(self, settings: Settings) -> str:
        return NVIDIA_GPU

    def with_cards(self, facts: NodeFacts, node: Node) -> NodeFacts:
        offered = {
            name: amount(name, quantity)
            for name, quantity in sorted(node.status.allocatable.items())
            if GPU_RESOURCE.fullmatch(name)
        }
        if NVIDIA_GPU in offered and not any(offered.values()):
            # The plugin is down. Its pods run on, and must still count against their quotas.
            offered[NVIDIA_GPU] = _most_units(facts.labels, NVIDIA_GPU) or 0
        cards: list[Card] = []
        for resource, units in offered.items():
            if units:
                labels = _with_replicas(facts.labels, resource, units)
                _require_labels_to_account_for(node, labels, resource, units)
                cards += _pool(facts.name, labels, resource, units, len(cards))
        is_cordoned = bool(node.metadata.annotations.get(hami.CORDON, "").strip())
        return replace(facts, cards=tuple(cards), warnings=(_CANNOT_CORDON,) * is_cordoned)

    def asks_for_cards(self, container: Container, settings: Settings) -> bool:
        return any(_own_counts(container, settings))

    def read_request(self, pod: Pod, settings: Settings) -> Request:
        """Only of a pod that asks for what no other source has. Any other is HAMi's to read."""
        if settings.stock_node_selector is None:
            return Request()
        asks = [
            Ask(count, MemoryShare(100), 0, position, role, count_only=True, resource=resource)
            for position, role, container in containers_of(pod)
            for resource, count in _own_counts(container, settings)
        ]
        return hami_request.read_request(pod, settings, asks) if asks else Request()


def _own_counts(container: Container, settings: Settings) -> Iterator[tuple[str, int]]:
    if settings.stock_node_selector is None:
        return
    for name in sorted(container.resources.limits.keys() | container.resources.requests.keys()):
        is_own = name != settings.resource_names.count and GPU_RESOURCE.fullmatch(name)
        if is_own and (count := amount(name, declared(container, name) or 0)):
            yield name, min(count, MAX_CARD_AMOUNT)


def _with_replicas(labels: Mapping[str, str], resource: str, units: int) -> Mapping[str, str]:
    """The plugin renames only what it shares. Feature Discovery may lack that configuration."""
    stem = resource.removesuffix(_SHARED)
    if stem == resource or _replicas(labels, resource) > 1:
        return labels
    count = _number(labels, f"{stem}.count")
    return {**labels, f"{stem}.replicas": str(units // count)} if count and not units % count else labels


def _require_labels_to_account_for(node: Node, labels: Mapping[str, str], resource: str, units: int) -> None:
    if units <= (most := _most_units(labels, resource) or units):
        return
    stem = resource.removesuffix(_SHARED)
    if node.metadata.annotations.get(hami.REGISTER):
        cause = "HAMi's plugin has registered cards there, so take it out of stockNodeSelector"
    elif stem != resource or _replicas(labels, resource) > 1:
        cause = f"Set {stem}.replicas to the plugin's number of replicas"
    else:
        cause = (
            "Either it has cards of several models, of which the labels describe one: then set them to the "
            f"smallest model and the whole count. Or the plugin shares its cards: then set {stem}.replicas"
        )
    raise InputError(
        f"it offers {units} of {resource}, but its labels {stem}.count and {stem}.replicas account for "
        f"{most}. {cause}"
    )


def _pool(node: str, labels: Mapping[str, str], resource: str, units: int, first: int) -> list[Card]:
    """The cards behind one resource, with a slot for each unit of it."""
    stem = resource.removesuffix(_SHARED)
    memory = _number(labels, f"{stem}.memory")
    model = labels.get(f"{stem}.product") or labels.get(f"{NVIDIA_GPU}.product")
    if model is not None and model.endswith("-MIG-INVALID"):
        raise InputError(f"its label {stem}.product is {quoted(model)}: the MIG layout suits no strategy")
    if model is None or not memory:
        raise InputError(
            f"it offers {resource} but lacks the label {stem}.{'memory' if model else 'product'}. "
            "Run NVIDIA's GPU Feature Discovery there, or set the label"
        )
    replicas = _replicas(labels, resource)
    if profile := _COMPUTE_SLICES.search(stem) or _COMPUTE_SLICES.search(model):
        # Which card has which instance is not published, so they all stand as one.
        unit = Unit.REPLICA if replicas > 1 else Unit.INSTANCE
        shares, cores = [units], WHOLE_CARD_CORES * int(profile[1]) // _SLICES_OF_A_CARD
        model = model if "-MIG-" in model else f"{model}-MIG-{stem.partition('mig-')[2]}"
    else:
        unit, cores = Unit.REPLICA if replicas > 1 else Unit.CARD, WHOLE_CARD_CORES
        count = min(-(-units // replicas), MAX_CARDS_PER_NODE + 1)
        shares = [min(replicas, units - at * replicas) for at in range(count)]
    if first + len(shares) > MAX_CARDS_PER_NODE or memory * shares[0] > MAX_CARD_AMOUNT * replicas:
        raise InputError(f"it offers more of {resource} than {MAX_CARDS_PER_NODE} cards could")
    return [
        PoolCard(
            uuid=f"{node}/{resource}/{at}",
            index=first + at,
            model=sys.intern(model),
            memory=max(slots, memory * slots // replicas),
            cores=min(cores * slots // replicas, MAX_CARD_AMOUNT),
            slots=slots,
            mode="stock",
            offered_as=resource,
            unit=unit,
        )
        for at, slots in enumerate(shares)
    ]


def _replicas(labels: Mapping[str, str], resource: str) -> int:
    return _number(labels, f"{resource.removesuffix(_SHARED)}.replicas") or 1


def _most_units(labels: Mapping[str, str], resource: str) -> int | None:
    count = _number(labels, f"{resource.removesuffix(_SHARED)}.count")
    return None if count is None else count * _replicas(labels, resource)


def _number(labels: Mapping[str, str], key: str) -> int | None:
    if key not in labels:
        return None
    if (number := counting_number(labels[key])) is None or number > MAX_CARD_AMOUNT:
        raise InputError(f"its label {key} is {quoted(labels[key])}, which is not a whole number")
    return number
