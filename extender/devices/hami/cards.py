"""A node's cards, as HAMi's device plugin registers them."""

import sys
from collections.abc import Mapping
from typing import Annotated

import msgspec

from extender.devices import hami
from extender.model.errors import InputError, quoted
from extender.model.kube import Node, decode
from extender.model.limits import MAX_CARD_AMOUNT, MAX_CARDS_PER_NODE
from extender.model.node import Card, Links
from extender.model.quantity import comma_list
from extender.model.refusal import Reason

DEFAULT_MODE = "hami-core"
_Amount = Annotated[int, msgspec.Meta(ge=0, le=MAX_CARD_AMOUNT)]
_LEGACY_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")
_LEGACY_FIELDS_WITHOUT_INDEX = 7


class _Registered(msgspec.Struct):
    """The plugin leaves zero values out, so a card with no `health` is unhealthy."""

    # The separators of the allocation format cannot be part of a UUID.
    id: Annotated[str, msgspec.Meta(pattern=r"\A[^\s,:;\[]+\Z")]
    type: str = ""
    index: _Amount = 0
    count: _Amount = 0
    devmem: _Amount = 0
    devcore: _Amount = 0
    numa: int = 0
    mode: str = ""
    health: bool = False


class _Scored(msgspec.Struct):
    uuid: str
    score: dict[str, int] | None = None


def read_cards(node: Node) -> tuple[Card, ...]:
    annotations = node.metadata.annotations
    return parse_cards(annotations.get(hami.REGISTER, ""), annotations.get(hami.CORDON, ""))


def parse_cards(register: str, cordon: str = "") -> tuple[Card, ...]:
    """Reads any plugin version's register annotation. The cards come sorted by index."""
    try:
        text = register.strip()
        if text == "null":
            # How Go writes a list of no cards.
            return ()
        listed = decode(text, list[_Registered]) if text.startswith("[") else _parse_legacy(text)
        if len(listed) > MAX_CARDS_PER_NODE:
            raise InputError(f"it lists {len(listed)} cards; the limit is {MAX_CARDS_PER_NODE}")
        if len({entry.id for entry in listed}) < len(listed):
            raise InputError("it lists a card twice")
    except (InputError, UnicodeError) as error:
        raise InputError(f"{hami.REGISTER} cannot be read: {error}") from None
    cordoned = comma_list(cordon)
    cards = (_card(entry, entry.id in cordoned) for entry in listed if "nvidia" in entry.type.lower())
    return tuple(sorted(cards, key=lambda card: (card.index, card.uuid)))


def _card(entry: _Registered, cordoned: bool) -> Card:
    closed = None
    if not entry.health:
        closed = Reason.CARD_UNHEALTHY
    elif cordoned:
        closed = Reason.CARD_CORDONED
    elif entry.mode == "mig":
        closed = Reason.CARD_MIG
    model, mode = sys.intern(entry.type), sys.intern(entry.mode or DEFAULT_MODE)
    return Card(
        entry.id, entry.index, model, entry.devmem, entry.devcore, entry.count, entry.numa, mode, closed
    )


def _parse_legacy(text: str) -> list[_Registered]:
    cards = []
    for entry in filter(None, text.split(":")):
        values = entry.split(",")
        if len(values) not in (_LEGACY_FIELDS_WITHOUT_INDEX, len(_LEGACY_FIELDS)):
            raise InputError(f"{quoted(entry)} has {len(values)} fields, not 7 or 9")
        try:
            fields = dict(zip(_LEGACY_FIELDS, values, strict=False))
            cards.append(msgspec.convert(fields, _Registered, strict=False))
        except msgspec.ValidationError as error:
            raise InputError(f"{quoted(entry)}: {error}") from None
    return cards


def parse_links(annotations: Mapping[str, str], cards: tuple[Card, ...]) -> Links | None:
    """None where the scores are absent or garbled: they guide a choice and never decide a fit."""
    if hami.LINKS not in annotations:
        return None
    try:
        listed = decode(annotations[hami.LINKS], list[_Scored])
    except InputError:
        return None
    scores = {(entry.uuid, other): score for entry in listed for other, score in (entry.score or {}).items()}

    def mutual(one: Card, other: Card) -> int:
        score = scores.get((one.uuid, other.uuid), 0)
        return score if one is not other and score == scores.get((other.uuid, one.uuid)) else 0

    return tuple(tuple(mutual(one, other) for other in cards) for one in cards)
