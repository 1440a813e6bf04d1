"""The pod annotations that say which cards a pod accepts and which it prefers."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec

from extender.model import names
from extender.model.errors import InputError, quoted
from extender.model.quantity import counting_number
from extender.model.settings import NodePolicy

_TRUE = frozenset(("1", "t", "T", "true", "True", "TRUE"))
_FALSE = frozenset(("", "0", "f", "F", "false", "False", "FALSE"))
_NODE_POLICIES: dict[str, NodePolicy] = {"spread": "spread", "pack": "pack"}


class CardFilter(msgspec.Struct, frozen=True, cache_hash=True):
    """An empty list is no constraint. Models are upper case."""

    use_models: tuple[str, ...] = ()
    avoid_models: tuple[str, ...] = ()
    use_uuids: frozenset[str] = frozenset()
    avoid_uuids: frozenset[str] = frozenset()
    modes: str | None = None

    def accepts_kind(self, model: str, mode: str) -> bool:
        model = model.upper()
        return (
            (not self.use_models or any(part in model for part in self.use_models))
            and not any(part in model for part in self.avoid_models)
            and (self.modes is None or mode in self.modes)
        )

    def accepts_uuid(self, uuid: str) -> bool:
        return (not self.use_uuids or uuid in self.use_uuids) and uuid not in self.avoid_uuids


class Weights(msgspec.Struct, frozen=True):
    slot: int = 1
    core: int = 1
    memory: int = 1


class CardPolicy(msgspec.Struct, frozen=True, cache_hash=True):
    # Any of binpack, spread and numa, the most significant first.
    sort_keys: tuple[str, ...] = ("spread",)
    # HAMi breaks ties differently for a list of policies than for a single one.
    is_list: bool = False
    by_links: bool = False
    exclusive: bool = False


def read_card_filter(annotations: Mapping[str, str]) -> CardFilter | None:
    keys = (names.USE_MODELS, names.AVOID_MODELS, names.USE_UUIDS, names.AVOID_UUIDS, names.MODE)
    if not any(key in annotations for key in keys):
        return None
    return CardFilter(
        use_models=comma_list(annotations.get(names.USE_MODELS, "").upper()),
        avoid_models=comma_list(annotations.get(names.AVOID_MODELS, "").upper()),
        use_uuids=frozenset(comma_list(annotations.get(names.USE_UUIDS, ""))),
        avoid_uuids=frozenset(comma_list(annotations.get(names.AVOID_UUIDS, ""))),
        modes=annotations.get(names.MODE, "").strip() or None,
    )


def read_flag(annotations: Mapping[str, str], key: str) -> bool:
    text = annotations.get(key, "").strip()
    if text not in _TRUE and text not in _FALSE:
        raise InputError(f"{key} is {quoted(text)}; write true or false")
    return text in _TRUE


def read_node_policy(annotations: Mapping[str, str], default: NodePolicy) -> NodePolicy:
    text = annotations.get(names.NODE_POLICY, "").strip()
    return _NODE_POLICIES.get(text, "binpack") if text else default


def read_card_policy(annotations: Mapping[str, str], default: str) -> CardPolicy:
    return _card_policy(annotations.get(names.CARD_POLICY, "").strip() or default)


@lru_cache(maxsize=128)
def _card_policy(text: str) -> CardPolicy:
    words = comma_list(text)
    return CardPolicy(
        sort_keys=tuple(word for word in words if word in ("binpack", "spread", "numa")) or ("spread",),
        is_list=len(words) > 1 or words == ("numa",),
        by_links="topology-aware" in words,
        exclusive="mutex" in words,
    )


def read_weights(annotations: Mapping[str, str]) -> Weights:
    text = annotations.get(names.WEIGHTS)
    if text is None:
        return Weights()
    pairs = [item.partition("=") for item in text.split(",")]
    weights = {
        key.strip(): number for key, _, value in pairs if (number := counting_number(value)) is not None
    }
    if (
        len(pairs) != len(weights)
        or weights.keys() != {"slot", "core", "memory"}
        or not any(weights.values())
    ):
        raise InputError(
            f"{names.WEIGHTS} is {quoted(text)}; write slot=N,core=N,memory=N with whole numbers, not all 0"
        )
    return Weights(**weights)


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(item for part in text.split(",") if (item := part.strip()))
