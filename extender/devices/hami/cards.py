"""A node's cards, as HAMi's device plugin registers them."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated

import msgspec

from extender.devices import hami
from extender.devices.hami.mig.record import Placement
from extender.devices.hami.mig.rule import MigCard, Profile
from extender.model.errors import InputError, quoted
from extender.model.kube import Node, decode
from extender.model.limits import MAX_CARD_AMOUNT, MAX_CARDS_PER_NODE
from extender.model.mig import MAX_SLICES, Instance
from extender.model.node import Card, Links
from extender.model.quantity import comma_list
from extender.model.refusal import Reason

DEFAULT_MODE = "hami-core"
_Amount = Annotated[int, msgspec.Meta(ge=0, le=MAX_CARD_AMOUNT)]
_LEGACY_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")
_LEGACY_FIELDS_WITHOUT_INDEX = 7


class _Profile(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    memory: Annotated[int, msgspec.Meta(ge=1, le=MAX_CARD_AMOUNT)] = msgspec.field(name="memoryMB")
    core: _Amount = 0
    compute_slices: Annotated[int, msgspec.Meta(ge=0, le=MAX_SLICES)] = msgspec.field(
        default=0, name="sliceCount"
    )
    placements: Annotated[tuple[Placement, ...], msgspec.Meta(max_length=MAX_SLICES)] | None = None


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
    profiles: Annotated[tuple[_Profile, ...], msgspec.Meta(max_length=2 * MAX_SLICES)] | None = msgspec.field(
        default=None, name="migProfiles"
    )


class _Scored(msgspec.Struct):
    uuid: str
    score: dict[str, int] | None = None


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
        if any(entry.profiles and not (entry.count and entry.devmem) for entry in listed):
            raise InputError("it lists MIG profiles for a card with no count or no memory")
    except (InputError, UnicodeError) as error:
        raise InputError(f"{hami.REGISTER} cannot be read: {error}") from None
    cordoned = comma_list(cordon)
    listed = [entry for entry in listed if "nvidia" in entry.type.lower()]
    # The mode is set for a whole node, and the plugin serves no mixture.
    is_mig = all(entry.mode == "mig" for entry in listed) and any(entry.profiles for entry in listed)
    cards = (_card(entry, entry.id in cordoned, is_mig) for entry in listed)
    return tuple(sorted(cards, key=lambda card: (card.index, card.uuid)))


def cordon_warnings(node: Node, cards: tuple[Card, ...]) -> tuple[str, ...]:
    uuids = {card.uuid for card in cards}
    return tuple(
        f"{hami.CORDON} has {quoted(item)}, which is no card's UUID, so it closes nothing"
        for item in comma_list(node.metadata.annotations.get(hami.CORDON, ""))[:MAX_CARDS_PER_NODE]
        if cards and item not in uuids
    )


@lru_cache(maxsize=64)
def _profiles(listed: tuple[_Profile, ...]) -> tuple[Profile, ...]:
    """Alike cards keep one copy."""
    profiles = (
        Profile(
            each.name,
            each.memory,
            each.core,
            each.compute_slices or each.placements[0].size,
            tuple(sorted({Instance(at.start, at.size, each.name) for at in each.placements})),
        )
        for each in listed
        if each.placements
    )
    return tuple(sorted(profiles, key=lambda each: (each.memory, each.cores, each.name)))


def _card(entry: _Registered, cordoned: bool, is_mig: bool) -> Card:
    closed, profiles = None, _profiles(entry.profiles) if is_mig and entry.profiles else ()
    if not entry.health:
        closed = Reason.CARD_UNHEALTHY
    elif cordoned:
        closed = Reason.CARD_CORDONED
    elif entry.mode == "mig" and not profiles:
        closed = Reason.CARD_MIG
    model, mode = sys.intern(entry.type), sys.intern(entry.mode or DEFAULT_MODE)
    fields = (
        entry.id,
        entry.index,
        model,
        entry.devmem,
        entry.devcore,
        entry.count,
        entry.numa,
        mode,
        closed,
    )
    return MigCard(*fields, profiles) if is_mig else Card(*fields)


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
