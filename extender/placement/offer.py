"""The nodes that kube-scheduler offers for a pod."""

from functools import cached_property
from itertools import repeat
from operator import itemgetter

import numpy as np

from extender.ledger.columns import Mask, Rows
from extender.ledger.ledger import UNKNOWN_ROW, View


class Offer:
    """One call's names. Looking them all up is most of a call's cost, so it is put off until needed."""

    def __init__(self, names: list[str], view: View) -> None:
        self.names = names
        self._view = view

    @cached_property
    def rows(self) -> Rows:
        known = self._view.rows
        if len(self.names) > 1:
            try:
                return np.fromiter(itemgetter(*self.names)(known), np.intp, len(self.names))
            except KeyError:
                pass
        return np.fromiter(map(known.get, self.names, repeat(UNKNOWN_ROW)), np.intp, len(self.names))

    def keep(self) -> "KeptOffer":
        mask = np.zeros(len(self._view.nodes), np.bool_)
        mask[self.rows] = True
        unknown = (
            [self.names[at] for at in np.flatnonzero(self.rows == UNKNOWN_ROW)] if mask[UNKNOWN_ROW] else []
        )
        mask[UNKNOWN_ROW] = False
        return KeptOffer(np.packbits(mask).tobytes(), frozenset(unknown))


class KeptOffer:
    """An offer in a form small enough to keep for every waiting pod."""

    __slots__ = ("_bits", "_unknown")

    def __init__(self, bits: bytes, unknown: frozenset[str] = frozenset()) -> None:
        self._bits = bits.rstrip(b"\0")
        # Nodes that kube-scheduler saw before we did.
        self._unknown = unknown

    @classmethod
    def of(cls, mask: Mask) -> "KeptOffer":
        return cls(np.packbits(mask).tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KeptOffer) and (self._bits, self._unknown) == (other._bits, other._unknown)

    def __hash__(self) -> int:
        return hash(self._bits)

    def mask(self, view: View) -> Mask:
        mask = np.zeros(len(view.nodes), np.bool_)
        bits = np.unpackbits(np.frombuffer(self._bits, np.uint8))[: len(mask)]
        mask[: len(bits)] = bits
        mask[[view.rows[name] for name in self._unknown if name in view.rows]] = True
        return mask
