"""Memory, time to ready, and calls during a relist, on a large cluster of full-sized objects."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import orjson

from loadtest.answers import read_filter
from loadtest.bench.driver import Driver
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import CARD_MEMORY, CARDS, Fleet
from loadtest.serving import Caller, Server, running, serving

_QUIET_SECONDS = 3
_PAUSE_SECONDS = 0.01


def footprint(bench: Bench) -> Iterator[Row]:
    fleet = Fleet.crowded(bench.nodes)
    command = (sys.executable, "-m", "loadtest.bench.api_stream", str(fleet.size), str(fleet.bound))
    with (
        running(bench.folder, *command) as api,
        serving(bench.folder, f"--kubeconfig={_kubeconfig(bench.folder, api)}") as service,
        closing(Caller(api.url)) as control,
        closing(Caller(service.url)) as caller,
        ThreadPoolExecutor(1) as background,
    ):
        listed = sum(control.call("GET", "/readyz").json().values()) / 2**20
        measure = f"Ready on {fleet.size:,} nodes and {fleet.bound:,} pods, {listed:,.0f} MiB of JSON"
        yield Row(measure, "s", service.seconds_to_ready)
        _require_loaded(caller, fleet)
        yield Row(
            "Peak resident memory, the first list included",
            "MiB",
            service.memory("VmHWM"),
            target=Target(500),
        )
        driver, until = Driver(caller, fleet, bench.mix), time.monotonic() + _QUIET_SECONDS
        quiet = _filter_times(driver, lambda: time.monotonic() > until)
        relist = background.submit(control.call, "POST", "/relist")
        busy = _filter_times(driver, relist.done)
        yield Row("A relist of nodes and pods", "s", relist.result().seconds)
        for name, percentile in (("p50", 50), ("p99", 99), ("longest", 100)):
            during, before = (float(np.percentile(times, percentile)) for times in (busy, quiet))
            yield Row(f"Filter during the relist, beside before it, {name}", "ms", during, before)
        yield Row("Peak resident memory after the relist", "MiB", service.memory("VmHWM"), target=Target(500))


def _kubeconfig(folder: Path, api: Server) -> Path:
    content = {
        "clusters": [{"name": "generated", "cluster": {"server": api.url}}],
        "contexts": [{"name": "generated", "context": {"cluster": "generated"}}],
        "current-context": "generated",
    }
    path = folder / "generated.kubeconfig"
    path.write_bytes(orjson.dumps(content))
    return path


def _require_loaded(caller: Caller, fleet: Fleet) -> None:
    """A service that skipped the objects would be small and quick too."""
    usage = caller.call("GET", "/api/v1/summary").json()["usage"]
    if (usage["memory"], usage["usedMemory"]) != (fleet.size * CARDS * CARD_MEMORY, fleet.booked_memory()):
        raise WrongAnswerError("the service has not booked the generated cluster", str(usage))


def _filter_times(driver: Driver, is_over: Callable[[], bool]) -> list[float]:
    times: list[float] = []
    while not (times and is_over()):
        reply, names = driver.candidates(driver.next_pod())
        read_filter(reply.json(), names)
        times.append(1000 * reply.seconds)
        time.sleep(_PAUSE_SECONDS)
    return times
