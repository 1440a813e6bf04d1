"""`make queueing`: the queue beside a plain one on busy traces, as docs/queue.md gives it."""

import argparse
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from extender.cli.files import read_file
from extender.model.settings import parse_settings
from extender.simulation import trace
from extender.simulation.queueing.figures import Figures, measure
from extender.simulation.queueing.history import Job, arrival_of, jobs_of, span_of
from extender.simulation.queueing.plain import PlainQueue
from extender.simulation.queueing.run import QueueRun
from loadtest.packing import TRACES

_FILES = ("busy_pods_1.csv", "busy_pods_2.csv")


class Case(NamedTuple):
    settings: str
    has_deadlines: bool


CASES = [Case(settings, timed) for timed in (False, True) for settings in ("{}", "queue: {moves: evict}")]


def busy_jobs(folder: Path, seed: int, *, has_deadlines: bool) -> list[Job]:
    """Seeds 0 and 1 are the two traces. A further one deals a trace's jobs anew to its arrival times."""
    pods = read_file(folder / _FILES[seed % 2], partial(trace.parse_pods, timed=True, traits=True))
    jobs = jobs_of(
        pod if has_deadlines else replace(pod, traits=replace(pod.traits, deadline=None)) for pod in pods
    )
    times = list(map(arrival_of, jobs))
    if seed >= len(_FILES):
        random.Random(seed).shuffle(jobs)
    return [
        [replace(pod, created=time, deleted=time + (pod.deleted or 0) - pod.created) for pod in job]
        for job, time in zip(jobs, times, strict=True)
    ]


def compare(folder: Path, case: Case, seed: int) -> tuple[Figures, Figures]:
    """The engine's figures, and the plain queue's."""
    nodes = read_file(folder / "busy_nodes.csv", trace.parse_nodes)
    jobs = busy_jobs(folder, seed, has_deadlines=case.has_deadlines)
    run = QueueRun(parse_settings(case.settings), nodes, {})
    played = run.play(jobs, span_of([pod for job in jobs for pod in job]))
    capacity = trace.MILLI * sum(len(node.cards) for node in nodes)
    return measure(played, jobs, capacity), measure(PlainQueue(nodes).run(jobs), jobs, capacity)


def row(case: Case, runs: list[tuple[Figures, Figures]]) -> str:
    ratios = [(ours.large.p95 or 0) / (plain.large.p95 or 1) for ours, plain in runs]
    gains = [ours.allocation - plain.allocation for ours, plain in runs]
    others = [statistics.fmean(each.other.mean or 0 for each in side) for side in zip(*runs, strict=True)]
    cells = (
        f"`{case.settings}`",
        "Yes" if case.has_deadlines else "No",
        f"{statistics.fmean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{statistics.fmean(gains):+.1f} ({min(gains):+.1f} to {max(gains):+.1f})",
        f"{others[0]:.0f} s; {others[1]:.0f} s",
        f"{statistics.fmean(ours.moves + ours.reclaims for ours, _ in runs):.0f}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=TRACES)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--deadlines", action="store_true", help="for the given settings, keep them")
    parser.add_argument("settings", nargs="*", help="as YAML, in place of the documented cases")
    flags = parser.parse_args()
    print("| Settings | Deadlines | Large jobs' p95 wait | Allocation | Others' mean wait | Pods evicted |")
    with ProcessPoolExecutor(flags.processes) as pool:
        for case in [Case(each, flags.deadlines) for each in flags.settings] or CASES:
            print(
                row(case, list(pool.map(partial(compare, flags.traces, case), range(flags.seeds)))),
                flush=True,
            )


if __name__ == "__main__":
    main()
