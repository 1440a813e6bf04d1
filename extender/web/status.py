"""The read-only routes."""

import time
from collections.abc import Iterable

import msgspec
from aiohttp import web

from extender.service.insight.nodes import hold_report, node_report
from extender.service.insight.pacing import paced
from extender.service.service import Service


def status_routes(service: Service) -> list[web.RouteDef]:
    state = service.state

    async def listing(key: str, items: Iterable[object]) -> web.Response:
        if not state.loaded:
            return web.json_response({"error": state.why_not_ready()}, status=503)
        listed = [item async for item in paced(items)]
        body = msgspec.json.encode({"stale": state.why_not_ready(), key: listed})
        return web.Response(body=body, content_type="application/json")

    async def nodes(_: web.Request) -> web.Response:
        known = list(state.ledger.known_nodes())
        return await listing("nodes", (node_report(state, node, time.time()) for node in known))

    async def holds(_: web.Request) -> web.Response:
        return await listing("holds", map(hold_report, list(state.ledger.holds.values())))

    return [web.get("/api/v1/nodes", nodes), web.get("/api/v1/holds", holds)]
