"""CEL selectors, judged by the CEL project's own runtime with the functions that Kubernetes adds for DRA."""

import math
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel

from extender.model.dra import Attribute, Device
from extender.model.errors import quoted
from extender.model.quantity import whole_number

# The attributes that no two cards share. A selector may only compare them with literals: see `Device`.
UNIQUE = ("uuid", "parentUUID", "deviceID", "parentDeviceID")

# The API's own limit. The runtime ends any evaluation after 10,000 iterations.
_LONGEST = 10_240
# Each of these can multiply the size of a value.
_MOST_MULTIPLIERS = 6
_MULTIPLIER = re.compile(r"\b(?:bind|map|replace|join|format)\s*\(")
_LOOP = re.compile(r"\b(?:all|exists|exists_one|filter|map)\s*\(")
_TEXT = r"""(?:"[^"\\]*"|'[^'\\]*')"""
_LITERAL = re.compile(_TEXT)
_NAMES = "|".join(UNIQUE)
_MENTION = re.compile(rf"\b(?:{_NAMES})\b")
_FIELD = rf"""(?:\.(?:{_NAMES})|\[["'](?:{_NAMES})["']\])"""
_OF_DOMAIN = rf"device\.attributes\[{_TEXT}\]{_FIELD}"
_COMPARISON = re.compile(
    rf"{_FIELD}\s*(?:[=!]=\s*{_TEXT}|in\s*\[(?:\s*{_TEXT}\s*,?)*\s*\])(?=\s*(?:$|[&|)?]))"
    rf"|(?:^|[&|(])\s*{_TEXT}\s*[=!]=\s*{_OF_DOMAIN}(?=\s*(?:$|[&|)?]))|has\({_OF_DOMAIN}\)"
)
_DOMAIN = re.compile(rf"(?:attributes|capacity)\s*\[\??\s*({_TEXT})")
_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:-([\w.-]+))?(?:\+[\w.-]+)?")


def literals(expression: str) -> list[str]:
    return [each[1:-1] for each in _LITERAL.findall(expression)]


def cost(expression: str) -> int:
    """Of one judgement, in units of about 10 ns. A loop may go over a list, or over 32 attributes."""
    loops = min(len(_LOOP.findall(expression)), 4)
    return 5000 + len(expression) * math.prod([32 + expression.count(",")] * loops)


def named_values(expression: str) -> list[str]:
    """The UUIDs that it may name."""
    return literals(expression) if _MENTION.search(expression) else []


@lru_cache(maxsize=65_536)
def judge(expression: str, device: Device) -> bool | str:
    """Whether the device matches, or else why that cannot be told."""
    if isinstance(program := compiled(expression), str):
        return program
    try:
        outcome = program.eval(data={"device": _as_variable(device, expression)})
    except RuntimeError as error:
        return _doubt(expression, error)
    return outcome.value() is True if outcome.type() == cel.Type.BOOL else _doubt(expression, outcome.value())


@lru_cache(maxsize=1024)
def compiled(expression: str) -> "cel.Expression | str":
    """Or else why it cannot be judged on any device."""
    if len(expression) > _LONGEST or len(_MULTIPLIER.findall(expression)) > _MOST_MULTIPLIERS:
        return _doubt(expression, "it could cost too much")
    if _MENTION.search(_COMPARISON.sub("", expression)):
        return _doubt(expression, "a UUID can only be compared with literals, by ==, != or in")
    try:
        return _environment().compile(expression)
    except (RuntimeError, TypeError) as error:
        return _doubt(expression, error)


def _doubt(expression: str, cause: object) -> str:
    said = re.sub(r"^(?:[A-Z_]+: |<input>:\d+:\d+: )+", "", str(cause).partition("\n")[0])
    return f"the selector {quoted(expression)} cannot be judged: {said[:120]}"


def _as_variable(device: Device, expression: str) -> dict[str, Any]:
    # A domain that the device lacks is empty, and no error.
    domains = [each[1:-1] for each in _DOMAIN.findall(expression)]
    attributes: dict[str, dict[str, Any]] = {each: {} for each in domains}
    capacity: dict[str, dict[str, Any]] = {each: {} for each in domains}
    for name, value in device.attributes:
        domain, _, name = name.rpartition("/")
        if (plain := _plain(value)) is not None:
            attributes.setdefault(domain, {})[name] = plain
    for each in device.capacity:
        domain, _, name = each.name.rpartition("/")
        capacity.setdefault(domain or device.driver, {})[name] = ["quantity", each.value]
    return {
        "driver": device.driver,
        "attributes": attributes,
        "capacity": capacity,
        "allowMultipleAllocations": device.is_shared,
    }


def _plain(value: Attribute) -> object:
    if value.version is not None:
        return _version(value.version) if _VERSION.fullmatch(value.version) else None
    return next((each for each in (value.string, value.number, value.flag) if each is not None), None)


# Python can give the runtime no type of its own, so a quantity and a version are lists that start with a tag.


def _quantity(text: str) -> list[Any]:
    return ["quantity", whole_number("a quantity", text)]


def _version(text: str) -> list[Any]:
    """In the order of Semantic Versioning, where a release comes after its pre-releases."""
    if (match := _VERSION.fullmatch(text)) is None:
        raise ValueError(f"{quoted(text)} is no version")
    words = match[4].split(".") if match[4] else []
    ranks = [[0, int(word)] if word.isdigit() else [1, word] for word in words]
    return ["version", int(match[1]), int(match[2]), int(match[3]), int(not words), ranks]


def _compare(one: list[Any], other: list[Any]) -> int:
    if one[0] != other[0]:
        raise ValueError(f"a {one[0]} is compared with a {other[0]}")
    return (one > other) - (one < other)


@cache
def _environment() -> cel.Env:
    # Most clusters never need these libraries.
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    flag, number, text, tagged = cel.Type.BOOL, cel.Type.INT, cel.Type.STRING, cel.Type.LIST

    def declare(name: str, gives: cel.Type, takes: list[cel.Type], run: Callable[..., Any]) -> Any:
        return cel.FunctionDecl(name, [cel.Overload(name, gives, takes, takes[0] == tagged, run)])

    functions = [
        declare("quantity", tagged, [text], _quantity),
        declare("semver", tagged, [text], _version),
        declare("compareTo", number, [tagged, tagged], _compare),
        declare("isGreaterThan", flag, [tagged, tagged], lambda one, other: _compare(one, other) > 0),
        declare("isLessThan", flag, [tagged, tagged], lambda one, other: _compare(one, other) < 0),
        declare("asInteger", number, [tagged], lambda one: one[1]),
        declare("major", number, [tagged], lambda one: one[1]),
        declare("minor", number, [tagged], lambda one: one[2]),
        declare("patch", number, [tagged], lambda one: one[3]),
    ]
    extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(variables={"device": cel.Type.DYN}, functions=functions, extensions=extensions)
