"""A stretch with no faults and no other arrivals, in which nothing can excuse a broken promise."""

import asyncio
import json
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import chain

from dev import records
from dev.cluster import Cluster
from dev.objects import (
    GROUP_NAME,
    RECORD,
    Json,
    annotations_of,
    gpu_pod,
    in_group,
    name_of,
)
from dev.pod_rules import following_a_launcher, one_per_node
from dev.soak.faults import CARD_MEMORY, CARDS_PER_NODE, NODE_NAMES
from dev.soak.workload import URGENT, Workload

# Longer than kube-scheduler's back-off and a wake together.
QUIET_SECONDS = 4
PATIENCE_SECONDS = 45
# A pod gets an event or two from each try that ends differently. A flood does not stop.
MOST_EVENTS = 25


class Calm:
    """Judges from the pod watch and the API server's events alone."""

    def __init__(self, cluster: Cluster, workload: Workload, seed: int) -> None:
        self.figures = Counter[str]()
        self._cluster, self._workload = cluster, workload
        self._random = random.Random(f"calm {seed}")
        self._last_change = 0.0
        self._evicted: dict[str, Json] = {}
        # By preemptor: each node on which it had room kept, with the victims named for that.
        self._rooms: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)
        cluster.kubelet.pods.listeners.append(self._on_pod)

    async def run(self) -> list[str]:
        """Returns the complaints."""
        async with self._workload.paused():
            self.figures["calms"] += 1
            await self._workload.thin_out()
            await self._rest()
            # What waits from before may have been stranded by a fault.
            await self._workload.end_waiting()
            name = f"calm-{self.figures['calms']}"
            complaints = await self._play(self._rival_groups(name))
            fillers = await self._fill(name)
            complaints += await self._play(self._preemptors(name))
            await self._workload.end(fillers)
            return complaints

    async def _fill(self, name: str) -> list[Json]:
        """Leaves no card empty, so that every preemptor must evict."""
        fillers = [
            gpu_pod(f"{name}-filler-{at}", CARD_MEMORY // 2 + 1)
            for at in range(CARDS_PER_NODE * len(NODE_NAMES))
        ]
        await self._cluster.api.create_all(fillers)
        self._last_change = time.monotonic()
        await self._rest()
        await self._workload.end([each for each in fillers if name_of(each) not in self._cluster.placements])
        return fillers

    def _rival_groups(self, name: str) -> list[Json]:
        """The nodes can take only one of the first two."""
        size, rule = len(NODE_NAMES) // 2 + 1, self._random.choice(("anti-affinity", "port"))
        pairs = [
            in_group([gpu_pod(f"{name}-{side}-{at}", 500) for at in range(size)], f"{name}-{side}")
            for side in ("left", "right")
        ]
        interleaved = one_per_node(list(chain(*zip(*pairs, strict=True))), name, rule)
        too_many = [gpu_pod(f"{name}-spread-{at}", 500) for at in range(len(NODE_NAMES) + 1)]
        followers = [gpu_pod(f"{name}-follower-{at}", 500) for at in range(2)]
        return [
            *interleaved,
            *in_group(one_per_node(too_many, f"{name}-spread", "spread"), f"{name}-spread"),
            *in_group(following_a_launcher(followers, f"{name}-launcher"), f"{name}-launched"),
        ]

    def _preemptors(self, name: str) -> list[Json]:
        urgent: Json = {"priorityClassName": name_of(URGENT)}
        rule = self._random.choice(("anti-affinity", "port", "spread"))
        replicas = [gpu_pod(f"{name}-urgent-{at}", CARD_MEMORY, **urgent) for at in range(6)]
        return [*one_per_node(replicas, name, rule), gpu_pod(f"{name}-too-large", CARD_MEMORY + 1, **urgent)]

    async def _play(self, pods: list[Json]) -> list[str]:
        await self._rest()
        self._evicted.clear()
        self._rooms.clear()
        uids = [records.uid_of(await self._cluster.api.create(each)) for each in pods]
        self._last_change, names = time.monotonic(), set(map(name_of, pods))
        complaints = await self._rest(lambda: self._part_bound(names) + self._evicted_in_vain(names))
        for uid, each in zip(uids, pods, strict=True):
            events = await self._cluster.api.items(
                "Event", "default", fieldSelector=f"involvedObject.uid={uid}"
            )
            self.figures["most events"] = max(self.figures["most events"], len(events))
            complaints += [f"{name_of(each)} has {len(events)} events"] * (len(events) > MOST_EVENTS)
        self.figures["evictions"] += len(self._evicted)
        self.figures["bound"] += len(names & self._cluster.placements.keys())
        await self._workload.end(pods)
        return complaints

    async def _rest(self, find: Callable[[], list[str]] = list) -> list[str]:
        """Waits for quiet, and then for as long as something is wrong that may yet come right."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < give_up and (time.monotonic() < self._last_change + QUIET_SECONDS or find()):
            await asyncio.sleep(0.25)
        return find()

    def _part_bound(self, names: set[str]) -> list[str]:
        groups: defaultdict[str, Counter[bool]] = defaultdict(Counter)
        for pod in self._cluster.pods:
            if name_of(pod) in names and (group := _group_of(pod)):
                groups[group][bool(records.node_of(pod))] += 1
        return [
            f"group {group} has {bound[True]} of {bound.total()} pods bound, and could have been refused"
            for group, bound in groups.items()
            if len(bound) > 1
        ]

    def _evicted_in_vain(self, names: set[str]) -> list[str]:
        placed = {name: node for name, node in self._cluster.placements.items() if name in names}
        complaints = [
            f"{name} had pods evicted on {node}, and did not bind there"
            for name, rooms in self._rooms.items()
            for node, victims in rooms.items()
            if victims & self._evicted.keys() and placed.get(name) != node
        ]
        useful = {_unit_of(pod) for pod in self._evicted.values() if records.node_of(pod) in placed.values()}
        return complaints + [
            f"{name_of(pod)} was evicted, and no preemptor took its place"
            for pod in self._evicted.values()
            if _unit_of(pod) not in useful
        ]

    def _on_pod(self, before: Json | None, pod: Json | None) -> None:
        def state(each: Json | None) -> object:
            return each and (records.node_of(each), records.is_terminating(each), records.phase_of(each))

        if state(before) != state(pod):
            self._last_change = time.monotonic()
        if before and records.node_of(before) and (pod is None or records.is_terminating(pod)):
            self._evicted[records.uid_of(before)] = before
        if pod and not records.node_of(pod) and (text := annotations_of(pod).get(RECORD)):
            for room in (each for each in json.loads(text)["reservations"] if each["kind"] == "room"):
                self._rooms[name_of(pod)].setdefault(room["node"], set()).update(room.get("victims", ()))


def _group_of(pod: Json) -> str:
    return str(pod["metadata"].get("labels", {}).get(GROUP_NAME, ""))


def _unit_of(pod: Json) -> str:
    return _group_of(pod) or name_of(pod)
