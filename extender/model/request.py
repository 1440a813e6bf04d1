"""The request rule: what a pod asks for, once defaults are applied."""

import enum
from collections.abc import Iterator

import msgspec

from extender.model import names, preferences
from extender.model.errors import InputError, quoted
from extender.model.kube import Container, Pod, Quantity, UnreadablePod
from extender.model.limits import MAX_CARD_AMOUNT, MAX_GPU_CONTAINERS
from extender.model.preferences import CardFilter, CardPolicy, Weights
from extender.model.quantity import mebibytes, whole_number
from extender.model.quota import Allowance
from extender.model.resources import Amounts, host_request, is_sidecar
from extender.model.settings import NodePolicy, Settings

WHOLE_CARD_CORES = 100
_SHARE_RESOURCES = (names.GPU_MEMORY, names.GPU_MEMORY_PERCENTAGE, names.GPU_CORES)


class Role(enum.Enum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class FixedMemory(msgspec.Struct, frozen=True, gc=False):
    mebibytes: int

    def on(self, card_memory: int) -> int:
        return self.mebibytes


class MemoryShare(msgspec.Struct, frozen=True, gc=False):
    percent: int

    def on(self, card_memory: int) -> int:
        # The plugin reads 0 MiB as "no limit".
        return max(1, card_memory * self.percent // 100)


class Ask(msgspec.Struct, frozen=True, gc=False):
    """One container's wish: `count` distinct cards, with this memory and these cores on each."""

    count: int
    memory: FixedMemory | MemoryShare
    cores: int = 0
    # The container's place in the pod, init containers first.
    position: int = 0
    role: Role = Role.APP


class Request(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """All that the fit rule and the scores know of a pod. Equal requests get equal answers."""

    # Sidecars and app containers first, then init containers.
    asks: tuple[Ask, ...] = ()
    host: Amounts = ()
    card_filter: CardFilter | None = None
    numa_bind: bool = False
    card_policy: CardPolicy = CardPolicy()
    weights: Weights = Weights()
    node_policy: NodePolicy = "binpack"
    # What the namespace's quotas have left; None where they cannot refuse this request.
    allowance: Allowance | None = None


def resolve_request(pod: Pod, settings: Settings) -> Request:
    """Raises `InputError`, naming the field and value, where the pod cannot be read."""
    if isinstance(pod, UnreadablePod):
        raise InputError(pod.cause)
    asks = [
        ask
        for position, role, container in containers_of(pod)
        if (ask := resolve_ask(container, settings, position, role)) is not None
    ]
    annotations = pod.metadata.annotations
    node_policy = preferences.read_node_policy(annotations, settings.node_policy)
    if not asks:
        return Request(host=host_request(pod), node_policy=node_policy)
    if len(asks) > MAX_GPU_CONTAINERS:
        raise InputError(f"{len(asks)} containers ask for GPUs; the limit is {MAX_GPU_CONTAINERS}")
    return Request(
        asks=tuple(sorted(asks, key=lambda ask: ask.role is Role.INIT)),
        host=host_request(pod),
        card_filter=preferences.read_card_filter(annotations),
        numa_bind=preferences.read_flag(annotations, names.NUMA_BIND),
        card_policy=preferences.read_card_policy(annotations, settings.card_policy),
        weights=preferences.read_weights(annotations),
        node_policy=node_policy,
    )


def containers_of(pod: Pod) -> Iterator[tuple[int, Role, Container]]:
    """Every container with its position and role, in the order that the kubelet starts them."""
    for position, container in enumerate(pod.spec.init_containers):
        yield position, Role.SIDECAR if is_sidecar(container) else Role.INIT, container
    for position, container in enumerate(pod.spec.containers, start=len(pod.spec.init_containers)):
        yield position, Role.APP, container


def resolve_ask(container: Container, settings: Settings, position: int, role: Role) -> Ask | None:
    """None for an ordinary CPU container."""
    try:
        count = card_count(container)
        if count == 0:
            return None
        memory, cores = _memory(container), _cores(container)
        if count is None:
            if memory is None and not cores:
                return None
            raise InputError(
                f"it asks for GPU memory or cores with no {names.GPU}, so the device plugin would "
                f"never be called. Add {names.GPU}: 1"
            )
    except InputError as error:
        raise InputError(f"container {quoted(container.name)}: {error}") from None
    if memory is None:
        memory = FixedMemory(settings.default_memory) if settings.default_memory else MemoryShare(100)
    return Ask(count, memory, settings.default_cores if cores is None else cores, position, role)


def declared(container: Container, resource: str) -> Quantity | None:
    """The resource from limits, else from requests."""
    return container.resources.limits.get(resource, container.resources.requests.get(resource))


def names_share(container: Container) -> bool:
    """Whether the container names card memory or cores, with any value."""
    return any(declared(container, resource) is not None for resource in _SHARE_RESOURCES)


def card_count(container: Container) -> int | None:
    """None where the container names no count, which is not the same as 0."""
    return _not_negative(container, names.GPU)


def _cores(container: Container) -> int | None:
    cores = _not_negative(container, names.GPU_CORES)
    return None if cores is None else min(cores, WHOLE_CARD_CORES)


def _not_negative(container: Container, resource: str) -> int | None:
    quantity = declared(container, resource)
    if quantity is None:
        return None
    number = whole_number(resource, quantity)
    if not 0 <= number <= MAX_CARD_AMOUNT:
        raise InputError(f"{resource} is {quoted(quantity)}, which is outside 0 to {MAX_CARD_AMOUNT}")
    return number


def _memory(container: Container) -> FixedMemory | MemoryShare | None:
    size = declared(container, names.GPU_MEMORY)
    if size is not None and (memory := mebibytes(names.GPU_MEMORY, size)) > 0:
        if memory > MAX_CARD_AMOUNT:
            raise InputError(
                f"{names.GPU_MEMORY} is {quoted(size)}, which is too large for any card: "
                "a bare number counts MiB"
            )
        return FixedMemory(memory)
    share = declared(container, names.GPU_MEMORY_PERCENTAGE)
    if share is not None and (percent := whole_number(names.GPU_MEMORY_PERCENTAGE, share)) > 0:
        return MemoryShare(min(percent, 100))
    return None
