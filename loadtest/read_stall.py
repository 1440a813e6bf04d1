"""Measures what each read-only route costs on a large cluster, and how long it holds up filter calls.

Run it with `python -m loadtest.read_stall`. The service is this process; its callers are child processes.
"""

import argparse
import asyncio
import gzip
import json
import random
import statistics
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from http.client import HTTPConnection
from multiprocessing import get_context

import uvloop
from aiohttp import web
from prometheus_client import REGISTRY

from dev.objects import BLOCK, RACK, Json, already_bound, gpu_pod, node
from dev.processes import LOOPBACK, free_port
from extender.cluster.embedded import EmbeddedCluster
from extender.model.settings import GpuCluster, Settings
from extender.runtime.runtime import Runtime
from extender.web.app import Apps

CARDS, PODS_PER_NODE = 8, 30
ROUTES = (
    "/healthz",
    # The first scrape renders every node; later ones only those that have changed.
    "/metrics",
    "/metrics",
    "/api/v1/nodes",
    "/api/v1/nodes?search=pod-77&limit=60",
    "/api/v1/summary",
    "/api/v1/explain/default/too-large",
)
SECONDS_PER_ROUTE = 3


def cluster_objects(nodes: int) -> Iterator[Json]:
    chance = random.Random(1)
    for number in range(nodes):
        name = f"node-{number}"
        yield node(name, *[81920] * CARDS, block=f"block-{number // 500}", rack=f"rack-{number // 20}")
        for place in range(PODS_PER_NODE):
            memory, cores = chance.randrange(4000, 20000), chance.choice((0, 10, 20))
            unbound = gpu_pod(f"pod-{number}-{place}", memory, cores=cores, namespace=f"team-{place}")
            yield already_bound(unbound, name, (place % CARDS, memory, cores))
    yield gpu_pod("too-large", 80000)


def read(port: int, route: str, seconds: float = 0) -> int:
    """Reads as Prometheus would, once or for that long. Returns the size of a reply."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(f"http://{LOOPBACK}:{port}{route}", headers={"Accept-Encoding": "gzip"})
    until = time.monotonic() + seconds
    while True:
        with opener.open(request) as response:
            body = response.read()
        if time.monotonic() >= until:
            return len(gzip.decompress(body) if response.headers["Content-Encoding"] else body)
        time.sleep(0.01)


def filter_repeatedly(port: int, nodes: int) -> list[float]:
    """The milliseconds of each call, made fifty times a second."""
    body = json.dumps({"Pod": gpu_pod("probe", 1000), "NodeNames": [f"node-{at}" for at in range(nodes)]})
    connection, until, times = HTTPConnection(LOOPBACK, port), time.monotonic() + SECONDS_PER_ROUTE, []
    while time.monotonic() < until:
        started = time.perf_counter()
        connection.request("POST", "/filter", body.encode())
        connection.getresponse().read()
        times.append(1000 * (time.perf_counter() - started))
        time.sleep(0.02)
    return times


def resident_mebibytes() -> float:
    return (REGISTRY.get_sample_value("process_resident_memory_bytes") or 0) / 2**20


async def measure(callers: ProcessPoolExecutor, port: int, route: str, nodes: int) -> str:
    loop = asyncio.get_running_loop()
    reading = loop.run_in_executor(callers, read, port, route)
    cpu, memory, longest = time.process_time(), resident_mebibytes(), 0.0
    most_memory, turns = memory, 0
    while not reading.done():
        # Processor time, so that other programs on the machine do not count as a stall.
        turn = time.thread_time()
        await asyncio.sleep(0.001)
        longest = max(longest, time.thread_time() - turn)
        if (turns := turns + 1) % 100 == 0:
            most_memory = max(most_memory, resident_mebibytes())
    size, cpu = reading.result(), time.process_time() - cpu
    times, _ = await asyncio.gather(
        loop.run_in_executor(callers, filter_repeatedly, port, nodes),
        loop.run_in_executor(callers, read, port, route, SECONDS_PER_ROUTE),
    )
    return (
        f"{route:38} {size / 2**20:9.1f} {1000 * cpu:7.0f} {most_memory - memory:10.0f} "
        f"{1000 * longest:9.1f} {statistics.median(times):11.1f} {max(times):11.1f}"
    )


async def run(nodes: int) -> None:
    settings = Settings(topology_levels=(BLOCK, RACK))
    runtime = Runtime(settings, GpuCluster(), EmbeddedCluster(cluster_objects(nodes)))
    running = asyncio.create_task(runtime.run())
    await runtime.ready.wait()
    runner, port = web.AppRunner(Apps(runtime).everything(), access_log=None), free_port()
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port).start()
    print(f"{nodes} nodes of {CARDS} cards, {nodes * PODS_PER_NODE} pods. Times in ms, sizes in MiB.")
    print(f"{'route':38}     reply     CPU  added RSS     stall  filter p50  filter max")
    with ProcessPoolExecutor(2, get_context("spawn")) as callers:
        # Starts the callers, and keeps the cost of a first call out of the figures.
        await measure(callers, port, ROUTES[0], nodes)
        for route in ROUTES:
            print(await measure(callers, port, route, nodes), flush=True)
    await runner.cleanup()
    running.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    uvloop.run(run(parser.parse_args().nodes))
