"""Runs a release on a real API server, and keeps what it stores. README.md says how."""

import asyncio
import json
import os
import socket
import sys
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from dev.api import Api
from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.objects import Json, annotations_of, gpu_pod, in_group, manifest, name_of, node
from dev.polling import eventually
from dev.service import Service
from tests.compatibility.product import STORED, bookings, recording_report, serving
from tests.unit.queueing import movable

SETTINGS = {"queue": {"reserveAfter": 0, "moves": "evict"}}


def write(path: Path, items: list) -> None:
    path.write_text("[\n" + ",\n".join(map(json.dumps, items)) + "\n]\n")


async def place(api: Api, service: Service, node_name: str, *unbound: Json) -> None:
    together = await api.create_all(unbound)
    for created in together:

        async def passes(pod: Json = created) -> list[str]:
            for other in together[together.index(pod) + 1 :]:
                await service.filter(other, node_name)
            return (await service.filter(pod, node_name))[0]

        async def runs(pod: Json = created) -> bool:
            return (await api.get("Pod", name_of(pod)))["status"]["phase"] == "Running"

        await eventually(passes)
        assert not await service.bind(created, node_name)
        await eventually(runs)


async def wait_with_a_record(api: Api, service: Service, unbound: Json, word: str, *nodes: str) -> None:
    created = await api.create(unbound)

    async def has_record() -> bool:
        await service.filter(created, *nodes)
        return word in annotations_of(await api.get("Pod", name_of(created))).get("cardledger.io/queue", "")

    await eventually(has_record)


async def record_pods(plane: ControlPlane, api: Api, folder: Path, out: Path) -> None:
    kubeconfig, recording = f"--kubeconfig={plane.kubeconfig}", out / "recording.jsonl"
    recording.unlink(missing_ok=True)
    await api.create_all([node("n1", 16000), node("n2", 16000), node("n3", 8000, 8000), node("n4", 4000)])
    async with serving(folder, "writer", kubeconfig, settings=SETTINGS) as service:
        recorder = serving(folder, "recorder", kubeconfig, "--shadow", f"--record={recording}")
        async with Kubelet(api), recorder:
            await place(api, service, "n1", movable(gpu_pod("mover", 8000)))
            await place(api, service, "n2", gpu_pod("fixed", 8000, cores=10))
            await place(api, service, "n3", gpu_pod("last", 8000))
            await place(api, service, "n4", *in_group([gpu_pod(f"team-{at}", 2000) for at in (0, 1)], "team"))
            await eventually(lambda: "team-1" in recording.read_text())
        # With no kubelet now, the moved pod stays terminating.
        await wait_with_a_record(api, service, gpu_pod("whole", 16000), "mover", "n1", "n2")
        await wait_with_a_record(api, service, gpu_pod("wide", 8000, gpus=2), "GPU-n3", "n3")
        write(out / "bookings.json", await bookings(service))
    objects = [{"kind": kind, **each} for kind in ("Node", "Pod") for each in await api.items(kind)]
    for each in objects:
        del each["metadata"]["managedFields"]
    write(out / "cluster.json", objects)
    (out / "recording-report.json").write_text(json.dumps(recording_report(recording, folder)) + "\n")


async def record_lease(plane: ControlPlane, api: Api, folder: Path, out: Path) -> None:
    """This renews kube-scheduler's Lease in its place, so that the service leads."""
    await api.create(manifest("coordination.k8s.io/v1", "Lease", "leader", "default"))

    async def counted() -> Json | None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": f"{socket.gethostname()}_1", "renewTime": now, "leaseDurationSeconds": 15}
        await api.patch("Lease", "leader", {"spec": spec})
        lease = await api.find("Lease", "leader.standby", "default")
        return lease if lease and annotations_of(lease) else None

    async with serving(folder, "leader", f"--kubeconfig={plane.kubeconfig}", "--leader-lease=default/leader"):
        lease = await eventually(counted)
    # The spec has only this machine's name.
    del lease["metadata"]["managedFields"], lease["spec"]
    (out / "lease.json").write_text(json.dumps(lease) + "\n")


async def main(folder: Path, out: Path) -> None:
    with ControlPlane(folder) as plane:
        async with plane.api() as api:
            await record_pods(plane, api, folder, out)
            await record_lease(plane, api, folder, out)


if __name__ == "__main__":
    checkout, commit = sys.argv[1:]
    # Every cardledger that is started from here on is the release's.
    os.environ["PYTHONPATH"] = str(Path(checkout).resolve())
    (STORED / commit).mkdir(exist_ok=True)
    with TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary), STORED / commit))
