"""What `replay` and `ab` show: progress while they run, and a table at the end."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from extender.cli.screen import show
from extender.cli.terminal import printable

T = TypeVar("T")
_LOG_SECONDS = 5
# A wider cell pushes its own row's neighbours along, and leaves the other rows as they are.
_WIDEST_COLUMN = 60


class Progress:
    """On standard error: a bar on a terminal, and otherwise a line every few seconds."""

    def __init__(self) -> None:
        self._next_line = time.monotonic() + _LOG_SECONDS

    def __call__(self, items: Sequence[T], title: str) -> Iterator[T]:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import track

            yield from track(items, escape(title), console=Console(stderr=True), transient=True)
            return
        for done, item in enumerate(items):
            if time.monotonic() >= self._next_line:
                self._next_line = time.monotonic() + _LOG_SECONDS
                print(f"{title}: {100 * done // len(items)}%", file=sys.stderr, flush=True)
            yield item


def show_rows(rows: Sequence[Sequence[str]]) -> None:
    """Aligned and never wrapped, so that each row is one line to search. The first row is bold."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(_WIDEST_COLUMN, max(map(cell_len, column))) for column in zip(*cells, strict=True)]
    lines = (
        "   ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    show([(line.rstrip(), "" if number else "bold")] for number, line in enumerate(lines))
