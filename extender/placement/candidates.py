"""The nodes that kube-scheduler offers for a pod."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress, repeat, takewhile
from operator import itemgetter

import msgspec
import numpy as np

from extender.ledger.columns import Mask, Rows
from extender.ledger.directory import Listing
from extender.ledger.ledger import UNKNOWN_ROW, View


class Candidates:
    """One call's names."""

    def __init__(self, names: Sequence[str], view: View) -> None:
        self.names = names
        self._view = view

    @cached_property
    def rows(self) -> Rows:
        if isinstance(self.names, Listing):
            return self.names.rows
        known = self._view.rows
        if len(self.names) > 1:
            try:
                return np.fromiter(itemgetter(*self.names)(known), np.intp, len(self.names))
            except KeyError:
                pass
        return np.fromiter(map(known.get, self.names, repeat(UNKNOWN_ROW)), np.intp, len(self.names))

    @cached_property
    def mask(self) -> Mask:
        mask = np.zeros(len(self._view.nodes), np.bool_)
        mask[self.rows] = True
        return mask

    def keep(self) -> "NodeSet":
        unknown = compress(self.names, (self.rows == UNKNOWN_ROW).tolist()) if self.mask[UNKNOWN_ROW] else ()
        known = NodeSet.of(self.mask, self._view).without(UNKNOWN_ROW)
        return NodeSet(known.bits, frozenset(unknown), known.reuses)


class NodeSet(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Candidates in a form small enough to keep for every waiting pod: a bit for each row."""

    bits: int
    # Nodes that kube-scheduler saw before we did.
    unknown: frozenset[str] = frozenset()
    # How many rows had been reused by then. One reused since is a node that was never offered.
    reuses: int | None = None

    @classmethod
    def of(cls, mask: Mask, view: View | None = None) -> "NodeSet":
        """Give the `view` for a set that is kept while nodes come and go."""
        bits = int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
        return cls(bits) if view is None else cls(bits, reuses=next(reversed(view.reused_rows.values()), 0))

    def __or__(self, other: "NodeSet") -> "NodeSet":
        reuses = min((each.reuses for each in (self, other) if each.reuses is not None), default=None)
        return NodeSet(self.bits | other.bits, self.unknown | other.unknown, reuses)

    def has(self, view: View, name: str) -> bool:
        row = view.rows.get(name, UNKNOWN_ROW)
        is_same_node = self.reuses is None or view.reused_rows.get(row, 0) <= self.reuses
        return name in self.unknown or (is_same_node and bool(self.bits >> row & 1))

    def without(self, row: int) -> "NodeSet":
        return NodeSet(self.bits & ~(1 << row), self.unknown, self.reuses)

    def mask(self, view: View) -> Mask:
        packed = np.frombuffer(self.bits.to_bytes(self.bits.bit_length() // 8 + 1, "little"), np.uint8)
        mask = np.unpackbits(packed, count=len(view.nodes), bitorder="little").view(np.bool_)
        if (known := self.reuses) is not None:
            reused = view.reused_rows
            mask[list(takewhile(lambda row: reused[row] > known, reversed(reused)))] = False
        mask[[view.rows[name] for name in self.unknown if name in view.rows]] = True
        return mask
