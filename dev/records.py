"""Reads what nodes and pods say about cards. Kept apart from the product's parsers, to check them."""

import json
import math
import re
from fractions import Fraction
from typing import NamedTuple

from dev.objects import ALLOCATED, GPU, LOCK, REGISTER, TO_ALLOCATE, Json, annotations_of, name_of

_SUFFIXES = {
    "": Fraction(1),
    "m": Fraction(1, 1000),
    **{letter: Fraction(1000**power) for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)},
}


class Card(NamedTuple):
    uuid: str
    slots: int
    memory: int
    cores: int
    model: str
    usable: bool
    # In MIG mode, as registered.
    profiles: tuple[Json, ...] = ()


class Share(NamedTuple):
    """What one container has of one card."""

    uuid: str
    memory: int
    cores: int


def quantity(text: str) -> Fraction:
    match = re.fullmatch(r"([0-9.]+(?:e[0-9]+)?)([a-zA-Z]*)", text)
    assert match, f"not a quantity: {text}"
    return Fraction(match[1]) * _SUFFIXES[match[2]]


def mebibytes(gpumem: str) -> int:
    """A bare number, `k` or `Ki` counts MiB; anything larger is a size in bytes."""
    amount = quantity(gpumem)
    return math.ceil(amount if re.fullmatch(r"[0-9]+(k|Ki)?", gpumem) else amount / 2**20)


def cards_of(node: Json) -> list[Card]:
    """No cards where the annotation is absent or garbled: nothing may be booked there."""
    text = annotations_of(node).get(REGISTER, "")
    try:
        if text.startswith("["):
            return [_json_card(each) for each in json.loads(text)]
        return [_comma_card(each.split(",")) for each in text.split(":") if each]
    except (ValueError, LookupError):
        return []


def _json_card(fields: Json) -> Card:
    profiles = tuple(fields.get("migProfiles", ()))
    usable = fields.get("health", False) and (fields.get("mode") != "mig" or bool(profiles))
    return Card(
        fields["id"], fields["count"], fields["devmem"], fields["devcore"], fields["type"], usable, profiles
    )


def _comma_card(fields: list[str]) -> Card:
    usable = fields[6] == "true" and fields[-1] != "mig"
    return Card(fields[0], int(fields[1]), int(fields[2]), int(fields[3]), fields[4], usable)


def device_list(text: str) -> list[list[Share]]:
    """One entry for each container's position, empty ones included."""
    entries = [[card.split(",") for card in entry.split(":") if card] for entry in text.split(";")]
    return [
        [Share(card[0].partition("[")[0], int(card[2]), int(card[3])) for card in entry if card[0]]
        for entry in entries
    ]


def all_containers(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def asked(container: Json, resource: str) -> str:
    resources = container.get("resources", {})
    return str({**resources.get("requests", {}), **resources.get("limits", {})}.get(resource, "0"))


def card_count(container: Json) -> int:
    return int(quantity(asked(container, GPU)))


def gpu_containers(pod: Json) -> list[Json]:
    return [each for each in all_containers(pod) if card_count(each)]


def shares_of(pod: Json) -> dict[str, list[Share]]:
    """The pod's lasting record, by container name."""
    entries = filter(None, device_list(annotations_of(pod).get(ALLOCATED, "")))
    return {each["name"]: entry for each, entry in zip(gpu_containers(pod), entries, strict=False)}


def phases_of(pod: Json) -> list[list[Json]]:
    """The sets of containers that run at the same time, in turn."""
    phases, sidecars = [], []
    for each in pod["spec"].get("initContainers", []):
        if each.get("restartPolicy") == "Always":
            sidecars.append(each)
        else:
            phases.append([*sidecars, each])
    return [*phases, [*sidecars, *pod["spec"]["containers"]]]


def node_of(pod: Json) -> str | None:
    return pod["spec"].get("nodeName") or None


def phase_of(pod: Json) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def is_finished(pod: Json) -> bool:
    return phase_of(pod) in ("Succeeded", "Failed")


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def occupies_node(pod: Json) -> bool:
    return node_of(pod) is not None and not is_finished(pod)


def awaits_allocate(pod: Json) -> bool:
    return occupies_node(pod) and "NVIDIA" in annotations_of(pod).get(TO_ALLOCATE, "")


def awaits_admission(pod: Json) -> bool:
    """A bound GPU pod on which its kubelet has not reported, so an Allocate call may still come."""
    reported = phase_of(pod) != "Pending" or pod.get("status", {}).get("containerStatuses")
    return bool(node_of(pod) and not reported and gpu_containers(pod))


def uid_of(obj: Json) -> str:
    return str(obj["metadata"]["uid"])


def key_of(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{name_of(pod)}"


def lock_of(node: Json) -> str | None:
    return annotations_of(node).get(LOCK)
