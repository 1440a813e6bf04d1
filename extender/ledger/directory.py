"""Finds the rows of thousands of node names in their JSON, with no Python object for any of them.

Decoding and hashing the names one by one would be most of a filter call's cost.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from extender.ledger.columns import Rows

V = TypeVar("V")
# One JSON string per line of the array, quotes included, padded with zeros.
_Words = NDArray[np.uint64]

_WORD_BYTES = 8
# Kubernetes allows no longer name. Another is left to the caller's ordinary lookup.
_LONGEST_NAME = 253
_SLOTS_PER_NAME = 8
# In a slot that several names fall into. Those are found in a sorted list.
_SHARED = -1
_COMMA, _SPACE = b", "


class Directory:
    """A hash table of one moment's `rows`. Row 0 is no node's, and marks a free slot."""

    def __init__(self, rows: Mapping[str, int]) -> None:
        self.rows = known = {
            name: row for name, row in rows.items() if name.isascii() and len(name) <= _LONGEST_NAME
        }
        places = np.array(list(known.values()), np.intp)
        quoted = list(map(msgspec.json.encode, known))
        width = -(-max(map(len, quoted), default=1) // _WORD_BYTES)
        self._size = size = width * _WORD_BYTES
        self.names = np.empty(places.max(initial=0) + 1, np.object_)
        self.names[places] = list(known)
        self._words = np.zeros((len(self.names), width), np.uint64)
        # The same memory, as one JSON string for each row.
        self.quoted = self._words.view(f"S{size}")[:, 0]
        self.quoted[places] = quoted
        # By length: ones over that many bytes.
        self._masks = (np.tri(size + 1, size, -1, np.uint8) * np.uint8(255)).view(np.uint64)
        self._factors = np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64) | np.uint64(1)
        self._bits = (len(self.names) * _SLOTS_PER_NAME).bit_length()
        self._fill(places)

    def look_up(self, array: bytes | msgspec.Raw) -> "Listing | None":
        """None unless the JSON is a plain array of known names. Every name is compared in full."""
        text = np.frombuffer(b"".join((array, bytes(self._size + 1))), np.uint8)
        if (text[0], text[len(array) - 1]) != tuple(b"[]"):
            return None
        text = text[1:]
        ends = np.append(np.flatnonzero(text == _COMMA), len(array) - 2)
        starts = np.append(0, ends[:-1] + 1)
        starts += text.take(starts) == _SPACE
        lengths = ends - starts
        if lengths.min() < 1 or lengths.max() > self._size:
            return None
        # A view in which an item begins at every byte.
        items = np.ndarray((len(array),), f"V{self._size}", text, strides=(1,))
        words = items[starts].view(np.uint64).reshape(len(starts), -1)
        words &= self._masks.take(lengths, axis=0)
        rows = self._probe(self._hash(words))
        return Listing(self, rows) if rows.all() and (self._words.take(rows, axis=0) == words).all() else None

    def _hash(self, words: _Words) -> _Words:
        # A product keeps little of a word's top bytes, so they are folded down first.
        folded = words >> np.uint64(32)
        folded ^= words
        hashes: _Words = folded @ self._factors
        return hashes

    def _slot_of(self, hashes: _Words) -> Rows:
        return (hashes >> np.uint64(64 - self._bits)).view(np.int64)

    def _fill(self, rows: Rows) -> None:
        hashes = self._hash(self._words[rows])
        slots = self._slot_of(hashes)
        shared = np.bincount(slots).take(slots) > 1
        self._slots = np.zeros(2**self._bits, np.int32)
        self._slots[slots] = np.where(shared, _SHARED, rows)
        order = np.argsort(hashes[shared])
        self._sharing_hashes, self._sharing_rows = hashes[shared][order], rows[shared][order]

    def _probe(self, hashes: _Words) -> Rows:
        """The only rows that can have these hashes."""
        rows = self._slots.take(self._slot_of(hashes)).astype(np.intp)
        if len(shared := np.flatnonzero(rows == _SHARED)):
            rows[shared] = self._sharing_rows.take(
                self._sharing_hashes.searchsorted(hashes[shared]), mode="clip"
            )
        return rows


class Listing(Sequence[str]):
    """Known names, in the order given, as their rows. It is valid until the ledger's nodes change."""

    def __init__(self, directory: Directory, rows: Rows) -> None:
        self._directory = directory
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: Any) -> Any:
        rows = self.rows[place]
        return self.of_rows(rows) if isinstance(place, slice) else self._directory.names[rows]

    def __iter__(self) -> Iterator[str]:
        names: list[str] = self._directory.names.take(self.rows).tolist()
        return iter(names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._directory.rows.get(name, 0) in self.rows

    def of_rows(self, rows: Rows) -> "Listing":
        return Listing(self._directory, rows)

    def is_same(self, other: "Listing") -> bool:
        return other._directory is self._directory and np.array_equal(self.rows, other.rows)

    def joined(self, separator: bytes) -> bytes:
        """The names as JSON strings."""
        return separator.join(self._directory.quoted.take(self.rows).tolist())


class Listings(Mapping[str, V]):
    """A value for each node, kept by value, from which a reply is written with no work per node."""

    def __init__(self, by_value: Mapping[V, Listing]) -> None:
        self.by_value = {value: names for value, names in by_value.items() if names}

    @cached_property
    def _by_name(self) -> dict[str, V]:
        return {name: value for value, names in self.by_value.items() for name in names}

    def __getitem__(self, name: str) -> V:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return sum(map(len, self.by_value.values()))
