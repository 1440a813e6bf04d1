"""Kubernetes quantities, and the values of labels and annotations, read exactly."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from extender.model.errors import InputError, quoted
from extender.model.kube import Quantity

_LARGEST = 2**63 - 1
MEBIBYTE = 2**20
_TRUE = frozenset(("1", "t", "T", "true", "True", "TRUE"))
_FALSE = frozenset(("", "0", "f", "F", "false", "False", "FALSE"))
_SMALLEST_SIZE_MIB = 16
_SUFFIXES = {
    "": Fraction(1),
    **{name: Fraction(1000) ** power for power, name in enumerate("num", start=-3)},
    **{name: Fraction(1000) ** power for power, name in enumerate("kMGTPE", start=1)},
    **{f"{name}i": Fraction(1024) ** power for power, name in enumerate("KMGTPE", start=1)},
}
_SIZE_SUFFIXES = frozenset(name + binary for name in "MGTPE" for binary in ("", "i"))
# The lengths are bounded so that no input can make the arithmetic slow.
_FORM = re.compile(
    r"([+-]?(?:\d{1,64}(?:\.\d{0,64})?|\.\d{1,64}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE])?)", re.ASCII
)


def _split(field: str, quantity: Quantity) -> tuple[Fraction, str]:
    match = _FORM.fullmatch(str(quantity))
    if match is None:
        raise InputError(f"{field} is {quoted(quantity)}, which is not a quantity")
    number, exponent, suffix = match.group(1), match.group(2), match.group(3) or ""
    return Fraction(number) * Fraction(10) ** int(exponent or 0) * _SUFFIXES[suffix], suffix


def _whole(field: str, quantity: Quantity, value: Fraction) -> int:
    if value.denominator != 1:
        raise InputError(f"{field} is {quoted(quantity)}, which is not a whole number")
    return value.numerator


@lru_cache(maxsize=8192)
def amount(resource: str, quantity: Quantity) -> int:
    """A node resource, rounded up: CPU in millicores, all others in units."""
    value, _ = _split(resource, quantity)
    if value < 0:
        raise InputError(f"{resource} is {quoted(quantity)}, which is negative")
    return min(math.ceil(value * 1000 if resource == "cpu" else value), _LARGEST)


@lru_cache(maxsize=1024)
def whole_number(field: str, quantity: Quantity) -> int:
    return _whole(field, quantity, _split(field, quantity)[0])


@lru_cache(maxsize=4096)
def mebibytes(field: str, quantity: Quantity, factor: int = 1) -> int:
    """Card memory. A bare number, `k` or `Ki` counts `factor` MiB; a larger suffix gives a size in bytes."""
    value, suffix = _split(field, quantity)
    if suffix not in _SIZE_SUFFIXES:
        return _whole(field, quantity, value) * factor
    if 0 < value < _SMALLEST_SIZE_MIB * MEBIBYTE:
        raise InputError(
            f"{field} is {quoted(quantity)}, which is ambiguous: a size under {_SMALLEST_SIZE_MIB} MiB, "
            "or a count of MiB that the API server rewrote. Write a size such as 16Gi"
        )
    return math.ceil(value / MEBIBYTE)


def is_size(field: str, quantity: Quantity) -> bool:
    return _split(field, quantity)[1] in _SIZE_SUFFIXES


def millions(field: str, quantity: Quantity) -> Fraction | None:
    """The 2 of `2M`; None for any other suffix."""
    value, suffix = _split(field, quantity)
    return value / 10**6 if suffix == "M" else None


def counting_number(text: str) -> int | None:
    """A label or annotation that holds 0, 1, 2…; None for anything else."""
    digits = text.strip()
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) <= 18 else None


def read_flag(annotations: Mapping[str, str], key: str) -> bool:
    text = annotations.get(key, "").strip()
    if text not in _TRUE and text not in _FALSE:
        raise InputError(f"{key} is {quoted(text)}; write true or false")
    return text in _TRUE


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(item for part in text.split(",") if (item := part.strip()))
