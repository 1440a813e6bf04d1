"""A node's cards and a pod's asks, once the inventory has joined DRA's objects to them."""

from msgspec.structs import asdict, replace

from extender.devices.dra.allocator import MOST_SHARES, Claims
from extender.devices.dra.cards import DraAsk, DraCard
from extender.model.dra import Claimed, Layout, Published, Want
from extender.model.errors import InputError
from extender.model.kube import Pod
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.node import NodeFacts
from extender.model.quantity import amount
from extender.model.refusal import Reason
from extender.model.request import (
    WHOLE_CARD_CORES,
    Ask,
    CardFilter,
    ContainerRole,
    FixedMemory,
    MemoryShare,
    Request,
    containers_of,
    declared,
)
from extender.model.settings import Settings

NAME = "dra"
# By driver, the resources under which a device plugin offers the same vendor's cards.
_NVIDIA = ("nvidia.com/gpu", "nvidia.com/mig-")
_PLUGINS = {
    "gpu.nvidia.com": _NVIDIA,
    "hami-core-gpu.project-hami.io": _NVIDIA,
    "gpu.amd.com": ("amd.com/",),
    "gpu.intel.com": ("gpu.intel.com/i915", "gpu.intel.com/xe"),
}
_OTHER_CARDS = "its device plugin's cards are counted, and those that a DRA driver offers beside them are not"


def with_published(facts: NodeFacts, published: Published | None, settings: Settings) -> NodeFacts:
    """`facts` are what the node itself says. The `nodeSelector` setting is only about plugins."""
    if published is None:
        return facts
    if (overlap := _overlap(facts, published, settings)) is not None:
        closed = Reason.NODE_SERVED_TWICE.because(f"{overlap}, and neither sees what the other gives out")
        return replace(facts if facts.cards else _with_cards(facts, published), cards_refusal=closed)
    if facts.cards and facts.cards_refusal is None:
        return replace(facts, warnings=(*facts.warnings, _OTHER_CARDS))
    return _with_cards(facts, published)


def _overlap(facts: NodeFacts, published: Published, settings: Settings) -> str | None:
    # A plugin that registers UUIDs may have been told to leave these cards alone.
    known = {card.uuid for card in facts.cards if card.booked_as == card.uuid}
    for uuid, layout in published.cards:
        prefixes = _PLUGINS.get(driver := layout.devices[0].driver, ())
        prefixes += (settings.resource_names.count,) * (prefixes is _NVIDIA or uuid in known)
        resource = next(
            (name for name, n in facts.allocatable.items() if n and name.startswith(prefixes)), None
        )
        if resource is not None and (uuid in known or not known):
            return f"the DRA driver {driver} offers cards that a device plugin offers as {resource}"
    return published.overlap


def _with_cards(facts: NodeFacts, published: Published) -> NodeFacts:
    cards = tuple(
        DraCard(uuid, at, each.model, each.memory, WHOLE_CARD_CORES, _slots(each), mode=NAME, layout=each)
        for at, (uuid, each) in enumerate(published.cards)
    )
    refusal = Reason.NODE_NO_PLUGIN.because(published.absence) if published.absence else None
    if published.problem is not None:
        refusal = Reason.NODE_UNREADABLE.because(published.problem)
    if not (cards or refusal):
        return facts
    # A pod asks the node for such a resource, and gets devices in its stead.
    mapped = {name: sum(card.slots for card in cards) for name in published.resources}
    return replace(
        facts,
        allocatable=facts.allocatable
        | {name: n for name, n in mapped.items() if not facts.allocatable.get(name)},
        cards=cards,
        cards_refusal=refusal,
        links=None,
        source=NAME,
        allocator=Claims.name,
        warnings=(),
    )


def _slots(layout: Layout) -> int:
    if any(each.is_shared for each in layout.devices):
        turns = (c.value for each in layout.devices for c in each.capacity if c.name == "shares")
        return min(sum(turns) or MOST_SHARES, MOST_SHARES)
    return min(len(layout.devices), layout.memory // min(each.memory for each in layout.devices))


def with_claimed(request: Request, pod: Pod, claimed: Claimed, settings: Settings) -> Request:
    """`request` is what the pod asks of device plugins. Raises `InputError`."""
    if claimed.missing is not None:
        raise InputError(claimed.missing)
    asks, count_resource = list(request.asks), settings.resource_names.count
    position = len(pod.spec.init_containers) + len(pod.spec.containers)
    for want in claimed.wants:
        if want.resource == count_resource:
            # A node with a plugin serves it as before.
            asks = [DraAsk(**asdict(each), want=want) if type(each) is Ask else each for each in asks]
        elif want.resource is not None:
            for at, role, container in containers_of(pod):
                if count := amount(want.resource, declared(container, want.resource) or 0):
                    asks.append(_ask(want, min(count, MAX_CARD_AMOUNT), at, role))
        else:
            count = min(each.count or 1 for each in want.options)
            asks.append(_ask(want, count, position + len(asks), ContainerRole.APP))
    near = CardFilter(use_uuids=frozenset(claimed.near)) if claimed.near and asks else request.card_filter
    return replace(
        request, asks=tuple(sorted(asks, key=lambda ask: ask.role is ContainerRole.INIT)), card_filter=near
    )


def _ask(want: Want, count: int, position: int, role: ContainerRole) -> DraAsk:
    memory = MemoryShare(100) if want.memory is None else FixedMemory(want.memory)
    resource = want.resource or want.options[0].device_class
    return DraAsk(count, memory, want.cores, position, role, count_only=True, resource=resource, want=want)
