"""Sets the scene, deals the faults, and gives the verdict."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from dev import dra
from dev.auditor import Auditor
from dev.cluster import Cluster
from dev.control_plane import ControlPlane
from dev.fault_proxy import EVICTION
from dev.fleet import STOCK
from dev.kubelet import Kubelet
from dev.objects import BLOCK, GROUP_NAME, RACK, Json
from dev.pod_rules import has_rules
from dev.polling import eventually
from dev.service import CARDLEDGER
from dev.soak.calm import Calm
from dev.soak.faults import FAULTS, NODE_NAMES, RECOVERY_SECONDS, Scene, Strike, soak_node
from dev.soak.fleet import DRA_NODE, DRA_OBJECTS, FLEET_NODES
from dev.soak.replica import Replica
from dev.soak.workload import RIVAL, Workload
from dev.verdict import Verdict, final_recount

# Short, so that holds, rooms and views really do time out during a run.
TIMEOUTS = {"hold": 5, "bind": 10, "group": 10, "room": 15, "stale": 3, "stuckLock": 3}
QUEUE = {"reserveAfter": 1, "moves": "evict", "movesPerHour": 10_000}
SETTINGS: Json = {
    "topologyLevels": [BLOCK, RACK],
    "timeouts": TIMEOUTS,
    "stockNodeSelector": STOCK,
    "queue": QUEUE,
}
QUEUE_EVENTS = {
    "CardsReserved": "Pods with cards reserved",
    "Moved": "Pods moved",
    "Reclaimed": "Pods reclaimed",
}
ATTEMPTS = 10
FAULTS_PER_CALM = 30


async def soak(
    plane: ControlPlane,
    seed: int,
    count: int,
    *,
    faults: Mapping[str, Strike] = FAULTS,
    command: Sequence[str] = CARDLEDGER,
) -> Verdict:
    """Ends early at the first complaint."""
    began = time.monotonic()
    async with AsyncExitStack() as stack:
        scene = await _set_scene(stack, plane, seed, command)
        cluster, replicas = scene.cluster, [*scene.pair, scene.rival]
        with_claims = await _add_dra_node(stack, plane, cluster)
        workload, stop = (
            Workload(cluster.api, cluster.kubelet, seed, with_claims=with_claims),
            asyncio.Event(),
        )
        load = asyncio.create_task(workload.run(stop))
        stack.callback(load.cancel)
        calm = Calm(cluster, workload, seed)
        struck = await _deal(scene, faults, count, seed, calm)
        stop.set()
        await load
        services = [replica.service for replica in replicas]
        complaints = scene.complaints or await final_recount(cluster.api, cluster.auditor, services)
        bound = cluster.auditor.bound
        reasons = Counter(event["reason"] for event in await cluster.api.items("Event"))
        figures = {
            "Seed": seed,
            "Faults that struck": struck.total(),
            **{f"  {name}": struck[name] for name in faults},
            "Pods created": workload.created,
            "Pods bound, each followed by a recount": len(bound),
            "  members of groups": sum(GROUP_NAME in pod["metadata"].get("labels", {}) for pod in bound),
            "  by the second install": sum(pod["spec"]["schedulerName"] == RIVAL for pod in bound),
            "  with pod rules": sum(map(has_rules, bound)),
            **{
                f"  on node {name}": sum(pod["spec"]["nodeName"] == name for pod in bound)
                for name in ("mig", "stock", "dra")
            },
            "Evictions": sum(len(replica.proxy.landed(EVICTION)) for replica in replicas),
            **{label: reasons[reason] for reason, label in QUEUE_EVENTS.items()},
            "Calm stretches": calm.figures["calms"],
            "  pods bound": calm.figures["bound"],
            "  evictions": calm.figures["evictions"],
            "  most events of one pod": calm.figures["most events"],
            "Seconds": round(time.monotonic() - began),
        }
        return Verdict(figures, complaints)


async def _set_scene(stack: AsyncExitStack, plane: ControlPlane, seed: int, command: Sequence[str]) -> Scene:
    plane.start_controllers(["disruption"])
    api = await stack.enter_async_context(plane.api())
    kubelet = await stack.enter_async_context(Kubelet(api, allocate_seconds=0.02))
    setups = {"first": SETTINGS, "second": SETTINGS, RIVAL: {**SETTINGS, "schedulerName": RIVAL}}
    first, second, rival = [
        await stack.enter_async_context(
            Replica(plane, f"soak-{name}", settings, command, elected=name != RIVAL)
        )
        for name, settings in setups.items()
    ]
    for replica in (first, second, rival):
        await replica.service.until_ready()
    cluster = Cluster(api, kubelet, Auditor(kubelet, SETTINGS), first.service)
    await cluster.add_nodes(*map(soak_node, NODE_NAMES), *FLEET_NODES)
    return Scene(plane, cluster, [first, second], rival, random.Random(f"faults {seed}"))


async def _add_dra_node(stack: AsyncExitStack, plane: ControlPlane, cluster: Cluster) -> bool:
    """False where the API server is too old for it."""
    if not await dra.is_served(cluster.api):
        return False
    stack.push_async_callback(cluster.api.clear_claims)
    stack.callback(plane.controller_manager([dra.CONTROLLER]).start().kill)
    await cluster.add_nodes(DRA_NODE)
    for each in DRA_OBJECTS:
        await cluster.api.ensure(each)
    return True


async def _deal(
    scene: Scene, faults: Mapping[str, Strike], count: int, seed: int, calm: Calm
) -> Counter[str]:
    """In shuffled rounds, so that even a short run has every kind."""
    shuffler = random.Random(f"order {seed}")
    order = [
        name for _ in range(0, count, len(faults)) for name in shuffler.sample(list(faults), len(faults))
    ]
    struck: Counter[str] = Counter()
    for name in order[:count]:
        if scene.complaints or scene.cluster.auditor.complaints:
            break
        print(f"{time.strftime('%H:%M:%S')} fault {struck.total() + 1} of {count}: {name}", flush=True)
        try:
            await _strike(scene, faults[name])
        except (AssertionError, ChildProcessError) as error:
            scene.complaints.append(f"during '{name}': {error}")
        else:
            struck[name] += 1
            if struck.total() % FAULTS_PER_CALM == 0 or struck.total() == count:
                print(f"{time.strftime('%H:%M:%S')} calm", flush=True)
                scene.complaints += await calm.run()
    return struck


async def _strike(scene: Scene, fault: Strike) -> None:
    """Then waits for a pod to be bound, so that the next fault hits a working scheduler, not a dead one."""
    for _ in range(ATTEMPTS):
        if await fault(scene):
            break
        await asyncio.sleep(0.5)
    else:
        raise AssertionError(f"nothing to strike in {ATTEMPTS} attempts")
    bound = scene.cluster.auditor.bound
    before = len(bound)

    async def binding_again() -> bool:
        await scene.leader()
        return any(pod["spec"]["schedulerName"] != RIVAL for pod in bound[before:])

    await eventually(binding_again, "pods to be bound again", timeout=RECOVERY_SECONDS)
