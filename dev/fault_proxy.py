"""A loopback proxy that stands between the service and the API server, and misbehaves on request."""

import asyncio
import contextlib
import re
import ssl
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import aiohttp
import orjson
from aiohttp import web

from dev.api import UNREACHABLE, split_lines
from dev.control_plane import ControlPlane
from dev.processes import LOOPBACK, free_port

# Patterns for "METHOD path".
BINDING = r"POST .*/binding$"
EVICTION = r"POST .*/eviction$"
NODE_WRITE = r"(PATCH|PUT) /api/v1/nodes/"
POD_WRITE = r"(PATCH|PUT) .*/pods/"
ANY_WRITE = r"(POST|PUT|PATCH|DELETE) .*/(nodes|pods)/"
ANY_CALL = r"\w+ /"

FORWARDED_HEADERS = ("Authorization", "Content-Type", "Accept")


@dataclass
class Fault:
    """Strikes the next `times` calls that match. With neither status nor lost reply, it holds them back."""

    pattern: str
    times: int
    status: int | None = None
    lose_reply: bool = False
    struck: int = 0
    # What the API server answered to the struck calls that reached it.
    upstream_statuses: list[int] = field(default_factory=list)
    released: asyncio.Event = field(default_factory=asyncio.Event)

    def release(self) -> None:
        """Ends the fault, and lets held calls go on even if their sender has died."""
        self.times = self.struck
        self.released.set()


@dataclass(frozen=True)
class Write:
    call: str
    body: bytes
    status: int


class FaultProxy:
    """An async context manager. Watches are named by resource: "pods", "nodes"."""

    def __init__(self, plane: ControlPlane) -> None:
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        self.kubeconfig = plane.write_kubeconfig(f"proxy-{self._port}", server=self.url)
        self.writes: list[Write] = []
        self.lists: Counter[str] = Counter()
        self.watch_lag: dict[str, float] = defaultdict(float)
        self._plane = plane
        self._faults: list[Fault] = []
        self._paused: set[str] = set()
        self._expired: set[str] = set()
        self._watches: dict[asyncio.Task[None], str] = {}
        self._silenced: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> "FaultProxy":
        tls = ssl.create_default_context(cafile=self._plane.ca_file)
        self._upstream = aiohttp.ClientSession(
            self._plane.url, connector=aiohttp.TCPConnector(ssl=tls, limit=0), timeout=aiohttp.ClientTimeout()
        )
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        for watch in self._watches:
            watch.cancel()
        await self._runner.cleanup()
        await self._upstream.close()

    def fail(self, pattern: str, status: int, times: int = 1) -> Fault:
        """Answers with `status`; the API server never sees the call."""
        return self._add(Fault(pattern, times, status=status))

    def lose_reply(self, pattern: str, times: int = 1) -> Fault:
        """The call lands, and its sender sees the connection drop."""
        return self._add(Fault(pattern, times, lose_reply=True))

    def hold(self, pattern: str, times: int = 1) -> Fault:
        """Keeps the call from the API server until `release`."""
        return self._add(Fault(pattern, times))

    def pause_watch(self, resource: str) -> None:
        """Events queue up, on new connections too, until `resume_watch`."""
        self._paused.add(resource)

    def resume_watch(self, resource: str) -> None:
        self._paused.discard(resource)

    def silence_watch(self, resource: str) -> bool:
        """The open connections, if any, stay open and deliver nothing ever again. New ones work."""
        watches = self._open_watches(resource)
        self._silenced.update(watches)
        return bool(watches)

    def cut_watch(self, resource: str) -> bool:
        """Drops the open connections, if any, and the events that were queued on them."""
        watches = self._open_watches(resource)
        for watch in watches:
            watch.cancel()
        return bool(watches)

    def expire_watch(self, resource: str) -> None:
        """Cuts the watch, and answers each new one with 410 until the resource has been listed again."""
        self._expired.add(resource)
        self.cut_watch(resource)

    def heal(self) -> None:
        """Ends every fault but a silenced watch, which only its client can notice."""
        for fault in self._faults:
            fault.release()
        self._faults.clear()
        self._paused.clear()
        self.watch_lag.clear()

    def landed(self, pattern: str) -> list[Write]:
        return [write for write in self.writes if write.status < 300 and re.match(pattern, write.call)]

    def _open_watches(self, resource: str) -> list[asyncio.Task[None]]:
        return [watch for watch, watched in self._watches.items() if watched == resource]

    def _add(self, fault: Fault) -> Fault:
        self._faults.append(fault)
        return fault

    def _strike(self, call: str) -> Fault | None:
        for fault in self._faults:
            if fault.struck < fault.times and re.match(fault.pattern, call):
                fault.struck += 1
                return fault
        return None

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        call = f"{request.method} {request.path}" + "?dryRun" * ("dryRun" in request.query)
        try:
            body = await request.read()
            fault = self._strike(call)
            if fault and fault.status:
                return _refusal(fault.status)
            if fault and not fault.lose_reply:
                await fault.released.wait()
            if request.query.get("watch", "").lower() in ("true", "1"):
                return await self._serve_watch(request)
            reply = await self._forward(request, body)
        except (*UNREACHABLE, ConnectionError):
            return _dropped(request)
        if request.method != "GET":
            self.writes.append(Write(call, body, reply.status))
        if fault:
            fault.upstream_statuses.append(reply.status)
        return _dropped(request) if fault and fault.lose_reply else reply

    async def _forward(self, request: web.Request, body: bytes) -> web.Response:
        async with self._upstream.request(
            request.method, request.rel_url, data=body or None, headers=_headers(request)
        ) as reply:
            content = await reply.read()
        if (
            request.method == "GET"
            and reply.ok
            and "spec.nodeName" not in request.query.get("fieldSelector", "")
        ):
            self.lists[request.url.name] += 1
            self._expired.discard(request.url.name)
        return web.Response(status=reply.status, body=content, content_type=reply.content_type)

    async def _serve_watch(self, request: web.Request) -> web.StreamResponse:
        resource = request.url.name
        if resource in self._expired:
            event = {"type": "ERROR", "object": _status(410)}
            return web.Response(body=orjson.dumps(event) + b"\n", content_type="application/json")
        async with self._upstream.get(request.rel_url, headers=_headers(request)) as source:
            sink = web.StreamResponse(status=source.status, headers={"Content-Type": "application/json"})
            await sink.prepare(request)
            relay = asyncio.create_task(self._relay(resource, source, sink, request))
            self._watches[relay] = resource
            try:
                await asyncio.wait([relay])
            finally:
                relay.cancel()
                del self._watches[relay]
                self._silenced.discard(relay)
        if relay.cancelled() or relay.exception():
            _dropped(request)
        return sink

    async def _relay(
        self, resource: str, source: aiohttp.ClientResponse, sink: web.StreamResponse, request: web.Request
    ) -> None:
        # Read apart from writing, so that a lag delays each event once instead of adding up.
        queue: asyncio.Queue[tuple[float, bytes | None]] = asyncio.Queue()

        async def read() -> None:
            with contextlib.suppress(*UNREACHABLE):
                async for line in split_lines(source):
                    queue.put_nowait((time.monotonic(), line))
            queue.put_nowait((time.monotonic(), None))

        reader = asyncio.create_task(read())
        try:
            while True:
                arrived, line = await queue.get()
                while self._withholds(resource, arrived):
                    if request.transport is None:
                        return
                    await asyncio.sleep(0.02)
                if line is None:
                    return
                await sink.write(line + b"\n")
        finally:
            reader.cancel()

    def _withholds(self, resource: str, arrived: float) -> bool:
        lagging = time.monotonic() < arrived + self.watch_lag[resource]
        return lagging or resource in self._paused or asyncio.current_task() in self._silenced


def _headers(request: web.Request) -> dict[str, str]:
    return {name: request.headers[name] for name in FORWARDED_HEADERS if name in request.headers}


def _status(code: int) -> dict[str, object]:
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "message": "injected fault",
    }


def _refusal(code: int) -> web.Response:
    return web.json_response(_status(code), status=code, headers={"Retry-After": "1"} if code == 429 else {})


def _dropped(request: web.Request) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)
