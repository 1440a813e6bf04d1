"""Cards and their bookings as a table with usage bars.

The columns are padded here because Rich's own tables take minutes over the rows of a large cluster.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from extender.cli.screen import Line
from extender.cli.terminal import printable
from extender.explain.reports import CardReport
from extender.model.words import duration

_BAR_WIDTH = 10
_NEARLY_FULL = 0.9
_BUSY = 0.6
# A longer name shifts its own row and no other.
_WIDEST_NAME = 48
_STOCK_NAMES: dict[str | None, str] = {"instance": "instances", "replica": "replicas"}


class _Row(NamedTuple):
    name: str
    style: str
    # For memory, cores and slots: what is used, and of how much. A pod's row has no sizes.
    used: tuple[int, int, int]
    sizes: tuple[int, int, int] | None
    remark: str = ""
    warning: str = ""

    def figures(self) -> list[str]:
        if self.sizes is None:
            return [str(used) for used in self.used]
        return [f"{used}/{size}" for used, size in zip(self.used, self.sizes, strict=True)]


class UsageTable:
    def __init__(self, title: str) -> None:
        self._title = printable(title)
        self._rows: list[_Row] = []

    def add_sum(self, name: str, cards: Sequence[CardReport], remark: str = "", warning: str = "") -> None:
        self._rows.append(_Row(printable(name), "bold", *_sums(cards), remark, warning))

    def add_card(self, card: CardReport) -> None:
        warning = card.closed or (f"{card.stranded_memory} MiB stranded" if card.stranded_memory else "")
        if card.overbooked:
            warning = "; ".join(filter(None, ("booked past its size", warning)))
        name = f"card {card.index}" if card.resource is None else _STOCK_NAMES.get(card.unit, "card")
        room = " or ".join(f"{count} x {profile}" for profile, count in card.room.items() if count)
        remarks = (card.model, card.resource or card.uuid, room and f"MIG room: {room}")
        self._rows.append(_Row(f"  {name}", "", *_sums([card]), "  ".join(filter(None, remarks)), warning))
        for booking in card.bookings:
            name = printable("    " + "/".join(filter(None, [booking.namespace, booking.pod])))
            held = "" if booking.hold is None else f"held ({booking.hold})"
            if booking.idle_seconds is not None:
                held = f"idle for {duration(booking.idle_seconds)}"
            instances = ", ".join(f"{each.profile} at slice {each.start}" for each in booking.instances)
            self._rows.append(
                _Row(name, "cyan", (booking.memory, booking.cores, booking.slots), None, instances, held)
            )

    def lines(self) -> Iterator[Line]:
        titles = ["MiB", "%", "SLOTS"]
        figures = [row.figures() for row in self._rows]
        widths = [max(map(len, column)) for column in zip(titles, *figures, strict=True)]
        name_width = min(_WIDEST_NAME, max(len(self._title), *(len(row.name) for row in self._rows)))

        def line(name: str, style: str, bars: list[Line], cells: list[str]) -> Line:
            spans = [(name.ljust(name_width) + "  ", style)]
            for bar, cell, width in zip((*bars, []), cells, widths, strict=True):
                spans += [*bar, (f" {cell:>{width}}" + "  " * bool(bar), style)]
            return spans

        yield line(self._title, "dim", [[(t.ljust(_BAR_WIDTH), "dim")] for t in ("MEMORY", "CORES")], titles)
        blank = [[(" " * _BAR_WIDTH, "")]] * 2
        for row, cells in zip(self._rows, figures, strict=True):
            bars = blank if row.sizes is None else [_bar(row.used[at], row.sizes[at]) for at in (0, 1)]
            remarks = [
                (f"  {text}", style) for text, style in ((row.remark, "dim"), (row.warning, "yellow")) if text
            ]
            yield line(row.name, row.style, bars, cells) + remarks


def _sums(cards: Sequence[CardReport]) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    return (
        (
            sum(c.used_memory for c in cards),
            sum(c.used_cores for c in cards),
            sum(c.used_slots for c in cards),
        ),
        (sum(c.memory for c in cards), sum(c.cores for c in cards), sum(c.slots for c in cards)),
    )


def _bar(used: int, size: int) -> Line:
    share = min(1, used / size) if size else 0
    # Any use shows, and so does any room.
    filled = min(max(round(share * _BAR_WIDTH), share > 0), _BAR_WIDTH - (share < 1))
    full, empty = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#."
    colour = "red" if share >= _NEARLY_FULL else "yellow" if share >= _BUSY else "green"
    return [(full * filled, colour), (empty * (_BAR_WIDTH - filled), "dim")]
