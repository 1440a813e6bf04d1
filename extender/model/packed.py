"""Records that are stored as compressed JSON."""

import gzip
import zlib
from typing import TypeVar

import msgspec

from extender.model.errors import InputError
from extender.model.kube import decode

T = TypeVar("T")


def packed(record: object) -> bytes:
    return gzip.compress(msgspec.json.encode(record), compresslevel=6, mtime=0)


def unpacked(content: bytes, kind: type[T]) -> T:
    """Raises `InputError`, for a version that this release does not know too."""
    try:
        return decode(gzip.decompress(content), kind)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(str(error)) from None
