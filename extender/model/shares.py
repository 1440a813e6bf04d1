"""Amounts in cards of a model, as teams count them. A share of a card counts for its part."""

import re
from collections.abc import Sequence
from functools import lru_cache

# Amounts are whole millionths of a card, so that what is added and later taken away leaves nothing.
CARD = 10**6
ALL_MODELS = "all"

# By model, sorted and without zeros.
Shares = tuple[tuple[str, int], ...]


@lru_cache(maxsize=1024)
def words_of(model: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W_]+", model.upper()))


@lru_cache(maxsize=4096)
def matches(key: str, model: str) -> bool:
    """Whether each word of the key is a whole word of the model: `L4` is not `NVIDIA L40S`."""
    return key.lower() == ALL_MODELS or words_of(key) <= words_of(model)


def added(parts: Sequence[tuple[str, int]]) -> Shares:
    # Every booking comes through here, nearly always with one model.
    if len(parts) == 1 and parts[0][1]:
        return (parts[0],)
    if len(parts) == 2 and parts[0][0] == parts[1][0]:
        return ((parts[0][0], amount),) if (amount := parts[0][1] + parts[1][1]) else ()
    by_model: dict[str, int] = {}
    for model, amount in parts:
        by_model[model] = by_model.get(model, 0) + amount
    return tuple(sorted([item for item in by_model.items() if item[1]]))


def in_cards(amount: int) -> float:
    """For people. Three thirds make a card."""
    return round(amount / CARD, 3)
