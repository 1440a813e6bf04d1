"""The closing check of a long run, and how such a run reports."""

import asyncio
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dev import dra_recount, records, recount
from dev.api import Api
from dev.auditor import Auditor
from dev.control_plane import ControlPlane
from dev.dra import is_dra
from dev.objects import Json
from dev.room import needless_waits
from dev.service import Service

# Well under the five minutes after which kube-scheduler retries on its own, which would hide a missed wake.
PATIENCE_SECONDS = 90
QUIET_SECONDS = 1
COMPLAINTS_SHOWN = 20
_RECOUNTED = "no card over-booked or mixed up, no lock or hold left, no Pending pod that would fit"


@dataclass
class Verdict:
    figures: dict[str, object]
    complaints: list[str]


async def final_recount(api: Api, auditor: Auditor, services: Sequence[Service]) -> list[str]:
    """Waits for the cluster to come to rest, and returns whatever is still wrong once it stops improving."""
    progress, last_progress = -1, time.monotonic()
    while not auditor.complaints:
        if progress != len(auditor.bound):
            progress, last_progress = len(auditor.bound), time.monotonic()
        else:
            complaints = await _unfinished(api, auditor.settings, services)
            if not complaints or time.monotonic() > last_progress + PATIENCE_SECONDS:
                return [*auditor.complaints, *complaints]
        await asyncio.sleep(QUIET_SECONDS)
    return auditor.complaints


async def _unfinished(api: Api, settings: Json, services: Sequence[Service]) -> list[str]:
    nodes, pods = await api.items("Node"), await api.items("Pod")
    complaints = recount.over_bookings(nodes, pods) + recount.locks_left(nodes)
    for pod in filter(records.occupies_node, pods):
        if records.phase_of(pod) != "Running" or records.is_terminating(pod):
            complaints.append(f"{records.key_of(pod)} has not finished starting or ending")
    slices, claims = list[Json](), list[Json]()
    if any(map(is_dra, nodes)):
        slices, claims = await api.items("ResourceSlice"), await api.items("ResourceClaim")
    # A bind that is cut off leaves its claim allocated, and only the garbage collector would end that.
    allocated = {f"claim/{records.key_of(each)}" for each in claims if dra_recount.results_of(each)}
    # Cards drain for as long as their job waits, and are no room for the others.
    reserved: set[str] = set()
    for service in services:
        if not await service.is_ready():
            complaints.append(f"{service.name} is not ready")
            continue
        holds = await service.holds()
        reserved |= {hold["node"] for hold in holds if hold["kind"] == "reserved"}
        left = (hold for hold in holds if hold["kind"] != "reserved" and hold["uid"] not in allocated)
        complaints += [f"{service.name} still holds {hold}" for hold in left]
        differences = recount.ledger_differences(ledger := await service.nodes(), nodes, pods)
        differences += dra_recount.ledger_differences(ledger, slices, claims)
        complaints += [f"{service.name}: {difference}" for difference in differences]
    closed = {"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}}
    nodes = [node | closed if node["metadata"]["name"] in reserved else node for node in nodes]
    # Last, because it is the slowest.
    waits = dra_recount.needless_waits(
        [each for each in slices if each["spec"]["nodeName"] not in reserved], claims, pods
    )
    return complaints or waits + needless_waits(nodes, pods, settings)


def run_and_report(
    name: str, run: Callable[[ControlPlane], Coroutine[Any, Any, Verdict]], passed: str = _RECOUNTED
) -> None:
    """Runs on a control plane of its own. A failure exits with 1 and keeps the logs."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix=f"cardledger-{name}-"))
    print(f"Logs: {folder}", flush=True)
    with ControlPlane(folder) as plane:
        verdict = asyncio.run(run(plane))
    for label, figure in verdict.figures.items():
        print(f"{label:<44}{figure}")
    if verdict.complaints:
        print(*verdict.complaints[:COMPLAINTS_SHOWN], sep="\n")
        sys.exit(f"FAILED with {len(verdict.complaints)} complaints")
    shutil.rmtree(folder)
    print(f"PASSED: {passed}")
