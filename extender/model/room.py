"""The annotation that records the room kept for a preemptor, so that a restart keeps it too."""

from typing import Literal

import msgspec

from extender.model.errors import InputError
from extender.model.kube import decode


class Room(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    node: str
    # The UUIDs of each GPU container's cards. The amounts always come from the pod's own request.
    cards: tuple[tuple[str, ...], ...]
    # The UIDs of the pods whose end makes the room.
    victims: tuple[str, ...]
    # Unix seconds.
    until: float


def format_room(room: Room) -> str:
    return msgspec.json.encode(room).decode()


def parse_room(text: str) -> Room | None:
    """None for a garbled annotation, which keeps no room."""
    try:
        return decode(text, Room)
    except InputError:
        return None
