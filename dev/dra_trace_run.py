"""Plays one trace on the same DRA nodes twice: with kube-scheduler alone, and with cardledger behind it."""

import argparse
import asyncio
import math
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from dev import dra, records
from dev.api import Api
from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.objects import SCHEDULER_NAME, Json, in_group, name_of
from dev.polling import eventually
from dev.sandbox import default_scheduler
from dev.service import Service, kube_scheduler, logged_errors
from dev.trace_run import TRACES, read_rows
from dev.verdict import Verdict, run_and_report

POD_LIST = "busy_pods_1.csv"
CARDS = 8
# The default of `queue.reserveAfter`, in the trace's seconds.
RESERVE_AFTER = 1800
# The figures leave out this first part of the run, in which the nodes fill.
WARM_UP = 0.2


@dataclass
class Job:
    """Times are the trace's."""

    rows: list[dict[str, str]]
    started: float | None = None

    @property
    def arrival(self) -> int:
        return int(self.rows[0]["creation_time"])

    @property
    def seconds(self) -> int:
        return int(self.rows[0]["deletion_time"]) - self.arrival

    @property
    def cards(self) -> int:
        return sum(int(row["num_gpu"]) for row in self.rows)


def read_jobs(path: Path, seconds: float) -> list[list[dict[str, str]]]:
    """Those of whole cards. Kubernetes 1.34 gives out shares of a slice's first card alone."""
    by_job = defaultdict(list)
    for row in read_rows(path):
        if row["gpu_milli"] == "1000" and int(row["creation_time"]) < seconds:
            by_job[row["group"] or row["name"]].append(row)
    return list(by_job.values())


def pods_of(job: Job, scheduler: str, speed: float) -> list[Json]:
    pods = [
        dra.claiming(
            f"{scheduler}-{row['name']}",
            f"cards-{row['num_gpu']}",
            schedulerName=scheduler,
            activeDeadlineSeconds=math.ceil(int(row["deadline"]) / speed),
            terminationGracePeriodSeconds=0,
        )
        for row in job.rows
    ]
    return in_group(pods, name_of(pods[0])) if len(pods) > 1 else pods


async def play(api: Api, jobs: list[Job], scheduler: str, seconds: float, speed: float) -> None:
    """A job's run time counts from when all of its pods run."""
    began, running = time.monotonic(), defaultdict[str, asyncio.Event](asyncio.Event)

    def note(_before: Json | None, pod: Json | None) -> None:
        if pod is not None and records.phase_of(pod) == "Running":
            running[name_of(pod)].set()

    async def live(job: Job) -> None:
        await asyncio.sleep(job.arrival / speed)
        for pod in await api.create_all(pods := pods_of(job, scheduler, speed)):
            await running[name_of(pod)].wait()
        job.started = (time.monotonic() - began) * speed
        await asyncio.sleep(job.seconds / speed)
        await asyncio.gather(*(api.delete("Pod", name_of(pod), grace=0) for pod in pods))

    async with Kubelet(api) as kubelet, asyncio.TaskGroup() as tasks:
        kubelet.pods.listeners.append(note)
        lives = [tasks.create_task(live(job)) for job in jobs]
        await asyncio.sleep(seconds / speed)
        for each in lives:
            each.cancel()


def figures(jobs: list[Job], cards: int, end: float) -> Json:
    """A job that has not started counts with its wait so far."""
    start = WARM_UP * end
    spans = ((job.cards, job.started, job.started + job.seconds) for job in jobs if job.started is not None)
    used = sum(count * max(0, min(end, until) - max(start, since)) for count, since, until in spans)
    found: Json = {"Allocation": f"{used / (cards * (end - start)):.1%}"}
    for name, is_large in (("8 cards or more", True), ("smaller", False)):
        own = [job for job in jobs if (job.cards >= CARDS) == is_large]
        waits = [((end if job.started is None else job.started) - job.arrival) / 60 for job in own]
        started = sum(job.started is not None for job in own)
        found[f"  {name}"] = (
            f"{started} of {len(own)} started; waits in minutes: "
            f"mean {statistics.mean(waits):.0f}, longest {max(waits):.0f}"
        )
    return found


async def compare(plane: ControlPlane, options: argparse.Namespace) -> Verdict:
    seconds, names, found = options.hours * 3600, [f"node-{at}" for at in range(options.nodes)], Json()
    rows = read_jobs(options.traces / POD_LIST, seconds)
    plane.start_controllers([dra.CONTROLLER, "garbagecollector"])
    for scheduler in ("default-scheduler", SCHEDULER_NAME):
        async with AsyncExitStack() as stack:
            api = await stack.enter_async_context(plane.api())
            counts = {int(row["num_gpu"]) for job in rows for row in job}
            await api.ensure(dra.device_class(dra.NVIDIA))
            await api.create_all(dra.template(f"cards-{n}", dra.request(count=n)) for n in counts)
            await api.create_all(
                [*map(dra.dra_node, names), *(dra.nvidia_slice(each, CARDS) for each in names)]
            )
            if scheduler == SCHEDULER_NAME:
                settings = {"queue": {"reserveAfter": RESERVE_AFTER / options.speed}}
                stack.callback((service := Service(plane.folder, plane.kubeconfig, settings)).kill)
                stack.callback(kube_scheduler(await service.start(), plane.kubeconfig).start().kill)
            else:
                stack.callback(default_scheduler(plane).start().kill)
            await _until_scheduling(api, scheduler)
            await play(api, jobs := [Job(each) for each in rows], scheduler, seconds, options.speed)
            found |= {
                f"{label} ({scheduler})": value
                for label, value in figures(jobs, CARDS * len(names), seconds).items()
            }
            await api.clear()
            await api.clear_claims()
    return Verdict(found, sorted(logged_errors(plane.folder)))


async def _until_scheduling(api: Api, scheduler: str) -> None:
    await api.create(dra.claiming("probe", "cards-1", schedulerName=scheduler))

    async def is_bound() -> bool:
        return bool(records.node_of(await api.get("Pod", "probe")))

    await eventually(is_bound, f"{scheduler} to bind a pod")
    await api.delete("Pod", "probe", grace=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=TRACES, help=f"the folder with {POD_LIST}")
    parser.add_argument("--nodes", type=int, default=10, help="of eight cards each; default: %(default)s")
    parser.add_argument("--hours", type=float, default=12, help="of the trace; default: %(default)s")
    parser.add_argument("--speed", type=float, default=120, help="times real time; default: %(default)s")
    options = parser.parse_args()
    if not (options.traces / POD_LIST).is_file():
        parser.error(f"{options.traces} has no {POD_LIST}")
    run_and_report("dra-trace-run", lambda plane: compare(plane, options), passed="no error was logged")


if __name__ == "__main__":
    main()
