"""The annotation that records the cards reserved for a preemptor, so that a restart keeps them too."""

from typing import Literal

import msgspec

from extender.model.errors import InputError
from extender.model.kube import decode


class Reservation(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    node: str
    # Each GPU container's cards, by `CardUse.name`. The amounts always come from the pod's own request.
    cards: tuple[tuple[str, ...], ...]
    # The UIDs of the pods whose end makes the room.
    victims: tuple[str, ...]
    # Unix seconds.
    until: float


def format_reservation(reservation: Reservation) -> str:
    return msgspec.json.encode(reservation).decode()


def parse_reservation(text: str) -> Reservation | None:
    """None for a garbled annotation, which reserves nothing."""
    try:
        return decode(text, Reservation)
    except InputError:
        return None
