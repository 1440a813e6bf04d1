"""kube-scheduler, not yet started, with an extender that is ready or with none."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import yaml

from dev.control_plane import ControlPlane
from dev.objects import GPU, GPU_CORES, GPU_MEMORY, GPU_PERCENT, Json
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port
from dev.service import START_SECONDS, Service, kube_scheduler
from loadtest.serving import is_ready

_HAMI_DEVICES = {
    "resourceCountName": GPU,
    "resourceMemoryName": GPU_MEMORY,
    "resourceMemoryPercentageName": GPU_PERCENT,
    "resourceCoreName": GPU_CORES,
    "defaultGPUNum": 1,
    "memoryFactor": 1,
}


class Schedulers(NamedTuple):
    extender: Process | None
    kube_scheduler: Process

    def kill(self) -> None:
        for process in filter(None, self):
            process.kill()


@asynccontextmanager
async def with_cardledger(
    plane: ControlPlane, kubeconfig: Path, settings: Json | None = None
) -> AsyncIterator[Schedulers]:
    """On the printed profile. `kubeconfig` is the service's."""
    service = Service(plane.folder, kubeconfig, settings)
    both = Schedulers(service.process, kube_scheduler(service, plane.kubeconfig))
    try:
        await service.start()
        yield both
    finally:
        both.kill()


@asynccontextmanager
async def with_no_extender(plane: ControlPlane) -> AsyncIterator[Schedulers]:
    unused = Service(plane.folder, None)
    alone = Schedulers(
        None, kube_scheduler(unused, plane.kubeconfig, edit=lambda each: each.pop("extenders"))
    )
    try:
        yield alone
    finally:
        alone.kill()


@asynccontextmanager
async def with_hami(plane: ControlPlane, program: Path) -> AsyncIterator[Schedulers]:
    """On the profile of HAMi's chart, but with no client's rate limit in the way."""
    port, devices = free_port(), plane.folder / "hami-devices.yaml"
    devices.write_text(yaml.safe_dump({"nvidia": _HAMI_DEVICES}))
    flags = [
        f"--http_bind={LOOPBACK}:{port}",
        f"--metrics-bind-address={LOOPBACK}:{free_port()}",
        f"--device-config-file={devices}",
        "--kube-qps=10000",
        "--kube-burst=10000",
    ]
    hami = Process([program, *flags], plane.folder / "hami.log", env={"KUBECONFIG": str(plane.kubeconfig)})
    named = Service(plane.folder, None, name="hami", port=port)
    both = Schedulers(hami, kube_scheduler(named, plane.kubeconfig, edit=_as_in_hamis_chart))
    try:
        hami.start()
        # It holds the first filter call back until it has read every node.
        await eventually(lambda: is_ready(named.url), "HAMi to listen", timeout=START_SECONDS)
        yield both
    finally:
        both.kill()


def _as_in_hamis_chart(config: Json) -> None:
    del config["percentageOfNodesToScore"]
    config["profiles"] = [{"schedulerName": each["schedulerName"]} for each in config["profiles"]]
    extender = config["extenders"][0]
    del extender["prioritizeVerb"], extender["preemptVerb"]
    extender["managedResources"] = [
        {"name": name, "ignoredByScheduler": True} for name in (GPU, GPU_MEMORY, GPU_PERCENT, GPU_CORES)
    ]
