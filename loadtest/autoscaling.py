"""`make autoscaling`: a trace on a growing pool, beside a fixed pool and the lower bound.

The engine and the count of nodes are the real ones, on a simulated clock. The autoscaler is a model: it
launches the nodes that are asked for at once, and removes a node that has stood empty and unguarded.
"""

import argparse
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from extender.autoscaling.buyer import Buyer
from extender.cli.files import read_file
from extender.engine.work import finish
from extender.model.node import NodeFacts
from extender.model.settings import parse_settings
from extender.simulation import trace
from extender.simulation.driver import key_of
from extender.simulation.queueing.figures import measure
from extender.simulation.queueing.history import Job, arrival_of
from extender.simulation.queueing.run import QueueRun
from loadtest.packing import TRACES
from loadtest.queueing import busy_jobs

# Cluster Autoscaler's defaults for its scan and for an unneeded node; and from a launch to registered cards.
_SCAN_SECONDS, _UNNEEDED_SECONDS, _BOOT_SECONDS = 10, 600, 300
_HOUR = 3600


class GrowingRun(QueueRun):
    """It starts from one node, whose shape the pool then remembers."""

    def __init__(self, settings: str, like: NodeFacts) -> None:
        pooled = parse_settings(f"{{nodePools: [{{selector: {{pool: gpu}}}}], {settings}}}")
        super().__init__(pooled, [], {})
        self._like, self._buyer, self._names = like, Buyer(self.engine), itertools.count()
        self._booting = 0
        self._unneeded_since: dict[str, float] = {}
        # The machines that are paid for, at each scan.
        self.sizes: list[tuple[float, int]] = []
        self._join()
        self.after(0, self._scan)

    def _join(self) -> None:
        like = self._like
        made = trace.trace_node(
            f"n{next(self._names)}",
            like.allocatable["cpu"],
            like.allocatable["memory"],
            len(like.cards),
            "gpu",
        )
        self.put(replace(made, labels={"pool": "gpu"}))

    def _boot(self) -> None:
        self._booting -= 1
        self._join()

    def _scan(self) -> None:
        counted, _ = finish(self._buyer.review({}, self.now), self.now)
        self.engine.see(counted, self.now)
        for _ in range(sum(each.missing for each in counted.scale_ups) - self._booting):
            self._booting += 1
            self.after(_BOOT_SECONDS, self._boot)
        nodes = {each.name: each for each in self.engine.ledger.nodes if each.facts}
        empty = (name for name, node in nodes.items() if not (node.allocations or name in counted.kept))
        self._unneeded_since = {name: self._unneeded_since.get(name, self.now) for name in empty}
        for name, since in self._unneeded_since.items():
            if self.now >= since + _UNNEEDED_SECONDS and (facts := nodes.pop(name).facts):
                self.delete(key_of(facts))
        self.sizes.append((self.now, len(nodes) + self._booting))
        self.after(_SCAN_SECONDS, self._scan)


def least_node_hours(jobs: Sequence[Job], like: NodeFacts, end: float) -> float:
    """With no wait, boot or waste: at each moment, the whole nodes that the scarcest resource needs."""
    whole = trace.MILLI * len(like.cards), like.allocatable["cpu"], like.allocatable["memory"]
    changes = [Counter[float]() for _ in whole]
    for pod in (pod for job in jobs for pod in job):
        for change, amount in zip(changes, (pod.shape.gpu, pod.shape.cpu, pod.shape.memory), strict=True):
            change[pod.created] += amount
            change[min(end, pod.deleted or end)] -= amount
    used, seconds = [0] * len(whole), 0.0
    for time, later in itertools.pairwise(sorted({*changes[0], end})):
        used = [amount + change[time] for amount, change in zip(used, changes, strict=True)]
        seconds += (later - time) * max(
            math.ceil(amount / size) for amount, size in zip(used, whole, strict=True)
        )
    return seconds / _HOUR


def row(name: str, run: QueueRun, jobs: Sequence[Job], fixed: int = 0) -> str:
    """Node-hours count until the last arrival. Waits count for every job."""
    end = arrival_of(jobs[-1])
    figures = measure(run.play(jobs, end), jobs, 1)
    sizes = [size for time, size in run.sizes if time < end] if isinstance(run, GrowingRun) else []
    hours = (sum(sizes) * _SCAN_SECONDS + fixed * end) / _HOUR
    assert not (figures.large.never_started or figures.other.never_started)
    waits = (f"{each.mean:.0f} s; {each.p95} s" for each in (figures.large, figures.other))
    return f"| {name} | {hours:.0f} | {max(sizes, default=fixed)} | {' | '.join(waits)} | {figures.moves} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=TRACES)
    parser.add_argument("--hours", type=float, default=24, help="of the trace's 72")
    flags = parser.parse_args()
    nodes = read_file(flags.traces / "busy_nodes.csv", trace.parse_nodes)
    jobs = [
        job
        for job in busy_jobs(flags.traces, 0, has_deadlines=False)
        if arrival_of(job) < flags.hours * _HOUR
    ]
    print(
        f"{len(jobs)} jobs\n| Pool | Node-hours | Most nodes | Large jobs' wait | Others' wait | Pods moved |"
    )
    print(row("Fixed", QueueRun(parse_settings("{}"), nodes, {}), jobs, len(nodes)), flush=True)
    print(row("Growing", GrowingRun("", nodes[0]), jobs), flush=True)
    print(row("Growing, `moves: evict`", GrowingRun("queue: {moves: evict}", nodes[0]), jobs), flush=True)
    print(f"| Lower bound | {least_node_hours(jobs, nodes[0], arrival_of(jobs[-1])):.0f} | | 0 | 0 | |")


if __name__ == "__main__":
    main()
