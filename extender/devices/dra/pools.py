"""From the drivers' slices to each node's cards."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from extender.devices.dra.objects import Amount, ListedDevice, Pool, ResourceSlice, RuleSpec
from extender.devices.dra.rule import MEMORY
from extender.devices.dra.selectors import UNIQUE
from extender.model.dra import Attribute, Capacity, Counters, Device, Layout, Published
from extender.model.errors import InputError, quoted
from extender.model.kube import Quantity, Taint
from extender.model.limits import MAX_CARD_AMOUNT, MAX_CARDS_PER_NODE
from extender.model.quantity import MEBIBYTE, amount
from extender.model.request import WHOLE_CARD_CORES

# A driver and the name of a pool; and with the name of a device.
PoolKey = tuple[str, str]
DeviceKey = tuple[str, str, str]

# The attributes by which a partition names its card.
_PARENTS = ("parentUUID", "parentPciAddr")
_MODELS = ("productName", "model")
_MEMORIES = (MEMORY, "addressableMemory")
_FORBIDDING = ("NoSchedule", "NoExecute")
_MOST_DEVICES = 1024


class Listed(NamedTuple):
    # Without its `UNIQUE` attributes, which are beside it.
    device: Device
    unique: tuple[tuple[str, str], ...]


class Slice(NamedTuple):
    driver: str
    node: str
    pool: Pool
    devices: tuple[Listed, ...] = ()
    counters: Counters = ()
    problem: str | None = None


class Place(NamedTuple):
    node: str
    card: str
    at: int
    device: Device


class _Found(NamedTuple):
    key: DeviceKey
    device: Device
    # What it says of its card: its own UUID, and its parent.
    uuid: str | None
    parent: str | None


@lru_cache(maxsize=16_384)
def _shared(value: Device) -> Device:
    """Returns the first equal value seen, so that like nodes keep one copy."""
    return value


@lru_cache(maxsize=4096)
def _shared_layout(value: Layout) -> Layout:
    return value


def read_slice(seen: ResourceSlice) -> Slice:
    spec = seen.spec
    try:
        counters = (pair for each in spec.shared_counters for pair in _counters(each.name, each.counters))
        devices = tuple(_listed(spec.driver, each) for each in spec.devices)
        return Slice(spec.driver, spec.node_name, spec.pool, devices, tuple(counters))
    except InputError as error:
        return Slice(spec.driver, spec.node_name, spec.pool, problem=f"slice {seen.metadata.name}: {error}")


def _listed(driver: str, seen: ListedDevice) -> Listed:
    unique = {name: each.string for name, each in seen.attributes.items() if name in UNIQUE and each.string}
    attributes = sorted(
        (name if "/" in name else f"{driver}/{name}", each)
        for name, each in seen.attributes.items()
        if name not in unique
    )
    device = Device(
        driver,
        seen.name,
        tuple(attributes),
        tuple(_capacity(*each) for each in sorted(seen.capacity.items())),
        seen.allow_multiple_allocations,
        tuple(pair for each in seen.consumes_counters for pair in _counters(each.counter_set, each.counters)),
        _forbidding(seen.taints),
    )
    return Listed(_shared(device), tuple(unique.items()))


def _counters(name: str, counters: dict[str, Amount]) -> Iterator[tuple[str, int]]:
    return ((f"{name}/{key}", _number(key, each.value)) for key, each in sorted(counters.items()))


def _capacity(name: str, seen: Amount) -> Capacity:
    policy, bounds, value = seen.request_policy, seen.request_policy.valid_range, _number(name, seen.value)
    return Capacity(
        name,
        value,
        value if policy.default is None else _number(name, policy.default),
        _number(name, bounds.min),
        None if bounds.max is None else _number(name, bounds.max),
        max(1, _number(name, bounds.step)),
        tuple(sorted(_number(name, each) for each in policy.valid_values)),
    )


def _number(name: str, quantity: Quantity) -> int:
    return amount(quoted(name), quantity)


def _forbidding(taints: Iterable[Taint]) -> tuple[tuple[str, str, str], ...]:
    return tuple((each.key, each.value, each.effect) for each in taints if each.effect in _FORBIDDING)


def current(slices: dict[str, Slice]) -> list[Slice] | None:
    """A pool's newest generation, in the allocator's order. None until all of its slices are there."""
    newest = max(each.pool.generation for each in slices.values())
    found = [each for _, each in sorted(slices.items()) if each.pool.generation == newest]
    return found if len(found) == found[0].pool.resource_slice_count else None


def publish(
    node: str, pools: list[list[Slice]], rules: Iterable[RuleSpec], named: Container[str]
) -> tuple[Published, dict[DeviceKey, Place]]:
    """`named` are the UUIDs that selectors name. Raises `InputError`."""
    found, counters = _devices(node, pools, list(rules), named)
    groups = _by_card(found)
    if len(groups) > MAX_CARDS_PER_NODE or len(found) > _MOST_DEVICES:
        raise InputError(f"its slices list over {MAX_CARDS_PER_NODE} cards or {_MOST_DEVICES} devices")
    cards, places, overlap = [], dict[DeviceKey, Place](), None
    for group in groups:
        first, layout = group[0], _layout(group, counters)
        uuid = first.parent or first.uuid or f"{node}/{first.key[2]}"
        # A PCI address tells cards apart only within their node.
        cards.append((uuid := f"{node}/{uuid}" if ":" in uuid else uuid, layout))
        places |= {each.key: Place(node, uuid, at, layout.devices[at]) for at, each in enumerate(group)}
        if len(drivers := sorted({each.key[0] for each in group})) > 1:
            overlap = f"the drivers {' and '.join(drivers)} both offer card {uuid}"
    if len(places) < len(found) or len(dict(cards)) < len(cards):
        raise InputError("its slices list a device twice")
    return Published(tuple(cards), overlap=overlap), places


def _devices(
    node: str, pools: list[list[Slice]], rules: list[RuleSpec], named: Container[str]
) -> tuple[list[_Found], dict[str, int]]:
    found, counters, stand_ins = list[_Found](), dict[str, int](), dict[str, str]()
    for number, slices in enumerate(pools):
        for each in slices:
            if each.problem is not None:
                raise InputError(each.problem)
            counters |= {f"{number}/{name}": value for name, value in each.counters}
            first = len(found)
            for device, unique in each.devices if each.node == node else ():
                key, own = (each.driver, each.pool.name, device.name), dict(unique)
                # A stand-in keeps which of the node's values are equal, which is all that a constraint asks.
                shown = (
                    (f"{each.driver}/{name}", Attribute(text if text in named else number_for))
                    for name, text in unique
                    for number_for in [stand_ins.setdefault(text, f"\0{len(stand_ins)}")]
                )
                device = replace(
                    device,
                    attributes=(*device.attributes, *shown),
                    counters=tuple((f"{number}/{name}", value) for name, value in device.counters),
                    taints=device.taints + _forbidding(rule.taint for rule in rules if _applies(rule, key)),
                    order=len(found),
                    slice_order=first,
                )
                parent = own.get(_PARENTS[0]) or _text(device, _PARENTS[1:])
                found.append(_Found(key, device, own.get("uuid"), parent))
    return found, counters


def _applies(rule: RuleSpec, key: DeviceKey) -> bool:
    if (wanted := rule.device_selector) is None or wanted.device_class_name or wanted.selectors:
        return False
    parts = wanted.driver, wanted.pool, wanted.device
    return all(part in (None, own) for part, own in zip(parts, key, strict=True))


def _text(device: Device, names: Iterable[str]) -> str | None:
    attributes = dict(device.attributes)
    values = (attributes.get(f"{device.driver}/{name}") for name in names)
    return next((each.string for each in values if each and each.string), None)


def _by_card(found: list[_Found]) -> list[list[_Found]]:
    """Devices are of one card if they name the same, or draw on the same set of counters."""
    groups: list[tuple[set[object], list[_Found]]] = []
    for each in found:
        sets = (name.rpartition("/")[0] for name, _ in each.device.counters)
        marks: set[object] = {each.parent or each.uuid or each.key, *sets}
        joined = [group for group in groups if group[0] & marks]
        groups = [group for group in groups if not group[0] & marks]
        members = [member for _, group in joined for member in group]
        groups.append((marks.union(*(group[0] for group in joined)), [*members, each]))
    ordered = (sorted(group, key=lambda each: each.device.order) for _, group in groups)
    return sorted(ordered, key=lambda group: group[0].device.order)


def _layout(group: list[_Found], counters: dict[str, int]) -> Layout:
    drawn = Counter(name for each in group for name, _ in each.device.counters)
    if unknown := sorted(drawn.keys() - counters.keys()):
        raise InputError(f"a device draws on the counter {unknown[0].partition('/')[2]}, which no slice has")
    sizes = [_memory(each.device) for each in group]
    counted = sum(counters[name] for name in drawn if name.endswith(f"/{MEMORY}")) // MEBIBYTE
    # Fixed partitions say nothing of their card, so it is as large as all of them.
    are_fixed = not drawn and all(each.parent for each in group)
    memory = min(MAX_CARD_AMOUNT, sum(sizes) if are_fixed else max(counted, *sizes))
    devices = (
        _shared(replace(each.device, memory=size, cores=WHOLE_CARD_CORES * size // memory))
        for each, size in zip(group, sizes, strict=True)
    )
    model = _text(group[0].device, _MODELS) or group[0].device.driver
    return _shared_layout(
        Layout(model, memory, tuple(devices), tuple((name, counters[name]) for name in drawn))
    )


def _memory(device: Device) -> int:
    size = next((each.value for each in device.capacity if each.name in _MEMORIES), 0)
    return max(1, min(MAX_CARD_AMOUNT, size // MEBIBYTE))
