"""The annotation that records a pod's reservations, so that a restart or a standby keeps them too."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec

from extender.model import names
from extender.model.errors import InputError
from extender.model.grants import CardUse
from extender.model.kube import Int32, decode

# Unix seconds, up to the year 9999.
Time = Annotated[float, msgspec.Meta(ge=0, lt=253_402_300_800)]


class Moved(msgspec.Struct, frozen=True):
    """A pod that is moved. Its controller's next pod does not exist yet, so the amounts are recorded."""

    uid: str
    # The record may be on another tenant's pod, so these are `marks`.
    owner: str
    name: str
    priority: Int32
    uses: tuple[CardUse, ...]
    host: tuple[tuple[str, Annotated[int, msgspec.Meta(ge=0, lt=2**62)]], ...]
    exclusive: bool


class Recorded(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One reservation, as far as it is about one pod."""

    # The hold's name in the API.
    kind: str
    node: str
    # Each GPU container's cards, by `CardUse.name`. The amounts always come from the pod's own request.
    cards: tuple[tuple[str, ...], ...] = ()
    since: Time = 0
    until: Time = 0
    # The UIDs of the pods whose end makes the room.
    victims: tuple[str, ...] = ()
    moved: Moved | None = None


class _Record(msgspec.Struct, frozen=True):
    version: Literal[2]
    reservations: Sequence[Recorded]


def marks(namespace: str, controller: str | None, name: str) -> tuple[str, str]:
    """Digests by which a pod's controller, and its name under that, can be recognised and not read."""
    owner = f"{namespace}/{controller}".encode(errors="replace")
    return sha256(owner).hexdigest()[:16], sha256(owner + name.encode(errors="replace")).hexdigest()[:16]


def has_record(annotations: Mapping[str, str]) -> bool:
    return names.RECORD in annotations or names.ROOM_RECORD in annotations


def format_record(reservations: Sequence[Recorded]) -> dict[str, str | None]:
    """The annotations to write. None removes one."""
    text = msgspec.json.encode(_Record(2, reservations)).decode() if reservations else None
    return {names.RECORD: text, names.ROOM_RECORD: None}


def parse_record(annotations: Mapping[str, str]) -> tuple[Recorded, ...]:
    """An annotation that is garbled, or has a figure out of range, reserves nothing."""
    found: list[Recorded] = []
    for key in annotations.keys() & (names.RECORD, names.ROOM_RECORD):
        try:
            stored = decode(annotations[key], dict[str, Any])
            if stored.get("version", 1) == 1:
                stored = {"version": 2, "reservations": _from_version_1(key, stored)}
            found += msgspec.convert(stored, _Record).reservations
        except (InputError, msgspec.ValidationError, KeyError, TypeError):
            continue
    return tuple(sorted(found, key=lambda each: each.kind))


def _from_version_1(key: str, stored: dict[str, Any]) -> list[dict[str, Any]]:
    if key == names.ROOM_RECORD:
        return [stored | {"kind": "room"}]
    found = []
    for move in stored.get("moves", ()):
        owner, name = marks(move["namespace"], move["controller"], str(move["name"]))
        moved = move | {"owner": owner, "name": name}
        found.append({"kind": "move", "node": move["node"], "since": move["since"], "moved": moved})
    if reserved := stored.get("reserved"):
        found.append({**reserved, "kind": "reserved", "since": reserved["progressed"]})
    return found
