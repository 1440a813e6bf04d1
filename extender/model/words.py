"""Numbers and lists in a sentence."""

from collections.abc import Iterable

_MOST_NAMED = 5


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[object]) -> str:
    """`a, b and c`, cut short where there are many."""
    words = [str(item) for item in items]
    if len(words) > _MOST_NAMED + 1:
        words[_MOST_NAMED:] = [f"{len(words) - _MOST_NAMED} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def duration(seconds: float) -> str:
    """Rounded down."""
    for size, unit, least in (86_400, "days", 2), (3600, "h", 2), (60, "min", 1):
        if seconds >= least * size:
            return f"{int(seconds // size)} {unit}"
    return f"{int(seconds)} s"
