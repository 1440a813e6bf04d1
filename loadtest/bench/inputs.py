"""Many teams, shapes, devices, pools or days: the longest stall that each causes, and how its cost grows."""

import asyncio
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import chain, islice
from typing import NamedTuple

import orjson
import uvloop
from aiohttp import web

from dev import dra
from dev.objects import BLOCK, RACK, Json, name_of
from dev.processes import LOOPBACK, free_port
from extender.cluster.embedded import EmbeddedCluster
from extender.explain.usage import DAY, DAY_BYTES, Day, packed_day
from extender.model.settings import GpuCluster, parse_settings
from extender.runtime.runtime import Runtime
from extender.web.app import Apps
from loadtest.answers import read_filter, require_success
from loadtest.bench.backlog import timing_plain, waiting_pods
from loadtest.bench.claims import DraFleet
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import CARD_MEMORY, CARDS, Fleet, FullFleet, team_settings
from loadtest.serving import Caller, memory, offer_body, pod_path
from loadtest.workload import NAMESPACE

# The sizes are for a cluster of this many nodes.
_NODES = 5000
_ENDS = 10
_SELECTING_PODS = 20
_WAITING_FOR_POOLS = 200
_COUNTING_SECONDS = 300
_REPORTS = ("summary", "teams", "waiting?limit=50", "plan")


class _Scene(NamedTuple):
    objects: Iterable[Json]
    settings: Json
    # In a thread beside the service's.
    act: Callable[[Caller, Runtime], None]


class _Cost(NamedTuple):
    longest_stall: float
    seconds: float
    added_memory: float


def _teams(nodes: int, count: int) -> _Scene:
    pods = waiting_pods(2 * count)
    for number, pod in enumerate(pods):
        pod["metadata"]["namespace"] = f"team-{number % count}"
    return _waiting(FullFleet.of(nodes), pods, {"teams": team_settings(count, nodes * CARDS)})


def _shapes(nodes: int, count: int) -> _Scene:
    return _waiting(FullFleet.of(nodes), waiting_pods(count, shapes=count), {})


def _waiting(fleet: FullFleet, pods: list[Json], settings: Json) -> _Scene:
    """The pods are refused, some that run end, and each report is read."""

    def act(caller: Caller, _runtime: Runtime) -> None:
        _refuse(caller, fleet, pods)
        for pod in islice(fleet.pods(), 0, _ENDS * (CARDS + 2), CARDS + 2):
            require_success(caller.call("DELETE", pod_path(pod)).json())
            time.sleep(0.5)
        last = pods[-1]["metadata"]
        for report in (*_REPORTS, f"explain/{last['namespace']}/{last['name']}"):
            caller.call("GET", f"/api/v1/{report}").json()

    return _Scene(chain(fleet.nodes(), fleet.pods()), settings, act)


def _refuse(caller: Caller, fleet: Fleet, pods: list[Json]) -> None:
    names = fleet.names()
    for pod in pods:
        reply = caller.call("POST", "/filter", offer_body(pod, names))
    if read_filter(reply.json(), names)[0]:
        raise WrongAnswerError("a pod that fits nowhere was passed")


def _devices(_nodes: int, count: int) -> _Scene:
    """Each pod has a selector of its own, with a loop, a pattern, a quantity, a version and eight UUIDs."""
    fleet, about = DraFleet.of(count // CARDS), f"device.attributes['{dra.HAMI}']"
    names, templates = fleet.names(), []
    for number in range(_SELECTING_PODS):
        uuids = ", ".join(f"'GPU-{name}-{number % CARDS}'" for name in names[number::7][:8])
        selector = (
            f"{about}.exists(name, name.matches('^product.*')) && {about}.minor >= {number % 4} && "
            f"device.capacity['{dra.HAMI}'].memory.isGreaterThan(quantity('{1 + number}Gi')) && "
            f"{about}.driverVersion.isGreaterThan(semver('550.0.0')) && !({about}.uuid in [{uuids}])"
        )
        asked = dra.request(dra.HAMI, selector, count=1 + number % 2, memory=CARD_MEMORY // 8, cores=10)
        templates.append(dra.template(f"hard-{number}", asked, namespace=NAMESPACE))

    def act(caller: Caller, _runtime: Runtime) -> None:
        for name in map(name_of, templates):
            pod = dra.claiming(name, name, namespace=NAMESPACE, uid=name)
            if not read_filter(caller.call("POST", "/filter", offer_body(pod, names)).json(), names)[0]:
                raise WrongAnswerError("a claim that fits was refused")
            caller.call("GET", f"/api/v1/explain/{NAMESPACE}/{name}").json()

    return _Scene(chain(fleet.nodes(), fleet.pods(), templates), {}, act)


def _pools(nodes: int, count: int) -> _Scene:
    """Each is a rack that may grow by a node."""
    fleet = FullFleet.of(nodes)
    pools = [{"selector": {RACK: f"rack-{number}"}, "maxNodes": 21} for number in range(count)]

    def act(caller: Caller, runtime: Runtime) -> None:
        _refuse(caller, fleet, waiting_pods(_WAITING_FOR_POOLS))
        give_up = time.monotonic() + _COUNTING_SECONDS
        while not runtime.engine.scale_ups.current:
            if time.monotonic() > give_up:
                raise WrongAnswerError("no node was asked for")
            time.sleep(0.1)

    return _Scene(chain(fleet.nodes(), fleet.pods()), {"nodePools": pools}, act)


def _days(nodes: int, count: int) -> _Scene:
    """Of a team for every five nodes."""
    fleet, today = FullFleet.of(nodes), int(time.time() // DAY)
    seconds = {(f"team-{at}", f"team-{at}", "A100"): 1000.0 + at for at in range(nodes // 5)}
    closed = {day: packed_day(Day(1, day, []), seconds, DAY_BYTES) for day in range(today - count, today)}

    def act(caller: Caller, runtime: Runtime) -> None:
        runtime.card_time.totals.closed = closed
        for by in ("team", "day", "team,namespace,model,day"):
            reply = caller.call("GET", f"/api/v1/usage?since={count}d&until=1d&by={by}")
        # Decoding it would count as the service's memory.
        if reply.body.count(b"cardHours") != count * len(seconds):
            raise WrongAnswerError("the usage lacks rows")

    return _Scene(chain(fleet.nodes(), fleet.pods()), {}, act)


INPUTS: dict[str, tuple[Callable[[int, int], _Scene], int]] = {
    "teams, each with two waiting pods": (_teams, 1000),
    "waiting pods of distinct shapes": (_shapes, 10_000),
    "DRA devices, under hard selectors": (_devices, 40_000),
    "node pools": (_pools, 50),
    "days of usage": (_days, 365),
}


def inputs(bench: Bench) -> Iterator[Row]:
    fleet = FullFleet.of(bench.nodes)
    with timing_plain(bench, fleet, bench.source(fleet)) as plain:
        for name, (_, size) in INPUTS.items():
            tenth = max(1, (count := size * bench.nodes // _NODES) // 10)
            large, small = (_in_new_process(name, bench.nodes, each) for each in (count, tenth))
            beside, growth = statistics.mean(plain() for _ in range(3)), Target(count / tenth)
            yield Row(f"The longest stall: {count:,} {name}", "ms", large.longest_stall, beside, Target(10))
            yield Row(f"Their CPU time, beside {tenth:,}", "s", large.seconds, small.seconds, growth)
            yield Row(
                f"Their added memory, beside {tenth:,}", "MiB", large.added_memory, small.added_memory, growth
            )


def _in_new_process(name: str, nodes: int, count: int) -> _Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(cost_of, name, nodes, count).result()


def cost_of(name: str, nodes: int, count: int) -> _Cost:
    return uvloop.run(_play(INPUTS[name][0](nodes, count)))


async def _play(scene: _Scene) -> _Cost:
    settings = parse_settings(orjson.dumps({"topologyLevels": [BLOCK, RACK], **scene.settings}))
    runtime = Runtime(settings, GpuCluster(), EmbeddedCluster(scene.objects))
    running = asyncio.create_task(runtime.run())
    await runtime.ready.wait()
    runner, port = web.AppRunner(Apps(runtime).everything(), access_log=None), free_port()
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port).start()
    # The first round of chores reads every node, whatever the input.
    await asyncio.sleep(3)
    with closing(Caller(f"http://{LOOPBACK}:{port}")) as caller:
        acting = asyncio.create_task(asyncio.to_thread(scene.act, caller, runtime))
        started, resident = time.thread_time(), memory(os.getpid(), "VmRSS")
        longest = await longest_turn(acting)
    cost = _Cost(longest, time.thread_time() - started, max(1, memory(os.getpid(), "VmRSS") - resident))
    await runner.cleanup()
    running.cancel()
    return cost


async def longest_turn(task: asyncio.Task[None]) -> float:
    """The most CPU milliseconds between two ticks of a 1 ms timer, until the task ends."""
    longest = 0.0
    while not task.done():
        started = time.thread_time()
        await asyncio.sleep(0.001)
        longest = max(longest, time.thread_time() - started)
    task.result()
    return 1000 * longest
