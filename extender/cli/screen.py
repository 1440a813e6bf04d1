"""Prints styled lines. Text never passes through Rich's markup, so a name cannot style or hide anything."""

import json
from collections.abc import Iterable

import msgspec

from extender.cli.terminal import printable

# Text, and its Rich style.
Span = tuple[str, str]
Line = list[Span]


def show(lines: Iterable[Line]) -> None:
    # Imported here so that `serve` starts without them.
    from rich.console import Console
    from rich.segment import Segment, Segments
    from rich.style import Style

    console = Console()
    segments = []
    for line in lines:
        for text, style in line:
            shown = printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding)
            segments.append(Segment(shown, Style.parse(style) if style else None))
        segments.append(Segment.line())
    console.print(Segments(segments), crop=False, end="")


def show_json(report: object) -> None:
    """In ASCII, since JSON itself lets through some characters that a terminal obeys."""
    print(msgspec.json.format(json.dumps(msgspec.to_builtins(report))), flush=True)
