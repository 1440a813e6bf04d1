"""Things to remember for a while."""

import math
from typing import TypeVar

from cachetools import TLRUCache

from extender.ledger.ledger import Ledger

K = TypeVar("K")


class Expiring(TLRUCache[K, float]):
    """Each key is forgotten at the time that is its value, by the ledger's clock."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(math.inf, lambda _key, until, _now: until, lambda: ledger.now)
