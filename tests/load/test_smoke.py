"""The load test as `make loadtest` runs it, for a moment."""

import asyncio
import re
import sys
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer

from dev.binaries import REPOSITORY
from loadtest.clusters import Fleet
from loadtest.serving import serving


async def load_test(tmp_path, *flags):
    command = [sys.executable, "-m", "loadtest", f"--report={tmp_path / 'report.html'}", "--seconds=1"]
    child = await asyncio.create_subprocess_exec(
        *command, *flags, cwd=REPOSITORY, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output, _ = await child.communicate()
    return child.returncode, output.decode()


@asynccontextmanager
async def url_of(handler):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    async with LoopbackServer(app) as server:
        yield str(server.make_url("")).rstrip("/")


@asynccontextmanager
async def service_that(tmp_path, meddle):
    """The URL of a service behind a proxy. `meddle` may answer a request in the service's place."""
    with serving(tmp_path, f"--cluster={Fleet.of(20).write_dump(tmp_path / 'cluster.json')}") as service:

        async def relay(request):
            if (reply := meddle(request)) is not None:
                return reply
            url, body = service.url + request.path, await request.read()
            async with aiohttp.request(request.method, url, data=body) as answer:
                return web.Response(status=answer.status, body=await answer.read())

        async with url_of(relay) as proxy:
            yield proxy


async def test_every_shape_passes(tmp_path):
    status, output = await load_test(tmp_path, "--nodes=110")
    assert status == 0, output
    assert re.search(r"[1-9]\d* pods placed, \d+ refused; the recount has 0 complaints", output)
    assert re.search(r"[1-9]\d* odd pods, \d+ groups", output)
    assert "recount" in (tmp_path / "report.html").read_text()


async def test_a_wrong_answer_and_cards_that_are_never_freed_each_fail(tmp_path):
    lies = [{"NodeNames": ["never-offered"]}]

    def lie_once_and_swallow_deletions(request):
        if request.path == "/filter" and lies:
            return web.json_response(lies.pop())
        return web.json_response({"Error": ""}) if request.method == "DELETE" else None

    async with service_that(tmp_path, lie_once_and_swallow_deletions) as url:
        status, output = await load_test(tmp_path, f"--url={url}", "--shape=steady")
    assert status == 1, output
    assert "POST steady: filter: filter names a node that was not offered" in output
    assert re.search(r"GET recount: .*GPU-gpu-node-", output)


async def test_a_live_cluster_is_sent_nothing_but_a_read(tmp_path):
    methods = set()

    async def have_no_pod_route(request):
        methods.add(request.method)
        return web.Response(status=404)

    async with url_of(have_no_pod_route) as url:
        status, output = await load_test(tmp_path, f"--url={url}")
    assert (status, methods) == (2, {"GET"}), output
    assert "--allow-live" in output
