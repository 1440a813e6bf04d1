"""Starts `cardledger serve`, and calls it over one kept-alive connection."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

from dev.objects import BLOCK, RACK, Json
from dev.processes import LOOPBACK, Process, free_port

REPOSITORY = Path(__file__).parent.parent
_CARDLEDGER = Path(sys.executable).with_name("cardledger")
_START_SECONDS = 300
_CALL_SECONDS = 300
_IDLE_SHARE = 0.03
_IDLE_WITHIN_SECONDS = 120


class Reply(NamedTuple):
    status: int
    body: bytes
    # From before the first byte is sent until the last is read.
    seconds: float

    def json(self) -> Any:
        if self.status != HTTPStatus.OK:
            raise OSError(f"HTTP {self.status}: {self.body[:200].decode(errors='replace')}")
        return orjson.loads(self.body)


class Caller:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"{url!r} is no URL like http://127.0.0.1:8888")
        connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connection = connect(parts.hostname, parts.port, timeout=_CALL_SECONDS)
        self._prefix = parts.path.rstrip("/")

    def call(self, method: str, path: str, body: bytes | None = None) -> Reply:
        started = time.perf_counter()
        self._connection.request(method, self._prefix + path, body)
        response = self._connection.getresponse()
        return Reply(response.status, response.read(), time.perf_counter() - started)

    def close(self) -> None:
        self._connection.close()


class Server(NamedTuple):
    url: str
    pid: int
    seconds_to_ready: float

    def memory(self, figure: str) -> float:
        return memory(self.pid, figure)

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def cpu_milliseconds(self, act: Callable[[], object], times: int = 1) -> float:
        """What each of that many acts costs it."""
        before = self.cpu_seconds()
        for _ in range(times):
            act()
        return 1000 * (self.cpu_seconds() - before) / times

    def wait_until_idle(self, seconds: float) -> None:
        """Until it has had next to nothing to do for that long, or for two minutes."""
        give_up, pause = time.monotonic() + _IDLE_WITHIN_SECONDS, partial(time.sleep, seconds)
        while self.cpu_milliseconds(pause) > 1000 * seconds * _IDLE_SHARE and time.monotonic() < give_up:
            pass


def memory(pid: int, figure: str) -> float:
    """In MiB, by Linux's count: `VmRSS` is resident now, and `VmHWM` the most so far."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[figure].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    """Of all its threads, by Linux's count."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def bytes_read(pid: int) -> int:
    """From files and sockets, by Linux's count."""
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


def offer_body(pod: Json, names: list[str]) -> bytes:
    """The body of a filter or prioritize call."""
    return orjson.dumps({"Pod": pod, "Nodes": None, "NodeNames": names})


def bind_body(pod: Json, node: str) -> bytes:
    meta = pod["metadata"]
    return orjson.dumps(
        {"PodName": meta["name"], "PodNamespace": meta["namespace"], "PodUID": meta["uid"], "Node": node}
    )


def pod_path(pod: Json) -> str:
    return f"/api/v1/pods/{pod['metadata']['namespace']}/{pod['metadata']['name']}"


@contextmanager
def running(folder: Path, *command: str | Path) -> Iterator[Server]:
    """Runs a command that takes `--listen` and answers `/readyz`."""
    port = free_port()
    process = Process(
        [*command, f"--listen={LOOPBACK}:{port}"], folder / f"server-{port}.log", cwd=REPOSITORY
    )
    url, started = f"http://{LOOPBACK}:{port}", time.monotonic()
    process.start()
    try:
        while not is_ready(url):
            process.require_running()
            if time.monotonic() - started > _START_SECONDS:
                raise TimeoutError(f"{command[0]} is not ready after {_START_SECONDS} s")
            time.sleep(0.05)
        yield Server(url, process.pid, time.monotonic() - started)
    finally:
        process.kill()


@contextmanager
def serving(folder: Path, source: str, policy: str = "binpack", **more: object) -> Iterator[Server]:
    """`source` is the flag that names the cluster. Further keywords are settings."""
    settings = folder / f"{policy}.yaml"
    settings.write_bytes(orjson.dumps({"nodePolicy": policy, "topologyLevels": [BLOCK, RACK], **more}))
    with running(folder, _CARDLEDGER, "serve", source, f"--config={settings}") as server:
        yield server


def is_ready(url: str) -> bool:
    with closing(Caller(url)) as caller:
        try:
            return caller.call("GET", "/readyz").status == HTTPStatus.OK
        except ConnectionError:
            return False
