"""Pods a second through the real kube-scheduler and API server: with cardledger, with HAMi, with neither."""

import asyncio
import os
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import uvloop

from dev import records
from dev.api import Api
from dev.control_plane import ControlPlane
from dev.kubelet import admitted
from dev.mirror import Mirror
from dev.objects import ASSIGNED_NODE, LOCK, Json, annotations_of, manifest, name_of
from dev.polling import eventually
from loadtest.bench.busy import BACKLOG_NAMESPACE, backlog, with_teams
from loadtest.bench.rows import Bench, Row, Target
from loadtest.bench.schedulers import Schedulers, with_cardledger, with_hami, with_no_extender
from loadtest.clusters import Fleet
from loadtest.serving import bytes_read, cpu_seconds
from loadtest.workload import NAMESPACE, Demand

_NODES = 1000
_PODS = 1000
_ROUNDS = 3
_PATIENCE_SECONDS = 900


class _Round(NamedTuple):
    # Pods a second from the first Binding to the last, and to the last label.
    bound: float
    labelled: float
    # For each pod, from the first Binding to the last label: milliseconds, and kB.
    extender_cpu: float
    scheduler_cpu: float
    extender_read: float


def throughput(bench: Bench) -> Iterator[Row]:
    with ControlPlane(bench.folder / "throughput") as plane:
        ours, alone, *hami = uvloop.run(_medians(bench, plane))
    measure = f"GPU pods bound on {_NODES:,} nodes"
    yield Row(f"{measure}, beside no extender", "/s", ours.bound, alone.bound, Target(0.6, at_least=True))
    yield Row("The same, counted until the last label is written", "/s", ours.labelled, alone.bound)
    for theirs in hami:
        yield Row(f"{measure}, beside HAMi", "/s", ours.bound, theirs.bound, Target(5, at_least=True))
    measure = "CPU for each of those pods, beside kube-scheduler's"
    yield Row(measure, "ms", ours.extender_cpu, ours.scheduler_cpu, Target(0.45))
    yield Row("Calls, replies and watches read for each of those pods", "kB", ours.extender_read)


async def _medians(bench: Bench, plane: ControlPlane) -> list[_Round]:
    demands = random.Random(1).choices([each for each in bench.mix.demands if each.cards], k=_PODS)
    arms = [
        partial(with_cardledger, plane, plane.kubeconfig, with_teams(_NODES)),
        partial(with_no_extender, plane),
    ]
    if program := os.environ.get("HAMI_SCHEDULER"):
        arms.append(partial(with_hami, plane, Path(program).resolve()))
    async with plane.api() as api:
        await api.create_all(manifest("v1", "Namespace", name) for name in (NAMESPACE, BACKLOG_NAMESPACE))
        await api.create_all([*Fleet(_NODES, 0).nodes(), *(busy := list(backlog()))])
        for pod in filter(records.node_of, busy):
            await api.patch("Pod", name_of(pod), {"status": admitted(pod)}, BACKLOG_NAMESPACE, status=True)
        rounds = [[await _run(api, arm(), demands) for arm in arms] for _ in range(_ROUNDS)]
    return [_Round(*map(statistics.median, zip(*arm, strict=True))) for arm in zip(*rounds, strict=True)]


async def _run(api: Api, arm: AbstractAsyncContextManager[Schedulers], demands: list[Demand]) -> _Round:
    async with arm as schedulers, asyncio.TaskGroup() as tasks:
        # All are waiting before kube-scheduler starts, so creating them is no part of the rate.
        await api.create_all(each.as_pod(f"pod-{number}") for number, each in enumerate(demands))
        nodes, pods = _InstantNodes(api, tasks, schedulers), Mirror(api, "Pod")
        pods.listeners.append(nodes.see)
        await pods.load()
        following = tasks.create_task(pods.follow())
        schedulers.kube_scheduler.start()
        await eventually(nodes.has_all, "every pod", timeout=_PATIENCE_SECONDS)
        following.cancel()
        result = nodes.result()
    await api.request("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods", {"gracePeriodSeconds": 0})
    return result


class _InstantNodes:
    """They free the lock and report the admission at once, since real ones have cores of their own."""

    def __init__(self, api: Api, tasks: asyncio.TaskGroup, schedulers: Schedulers) -> None:
        self._api, self._tasks = api, tasks
        self._schedulers = schedulers
        self._bound: list[float] = []
        self._unlabelled: set[str] = set()
        self._last_label = 0.0
        self._spent_at_first = (0.0, 0.0, 0.0)

    def see(self, before: Json | None, pod: Json | None) -> None:
        if not (before and pod and records.node_of(pod) and pod["metadata"]["namespace"] == NAMESPACE):
            return
        if not records.node_of(before):
            if not self._bound:
                self._spent_at_first = self._spent()
            self._bound.append(time.monotonic())
            self._tasks.create_task(self._admit(pod))
            if self._schedulers.extender:
                self._unlabelled.add(name_of(pod))
        if name_of(pod) in self._unlabelled and ASSIGNED_NODE in pod["metadata"].get("labels", {}):
            self._unlabelled.remove(name_of(pod))
            self._last_label = time.monotonic()

    def has_all(self) -> bool:
        return len(self._bound) == _PODS and not self._unlabelled

    def result(self) -> _Round:
        first, last = self._bound[0], self._bound[-1]
        rates = ((_PODS - 1) / (end - first) for end in (last, max(last, self._last_label)))
        spent = (now - then for now, then in zip(self._spent(), self._spent_at_first, strict=True))
        return _Round(*rates, *(amount / _PODS for amount in spent))

    def _spent(self) -> tuple[float, float, float]:
        extender, kube_scheduler = self._schedulers
        cpu, read = (cpu_seconds(extender.pid), bytes_read(extender.pid)) if extender else (0, 0)
        return 1000 * cpu, 1000 * cpu_seconds(kube_scheduler.pid), read / 1000

    async def _admit(self, pod: Json) -> None:
        if locked := annotations_of(pod).get(ASSIGNED_NODE):
            await self._api.annotate("Node", locked, {LOCK: None})
        await self._api.patch("Pod", name_of(pod), {"status": admitted(pod)}, NAMESPACE, status=True)
