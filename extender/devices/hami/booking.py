"""The annotations that record which cards each container has."""

import sys
from functools import lru_cache

from extender.devices import hami
from extender.devices.hami.mig import record as mig
from extender.devices.hami.request import card_count, read_card_policy
from extender.model import names
from extender.model.errors import InputError, quoted
from extender.model.grants import CardUse, Grant, Grants, Record
from extender.model.kube import Pod
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.node import Card
from extender.model.quantity import counting_number
from extender.model.request import Ask, ContainerRole, containers_of
from extender.model.settings import Settings

_VENDOR = "NVIDIA"
_FIELDS = 4
_INSTANCES_SUFFIX = "-mig"


def format_devices(grants: Grants, containers: int) -> str:
    """One entry per container, empty ones too, which is the form that every plugin version accepts."""
    entries = [""] * containers
    for grant in grants:
        if not all(use.memory for use in grant.cards):
            raise ValueError("a card must never be booked with 0 MiB")
        entries[grant.position] = "".join(f"{u.uuid},{_VENDOR},{u.memory},{u.cores}:" for u in grant.cards)
    return "".join(f"{entry};" for entry in entries)


# Each pod's record is read again at every change to the pod, and those come in a burst as it starts.
@lru_cache(maxsize=256)
def parse_devices(text: str) -> tuple[tuple[CardUse, ...], ...]:
    """The non-empty entries of a device list. Versions disagree on the empty ones."""
    entries = (
        tuple(_parse_card(card) for card in entry.split(":") if card and card != ",,0,0")
        for entry in text.strip().split(";")
    )
    return tuple([entry for entry in entries if entry])


def _parse_card(text: str) -> CardUse:
    fields = text.split(",")
    if len(fields) >= _FIELDS:
        # Older versions append the MIG instance to the UUID, in brackets.
        uuid = fields[0].partition("[")[0]
        memory, cores = counting_number(fields[2]), counting_number(fields[3])
        if uuid and memory is not None and cores is not None and max(memory, cores) <= MAX_CARD_AMOUNT:
            return CardUse(sys.intern(uuid), memory or None, cores)
    raise InputError(f"{hami.ALLOCATED} has {quoted(text)}, which is not UUID,NVIDIA,MiB,cores")


def read_record(pod: Pod, settings: Settings, *, on_mig: bool = False) -> Record:
    if not (grants := recorded_grants(pod, settings, on_mig=on_mig)):
        return Record()
    policy = read_card_policy(pod.metadata.annotations, settings.card_policy)
    return Record(
        grants, policy.exclusive, mig.created_instances(pod) if grants[0].cards[0].instances else ()
    )


def recorded_grants(pod: Pod, settings: Settings, *, on_mig: bool = False) -> Grants:
    """The cards that the pod's annotations give it. Raises `InputError` if it may hold others."""
    grants, annotations = _recorded_cards(pod, settings), pod.metadata.annotations
    if not on_mig and hami.MIG_ALLOCATIONS not in annotations:
        return grants
    try:
        # On any pod of a node in MIG mode, one that cannot be read fails every Allocate there.
        mig.parse_entries(text := annotations.get(hami.MIG_ALLOCATIONS, ""))
        return mig.with_instances(
            grants, annotations.get(names.booking_key(pod.uid) + _INSTANCES_SUFFIX, text)
        )
    except InputError:
        if on_mig:
            raise
        return grants


def _recorded_cards(pod: Pod, settings: Settings) -> Grants:
    wanted = [
        (position, role, count)
        for position, role, container in containers_of(pod)
        if (count := card_count(container, settings.resource_names))
    ]
    try:
        entries = parse_devices(_record_of(pod))
    except InputError:
        if wanted:
            raise
        return ()
    if len(entries) > len(wanted):
        # Whose entry is whose is unknown, so all count as running together.
        return tuple(Grant(position, ContainerRole.APP, cards) for position, cards in enumerate(entries))
    if entries and len(entries) < len(wanted):
        # HAMi up to 2.8 records app containers alone. A sidecar lasts, so its cards must be known.
        wanted = [container for container in wanted if container[1] is not ContainerRole.INIT]
    if len(entries) != len(wanted) or any(len(e) < w[2] for e, w in zip(entries, wanted, strict=True)):
        raise InputError(f"{hami.ALLOCATED} is missing, or lists fewer cards than the pod asks for")
    return tuple(
        Grant(position, role, cards) for (position, role, _), cards in zip(wanted, entries, strict=True)
    )


def binding_annotations(pod: Pod, node: str, grants: Grants, now: float) -> dict[str, str]:
    """All that the plugin's Allocate reads from the pod, and our own copy of its cards."""
    devices = format_devices(grants, len(pod.spec.init_containers) + len(pod.spec.containers))
    instances = mig.format_instances(grants)
    keys = (hami.MIG_ALLOCATIONS, names.booking_key(pod.uid) + _INSTANCES_SUFFIX)
    return {
        **(dict.fromkeys(keys, instances) if instances else {}),
        hami.ASSIGNED_NODE: node,
        hami.ASSIGNED_TIME: str(int(now)),
        hami.ALLOCATED: devices,
        hami.TO_ALLOCATE: devices,
        hami.BIND_PHASE: "allocating",
        hami.BIND_TIME: str(int(now)),
        names.booking_key(pod.uid): devices,
    }


def _record_of(pod: Pod) -> str:
    annotations, node = pod.metadata.annotations, pod.spec.node_name
    if (own := annotations.get(names.booking_key(pod.uid))) is not None:
        return own
    if node and (named := annotations.get(hami.ASSIGNED_NODE, node)) != node:
        raise InputError(f"its record was made for node {quoted(named)}, so it is an earlier pod's")
    return annotations.get(hami.ALLOCATED, "")


def memory_due(card: Card, ask: Ask) -> int | None:
    """The MiB that a record would give the container, where they follow from its request alone."""
    return None if card.mode == "mig" else ask.memory.on(card.memory)


def was_served(pod: Pod) -> bool:
    annotations = pod.metadata.annotations
    has_entries = _VENDOR in annotations.get(hami.TO_ALLOCATE, "")
    return not has_entries or annotations.get(hami.BIND_PHASE) != "allocating"


def early_choice(pod: Pod) -> tuple[str, str] | None:
    """HAMi's scheduler chooses at filter, and records the node, the time and the cards before it binds."""
    annotations = pod.metadata.annotations
    node, cards = annotations.get(hami.ASSIGNED_NODE), annotations.get(hami.ALLOCATED)
    return (node, f"{annotations.get(hami.ASSIGNED_TIME)} {cards}") if node and cards else None


def cannot_be_fenced(pod: Pod, settings: Settings) -> bool:
    """HAMi's Bindings carry no version. Only HAMi annotates an unbound pod."""
    signs = (
        pod.spec.scheduler_name in settings.hami_scheduler_names,
        not settings.serves(pod.spec.scheduler_name),
        pod.metadata.annotations.get(hami.BIND_PHASE) == "allocating",
    )
    return sum(signs) >= 2
