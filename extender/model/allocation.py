"""Which cards each container has, and HAMi's format for saying so."""

import sys
import zlib
from collections.abc import Iterable

import msgspec

from extender.model import names
from extender.model.errors import InputError, quoted
from extender.model.kube import Pod
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.quantity import counting_number
from extender.model.request import Role, card_count, containers_of

_VENDOR = "NVIDIA"
_FIELDS = 4


class CardUse(msgspec.Struct, frozen=True, gc=False):
    uuid: str
    # None where an older HAMi recorded 0 MiB: the container has no limit, so it counts as the whole card.
    memory: int | None
    cores: int
    slots: int = 1


class Grant(msgspec.Struct, frozen=True, gc=False):
    """The cards of the container at `position`."""

    position: int
    role: Role
    cards: tuple[CardUse, ...]


# In the order of the pod's containers.
Grants = tuple[Grant, ...]


def peak_use(grants: Grants, *, initialised: bool = False) -> tuple[CardUse, ...]:
    """The most that the pod uses of each card at any one time, from now on."""
    # A MIG record may name one card twice, so only a lone card needs no adding up.
    if len(grants) == 1 and len(grants[0].cards) == 1 and not initialised:
        return grants[0].cards
    running: dict[str, CardUse] = {}
    moments = []
    for grant in grants:
        if grant.role is not Role.INIT:
            running = _plus(running, grant.cards)
        elif not initialised:
            moments.append(_plus(running, grant.cards))
    return largest_use(use for moment in (running, *moments) for use in moment.values())


def largest_use(uses: Iterable[CardUse]) -> tuple[CardUse, ...]:
    """For each card, the largest memory, cores and slots among `uses`."""
    largest: dict[str, CardUse] = {}
    for use in uses:
        seen = largest.setdefault(use.uuid, use)
        if seen is not use:
            memory = None if seen.memory is None or use.memory is None else max(seen.memory, use.memory)
            largest[use.uuid] = CardUse(
                use.uuid, memory, max(seen.cores, use.cores), max(seen.slots, use.slots)
            )
    return tuple(largest.values())


def _plus(running: dict[str, CardUse], more: tuple[CardUse, ...]) -> dict[str, CardUse]:
    total = dict(running)
    for use in more:
        if (seen := total.get(use.uuid)) is not None:
            memory = None if seen.memory is None or use.memory is None else seen.memory + use.memory
            use = CardUse(use.uuid, memory, seen.cores + use.cores, seen.slots + use.slots)
        total[use.uuid] = use
    return total


def format_devices(grants: Grants, containers: int) -> str:
    """One entry per container, empty ones too, which is the form that every plugin version accepts."""
    entries = [""] * containers
    for grant in grants:
        if not all(use.memory for use in grant.cards):
            raise ValueError("a card must never be booked with 0 MiB")
        entries[grant.position] = "".join(f"{u.uuid},{_VENDOR},{u.memory},{u.cores}:" for u in grant.cards)
    return "".join(f"{entry};" for entry in entries)


def parse_devices(text: str) -> list[tuple[CardUse, ...]]:
    """The non-empty entries of a device list. Versions disagree on the empty ones."""
    entries = (
        tuple(_parse_card(card) for card in entry.split(":") if card and card != ",,0,0")
        for entry in text.strip().split(";")
    )
    return [entry for entry in entries if entry]


def _parse_card(text: str) -> CardUse:
    fields = text.split(",")
    if len(fields) >= _FIELDS:
        # Older versions append the MIG instance to the UUID, in brackets.
        uuid, memory, cores = (
            fields[0].partition("[")[0],
            counting_number(fields[2]),
            counting_number(fields[3]),
        )
        if uuid and memory is not None and cores is not None and max(memory, cores) <= MAX_CARD_AMOUNT:
            return CardUse(sys.intern(uuid), memory or None, cores)
    raise InputError(f"{names.ALLOCATED} has {quoted(text)}, which is not UUID,NVIDIA,MiB,cores")


def recorded_grants(pod: Pod) -> Grants:
    """The cards that the pod's annotation gives it. Raises `InputError` if it may hold others."""
    wanted = [
        (position, role, count)
        for position, role, container in containers_of(pod)
        if (count := card_count(container))
    ]
    try:
        entries = parse_devices(_record_of(pod))
    except InputError:
        if wanted:
            raise
        return ()
    if len(entries) > len(wanted):
        # Whose entry is whose is unknown, so all count as running together.
        return tuple(Grant(position, Role.APP, cards) for position, cards in enumerate(entries))
    if entries and len(entries) < len(wanted):
        # HAMi up to 2.8 records app containers alone. A sidecar lasts, so its cards must be known.
        wanted = [container for container in wanted if container[1] is not Role.INIT]
    if len(entries) != len(wanted) or any(len(e) < w[2] for e, w in zip(entries, wanted, strict=True)):
        raise InputError(f"{names.ALLOCATED} is missing, or lists fewer cards than the pod asks for")
    return tuple(
        Grant(position, role, cards) for (position, role, _), cards in zip(wanted, entries, strict=True)
    )


def is_initialised(pod: Pod) -> bool:
    """Whether the pod has init containers and every one, sidecars aside, has exited with 0."""
    if not pod.spec.init_containers:
        return False
    done = {
        status.name
        for status in pod.status.init_container_statuses
        if status.state and status.state.terminated and status.state.terminated.exit_code == 0
    }
    return all(container.name in done for _, role, container in containers_of(pod) if role is Role.INIT)


def binding_annotations(pod: Pod, node: str, grants: Grants, now: float) -> dict[str, str]:
    """All that the plugin's Allocate reads from the pod, and our own copy of its cards."""
    devices = format_devices(grants, len(pod.spec.init_containers) + len(pod.spec.containers))
    return {
        names.ASSIGNED_NODE: node,
        names.ASSIGNED_TIME: str(int(now)),
        names.ALLOCATED: devices,
        names.TO_ALLOCATE: devices,
        names.BIND_PHASE: "allocating",
        names.BIND_TIME: str(int(now)),
        _booking_key(pod): devices,
    }


def _booking_key(pod: Pod) -> str:
    """Our copy of the record. No manifest can know this key, so applying one again cannot overwrite it."""
    return f"{names.BOOKING_PREFIX}{zlib.crc32(pod.uid.encode(errors='replace')):08x}"


def _record_of(pod: Pod) -> str:
    annotations, node = pod.metadata.annotations, pod.spec.node_name
    if (own := annotations.get(_booking_key(pod))) is not None:
        return own
    if node and (named := annotations.get(names.ASSIGNED_NODE, node)) != node:
        raise InputError(f"its record was made for node {quoted(named)}, so it is an earlier pod's")
    return annotations.get(names.ALLOCATED, "")


def awaits_admission(pod: Pod) -> bool:
    """Whether the kubelet may still call the plugin for this bound pod. `bind-phase` is written too early."""
    status = pod.status
    return status.phase == "Pending" and not (status.container_statuses or status.init_container_statuses)


def was_rejected(pod: Pod) -> bool:
    """Whether the kubelet failed the pod because it could not get its cards."""
    return pod.finished and pod.status.reason in ("UnexpectedAdmissionError", f"OutOf{names.GPU}")


def was_served(pod: Pod) -> bool:
    """Whether the plugin has taken the pod's last entry, after which it releases the lock."""
    annotations = pod.metadata.annotations
    has_entries = _VENDOR in annotations.get(names.TO_ALLOCATE, "")
    return not has_entries or annotations.get(names.BIND_PHASE) != "allocating"
