"""The request rule: what a pod asks for and which cards it prefers, once defaults are applied."""

from collections.abc import Mapping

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
    FixedMemory,
    MemoryShare,
    Request,
    Role,
    Weights,
    containers_of,
    declared,
    parse_card_policy,
)
from extender.model.settings import NodePolicy, Settings

_SHARE_RESOURCES = (hami.GPU_MEMORY, hami.GPU_MEMORY_PERCENTAGE, hami.GPU_CORES)
_FILTERS = (hami.USE_MODELS, hami.AVOID_MODELS, hami.USE_UUIDS, hami.AVOID_UUIDS, hami.MODE)
ANNOTATIONS = (*_FILTERS, hami.NUMA_BIND, hami.NODE_POLICY, hami.CARD_POLICY, hami.WEIGHTS)
_NODE_POLICIES: dict[str, NodePolicy] = {"spread": "spread", "pack": "pack"}


def read_request(pod: Pod, settings: Settings) -> Request:
    asks = [
        ask
        for position, role, container in containers_of(pod)
        if (ask := resolve_ask(container, settings, position, role)) is not None
    ]
    annotations = pod.metadata.annotations
    node_policy = read_node_policy(annotations, settings.node_policy)
    if not asks:
        return Request(node_policy=node_policy)
    if len(asks) > MAX_GPU_CONTAINERS:
        raise InputError(f"{len(asks)} containers ask for GPUs; the limit is {MAX_GPU_CONTAINERS}")
    return Request(
        asks=tuple(sorted(asks, key=lambda ask: ask.role is Role.INIT)),
        card_filter=read_card_filter(annotations),
        numa_bind=read_flag(annotations, hami.NUMA_BIND),
        card_policy=read_card_policy(annotations, settings.card_policy),
        weights=read_weights(annotations),
        node_policy=node_policy,
    )


def resolve_ask(container: Container, settings: Settings, position: int, role: Role) -> Ask | None:
    """None for an ordinary CPU container."""
    try:
        count = card_count(container)
        if count == 0:
            return None
        memory, cores = _memory(container), _not_negative(container, hami.GPU_CORES)
        if count is None:
            if memory is None and not cores:
                return None
            raise InputError(
                f"it asks for GPU memory or cores with no {hami.GPU}, so the device plugin would "
                f"never be called. Add {hami.GPU}: 1"
            )
    except InputError as error:
        raise InputError(f"container {quoted(container.name)}: {error}") from None
    if memory is None:
        memory = FixedMemory(settings.default_memory) if settings.default_memory else MemoryShare(100)
    cores = settings.default_cores if cores is None else min(cores, WHOLE_CARD_CORES)
    return Ask(count, memory, cores, position, role)


def asks_for_cards(container: Container) -> bool:
    """By a count above 0, or with no count by naming card memory or cores, with any value."""
    if (count := card_count(container)) is not None:
        return count > 0
    return any(declared(container, resource) is not None for resource in _SHARE_RESOURCES)


def card_count(container: Container) -> int | None:
    """None where the container names no count, which is not the same as 0."""
    return _not_negative(container, hami.GPU)


def _not_negative(container: Container, resource: str) -> int | None:
    quantity = declared(container, resource)
    if quantity is None:
        return None
    number = whole_number(resource, quantity)
    if not 0 <= number <= MAX_CARD_AMOUNT:
        raise InputError(f"{resource} is {quoted(quantity)}, which is outside 0 to {MAX_CARD_AMOUNT}")
    return number


def _memory(container: Container) -> FixedMemory | MemoryShare | None:
    size = declared(container, hami.GPU_MEMORY)
    if size is not None and (memory := mebibytes(hami.GPU_MEMORY, size)) > 0:
        if memory > MAX_CARD_AMOUNT:
            raise InputError(
                f"{hami.GPU_MEMORY} is {quoted(size)}, which is too large for any card: "
                "a bare number counts MiB"
            )
        return FixedMemory(memory)
    share = declared(container, hami.GPU_MEMORY_PERCENTAGE)
    if share is not None and (percent := whole_number(hami.GPU_MEMORY_PERCENTAGE, share)) > 0:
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
        modes=annotations.get(hami.MODE, "").strip() or None,
    )


def read_node_policy(annotations: Mapping[str, str], default: NodePolicy) -> NodePolicy:
    text = annotations.get(hami.NODE_POLICY, "").strip()
    return _NODE_POLICIES.get(text, "binpack") if text else default


def read_card_policy(annotations: Mapping[str, str], default: str) -> CardPolicy:
    return parse_card_policy(annotations.get(hami.CARD_POLICY, "").strip() or default)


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
