"""Writes the fixtures by running the release. README.md says how."""

import asyncio
import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from dev.api import Api
from dev.binaries import REPOSITORY
from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.objects import (
    GPU_MEMORY,
    PREEMPTION_ROOM,
    Json,
    annotations_of,
    container,
    gpu_pod,
    manifest,
    name_of,
    node,
    pod,
)
from dev.polling import eventually
from dev.service import Service
from tests.compatibility import chart_values, replays, stored, surface
from tests.compatibility.product import CHECKOUT, FIXTURES, doc, serving


def write(name: str, content: object) -> None:
    """One item a line."""
    if isinstance(content, dict):
        ends, items = "{}", [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    else:
        ends, items = (
            "[]",
            [json.dumps(each) for each in (sorted(content) if isinstance(content, set) else content)],
        )
    (FIXTURES / name).write_text(f"{ends[0]}\n" + ",\n".join(items) + f"\n{ends[1]}\n")


async def record_surface(plane: ControlPlane, api: Api, folder: Path) -> None:
    served = await surface.routes(folder)
    in_a_cluster = await surface.routes_in_a_cluster(plane, api, folder)
    documented = set(re.findall(r"`((?:hami|cardledger)_\w+)`", doc("metrics.md")))
    unseen = documented - {line.split()[1] for line in served | in_a_cluster}
    assert not unseen, f"the scenario shows no {unseen}"
    write("routes.json", served)
    write("routes-in-a-cluster.json", in_a_cluster)
    write("flags.json", surface.flags())
    write("offline-commands.json", surface.offline_commands(folder))
    write("reasons.json", re.findall(r"^\| `([\w ]+)` \|", doc("reasons.md"), re.MULTILINE))
    write("chart-effects.json", chart_values.effects())
    write("chart-defaults.json", yaml.safe_load((chart_values.CHART / "values.yaml").read_text()))


async def record_stored(plane: ControlPlane, api: Api, folder: Path) -> None:
    kubeconfig, recording = f"--kubeconfig={plane.kubeconfig}", FIXTURES / "recording.jsonl"
    recording.unlink(missing_ok=True)
    await api.create_all([node("n1", 16000, 16000), node("n2", 24000), node("gone", 8000)])
    async with serving(folder, "writer", kubeconfig) as service:
        async with Kubelet(api):
            await place(api, service, gpu_pod("resident", percent=25, cores=10), "n1")
            async with serving(folder, "recorder", kubeconfig, "--shadow", f"--record={recording}"):
                await live_a_day(api, service)
                await eventually(
                    lambda: "nodeGone" in recording.read_text() and "departure" in recording.read_text()
                )
        # With no kubelet now, the victim stays terminating and the room stays kept.
        await api.create(manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000))
        urgent = await api.create(gpu_pod("urgent", 20000, priorityClassName="urgent"))

        async def has_room() -> bool:
            await service.filter(urgent, "n1", "n2")
            evicted = "deletionTimestamp" in (await api.get("Pod", "whole"))["metadata"]
            return evicted and PREEMPTION_ROOM in annotations_of(await api.get("Pod", "urgent"))

        await eventually(has_room)
        write("bookings.json", await stored.bookings(service))
    objects = [{"kind": kind, **each} for kind in ("Node", "Pod") for each in await api.items(kind)]
    for each in objects:
        del each["metadata"]["managedFields"]
    write("cluster.json", objects)
    write("recording-report.json", stored.recording_report(folder))


async def live_a_day(api: Api, service: Service) -> None:
    quota = {"hard": {f"limits.{GPU_MEMORY}": "900000"}}
    await api.create(manifest("v1", "ResourceQuota", "cards", "default", spec=quota))
    await place(api, service, gpu_pod("brief", 2000), "n1")
    await api.delete("Pod", "brief")
    init = [
        container("plain"),
        container("setup", gpus=1, gpumem=500),
        container("side", gpus=1, gpumem=700, sidecar=True),
    ]
    apps = [container("logs"), container("main", gpus=2, gpumem=3000, cores=25)]
    await place(api, service, pod("several", *apps, init=init), "n1")
    await place(api, service, gpu_pod("whole"), "n2")
    await api.delete("Node", "gone")


async def place(api: Api, service: Service, unbound: Json, node_name: str) -> None:
    created = await api.create(unbound)

    async def passes() -> list[str]:
        return (await service.filter(created, node_name))[0]

    async def runs() -> bool:
        return (await api.get("Pod", name_of(created)))["status"]["phase"] == "Running"

    await eventually(passes)
    assert not await service.bind(created, node_name)
    await eventually(runs)


async def main(folder: Path, parts: list[str]) -> None:
    if "replays" in parts:
        every = [(trace, policy) for trace in replays.TRACES for policy in replays.POLICIES]
        write("replays.json", {" ".join(each): replays.replayed(*each, folder) for each in every})
    for part, record in {"surface": record_surface, "stored": record_stored}.items():
        if part in parts:
            with ControlPlane(folder / part) as plane:
                async with plane.api() as api:
                    await record(plane, api, folder)


if __name__ == "__main__":
    if CHECKOUT == REPOSITORY:
        sys.exit("CARDLEDGER_CHECKOUT must name a checkout of the release")
    with TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary), sys.argv[1:] or ["surface", "stored", "replays"]))
