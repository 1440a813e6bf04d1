"""How pods arrive, and how long they stay."""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

from loadtest.workload import POD_LIST, TRACES


class Shape(NamedTuple):
    name: str
    users: int
    # Each user starts a pod at every multiple of this; at 0, as soon as its last pod is done.
    period: float
    # Whether the users keep the same beat, so that their pods arrive together.
    in_step: bool
    # In seconds. A pod that would stay for ever is deleted when another is refused.
    lifetime: float
    # Whether odd pods, groups and a backlog come between the ordinary pods.
    is_mixed: bool = False


SHAPES = {
    shape.name: shape
    for shape in (
        Shape("steady", users=10, period=0.1, in_step=False, lifetime=2),
        Shape("burst", users=64, period=1, in_step=True, lifetime=2),
        Shape("mixed", users=10, period=0.1, in_step=False, lifetime=2, is_mixed=True),
        Shape("full", users=8, period=0, in_step=False, lifetime=math.inf),
    )
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", choices=SHAPES, help="default: each in turn")
    parser.add_argument("--seconds", type=positive, default=10, help="for each shape (default: 10)")
    parser.add_argument("--traces", type=Path, default=TRACES, help=f"the folder with {POD_LIST}")
    parser.add_argument("--allow-live", action="store_true", help="go on if the URL serves a live cluster")


def shape_at(options: argparse.Namespace, seconds: float) -> Shape | None:
    """None once the run is over."""
    chosen = [SHAPES[options.shape]] if options.shape else list(SHAPES.values())
    turn = int(seconds // options.seconds)
    return chosen[turn] if turn < len(chosen) else None


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
