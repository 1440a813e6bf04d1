"""Prints styled lines. Text never passes through Rich's markup, so a name cannot style or hide anything."""

import json
import sys
from collections.abc import Iterable

import msgspec

from extender.cli.terminal import printable

# Text, and its Rich style.
Span = tuple[str, str]
Line = list[Span]


def show(lines: Iterable[Line]) -> None:
    # Imported here so that `serve` starts without them.
    from rich.console import Console
    from rich.style import Style

    console = Console()
    coloured, encoding = console.color_system is not None and not console.no_color, console.encoding
    for line in lines:
        texts = (
            Style.parse(style).render(printable(text)) if coloured and style else printable(text)
            for text, style in line
        )
        print("".join(texts).encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def show_json(report: object) -> None:
    """In ASCII, since JSON itself lets through some characters that a terminal obeys."""
    print(msgspec.json.format(json.dumps(msgspec.to_builtins(report))), flush=True)
