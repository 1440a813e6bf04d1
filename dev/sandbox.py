"""The chart, installed into a real control plane with fake GPU nodes, to try on a machine that has no GPU."""

import argparse
import asyncio
import os
import shlex
import signal
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from dev import dra, records
from dev.api import Api, ApiError
from dev.binaries import REPOSITORY, binary
from dev.chart.helm import HelmError
from dev.chart.local_pod import MAIN_PORT
from dev.chart.release import Release, until_routed
from dev.control_plane import CONTROLLERS, ControlPlane
from dev.fleet import STOCK, mig_card, mig_node, stock_node
from dev.kubelet import Kubelet
from dev.objects import BLOCK, RACK, SCHEDULER_NAME, Json, card, manifest, node
from dev.processes import LOOPBACK, Process, free_port
from dev.service import CARDLEDGER

RACKS = {
    ("east", "a"): [card(23028, model="NVIDIA L4")] * 2,
    ("east", "b"): [card(46068, model="NVIDIA L40S")] * 4,
    ("west", "c"): [card(81920, model="NVIDIA A100-SXM4-80GB")] * 8,
}
NODES_PER_RACK = 2
DRA_NODES = ("gpu-dra1", "gpu-dra2")
POLL_SECONDS = 0.5
TEAM_NAMESPACES = ("research", "research-dev", "serving")
SETTINGS = {
    "topologyLevels": [BLOCK, RACK],
    "stockNodeSelector": STOCK,
    "teams": {
        "research": {
            "namespaces": ["research", "research-dev"],
            "weight": 2,
            "cards": {"A100": {"guarantee": 8, "cap": 12}},
        },
        "serving": {"namespaces": ["serving"], "cards": {"L40S": {"guarantee": 4}, "all": {"cap": 8}}},
    },
}
# Not those that watch over nodes: the fake ones send no heartbeats.
SANDBOX_CONTROLLERS = (
    *CONTROLLERS,
    *("deployment", "statefulset", "daemonset", "cronjob", "ttl-after-finished"),
    *("garbagecollector", "namespace", "serviceaccount", "resourcequota"),
    *("serviceaccount-token", "clusterrole-aggregation"),
    dra.CONTROLLER,
)

WELCOME = """\
The sandbox is ready: {nodes} fake GPU nodes behind a real kube-scheduler. No container will run.
Follow the README in another terminal, or start with:

  source {environment}
  kubectl apply -f {examples}
  kubectl get pods -o wide
  cardledger top
  cardledger explain too-large
  cardledger teams

To change a setting, give helm upgrade --reuse-values and --set.
Dashboard: {url}/
Logs: {folder}
Ctrl-C ends it all. What each container would be given appears below.
"""


def fake_nodes() -> list[Json]:
    shared = [
        node(f"gpu-{rack}{number}", *cards, block=block, rack=rack)
        for (block, rack), cards in RACKS.items()
        for number in range(1, NODES_PER_RACK + 1)
    ]
    # The taint keeps the other examples off it, since an instance is coarser than the share that they show.
    taint = {"key": "example.com/mig", "effect": "NoSchedule"}
    mig = mig_node("gpu-mig", mig_card(), mig_card(), block="west", rack="d", taints=[taint])
    return [*shared, mig, stock_node("gpu-stock", 4, block="west", rack="e")]


def announce_starts(kubelet: Kubelet) -> None:
    def announce(before: Json | None, pod: Json | None) -> None:
        if before and pod and records.phase_of(before) == "Pending" and records.phase_of(pod) == "Running":
            print(f"{records.key_of(pod)} runs on {records.node_of(pod)}", flush=True)
            for name, grant in kubelet.grants.get(records.uid_of(pod), {}).items():
                print(f"  {name}:", *(f"{key}={value}" for key, value in grant.env.items()), flush=True)

    kubelet.pods.listeners.append(announce)


def default_scheduler(plane: ControlPlane) -> Process:
    flags = [f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    return Process([binary("kube-scheduler"), *flags], plane.folder / "default-scheduler.log")


def shell_settings(plane: ControlPlane, folder: Path) -> str:
    """Points kubectl, helm and cardledger at the control plane, through links in `folder`."""
    tools = folder / "bin"
    tools.mkdir()
    for program in (binary("kubectl"), binary("helm"), Path(CARDLEDGER[0])):
        (tools / program.name).symlink_to(program)
    (tools / "kubectl-cardledger").symlink_to(CARDLEDGER[0])
    return (
        f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}\n"
        f'export PATH={shlex.quote(str(tools))}:"$PATH"\n'
    )


async def follow_upgrades(api: Api, release: Release) -> None:
    """No kubelet runs the Deployment's pods, so the local replica is replaced whenever they would be."""

    async def template() -> Json | None:
        deployment = await api.find("Deployment", release.name, release.namespace)
        return deployment["spec"]["template"] if deployment and deployment["spec"]["replicas"] else None

    running = await template()
    while True:
        await asyncio.sleep(POLL_SECONDS)
        if (wanted := await template()) == running:
            continue
        running = wanted
        await release.stop()
        try:
            if wanted is not None:
                await (await release.read_back()).run()
            print("cardledger runs with its new values." if wanted else "cardledger has stopped.", flush=True)
        except (ApiError, ChildProcessError, HelmError, AssertionError, TimeoutError) as error:
            print(f"cardledger does not start with its new values: {error}", flush=True)


async def run_until_interrupted(plane: ControlPlane, environment: Path) -> None:
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(plane.api())
        announce_starts(kubelet := await stack.enter_async_context(Kubelet(api)))
        kubelet.know(*(nodes := fake_nodes()))
        if await dra.is_served(api):
            nodes += [dra.dra_node(name, block="west", rack="f") for name in DRA_NODES]
            await api.create_all(
                [dra.device_class(dra.NVIDIA), *(dra.nvidia_slice(name, 4) for name in DRA_NODES)]
            )
        await api.create_all([*nodes, *(manifest("v1", "Namespace", name) for name in TEAM_NAMESPACES)])
        plane.start_controllers(SANDBOX_CONTROLLERS)
        stack.callback(default_scheduler(plane).start().kill)
        release = await Release(plane, api, plane.folder, namespace="cardledger").install(
            {"settings": SETTINGS}
        )
        stack.push_async_callback(release.stop)
        release.ports[MAIN_PORT] = free_port()
        url = f"http://{LOOPBACK}:{release.ports[MAIN_PORT]}"
        await release.run()
        await until_routed(api, SCHEDULER_NAME)
        stack.callback(asyncio.create_task(follow_upgrades(api, release)).cancel)
        environment.write_text(shell_settings(plane, plane.folder))
        stack.callback(environment.unlink, missing_ok=True)
        examples = os.path.relpath(REPOSITORY / "config/pods")
        places = {"environment": environment, "examples": examples, "url": url, "folder": plane.folder}
        print(WELCOME.format(nodes=len(nodes), **places), flush=True)
        await interrupted.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="where to write the file that other shells source")
    environment = parser.parse_args().environment
    print("Starting etcd and kube-apiserver; the first run downloads them.", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="cardledger-sandbox-") as folder,
        # As in a real cluster, where device plugins need it. No container runs here.
        ControlPlane(Path(folder), apiserver_flags=["--allow-privileged=true"]) as plane,
    ):
        asyncio.run(run_until_interrupted(plane, environment))


if __name__ == "__main__":
    main()
