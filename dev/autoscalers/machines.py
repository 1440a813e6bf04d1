"""What runs on a new node, whichever cloud made it: it turns Ready, and later registers its cards."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from dev.api import ApiError
from dev.autoscalers.interface import INSTANCE_TYPE, NOT_READY, Pool
from dev.cluster import Cluster
from dev.mirror import Mirror
from dev.objects import GPU, HOSTNAME, Json, name_of

READY_SECONDS, CARDS_SECONDS = 2, 3


class Machines:
    def __init__(self, cluster: Cluster, pools: Sequence[Pool]) -> None:
        # How many nodes each pool has ever had, and the names of the nodes that exist.
        self.launched = Counter[str]()
        self.names: set[str] = set()
        # How many more nodes may register their cards. The others stay Ready without.
        self.may_register = 1_000_000
        self._cluster, self._pools = cluster, {each.name: each for each in pools}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        nodes = Mirror(self._cluster.api, "Node")
        nodes.listeners.append(self._on_node)
        async with self._tasks:
            await nodes.follow()

    def _on_node(self, before: Json | None, after: Json | None) -> None:
        if before and not after:
            self.names.discard(name_of(before))
        elif (
            after and not before and (pool := self._pools.get(after["metadata"]["labels"].get(INSTANCE_TYPE)))
        ):
            self.launched[pool.name] += 1
            self.names.add(name_of(after))
            self._tasks.create_task(self._boot(pool, name_of(after)))

    async def _boot(self, pool: Pool, name: str) -> None:
        api, whole = self._cluster.api, pool.node(name)
        # The node may be removed at any time.
        with suppress(ApiError):
            # A `kwok` provider copies the catalogue's GPUs. A kubelet offers none until the plugin has come.
            await api.patch(
                "Node",
                name,
                {"status": {key: {GPU: None} for key in ("capacity", "allocatable")}},
                status=True,
            )
            await api.patch("Node", name, {"metadata": {"labels": {HOSTNAME: name}}})
            await asyncio.sleep(READY_SECONDS)
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": datetime.now(UTC).isoformat()}
            await api.patch("Node", name, {"status": {"conditions": [ready]}}, status=True)
            if NOT_READY in (taints := (await api.get("Node", name))["spec"].get("taints", [])):
                taints.remove(NOT_READY)
                await api.patch("Node", name, {"spec": {"taints": taints}})
            await asyncio.sleep(CARDS_SECONDS)
            while not self.may_register:
                await asyncio.sleep(0.2)
            self.may_register -= 1
            self._cluster.kubelet.know(whole)
            await self._cluster.register(whole | {"status": whole["status"] | {"conditions": [ready]}})
