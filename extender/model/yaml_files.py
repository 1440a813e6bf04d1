"""Reads YAML without the guesses by which YAML 1.1 changes what a file says.

libyaml parses, and the values are built straight from its events. PyYAML's own loaders first make a graph of
every node, which for a large cluster's dump takes minutes and gigabytes.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import yaml

from extender.model.errors import InputError, quoted

# The kinds of plain scalar that do not stay text. With the types of JSON, dates and `=` do, as in Kubernetes.
JSON_TYPES = ("null", "bool", "int", "float")
# For a reader that knows each value's type: the label `gpu: on` is no boolean.
TEXT = ("null",)
_TAG = "tag:yaml.org,2002:"
_DEEPEST = 100
_MERGE = "<<"
_HINTS = {
    "end of stream": "the file may be cut short",
    "cannot start any token": "indent with spaces, not tabs, and quote a value that starts with a sign",
}


def yaml_documents(content: bytes | str | Iterable[bytes], types: tuple[str, ...]) -> list[object]:
    """The documents that are not empty. The text may come in pieces. A failure is a one-line `InputError`."""
    if isinstance(content, bytes | str):
        source: object = content
    else:
        source = SimpleNamespace(read=partial(_next_piece, iter(content)))
    try:
        return [each for each in _Builder(source, types).documents() if each is not None]
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = next((f"; {hint}" for words, hint in _HINTS.items() if words in str(error.problem)), "")
        raise InputError(f"{line}{error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"byte {error.position}: {error.reason}; save the file as UTF-8 text") from None
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        # PyYAML lets these through for values such as `!!int x`.
        raise InputError(f"it has a value that YAML cannot read: {quoted(error)}") from None


def _next_piece(pieces: Iterator[bytes], _size: int) -> bytes:
    return next(pieces, b"")


class _Builder:
    def __init__(self, source: Any, types: tuple[str, ...]) -> None:
        self._loader = yaml.CSafeLoader(source)
        self._next: Callable[[], Any] = self._loader.get_event
        self._tags = {_TAG + each for each in types}
        self._anchors: dict[str, object] = {}
        # A dump says the same few things many times, so this saves both time and memory.
        self._plain = cache(self._resolved)

    def documents(self) -> Iterator[object]:
        while (event := self._next()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(self._next(), 0)

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            if event.tag not in (None, "!"):
                value = self._constructed(event.tag, event.value, event.start_mark)
            else:
                value = self._plain(event.value) if event.implicit[0] else event.value
        elif kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise _error(event, f"found undefined alias {quoted(event.anchor)}")
            return self._anchors[event.anchor]
        elif depth > _DEEPEST:
            raise InputError("it is nested too deeply")
        elif event.tag not in (None, "!", _TAG + "map", _TAG + "seq"):
            raise _error(event, f"the tag {quoted(event.tag)} is not read")
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor is not None:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, depth: int) -> dict[object, object]:
        found: dict[object, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            # To keep the last of two equal keys would drop the first of two joined files.
            if (key := self._value(event, depth)) in found:
                hint = "; if files were joined, put a line of --- between them" if depth == 1 else ""
                raise _error(event, f"the key {quoted(key)} appears twice{hint}")
            found[key] = self._value(self._next(), depth)
        merged = found.pop(_MERGE, [])
        for each in merged if isinstance(merged, list) else [merged]:
            found = each | found
        return found

    def _resolved(self, text: str) -> object:
        tag = self._loader.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        return self._constructed(tag, text, None) if tag in self._tags else text

    def _constructed(self, tag: str, text: str, mark: Any) -> object:
        return self._loader.construct_document(yaml.ScalarNode(tag, text, mark))


def _error(event: Any, cause: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {cause}")
