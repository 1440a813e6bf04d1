"""Whether one device can meet a request, as Kubernetes' allocator judges it."""

from collections import Counter
from functools import lru_cache

from extender.devices.dra.selectors import judge
from extender.model.dra import Capacity, Consumed, Device, Layout, Option
from extender.model.kube import Taint, Toleration
from extender.model.quantity import MEBIBYTE
from extender.model.refusal import Reason
from extender.model.selectors import untolerated

# What is allocated of one card: for each device in use, by its index, what all of its shares consume.
Taken = tuple[tuple[int, Consumed], ...]

MEMORY = "memory"
# The drivers' names for a card's compute. NVIDIA's `shares` are equal turns on it.
COMPUTE = ("cores", "millicores", "shares")
_LACKS = {MEMORY: Reason.CARD_MEMORY, "cores": Reason.CARD_CORES, "millicores": Reason.CARD_CORES}


def is_selected(option: Option, device: Device) -> bool:
    return all(judge(each, device) is True for each in option.selectors)


def demand(option: Option, device: Device) -> Consumed | Reason:
    """What the request would consume of a device that it selects, or why it never could."""
    asked = dict(option.capacity)
    if asked.keys() - {each.name for each in device.capacity}:
        return Reason.CARD_TYPE
    consumed = []
    for each in device.capacity:
        if (amount := _rounded(asked.get(each.name), each)) is None or amount > each.value:
            return _LACKS.get(each.name, Reason.CARD_SLOTS)
        consumed.append(amount)
    return tuple(consumed) if device.is_shared else ()


def _rounded(asked: int | None, capacity: Capacity) -> int | None:
    if asked is None:
        return capacity.default
    if capacity.choices:
        return next((each for each in capacity.choices if each >= asked), None)
    amount = capacity.least + -(-max(0, asked - capacity.least) // capacity.step) * capacity.step
    return amount if capacity.most is None or amount <= capacity.most else None


def may_repeat(option: Option) -> bool:
    """Up to Kubernetes 1.35, one request may have a shared device several times."""
    return option.minor_version in (34, 35)


def is_repelled(option: Option, device: Device) -> bool:
    tolerations = tuple(Toleration(*each) for each in option.tolerations)
    return untolerated((Taint(*each) for each in device.taints), tolerations, soft=False)


@lru_cache(maxsize=16_384)
def usable(option: Option, layout: Layout) -> tuple[tuple[tuple[int, Consumed], ...], Reason]:
    """The devices of an empty card that would do, with what each would give; and why the others would not."""
    found, reason = [], Reason.CARD_TYPE
    for index, device in enumerate(layout.devices):
        if not is_selected(option, device):
            continue
        if isinstance(consumed := demand(option, device), Reason):
            reason = consumed
        elif is_repelled(option, device):
            reason = Reason.CARD_TAINTED
        else:
            found.append((index, consumed))
    return tuple(found), reason


@lru_cache(maxsize=65_536)
def with_one_more(
    layout: Layout, taken: Taken, index: int, consumed: Consumed
) -> tuple[Taken, Reason | None]:
    """The card with that allocation too, and why it has no room for it, if so."""
    device, in_use = layout.devices[index], dict(taken)
    before, reason = in_use.get(index), None
    if before is not None and not (device.is_shared and len(before) == len(consumed) == len(device.capacity)):
        return taken, Reason.CARD_TAKEN
    in_use[index] = total = tuple(map(sum, zip(before, consumed, strict=True))) if before else consumed
    for capacity, amount in zip(device.capacity, total, strict=False):
        if amount > capacity.value:
            reason = reason if reason is Reason.CARD_MEMORY else _LACKS.get(capacity.name, Reason.CARD_SLOTS)
    if before is None and device.counters:
        left = Counter(dict(layout.counters))
        for each in in_use:
            left.subtract(dict(layout.devices[each].counters))
        reason = Reason.CARD_MIG_PLACEMENT if min(left.values()) < 0 else reason
    return tuple(sorted(in_use.items())), reason


@lru_cache(maxsize=16_384)
def amounts(device: Device, consumed: Consumed) -> tuple[int, int]:
    """The MiB, and the percent of its card's compute, that this much of the device stands for."""
    if not consumed:
        return device.memory, device.cores
    memory, cores = device.memory, 0
    for capacity, amount in zip(device.capacity, consumed, strict=True):
        if capacity.name == MEMORY:
            memory = amount // MEBIBYTE
        elif capacity.name in COMPUTE:
            cores = device.cores * amount // max(1, capacity.value)
    return memory, cores
