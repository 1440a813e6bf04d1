"""Line charts as plain SVG, which needs no script, font or network."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 480, 300
# Okabe and Ito's colours, which colour-blind readers can tell apart; the dashes also show lines that overlap.
_STROKES = (("#0072b2", "none"), ("#d55e00", "7 4"), ("#009e73", "2 3"), ("#cc79a7", "9 3 2 3"))
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, WIDTH - 20, 54, HEIGHT - 42
_MOST_TICKS = 6


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]


class Axis:
    """Covers the values with round ticks that are whole numbers."""

    def __init__(self, title: str, values: Sequence[float]) -> None:
        self.title = title
        least, most = min(values, default=0), max(values, default=0)
        rough = max(1, (most - least) / _MOST_TICKS)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first = math.floor(least / step)
        self.ticks: list[int] = [step * at for at in range(first, max(first + 1, math.ceil(most / step)) + 1)]

    def place(self, value: float, start: float, end: float) -> float:
        return round(start + (end - start) * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 1)


def line_chart(title: str, x_title: str, y_title: str, series: Sequence[Series]) -> str:
    """Up to four series. Text takes the colour of its surroundings."""
    x = Axis(x_title, [point[0] for each in series for point in each.points])
    y = Axis(y_title, [point[1] for each in series for point in each.points])
    parts = [
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" height="{HEIGHT}" role="img" '
        f'font-family="sans-serif" font-size="12" fill="currentColor"><title>{escape(title)}</title>',
        f'<text x="{_LEFT}" y="18" font-size="14" font-weight="bold">{escape(title)}</text>',
        *_frame(x, y),
    ]
    for number, each in enumerate(series):
        colour, dashes = _STROKES[number]
        stroke = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        points = " ".join(f"{x.place(a, _LEFT, _RIGHT)},{y.place(b, _BOTTOM, _TOP)}" for a, b in each.points)
        key = _LEFT + number * (_RIGHT - _LEFT) // len(series)
        parts += [
            f'<polyline points="{points}" {stroke}/>',
            f'<path d="M{key} 36h24" {stroke}/><text x="{key + 30}" y="40">{escape(each.name)}</text>',
        ]
    return "\n".join([*parts, "</svg>"])


def _frame(x: Axis, y: Axis) -> list[str]:
    parts = []
    for tick in y.ticks:
        at = y.place(tick, _BOTTOM, _TOP)
        parts.append(f'<path d="M{_LEFT} {at}H{_RIGHT}" stroke="currentColor" opacity=".2"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{at + 4:.1f}" text-anchor="end">{tick}</text>')
    for tick in x.ticks:
        at = x.place(tick, _LEFT, _RIGHT)
        parts.append(f'<text x="{at}" y="{_BOTTOM + 16}" text-anchor="middle">{tick}</text>')
    across, down = (_LEFT + _RIGHT) // 2, (_TOP + _BOTTOM) // 2
    return [
        *parts,
        f'<text x="{across}" y="{HEIGHT - 8}" text-anchor="middle">{escape(x.title)}</text>',
        f'<text transform="translate(14 {down}) rotate(-90)" text-anchor="middle">{escape(y.title)}</text>',
    ]
