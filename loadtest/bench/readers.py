"""What many readers, and one huge call, take from kube-scheduler's calls and from the pod's memory."""

import http.client
import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

import numpy as np
import orjson

from extender.model.limits import MAX_BODY_BYTES
from loadtest.bench.driver import Driver
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import Fleet
from loadtest.serving import Caller, serving
from loadtest.workload import Demand

_READERS = 200
_ROUTES = ("/metrics", "/api/v1/summary", "/api/v1/nodes?limit=60", "/api/v1/waiting?limit=60")
_POLL_SECONDS = 2
_CALLS_SECONDS = 15


def readers(bench: Bench) -> Iterator[Row]:
    fleet, stop, statuses = Fleet.of(bench.nodes), threading.Event(), list[int]()
    with ExitStack() as stack:
        server = stack.enter_context(serving(bench.folder, bench.source(fleet)))
        driver = Driver(stack.enter_context(closing(Caller(server.url))), fleet, bench.mix)
        quiet = _placing_times(driver)
        stack.callback(stop.set)
        for route in itertools.islice(itertools.cycle(_ROUTES), _READERS):
            threading.Thread(target=_poll, args=(server.url, route, stop, statuses), daemon=True).start()
        busy = _placing_times(driver)
    if set(statuses) != {http.HTTPStatus.OK}:
        raise WrongAnswerError("the readers were not answered", str(set(statuses)))
    yield Row(f"Replies to the readers in {_CALLS_SECONDS} s", "", len(statuses))
    for percentile in (50, 99):
        during, before = (float(np.percentile(times, percentile)) for times in (busy, quiet))
        measure = f"Placing while {_READERS} readers poll, beside none, p{percentile}"
        yield Row(measure, "ms", during, before, Target(3))


def largest_body(bench: Bench) -> Iterator[Row]:
    fleet = Fleet.of(bench.nodes)
    padding = "x" * (MAX_BODY_BYTES * 99 // 100 // fleet.size)
    items = [{"metadata": {"name": name}, "padding": padding} for name in fleet.names()]
    # With a soft preference, every node that passes is sent back.
    spread = [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}]
    pod = Demand(1, 1).as_pod("huge", topologySpreadConstraints=spread)
    body = orjson.dumps({"Pod": pod, "Nodes": {"items": items}})
    with serving(bench.folder, bench.source(fleet)) as server, closing(Caller(server.url)) as caller:
        before = server.memory("VmRSS")
        if len(caller.call("POST", "/filter", body).body) < len(body) / 2:
            raise WrongAnswerError("the nodes were not sent back")
        rise = server.memory("VmHWM") - before
    yield Row("Rise of peak memory, beside the size of the largest call", "MiB", rise, len(body) / 2**20)


def _placing_times(driver: Driver) -> list[float]:
    times, until = [], time.monotonic() + _CALLS_SECONDS
    while time.monotonic() < until:
        times.append(1000 * driver.place())
        time.sleep(0.01)
    return times


def _poll(url: str, route: str, stop: threading.Event, statuses: list[int]) -> None:
    # The service is stopped under the last replies.
    with closing(Caller(url)) as caller, suppress(OSError, http.client.HTTPException):
        while not stop.is_set():
            statuses.append(caller.call("GET", route).status)
            stop.wait(_POLL_SECONDS)
