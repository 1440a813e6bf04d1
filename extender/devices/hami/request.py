"""The request rule: what a pod asks for and which cards it prefers, once defaults are applied."""

from collections.abc import Mapping, Sequence
from typing import get_args

from extender.devices import hami
from extender.model.errors import InputError, quoted
from extender.model.kube import Container, Pod
from extender.model.limits import MAX_CARD_AMOUNT, MAX_GPU_CONTAINERS
from extender.model.quantity import comma_list, counting_number, mebibytes, read_flag, whole_number
from extender.model.request import (
    WHOLE_CARD_CORES,
    Ask,
    CardFilter,
    CardPolicy,
    ContainerRole,
    FixedMemory,
    MemoryShare,
    Request,
    Weights,
    containers_of,
    declared,
    parse_card_policy,
)
from extender.model.settings import CARD_POLICIES, NodePolicy, ResourceNames, Settings

_FILTERS = (hami.USE_MODELS, hami.AVOID_MODELS, hami.USE_UUIDS, hami.AVOID_UUIDS, hami.MODE)
ANNOTATIONS = (*_FILTERS, hami.NUMA_BIND, hami.NODE_POLICY, hami.CARD_POLICY, hami.WEIGHTS)
_NODE_POLICIES: dict[str, NodePolicy] = {each: each for each in get_args(NodePolicy)}


def read_request(pod: Pod, settings: Settings, others: Sequence[Ask] = ()) -> Request:
    """`others` are the pod's asks of another source, which HAMi's annotations steer too."""
    asks = [
        ask
        for position, role, container in containers_of(pod)
        if (ask := resolve_ask(container, settings, position, role)) is not None
    ]
    asks += others
    annotations = pod.metadata.annotations
    node_policy = read_node_policy(annotations, settings.node_policy)
    if not asks:
        return Request(node_policy=node_policy)
    if len(asks) > MAX_GPU_CONTAINERS:
        raise InputError(f"{len(asks)} containers ask for GPUs; the limit is {MAX_GPU_CONTAINERS}")
    _require_known_card_policies(annotations)
    return Request(
        asks=tuple(sorted(asks, key=lambda ask: ask.role is ContainerRole.INIT)),
        card_filter=read_card_filter(annotations),
        numa_bind=read_flag(annotations, hami.NUMA_BIND),
        card_policy=read_card_policy(annotations, settings.card_policy),
        weights=read_weights(annotations),
        node_policy=node_policy,
    )


def resolve_ask(container: Container, settings: Settings, position: int, role: ContainerRole) -> Ask | None:
    """None for an ordinary CPU container."""
    names = settings.resource_names
    try:
        count = card_count(container, names)
        if count == 0:
            return None
        memory, cores = _memory(container, settings), _not_negative(container, names.cores)
        least_card = _least_card(container, memory, names)
        if count is None:
            if memory is None and not cores:
                return None
            raise InputError(
                f"it asks for GPU memory or cores with no {names.count}, so the device plugin would "
                f"never be called. Add {names.count}: 1"
            )
    except InputError as error:
        raise InputError(f"container {quoted(container.name)}: {error}") from None
    count_only = settings.stock_node_selector is not None and memory is None and not cores
    if cores is None:
        is_whole = settings.whole_card_cores and memory in (None, MemoryShare(100))
        cores = WHOLE_CARD_CORES if is_whole else settings.default_cores
    if memory is None:
        memory = FixedMemory(settings.default_memory) if settings.default_memory else MemoryShare(100)
    return Ask(count, memory, min(cores, WHOLE_CARD_CORES), position, role, count_only, None, least_card)


def _least_card(container: Container, memory: FixedMemory | MemoryShare | None, names: ResourceNames) -> int:
    """After 2.10, HAMi's plugin fails a container that is booked more than the percentage that it names."""
    share = declared(container, names.memory_percentage)
    if not isinstance(memory, FixedMemory) or share is None:
        return 0
    percent = whole_number(names.memory_percentage, share)
    return min(-(-100 * memory.mebibytes // percent), MAX_CARD_AMOUNT) if 0 < percent < 100 else 0


def asks_for_cards(container: Container, settings: Settings) -> bool:
    """By a count above 0, or with no count by naming card memory or cores, with any value."""
    names = settings.resource_names
    if (count := card_count(container, names)) is not None:
        return count > 0
    shares = (names.memory, names.memory_percentage, names.cores)
    return any(declared(container, resource) is not None for resource in shares)


def card_count(container: Container, names: ResourceNames) -> int | None:
    """None where the container names no count, which is not the same as 0."""
    return _not_negative(container, names.count)


def _not_negative(container: Container, resource: str) -> int | None:
    quantity = declared(container, resource)
    if quantity is None:
        return None
    number = whole_number(resource, quantity)
    if not 0 <= number <= MAX_CARD_AMOUNT:
        raise InputError(f"{resource} is {quoted(quantity)}, which is outside 0 to {MAX_CARD_AMOUNT}")
    return number


def _memory(container: Container, settings: Settings) -> FixedMemory | MemoryShare | None:
    names, factor = settings.resource_names, settings.memory_factor
    size = declared(container, names.memory)
    if size is not None and (memory := mebibytes(names.memory, size, factor)) > 0:
        if memory > MAX_CARD_AMOUNT:
            raise InputError(
                f"{names.memory} is {quoted(size)}, which is too large for any card: "
                f"a bare number counts {'' if factor == 1 else f'units of {factor} '}MiB"
            )
        return FixedMemory(memory)
    share = declared(container, names.memory_percentage)
    if share is not None and (percent := whole_number(names.memory_percentage, share)) > 0:
        return MemoryShare(min(percent, 100))
    return None


def read_card_filter(annotations: Mapping[str, str]) -> CardFilter | None:
    if annotations.keys().isdisjoint(_FILTERS):
        return None
    return CardFilter(
        use_models=comma_list(annotations.get(hami.USE_MODELS, "").upper()),
        avoid_models=comma_list(annotations.get(hami.AVOID_MODELS, "").upper()),
        use_uuids=frozenset(comma_list(annotations.get(hami.USE_UUIDS, ""))),
        avoid_uuids=frozenset(comma_list(annotations.get(hami.AVOID_UUIDS, ""))),
        modes=annotations.get(hami.MODE, "").strip().lower() or None,
    )


def read_node_policy(annotations: Mapping[str, str], default: NodePolicy) -> NodePolicy:
    text = annotations.get(hami.NODE_POLICY, "").strip()
    if text and text.lower() not in _NODE_POLICIES:
        raise InputError(f"{hami.NODE_POLICY} is {quoted(text)}; choose from {', '.join(_NODE_POLICIES)}")
    return _NODE_POLICIES.get(text.lower(), default)


def read_card_policy(annotations: Mapping[str, str], default: str) -> CardPolicy:
    """Passes over an unknown word, since a pod that runs must count whatever it says."""
    return parse_card_policy(annotations.get(hami.CARD_POLICY, "").strip().lower() or default)


def _require_known_card_policies(annotations: Mapping[str, str]) -> None:
    for word in comma_list(annotations.get(hami.CARD_POLICY, "")):
        if word.lower() not in CARD_POLICIES:
            raise InputError(f"{hami.CARD_POLICY} has {quoted(word)}; choose from {', '.join(CARD_POLICIES)}")


def read_weights(annotations: Mapping[str, str]) -> Weights:
    text = annotations.get(hami.WEIGHTS)
    if text is None:
        return Weights()
    pairs = [item.partition("=") for item in text.split(",")]
    weights = {
        key.strip(): number for key, _, value in pairs if (number := counting_number(value)) is not None
    }
    if (
        len(pairs) != len(weights)
        or weights.keys() != {"slot", "core", "memory"}
        or not any(weights.values())
    ):
        raise InputError(
            f"{hami.WEIGHTS} is {quoted(text)}; write slot=N,core=N,memory=N with whole numbers, not all 0"
        )
    return Weights(**weights)
