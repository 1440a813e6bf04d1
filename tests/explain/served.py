"""The whole service in the test's own process, on the embedded back end."""

import asyncio
from contextlib import asynccontextmanager, suppress

import msgspec
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client.parser import text_string_to_metric_families

from dev.objects import BIND_PHASE, BLOCK, LOCK, RACK, gpu_pod, name_of, node, with_metadata
from dev.polling import eventually
from extender.cluster.embedded import EmbeddedCluster
from extender.devices.lock import Holder, format_lock
from extender.model.settings import GpuCluster, Settings
from extender.runtime.runtime import Runtime
from extender.web.app import Apps
from tests.unit.ledgers import running

RACKS = {"topologyLevels": [BLOCK, RACK]}
_SHAPE = {"cards": 1, "model": "NVIDIA L4", "cardMemory": 23034, "cpu": 8, "memory": "32Gi"}
ONE_POOL = {"nodePools": [{"selector": {"pool": "l4"}, "shape": _SHAPE}]}
QUICKLY_STUCK = {"timeouts": {"stuckLock": 0.1}}
# Harmless as text. As HTML, Rich markup, a terminal sequence or a metric's label, it would act.
ODD_TEXT = '<img src=x onerror="window.ran=1">[red]\x1b[2J\x9b"\\\n'


class Served:
    def __init__(self, service, cluster, client):
        self.service, self.engine, self.cluster, self.client = service, service.engine, cluster, client
        self.url = str(client.make_url(""))

    def pending(self, name):
        return next((each for each in self.engine.waiting.values() if each.facts.name == name), None)

    async def get(self, path, status=200, **query):
        async with self.client.get(f"/api/v1/{path}", params=query) as response:
            assert response.status == status, await response.text()
            return await response.json()

    async def explain(self, name, namespace="default"):
        return await self.get(f"explain/{namespace}/{name}")

    async def filter(self, pod, *names):
        """Returns the nodes that pass. A single one gets a hold."""
        async with self.client.post("/filter", json={"Pod": pod, "NodeNames": names}) as response:
            return (await response.json())["NodeNames"] or []

    async def bind(self, pod, node):
        body = {"PodName": name_of(pod), "PodNamespace": pod["metadata"]["namespace"], "Node": node}
        async with self.client.post("/bind", json=body) as response:
            return (await response.json()).get("Error") or ""

    async def until_stuck(self, node):
        await eventually(lambda: self.engine.ledger.node(node).flow.stuck, f"the lock of {node} to be stuck")

    async def metrics(self):
        """By name, each series' labels and value, as a Prometheus client parses them."""
        async with self.client.get("/metrics") as response:
            assert response.status == 200
            text = await response.text()
        series = {}
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                series.setdefault(sample.name, []).append((sample.labels, sample.value))
        return series

    async def metric(self, name, **labels):
        (value,) = [value for own, value in (await self.metrics())[name] if labels.items() <= own.items()]
        return value


@asynccontextmanager
async def served(*objects, settings=None, load=True, **role):
    cluster = EmbeddedCluster(objects)
    service = Runtime(msgspec.convert(settings or {}, Settings), GpuCluster(), cluster, **role)
    running = asyncio.create_task(service.run() if load else asyncio.Event().wait())
    try:
        await eventually(lambda: not load or service.ready.is_set() or (running.done() and running.result()))
        async with TestClient(TestServer(Apps(service).everything())) as client:
            yield Served(service, cluster, client)
    finally:
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running


def awaiting_plugin(name, node_name):
    """A bound pod that the device plugin has yet to serve, and the node annotations of its lock."""
    pod = with_metadata(running(name, node_name, 1000), annotations={BIND_PHASE: "allocating"})
    return pod, {LOCK: format_lock(Holder("default", name), 0)}


WIDE = gpu_pod("wide", 16000, gpus=2, uid="wide")


async def reserving(serve):
    """Both cards of n1 are reserved for `wide`, and `small` waits behind it."""
    small, last = gpu_pod("small", 1000, uid="small"), running("last", "n1", 1000, activeDeadlineSeconds=3600)
    settings = {"queue": {"reserveAfter": 0}}
    site = await serve(node("n1", 16000, 16000), last, WIDE, small, settings=settings)
    await site.filter(WIDE, "n1")
    await eventually(lambda: site.engine.ledger.reservations, "the reservation")
    await site.filter(small, "n1")
    return site
