"""The pod annotations that say which cards a pod accepts and which it prefers."""

from collections.abc import Mapping

from extender.devices import hami
from extender.model.errors import InputError, quoted
from extender.model.quantity import comma_list, counting_number
from extender.model.request import CardFilter, CardPolicy, Weights, parse_card_policy
from extender.model.settings import NodePolicy

_FILTERS = (hami.USE_MODELS, hami.AVOID_MODELS, hami.USE_UUIDS, hami.AVOID_UUIDS, hami.MODE)
ANNOTATIONS = (*_FILTERS, hami.NUMA_BIND, hami.NODE_POLICY, hami.CARD_POLICY, hami.WEIGHTS)
_NODE_POLICIES: dict[str, NodePolicy] = {"spread": "spread", "pack": "pack"}


def read_card_filter(annotations: Mapping[str, str]) -> CardFilter | None:
    if annotations.keys().isdisjoint(_FILTERS):
        return None
    return CardFilter(
        use_models=comma_list(annotations.get(hami.USE_MODELS, "").upper()),
        avoid_models=comma_list(annotations.get(hami.AVOID_MODELS, "").upper()),
        use_uuids=frozenset(comma_list(annotations.get(hami.USE_UUIDS, ""))),
        avoid_uuids=frozenset(comma_list(annotations.get(hami.AVOID_UUIDS, ""))),
        modes=annotations.get(hami.MODE, "").strip() or None,
    )


def read_node_policy(annotations: Mapping[str, str], default: NodePolicy) -> NodePolicy:
    text = annotations.get(hami.NODE_POLICY, "").strip()
    return _NODE_POLICIES.get(text, "binpack") if text else default


def read_card_policy(annotations: Mapping[str, str], default: str) -> CardPolicy:
    return parse_card_policy(annotations.get(hami.CARD_POLICY, "").strip() or default)


def read_weights(annotations: Mapping[str, str]) -> Weights:
    text = annotations.get(hami.WEIGHTS)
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
            f"{hami.WEIGHTS} is {quoted(text)}; write slot=N,core=N,memory=N with whole numbers, not all 0"
        )
    return Weights(**weights)
