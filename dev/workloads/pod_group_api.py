"""Kubernetes' own PodGroup: how to turn it on, and a stand-in for its pods' field on an older API server."""

import re
import ssl
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

import aiohttp
from aiohttp import web

from dev.api import UNREACHABLE, split_lines
from dev.binaries import binary
from dev.fault_proxy import FORWARDED_HEADERS
from dev.objects import Json
from dev.processes import LOOPBACK, free_port

_HIDDEN = re.compile(rb'"subdomain":"pod-group-([a-z0-9-]+)"')


@cache
def served_version() -> str | None:
    """The API version in which this kube-apiserver can serve the kind."""
    printed = subprocess.check_output([binary("kube-apiserver"), "--version"], text=True)
    minor = int(printed.split(".")[1])
    return None if minor < 36 else "scheduling.k8s.io/" + ("v1alpha2" if minor == 36 else "v1beta1")


def apiserver_flags() -> list[str]:
    if (version := served_version()) is None:
        return []
    return [
        f"--runtime-config={version}=true",
        "--feature-gates=GenericWorkload=true,TopologyAwareWorkloadScheduling=true",
    ]


def hide_field(pod_spec: Json) -> None:
    """Moves `schedulingGroup` into a field that an older API server does not drop."""
    pod_spec["subdomain"] = "pod-group-" + pod_spec.pop("schedulingGroup")["podGroupName"]


@asynccontextmanager
async def restoring_proxy(upstream: str, ca_file: Path | None = None) -> AsyncIterator[str]:
    """Yields a URL for `upstream`, through which a hidden field comes out as it was, in either direction."""

    def restored(content: bytes) -> bytes:
        return _HIDDEN.sub(rb'"schedulingGroup":{"podGroupName":"\1"}', content)

    async def forward(request: web.Request) -> web.StreamResponse:
        headers = {name: request.headers[name] for name in FORWARDED_HEADERS if name in request.headers}
        body, sink = restored(await request.read()) or None, web.StreamResponse(status=502)
        with suppress(*UNREACHABLE, ConnectionError):
            async with session.request(request.method, request.rel_url, data=body, headers=headers) as source:
                if "watch" not in request.query:
                    content = restored(await source.read())
                    return web.Response(status=source.status, body=content, content_type=source.content_type)
                sink.set_status(source.status)
                await sink.prepare(request)
                async for line in split_lines(source):
                    await sink.write(restored(line) + b"\n")
        return sink

    app, port = web.Application(), free_port()
    app.router.add_route("*", "/{path:.*}", forward)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file))
    async with aiohttp.ClientSession(
        upstream, connector=connector, timeout=aiohttp.ClientTimeout()
    ) as session:
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, port).start()
        try:
            yield f"http://{LOOPBACK}:{port}"
        finally:
            await runner.cleanup()
