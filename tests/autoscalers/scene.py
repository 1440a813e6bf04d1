"""What a scene does and waits for."""

import asyncio
from dataclasses import dataclass

from dev import records
from dev.autoscalers.interface import GPU_TAINT, Pace, Pool
from dev.autoscalers.machines import Machines
from dev.cluster import Cluster
from dev.objects import GPU, card, gpu_pod, manifest, name_of
from dev.polling import PATIENCE, eventually

CARD = 23034
L4 = Pool("l4", [card(CARD)] * 2)
# kube-scheduler may not retry a pod that names card memory when a node comes, but only at its next flush.
RETRY_SECONDS = 60
PLACEHOLDER = "cardledger.io/placeholder"


def pool_setting(pool):
    first = pool.cards[0]
    shape = {
        "cards": len(pool.cards),
        "model": first["type"],
        "cardMemory": first["devmem"],
        "cpu": pool.cpu,
        "memory": pool.memory,
        "taints": [GPU_TAINT],
        "migProfiles": first.get("migProfiles", []),
    }
    return {"selector": pool.selector, "shape": shape}


def tolerant(name, gpumem=None, **fields):
    """As the webhook leaves it."""
    return gpu_pod(name, gpumem, cpu=1, tolerations=[{"key": GPU, "operator": "Exists"}], **fields)


def replica_set(name, replicas, gpumem=None, **fields):
    pod = tolerant(name, gpumem, labels={"app": name}, **fields)
    template = {
        "metadata": {key: pod["metadata"][key] for key in ("labels", "annotations")},
        "spec": pod["spec"],
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "ReplicaSet", name, "default", spec=spec)


@dataclass
class Scene:
    cluster: Cluster
    machines: Machines
    pace: Pace

    @property
    def placeholders(self):
        return [each for each in self.cluster.pods if PLACEHOLDER in each["metadata"].get("labels", {})]

    @property
    def running(self):
        """By name, the node of each pod that runs."""
        pods = (each for each in self.cluster.pods if not records.is_terminating(each))
        return {name_of(each): records.node_of(each) for each in pods if records.phase_of(each) == "Running"}

    @property
    def evicted(self):
        return {name for name in self.cluster.removed if not name.startswith("cardledger-placeholder")}

    async def until(self, check, what, *, more=0):
        await eventually(check, what, timeout=self.pace.to_launch + PATIENCE + RETRY_SECONDS + more)

    async def until_running(self, count, *, more=0):
        await self.until(lambda: len(self.running) == count, f"{count} pods to run", more=more)
        await eventually(lambda: not self.placeholders, "the placeholders to go")

    async def until_nodes(self, count):
        timeout = self.pace.to_remove + PATIENCE
        await eventually(
            lambda: len(self.machines.names) == count, f"{count} nodes to be left", timeout=timeout
        )

    async def let_it_launch(self):
        """Long enough for a node to appear, if the autoscaler sees any need for one."""
        await asyncio.sleep(self.pace.to_launch + 5)

    async def let_it_remove(self):
        await asyncio.sleep(self.pace.to_remove)

    async def explained(self, name):
        told = await self.cluster.service.get(f"/api/v1/explain/default/{name}")
        return " ".join([told["summary"], told["nextStep"] or "", *told["notes"]])
