"""A generated API server, for clusters larger than etcd can hold on a small machine. It only lists."""

import argparse
import asyncio
import itertools
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus

import orjson
import uvloop
from aiohttp import web

from dev.objects import Json
from loadtest.bench.realistic import realistic_node, realistic_pod
from loadtest.clusters import Fleet

_PAGE_SIZE = 500


class ApiStream:
    def __init__(self, fleet: Fleet) -> None:
        # Made beforehand, so that the time to ready is the service's own.
        self._pages = {
            "nodes": _pages(map(realistic_node, fleet.nodes())),
            "pods": _pages(map(realistic_pod, fleet.pods())),
        }
        self._expired = {kind: asyncio.Event() for kind in self._pages}
        self._watched = {kind: asyncio.Event() for kind in self._pages}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/readyz", self._sizes),
            web.post("/relist", self._relist),
            web.get("/{group:.*}/{kind}", self._read),
        ]

    async def _sizes(self, _request: web.Request) -> web.Response:
        return web.json_response({kind: sum(map(len, pages)) for kind, pages in self._pages.items()})

    async def _relist(self, _request: web.Request) -> web.Response:
        """Expires the watches of nodes and pods, and answers once both are watched again."""
        for kind in self._pages:
            self._watched[kind].clear()
            self._expired[kind].set()
        for watched in self._watched.values():
            await watched.wait()
        return web.json_response({})

    async def _read(self, request: web.Request) -> web.StreamResponse:
        kind = request.match_info["kind"]
        expired = self._expired.get(kind, asyncio.Event())
        if "watch" not in request.query:
            expired.clear()
            pages = self._pages.get(kind) or _pages(iter(()))
            return web.Response(body=pages[int(request.query.get("continue", 0))])
        if kind in self._watched and not expired.is_set():
            self._watched[kind].set()
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(TimeoutError, ConnectionError):
            await asyncio.wait_for(expired.wait(), int(request.query["timeoutSeconds"]))
            await response.write(orjson.dumps({"type": "ERROR", "object": {"code": HTTPStatus.GONE}}) + b"\n")
        return response


def _pages(objects: Iterator[Json]) -> list[bytes]:
    pages: list[bytes] = []
    while True:
        items = list(itertools.islice(objects, _PAGE_SIZE))
        more = {"continue": str(len(pages) + 1)} if items else {}
        pages.append(orjson.dumps({"metadata": {"resourceVersion": "1", **more}, "items": items}))
        if not items:
            return pages


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int)
    parser.add_argument("pods", type=int)
    parser.add_argument("--listen", required=True, metavar="HOST:PORT")
    options = parser.parse_args()
    host, _, port = options.listen.rpartition(":")
    app = web.Application()
    app.add_routes(ApiStream(Fleet(options.nodes, options.pods)).routes())
    web.run_app(app, host=host, port=int(port), access_log=None, loop=uvloop.new_event_loop())
