"""Errors whose message is written for the user."""

_QUOTED_LENGTH = 80


class InputError(ValueError):
    """Input that cannot be used. The message names the field, the value and the cause."""


def quoted(value: object) -> str:
    """Someone else's text, made short and printable for use inside a message."""
    try:
        text = str(value)
    except (ValueError, RecursionError):
        # Python prints neither an integer of thousands of digits nor deep nesting.
        text = "…"
    return repr(text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "…")
