"""The faults. Each strikes, undoes what it did, and says whether it really hit something."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from dev import records
from dev.cluster import Cluster
from dev.control_plane import ControlPlane
from dev.fault_proxy import ANY_WRITE, BINDING, NODE_WRITE, Fault
from dev.objects import Json, card, card_id, name_of, node
from dev.polling import eventually
from dev.soak.replica import Replica

CARD_MEMORY = 16000
CARDS_PER_NODE = 2
RACKS = {"a": "east", "b": "east", "c": "west", "d": "west"}
NODE_NAMES = [f"{rack}{number}" for rack in RACKS for number in (1, 2)]
WATCHED = ("pods", "nodes")
STRIKE_SECONDS = 5
RECOVERY_SECONDS = 120


def soak_node(name: str, unhealthy: int | None = None) -> Json:
    cards = [card(CARD_MEMORY, slots=4, healthy=index != unhealthy) for index in range(CARDS_PER_NODE)]
    return node(name, *cards, cpu=16, block=RACKS[name[0]], rack=name[0])


@dataclass
class Scene:
    plane: ControlPlane
    cluster: Cluster
    pair: Sequence[Replica]
    rival: Replica
    random: random.Random
    complaints: list[str] = field(default_factory=list)

    async def leader(self) -> Replica:
        def find() -> Replica | None:
            for replica in self.pair:
                replica.revive_scheduler()
            return next((replica for replica in self.pair if replica.leads), None)

        found: Replica = await eventually(find, "a leader", timeout=RECOVERY_SECONDS)
        return found

    async def target(self) -> Replica:
        return self.rival if self.random.random() < 0.25 else await self.leader()

    async def pause(self, least: float, most: float) -> None:
        await asyncio.sleep(self.random.uniform(least, most))


async def _struck(fault: Fault) -> bool:
    for _ in range(STRIKE_SECONDS * 100):
        if fault.struck >= fault.times:
            break
        await asyncio.sleep(0.01)
    return fault.struck > 0


async def kill_service(scene: Scene) -> bool:
    await (await scene.target()).service.restart()
    return True


async def kill_between_lock_and_binding(scene: Scene) -> bool:
    replica = await scene.target()
    binding = replica.proxy.hold(BINDING)
    if struck := await _struck(binding):
        await replica.service.restart()
        # The dead writer's Binding then lands, before or after its lock has been cleared.
        await scene.pause(0, 2)
    binding.release()
    return struck


async def change_leader(scene: Scene) -> bool:
    former = await scene.leader()
    (standby,) = (replica for replica in scene.pair if replica is not former)
    former.kill()

    def taken_over() -> bool:
        standby.revive_scheduler()
        return standby.leads

    await eventually(taken_over, "the standby to lead", timeout=RECOVERY_SECONDS)
    await former.service.start()
    former.revive_scheduler()
    return True


async def restart_api_server(scene: Scene) -> bool:
    scene.plane.kill_apiserver()
    await asyncio.to_thread(scene.plane.start_apiserver)
    return True


async def _spoil_writes(scene: Scene, status: int | None) -> bool:
    proxy = (await scene.target()).proxy
    pattern, times = scene.random.choice([BINDING, NODE_WRITE, ANY_WRITE]), scene.random.randint(1, 4)
    fault = proxy.fail(pattern, status, times) if status else proxy.lose_reply(pattern, times)
    struck = await _struck(fault)
    fault.release()
    return struck


async def answer_429(scene: Scene) -> bool:
    return await _spoil_writes(scene, 429)


async def answer_500(scene: Scene) -> bool:
    return await _spoil_writes(scene, 500)


async def lose_replies(scene: Scene) -> bool:
    return await _spoil_writes(scene, None)


async def cut_watch(scene: Scene) -> bool:
    return (await scene.target()).proxy.cut_watch(scene.random.choice(WATCHED))


async def silence_watch(scene: Scene) -> bool:
    struck = (await scene.target()).proxy.silence_watch(scene.random.choice(WATCHED))
    await scene.pause(1, 2)
    return struck


async def answer_watch_with_410(scene: Scene) -> bool:
    proxy, resource = (await scene.target()).proxy, scene.random.choice(WATCHED)
    # Events are lost first, so that the new list has something to make up for.
    proxy.pause_watch(resource)
    await scene.pause(0.3, 1)
    lists = proxy.lists[resource]
    proxy.expire_watch(resource)
    proxy.resume_watch(resource)
    await eventually(lambda: proxy.lists[resource] > lists, "a new list", timeout=RECOVERY_SECONDS)
    return True


async def lag_pod_watch(scene: Scene) -> bool:
    for replica in (*scene.pair, scene.rival):
        replica.proxy.watch_lag["pods"] = scene.random.uniform(0.2, 1)
    await scene.pause(1.5, 3)
    for replica in (*scene.pair, scene.rival):
        replica.proxy.watch_lag.clear()
    return True


async def let_view_go_stale(scene: Scene) -> bool:
    """Writes would still succeed, so it is up to the service to make none."""
    replica, resource = await scene.target(), scene.random.choice(WATCHED)
    outage = replica.proxy.fail(rf"GET /api/v1/{resource}$", 500, times=10**6)
    replica.proxy.cut_watch(resource)

    async def not_ready() -> bool:
        return not await replica.service.is_ready()

    await eventually(not_ready, "a stale service to stop being ready", timeout=RECOVERY_SECONDS)
    # Bindings that were already on their way may land.
    await asyncio.sleep(0.5)
    before = len(replica.proxy.landed(BINDING))
    await asyncio.sleep(1)
    if late := replica.proxy.landed(BINDING)[before:]:
        scene.complaints.append(f"{replica.service.name} was not ready, yet sent {late[0].call}")
    outage.release()
    return True


async def stall_plugin(scene: Scene) -> bool:
    names = scene.random.sample(NODE_NAMES, 3)
    for name in names:
        scene.cluster.kubelet.stall(name)
    await scene.pause(1, 4)
    struck = any(records.awaits_allocate(pod) and records.node_of(pod) in names for pod in scene.cluster.pods)
    for name in names:
        scene.cluster.kubelet.resume(name)
    return struck


async def fail_card(scene: Scene) -> bool:
    name, index = scene.random.choice(NODE_NAMES), scene.random.randrange(CARDS_PER_NODE)
    await scene.cluster.register(soak_node(name, unhealthy=index))
    # A pod that took the lock before the card failed may still get it, and so may those bound already.
    entitled = (await scene.cluster.lock(name) or "").rpartition(",")[2]
    earlier = await scene.cluster.api.items("Pod", fieldSelector=f"spec.nodeName={name}")
    await scene.pause(1, 2)
    later = await scene.cluster.api.items("Pod", fieldSelector=f"spec.nodeName={name}")
    for pod in later:
        cards = {share.uuid for shares in records.shares_of(pod).values() for share in shares}
        if card_id(name, index) in cards and name_of(pod) not in {entitled, *map(name_of, earlier)}:
            scene.complaints.append(f"{records.key_of(pod)} was given the unhealthy {card_id(name, index)}")
    await scene.cluster.register(soak_node(name))
    return True


async def replace_node(scene: Scene) -> bool:
    """The Node object goes and returns. Its running pods stay; those not yet admitted fail."""
    name, kubelet = scene.random.choice(NODE_NAMES), scene.cluster.kubelet
    kubelet.stall(name)
    await eventually(lambda: not kubelet.is_allocating(name), "an Allocate to end", timeout=RECOVERY_SECONDS)
    await scene.cluster.api.delete("Node", name)
    await scene.pause(0.5, 1.5)
    for pod in await scene.cluster.api.items(
        "Pod", fieldSelector=f"spec.nodeName={name},status.phase=Pending"
    ):
        await scene.cluster.api.delete("Pod", name_of(pod), pod["metadata"]["namespace"], grace=0)
    await scene.cluster.api.create(soak_node(name))
    await scene.pause(0.2, 0.4)
    kubelet.resume(name)
    return True


Strike = Callable[[Scene], Awaitable[bool]]

FAULTS: dict[str, Strike] = {
    "kill -9": kill_service,
    "kill -9 between lock and Binding": kill_between_lock_and_binding,
    "leader change": change_leader,
    "API server restart": restart_api_server,
    "429": answer_429,
    "500": answer_500,
    "lost reply": lose_replies,
    "watch cut": cut_watch,
    "watch silent": silence_watch,
    "watch answered with 410": answer_watch_with_410,
    "pod watch lagging": lag_pod_watch,
    "view stale": let_view_go_stale,
    "plugin stalled": stall_plugin,
    "card unhealthy": fail_card,
    "node deleted and created again": replace_node,
}
