"""Offers a production trace through the real kube-scheduler, kills the service part-way, and recounts."""

import argparse
import asyncio
import csv
import math
import time
from contextlib import AsyncExitStack
from pathlib import Path

from dev import records, recount
from dev.auditor import Auditor
from dev.binaries import REPOSITORY
from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.objects import Json, card, container, node, pod
from dev.polling import eventually
from dev.room import USE_MODELS
from dev.service import Service, kube_scheduler
from dev.verdict import Verdict, final_recount, run_and_report

TRACES = REPOSITORY.parent / "shared" / "traces"
NODE_LIST = "openb_node_list_gpu_node.csv"
POD_LIST = "openb_pod_list_default.csv"

# The trace gives no card memory. Its pods ask for fractions, so one size for all changes no fit.
CARD_MEMORY = 16000
BATCH = 100


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def trace_node(row: dict[str, str]) -> Json:
    cards = [card(CARD_MEMORY, model=f"NVIDIA {row['model']}")] * int(row["gpu"])
    return node(row["sn"], *cards, cpu=f"{row['cpu_milli']}m", memory=f"{row['memory_mib']}Mi")


def trace_pod(row: dict[str, str]) -> Json:
    percent = math.ceil(int(row["gpu_milli"]) / 10)
    share: Json = (
        {"gpus": row["num_gpu"], "percent": percent, "cores": percent} if int(row["num_gpu"]) else {}
    )
    models = {USE_MODELS: row["gpu_spec"].replace("|", ",")} if row.get("gpu_spec") else {}
    main = container(cpu=f"{row['cpu_milli']}m", memory=f"{row['memory_mib']}Mi", **share)
    return pod(row["name"], main, annotations=models)


async def trace_run(plane: ControlPlane, nodes: list[Json], pods: list[Json]) -> Verdict:
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(plane.api())
        auditor = Auditor(await stack.enter_async_context(Kubelet(api)))
        auditor.know(*await api.create_all(nodes))
        service = Service(plane.folder, plane.kubeconfig, name="trace-run")
        stack.callback(service.kill)
        await service.start()
        stack.callback(kube_scheduler(service, plane.kubeconfig).start().kill)

        async def offer() -> None:
            for first in range(0, len(pods), BATCH):
                await api.create_all(pods[first : first + BATCH])

        async def kill_part_way() -> Json:
            await eventually(
                lambda: len(auditor.bound) >= len(pods) // 3, "a third to be bound", timeout=1800
            )
            service.kill()
            bound, killed = len(auditor.bound), time.monotonic()
            print(f"kill -9 with {bound} pods bound", flush=True)
            await service.start()
            return {
                "Pods bound at kill -9": bound,
                "Seconds until ready again": round(time.monotonic() - killed, 1),
            }

        began = time.monotonic()
        _, kill_figures = await asyncio.gather(offer(), kill_part_way())
        complaints = await final_recount(api, auditor, [service])
        figures = {**_figures(nodes, await api.items("Pod")), **kill_figures}
        return Verdict({**figures, "Seconds in all": round(time.monotonic() - began)}, complaints)


def _figures(nodes: list[Json], pods: list[Json]) -> Json:
    counts = recount.count_nodes(nodes, pods)
    cards = sum(len(count.cards) for count in counts)
    booked = sum(use.memory for count in counts for use in count.used.values())
    running = sum(records.phase_of(each) == "Running" for each in pods)
    return {
        "Nodes": len(nodes),
        "Cards": cards,
        "Pods offered": len(pods),
        "Pods running": running,
        "Pods Pending": sum(records.phase_of(each) == "Pending" for each in pods),
        "Card memory booked": f"{booked / (cards * CARD_MEMORY):.1%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=TRACES, help=f"folder with {NODE_LIST} and {POD_LIST}")
    parser.add_argument("--pods", type=int, help="offer only the first so many pods")
    arguments = parser.parse_args()
    try:
        nodes = [trace_node(row) for row in read_rows(arguments.traces / NODE_LIST)]
        pods = [trace_pod(row) for row in read_rows(arguments.traces / POD_LIST)[: arguments.pods]]
    except OSError as error:
        parser.error(f"{error}; give --traces the folder of Alibaba's cluster-trace-gpu-v2023")
    run_and_report("trace-run", lambda plane: trace_run(plane, nodes, pods))


if __name__ == "__main__":
    main()
