"""`make fair-turns`: three teams that always have work waiting, as docs/teams.md gives it."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from extender.cli.files import read_file
from extender.model.settings import parse_settings
from extender.simulation import trace
from extender.simulation.queueing.history import History, Job, span_of
from extender.simulation.queueing.run import QueueRun
from loadtest.packing import TRACES
from loadtest.queueing import busy_jobs

_TEAMS = "teams: {a: {namespaces: [a]}, b: {namespaces: [b]}, c: {namespaces: [c], weight: 2}}"
_NODES, _JOBS, _JOBS_A_SECOND = 4, 1200, 50
# Past this part of its jobs, a team may have only large ones left, which cannot take the room that frees.
_MEASURED_PART = 0.7


def _flood(jobs: Sequence[Job], namespaces: str) -> list[Job]:
    """The jobs arrive nearly at once, dealt in turn to the namespaces, whose names are one letter each."""
    return [
        [
            replace(
                pod,
                created=at // _JOBS_A_SECOND,
                deleted=at // _JOBS_A_SECOND + (pod.deleted or 0) - pod.created,
                traits=replace(pod.traits, namespace=namespaces[at % len(namespaces)]),
            )
            for pod in job
        ]
        for at, job in enumerate(jobs)
    ]


def _end_of_contention(history: History, jobs: Sequence[Job]) -> int:
    total, started = Counter(job[0].traits.namespace for job in jobs), Counter[str]()
    for each in history.events:
        name = each.pod.traits.namespace
        started[name] += each.event == "start"
        if started[name] > _MEASURED_PART * total[name]:
            return each.time
    raise ValueError("no team got through its jobs")


def _card_seconds(history: History, end: int) -> Counter[str]:
    used = Counter[str]()
    for each in (each for each in history.events if each.time < end):
        sign = 1 if each.event == "start" else -1
        used[each.pod.traits.namespace] += sign * each.pod.shape.gpu * (end - each.time) // trace.MILLI
    return used


def row(folder: Path, seed: int) -> str:
    nodes = read_file(folder / "busy_nodes.csv", trace.parse_nodes)[:_NODES]
    single = [job for job in busy_jobs(folder, seed, has_deadlines=False) if len(job) == 1][:_JOBS]
    shared, alone = _flood(single, "abcc"), _flood(single, "a")
    turns, one_queue = (
        QueueRun(parse_settings(_TEAMS), nodes, {}).play(jobs, span_of([job[0] for job in jobs]))
        for jobs in (shared, alone)
    )
    end = _end_of_contention(turns, shared)
    used, capacity = _card_seconds(turns, end), end * sum(len(node.cards) for node in nodes)
    shares = " / ".join(f"{used[name] / used.total():.1%}" for name in "abc")
    as_one = _card_seconds(one_queue, end).total()
    return f"| {seed} | {shares} | {used.total() / capacity:.1%} | {as_one / capacity:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=TRACES)
    parser.add_argument("--seeds", type=int, default=4)
    flags = parser.parse_args()
    print("| Seed | Card-hours of weights 1 / 1 / 2 | Allocation | Allocation as one team |")
    for seed in range(flags.seeds):
        print(row(flags.traces, seed), flush=True)


if __name__ == "__main__":
    main()
