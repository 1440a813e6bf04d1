"""The annotation that records what the queue keeps on a pod's behalf, so that a restart keeps it too."""

from typing import Literal

import msgspec

from extender.model.errors import InputError
from extender.model.grants import CardUse
from extender.model.kube import decode
from extender.model.request import Amounts


class ReservedCards(msgspec.Struct, frozen=True):
    node: str
    # The UUIDs of each GPU container's cards. The amounts always come from the pod's own request.
    cards: tuple[tuple[str, ...], ...]
    # Unix seconds at which the cards were chosen, or a pod last left them.
    progressed: float


class Move(msgspec.Struct, frozen=True):
    """A pod that is moved, and the place that is held for its controller's next pod."""

    uid: str
    name: str
    namespace: str
    priority: int
    controller: str
    node: str
    uses: tuple[CardUse, ...]
    host: Amounts
    exclusive: bool
    # Unix seconds.
    since: float


class QueueRecord(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    reserved: ReservedCards | None = None
    moves: tuple[Move, ...] = ()


def format_record(record: QueueRecord) -> str | None:
    return msgspec.json.encode(record).decode() if record.reserved or record.moves else None


def parse_record(text: str) -> QueueRecord:
    """A garbled annotation keeps nothing."""
    try:
        return decode(text, QueueRecord)
    except InputError:
        return QueueRecord()
