"""What the two stand-ins share: a cloud, a view of the cluster, and a simulation on node totals."""

import asyncio
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from dev import records, recount
from dev.api import Api, ApiError, collection_path
from dev.autoscalers.interface import NOT_READY, Pace, Pool
from dev.mirror import Mirror
from dev.objects import GPU, Json, name_of
from dev.pod_rules import Judge
from dev.tasks import Tasks

# From a launch until the machine's node exists. Every other one takes longer, so that they come one by one.
_BOOT_SECONDS = (3, 4.5)


@dataclass
class Instance:
    pool: Pool
    name: str
    # Whether the autoscaler has begun to remove it.
    is_leaving: bool = False


class Simulation:
    """Both autoscalers judge a pod by kube-scheduler's own filters. Neither calls an extender."""

    def __init__(self, nodes: Iterable[Json], pods: Iterable[Json]) -> None:
        self.nodes = {name_of(each): each for each in nodes}
        self.placed = [(each, name) for each in pods if (name := records.node_of(each)) in self.nodes]
        # Whether a pod's affinities count another.
        self.counts: Callable[[Json], bool] = lambda _: True

    def on(self, name: str) -> list[Json]:
        return [pod for pod, there in self.placed if there == name]

    def place(self, pod: Json, among: Iterable[str]) -> str | None:
        """On the first that fits."""
        others = [(each, name) for each, name in self.placed if self.counts(each) and each is not pod]
        judge = Judge(pod, self.nodes.values(), others)
        for name in among:
            if self._has_room(pod, name) and judge.passes(name):
                self.placed = [*((each, at) for each, at in self.placed if each is not pod), (pod, name)]
                return name
        return None

    def place_on_new(self, pod: Json, template: Json) -> bool:
        self.nodes[name := name_of(template)] = template
        if not (fits := self.place(pod, [name]) is not None):
            del self.nodes[name]
        return fits

    def _has_room(self, pod: Json, name: str) -> bool:
        """A resource that the node does not list, such as card memory, never fits."""
        allocatable, there = self.nodes[name]["status"]["allocatable"], self.on(name)
        asked = {
            key
            for each in records.all_containers(pod)
            for key in each.get("resources", {}).get("requests", {})
        }
        return len(there) < int(allocatable["pods"]) and all(
            sum(requested(each, key) for each in (pod, *there)) <= records.quantity(allocatable.get(key, "0"))
            for key in asked
        )


class StandIn(ABC):
    pace: Pace

    def __init__(self, api: Api, pools: Sequence[Pool]) -> None:
        self._api, self._pools = api, pools
        self._pods, self._nodes = Mirror(api, "Pod"), Mirror(api, "Node")
        self._instances: dict[str, Instance] = {}
        self._numbers = itertools.count()
        self._tasks = Tasks()

    async def __aenter__(self) -> Pace:
        for mirror in (self._pods, self._nodes):
            await mirror.load()
            self._tasks.spawn(mirror.follow())
        self._start()
        return self.pace

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.close()

    @abstractmethod
    def _start(self) -> None:
        """Spawns its loops."""

    @property
    def nodes(self) -> dict[str, Json]:
        return {name_of(each): each for each in self._nodes.by_uid.values()}

    @property
    def bound_pods(self) -> list[Json]:
        return [each for each in self._pods.by_uid.values() if records.occupies_node(each)]

    @property
    def unschedulable_pods(self) -> list[Json]:
        """Whatever their scheduler's name, and whoever owns them but a DaemonSet."""
        return [
            each
            for each in self._pods.by_uid.values()
            if not (records.node_of(each) or each["status"].get("nominatedNodeName") or is_daemon(each))
            if any(
                (condition["type"], condition.get("reason")) == ("PodScheduled", "Unschedulable")
                for condition in each["status"].get("conditions", ())
            )
        ]

    def _tenants(self, name: str) -> list[Json]:
        return [each for each in self.bound_pods if records.node_of(each) == name and not is_daemon(each)]

    def _size(self, pool: Pool) -> int:
        return sum(each.pool is pool for each in self._instances.values())

    def _launch(self, pool: Pool) -> None:
        name = f"{pool.name}-{(number := next(self._numbers))}"
        self._instances[name] = Instance(pool, name)
        self._tasks.spawn(self._register(pool, name, _BOOT_SECONDS[number % 2]))

    async def _register(self, pool: Pool, name: str, seconds: float) -> None:
        await asyncio.sleep(seconds)
        bare = pool.template(name)
        del bare["status"]["allocatable"][GPU]
        bare["spec"]["taints"].append(NOT_READY)
        bare["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
        await self._api.create(bare)

    async def _set_taint(self, name: str, key: str, *, present: bool) -> None:
        taints = [
            each for each in (await self._api.get("Node", name))["spec"]["taints"] if each["key"] != key
        ]
        taints += [{"key": key, "effect": "NoSchedule"}] * present
        await self._api.patch("Node", name, {"spec": {"taints": taints}})

    async def _drain_and_delete(self, name: str, may_evict: Callable[[Json], bool]) -> None:
        while tenants := self._tenants(name):
            for pod in (each for each in tenants if may_evict(each) and not records.is_terminating(each)):
                path = f"{collection_path('Pod', pod['metadata']['namespace'])}/{name_of(pod)}/eviction"
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
                with suppress(ApiError):
                    await self._api.request("POST", path, eviction)
            await asyncio.sleep(1)
        await self._api.delete("Node", name)
        del self._instances[name]


def requested(pod: Json, resource: str) -> float:
    return float(recount.pod_requests(pod, [resource])[resource])


def is_daemon(pod: Json) -> bool:
    return any(each["kind"] == "DaemonSet" for each in pod["metadata"].get("ownerReferences", ()))


def has_started(node: Json) -> bool:
    is_ready = any(
        (each["type"], each["status"]) == ("Ready", "True") for each in node["status"]["conditions"]
    )
    return is_ready and NOT_READY not in node["spec"].get("taints", ())


def has_gpus(node: Json) -> bool:
    return int(node["status"]["allocatable"].get(GPU, 0)) > 0


def age_of(obj: Json) -> float:
    return time.time() - datetime.fromisoformat(obj["metadata"]["creationTimestamp"]).timestamp()
