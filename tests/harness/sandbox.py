"""A real control plane with fake GPU nodes, to try the service on a machine that has no GPU."""

import asyncio
import os
import signal
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from tests.harness import records
from tests.harness.binaries import REPOSITORY, binary
from tests.harness.control_plane import CONTROLLERS, ControlPlane
from tests.harness.kubelet import Kubelet
from tests.harness.objects import BLOCK, RACK, Json, card, node
from tests.harness.service import CARDLEDGER, Service, kube_scheduler

RACKS = {
    ("east", "a"): [card(23028, model="NVIDIA L4")] * 2,
    ("east", "b"): [card(46068, model="NVIDIA L40S")] * 4,
    ("west", "c"): [card(81920, model="NVIDIA A100-SXM4-80GB")] * 8,
}
NODES_PER_RACK = 2

WELCOME = """\
The sandbox is ready: {nodes} fake GPU nodes behind a real kube-scheduler. No container will run.
In another terminal:

  export KUBECONFIG={kubeconfig}
  {kubectl} apply -f {examples}
  {kubectl} get pods -o wide
  {cardledger} top --url {url}
  {cardledger} explain default/too-large --url {url}

Dashboard: {url}/
Logs: {folder}
Ctrl-C ends it all. What each container would be given appears below.
"""


def fake_nodes() -> list[Json]:
    return [
        node(f"gpu-{rack}{number}", *cards, block=block, rack=rack)
        for (block, rack), cards in RACKS.items()
        for number in range(1, NODES_PER_RACK + 1)
    ]


def announce_starts(kubelet: Kubelet) -> None:
    def announce(before: Json | None, pod: Json | None) -> None:
        if before and pod and records.phase_of(before) == "Pending" and records.phase_of(pod) == "Running":
            print(f"{records.key_of(pod)} runs on {records.node_of(pod)}", flush=True)
            for name, grant in kubelet.grants.get(records.uid_of(pod), {}).items():
                print(f"  {name}:", *(f"{key}={value}" for key, value in grant.env.items()), flush=True)

    kubelet.pods.listeners.append(announce)


async def run_until_interrupted(plane: ControlPlane) -> None:
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(plane.api())
        announce_starts(await stack.enter_async_context(Kubelet(api)))
        nodes = await api.create_all(fake_nodes())
        plane.start_controllers([*CONTROLLERS, "deployment", "garbagecollector"])
        service = Service(plane.folder, plane.kubeconfig, {"topologyLevels": [BLOCK, RACK]})
        stack.callback(service.kill)
        await service.start()
        stack.callback(kube_scheduler(service, plane.kubeconfig).start().kill)
        paths = {
            "kubectl": binary("kubectl"),
            "cardledger": Path(CARDLEDGER[0]),
            "examples": REPOSITORY / "config/pods",
        }
        short = {name: os.path.relpath(path) for name, path in paths.items()}
        places = {"kubeconfig": plane.kubeconfig, "url": service.url, "folder": plane.folder}
        print(WELCOME.format(nodes=len(nodes), **short, **places), flush=True)
        await interrupted.wait()


def main() -> None:
    print("Starting etcd and kube-apiserver; the first run downloads them.", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="cardledger-sandbox-") as folder,
        ControlPlane(Path(folder)) as plane,
    ):
        asyncio.run(run_until_interrupted(plane))


if __name__ == "__main__":
    main()
