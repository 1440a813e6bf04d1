"""The API server stores `managedFields` of any depth, so one pod could make a whole list unreadable."""

import re
from typing import TypeVar

from extender.model.kube import NestingError, decode
from extender.model.limits import SAFE_NESTING

T = TypeVar("T")

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def decode_reply(body: bytes, kind: type[T]) -> T:
    try:
        return decode(body, kind)
    except NestingError:
        return decode(_pruned(body), kind)


def _pruned(body: bytes) -> bytes:
    """With null in place of whatever lies too deep. No field that is read comes near that depth."""
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[1]:
            depth += 1
            if depth == SAFE_NESTING:
                kept.append(body[start : token.start()])
        elif token[2]:
            if depth == SAFE_NESTING:
                start = token.end()
            depth -= 1
    return b"null".join((*kept, body[start:]))
