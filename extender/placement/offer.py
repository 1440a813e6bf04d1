"""The nodes that kube-scheduler offers for a pod."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress, repeat
from operator import itemgetter

import numpy as np

from extender.ledger.columns import Mask, Rows
from extender.ledger.directory import Listing
from extender.ledger.ledger import UNKNOWN_ROW, View


class Offer:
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

    def keep(self) -> "KeptOffer":
        mask = self.mask.copy()
        unknown = list(compress(self.names, (self.rows == UNKNOWN_ROW).tolist())) if mask[UNKNOWN_ROW] else []
        mask[UNKNOWN_ROW] = False
        return KeptOffer(np.packbits(mask).tobytes(), frozenset(unknown), len(self._view.reused_rows))


class KeptOffer:
    """An offer in a form small enough to keep for every waiting pod."""

    __slots__ = ("_bits", "_reuses", "_unknown")

    def __init__(self, bits: bytes, unknown: frozenset[str] = frozenset(), reuses: int | None = None) -> None:
        self._bits = bits.rstrip(b"\0")
        # Nodes that kube-scheduler saw before we did.
        self._unknown = unknown
        # How many rows had been reused by then. One reused since is a node that was never offered.
        self._reuses = reuses

    @classmethod
    def of(cls, mask: Mask) -> "KeptOffer":
        return cls(np.packbits(mask).tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KeptOffer) and all(
            getattr(self, name) == getattr(other, name) for name in self.__slots__
        )

    def __hash__(self) -> int:
        return hash(self._bits)

    def __or__(self, other: "KeptOffer") -> "KeptOffer":
        size = max(len(self._bits), len(other._bits))
        bits = int.from_bytes(self._bits, "little") | int.from_bytes(other._bits, "little")
        reuses = min((each._reuses for each in (self, other) if each._reuses is not None), default=None)
        return KeptOffer(bits.to_bytes(size, "little"), self._unknown | other._unknown, reuses)

    def without(self, row: int) -> "KeptOffer":
        bits = bytearray(self._bits)
        if row // 8 < len(bits):
            bits[row // 8] &= ~(0x80 >> row % 8)
        return KeptOffer(bytes(bits), self._unknown, self._reuses)

    def mask(self, view: View) -> Mask:
        mask = np.zeros(len(view.nodes), np.bool_)
        bits = np.unpackbits(np.frombuffer(self._bits, np.uint8))[: len(mask)]
        mask[: len(bits)] = bits
        if self._reuses is not None:
            mask[view.reused_rows[self._reuses :]] = False
        mask[[view.rows[name] for name in self._unknown if name in view.rows]] = True
        return mask
