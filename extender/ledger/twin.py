"""Copies for a fork of the ledger."""

import copy
from typing import Any, TypeVar

import numpy as np
from cachetools import LRUCache

T = TypeVar("T")


def twin(original: T, **attributes: object) -> T:
    """A copy with containers of its own, or else these `attributes`. What the containers hold is shared."""
    made = copy.copy(original)
    own = {name: _copied(value) for name, value in vars(original).items() if name not in attributes}
    vars(made).update(own, **attributes)
    return made


def _copied(value: Any) -> Any:
    if isinstance(value, LRUCache):
        fresh = LRUCache[Any, Any](value.maxsize)
        fresh.update(value)
        return fresh
    if isinstance(value, dict) and isinstance(next(iter(value.values()), None), dict | set):
        return {key: _copied(each) for key, each in value.items()}
    return value.copy() if isinstance(value, dict | list | set | np.ndarray) else value
