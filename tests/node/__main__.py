"""A burst of the trace's pods on one node: timed against the plugin alone, and then under faults."""

import argparse
import asyncio
import functools
import itertools
import math
import os
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

from dev import records
from dev.control_plane import ControlPlane
from dev.node.machine import why_no_isolation
from dev.node.parts import CARD_MEMORY, CARDS
from dev.node.rig import Rig, hami_rigs, running_node
from dev.objects import (
    ALLOCATED,
    BIND_PHASE,
    LOCK,
    TO_ALLOCATE,
    Json,
    annotations_of,
    gpu_pod,
    name_of,
)
from dev.service import CARDLEDGER, Service, kube_scheduler
from dev.trace_run import POD_LIST, TRACES, read_rows
from dev.verdict import Verdict, run_and_report
from tests.node.faults import FAULTS, burst
from tests.node.stage import SCHEDULER_FLAGS, Stage, staged

MOST_TIME = 1.2
MOST_FAILED_BY_A_FAULT = 2
# Of the node's memory and cores. The rest lets the pods fit in any order.
FILL = 0.6
_node_numbers = itertools.count(1)


def trace_pods(folder: Path, count: int) -> list[Json]:
    """The first GPU pods, with every share scaled alike. No two get the same MiB, so any swap shows."""
    rows = [row for row in read_rows(folder / POD_LIST) if int(row["num_gpu"])][:count]
    scale = min(0.25, FILL * CARDS / sum(int(row["num_gpu"]) * int(row["gpu_milli"]) / 1000 for row in rows))
    shares = [scale * int(row["gpu_milli"]) / 1000 for row in rows]
    return [
        gpu_pod(row["name"], int(share * CARD_MEMORY) + i, gpus=row["num_gpu"], cores=math.ceil(share * 100))
        for i, (row, share) in enumerate(zip(rows, shares, strict=True))
    ]


@asynccontextmanager
async def fresh_stage(plane: ControlPlane, rig: Rig, command: Sequence[str] | None) -> AsyncIterator[Stage]:
    """With no command, neither the service nor kube-scheduler runs."""
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(plane.api())
        stack.push_async_callback(api.clear)
        name = f"node-{next(_node_numbers)}"
        service = Service(
            plane.folder, plane.kubeconfig, name=f"{name}-service", command=command or CARDLEDGER
        )
        if command:
            stack.callback(service.kill)
            await service.start()
            stack.callback(kube_scheduler(service, plane.kubeconfig, flags=SCHEDULER_FLAGS).start().kill)
        node = await stack.enter_async_context(running_node(plane, api, rig, name))
        yield await stack.enter_async_context(staged(api, node, service))


async def plugin_alone(stage: Stage, pods: Sequence[Json], placed: Sequence[Json]) -> float:
    """The plugin's own time: each pod is created bound, with its cards, the moment the last is admitted."""
    notes = {name_of(pod): annotations_of(pod) for pod in placed}
    for pod in pods:
        lock = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ},default,{name_of(pod)}"
        await stage.api.annotate("Node", stage.node.name, {LOCK: lock})
        cards = notes[name_of(pod)][ALLOCATED]
        metadata = {
            **pod["metadata"],
            "annotations": {ALLOCATED: cards, TO_ALLOCATE: cards, BIND_PHASE: "allocating"},
        }
        bound = {**pod, "metadata": metadata, "spec": {**pod["spec"], "nodeName": stage.node.name}}
        await asyncio.gather(
            stage.next_pod_that(lambda p: not records.awaits_admission(p)), stage.submit([bound])
        )
    outcome = await stage.outcome()
    assert not outcome.wrong and not outcome.failed, outcome
    return outcome.seconds


async def measure(
    plane: ControlPlane, rig: Rig, pods: list[Json], faults: list[str], command: Sequence[str]
) -> tuple[str, list[str]]:
    """One burst's figures, and the complaints."""
    async with fresh_stage(plane, rig, command) as stage:
        costs = await burst(stage, pods, [FAULTS[name] for name in faults])
        outcome = await stage.outcome()
        await stage.until_at_rest()
    by_fault = f" ({' + '.join(map(str, costs))})" if len(costs) > 1 else ""
    line = f"{len(outcome.wrong)} wrong, {len(outcome.failed)} failed{by_fault}, {outcome.seconds:.1f} s"
    complaints = stage.auditor.complaints
    if max(costs, default=0) > MOST_FAILED_BY_A_FAULT or (outcome.failed and not faults):
        complaints.append(f"too many failed: {outcome.failed}")
    if not faults and not complaints:
        async with fresh_stage(plane, rig, None) as bare:
            own = await plugin_alone(bare, pods, list(stage.known.values()))
        line += f", {outcome.seconds / own:.2f} times the plugin's own {own:.1f} s"
        if outcome.seconds > MOST_TIME * own:
            complaints.append(f"took over {MOST_TIME} times the plugin's own time")
    return line, complaints


async def measure_all(
    rigs: list[Rig], pods: list[Json], options: argparse.Namespace, plane: ControlPlane
) -> Verdict:
    complaints = []
    for rig, faults in itertools.product(rigs, options.runs):
        label = f"{rig}, {' '.join(faults) or 'no fault'}"
        line, found = await measure(plane, rig, pods, faults, options.command)
        print(f"{label}: {line}; load average {os.getloadavg()[0]:.1f}", flush=True)
        complaints += [f"{label}: {each}" for each in found]
    return Verdict({"Pods in each burst": len(pods)}, complaints)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=TRACES, help=f"folder with {POD_LIST}")
    parser.add_argument("--pods", type=int, default=40)
    parser.add_argument("--command", type=shlex.split, default=CARDLEDGER, help="another build of cardledger")
    parser.add_argument("--stand-in-kubelet", action="store_true", help="in place of the real one")
    parser.add_argument(
        "--plays", type=int, nargs="+", default=[9, 10], help="the stand-in plugin's minor versions"
    )
    parser.add_argument(
        "--faults",
        dest="runs",
        action="append",
        nargs="*",
        choices=FAULTS,
        help="the faults of one run; repeatable",
    )
    options = parser.parse_args()
    options.runs = options.runs or [[], list(FAULTS)]
    if not options.stand_in_kubelet and (reason := why_no_isolation()):
        parser.error(reason)
    try:
        pods = trace_pods(options.traces, options.pods)
        real = [] if options.stand_in_kubelet else hami_rigs()
    except OSError as error:
        parser.error(str(error))
    rigs = real or [Rig(not options.stand_in_kubelet, (2, minor)) for minor in options.plays]
    run_and_report("node-run", functools.partial(measure_all, rigs, pods, options))


if __name__ == "__main__":
    main()
