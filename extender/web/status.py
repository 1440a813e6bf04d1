"""The read-only routes: the API, the metrics and the dashboard."""

import asyncio
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from extender.explain.capacity.plan import make_plan
from extender.explain.explain import explain
from extender.explain.groups import group_name, group_report, group_title
from extender.explain.nodes import hold_report, node_report
from extender.explain.overview import find_nodes, find_waiting, summarise
from extender.explain.reports import WaitingPod
from extender.explain.turns import turn_of
from extender.model.errors import InputError, quoted
from extender.runtime.pacing import SHARED_TURN, give_way
from extender.runtime.runtime import Runtime
from extender.web.bodies import json_reply
from extender.web.dashboard import dashboard_routes
from extender.web.metrics import CONTENT_TYPE, Scraper
from extender.web.streaming import JSON, json_listing, stream

T = TypeVar("T")
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class _Query(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    """The query of a route that takes no parameters, and the base of the others."""


class _DomainQuery(_Query, frozen=True):
    domain: str | None = None


class _ExplainQuery(_Query, frozen=True):
    brief: bool = False


class _PageQuery(_Query, frozen=True):
    search: str = ""
    offset: _Count = 0
    limit: _Count | None = None

    def page(self, items: list[T]) -> list[T]:
        return items[self.offset :][: self.limit]


class _NodesQuery(_PageQuery, frozen=True):
    domain: str | None = None
    gpu_only: bool = False


def status_routes(runtime: Runtime) -> list[web.RouteDef]:
    api, scraper = _Api(runtime), Scraper(runtime)
    handlers = {
        "summary": api.summary,
        "nodes": api.nodes,
        "nodes/{name}": api.node,
        "holds": api.holds,
        "waiting": api.waiting,
        "plan": api.plan,
        "shadow": api.shadow,
        "explain/{namespace}/{name}": api.explanation,
        "groups/{kind}/{namespace}/{name:.+}": api.group,
    }

    async def metrics(request: web.Request) -> web.StreamResponse:
        return await stream(request, CONTENT_TYPE, scraper.scrape())

    by_path = {f"/api/v1/{path}": api.guarded(handler) for path, handler in handlers.items()}
    by_path["/metrics"], turn = metrics, asyncio.Lock()
    routes = [web.get(path, partial(_in_turn, turn, handler)) for path, handler in by_path.items()]
    return [*routes, *dashboard_routes()]


async def _in_turn(turn: asyncio.Lock, handler: Handler, request: web.Request) -> web.StreamResponse:
    """However many readers there are, they hold up a call as much as one does."""
    token = SHARED_TURN.set(turn)
    try:
        await give_way()
        return await handler(request)
    finally:
        SHARED_TURN.reset(token)


class _Api:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._engine, self._driver = runtime.engine, runtime.driver
        # Each plan works on its own copy of the ledger.
        self._planning = asyncio.Lock()

    def guarded(self, handler: Handler) -> Handler:
        async def answer(request: web.Request) -> web.StreamResponse:
            if not self._engine.role.loaded:
                return json_reply({"error": self._runtime.why_not_ready()}, HTTPStatus.SERVICE_UNAVAILABLE)
            try:
                return await handler(request)
            except InputError as error:
                return json_reply({"error": str(error)}, HTTPStatus.BAD_REQUEST)

        return answer

    async def summary(self, request: web.Request) -> web.StreamResponse:
        query = _read_query(request, _DomainQuery)
        return json_reply(await self._driver.run(summarise(self._engine, query.domain)))

    async def nodes(self, request: web.Request) -> web.StreamResponse:
        engine, query = self._engine, _read_query(request, _NodesQuery)
        names = await self._driver.run(
            find_nodes(engine, domain=query.domain, search=query.search, gpu_only=query.gpu_only)
        )
        # Each is looked up when its turn comes, by which time it may be gone.
        nodes = (engine.ledger.node(name) for name in query.page(names))
        reports = (node_report(engine, node, self._driver.now()) for node in nodes if node.facts is not None)
        return await self._listing(request, "nodes", len(names), reports)

    async def node(self, request: web.Request) -> web.StreamResponse:
        _read_query(request, _Query)
        name = request.match_info["name"]
        node = self._engine.ledger.node(name)
        if node.facts is None:
            return _not_found(f"there is no node {quoted(name)}")
        return json_reply(node_report(self._engine, node, self._driver.now()))

    async def holds(self, request: web.Request) -> web.StreamResponse:
        _read_query(request, _Query)
        holds = list(self._engine.ledger.holds.values())
        return await self._listing(request, "holds", len(holds), map(hold_report, holds))

    async def waiting(self, request: web.Request) -> web.StreamResponse:
        query = _read_query(request, _PageQuery)
        entries, places = await self._driver.run(find_waiting(self._engine, query.search))
        pods = (
            WaitingPod(
                pod.namespace,
                pod.name,
                pod.priority,
                entry.pod.metadata.creation_timestamp,
                group_name(pod),
                turn_of(self._engine, entry, places),
                group_title(self._engine, pod),
            )
            for entry, pod in ((each, each.facts) for each in query.page(entries))
        )
        return await self._listing(request, "pods", len(entries), pods)

    async def plan(self, request: web.Request) -> web.StreamResponse:
        _read_query(request, _Query)
        async with self._planning:
            # Nobody reads the plan of a caller that gave up while it waited its turn.
            if request.transport is None:
                return web.Response(status=HTTPStatus.REQUEST_TIMEOUT)
            return json_reply(await self._driver.run(make_plan(self._engine, self._driver.now())))

    async def shadow(self, request: web.Request) -> web.StreamResponse:
        _read_query(request, _Query)
        if self._runtime.shadow is None:
            return _not_found("this cardledger is no shadow; start one with --shadow")
        return json_reply(self._runtime.shadow.report())

    async def explanation(self, request: web.Request) -> web.StreamResponse:
        brief, now = _read_query(request, _ExplainQuery).brief, self._driver.now()
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        explanation = await self._driver.run(explain(self._engine, namespace, name, now, brief=brief))
        if explanation is None:
            cause = "it does not exist, has finished, or waits for another scheduler"
            return _not_found(f"no pod {quoted(f'{namespace}/{name}')} is known: {cause}")
        return json_reply(explanation)

    async def group(self, request: web.Request) -> web.StreamResponse:
        _read_query(request, _Query)
        kind, namespace, name = (request.match_info[part] for part in ("kind", "namespace", "name"))
        report = await self._driver.run(group_report(self._engine, kind, namespace, name, self._driver.now()))
        if report is None:
            return _not_found(f"no pod of the group {quoted(f'{kind}/{namespace}/{name}')} is known")
        return json_reply(report)

    async def _listing(
        self, request: web.Request, key: str, total: int, items: Iterable[object]
    ) -> web.StreamResponse:
        head = {"stale": self._runtime.why_not_ready(), "total": total}
        return await stream(request, JSON, json_listing(head, key, items))


def _not_found(cause: str) -> web.Response:
    return json_reply({"error": cause}, HTTPStatus.NOT_FOUND)


def _read_query(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query), kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"the query cannot be read: {str(error).replace('`$.', '`')}") from None
