"""The read-only API. An answer returns a report, and one place masks it for its viewer and sends it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from aiohttp import web
from msgspec.structs import asdict

from extender.explain.capacity.plan import make_plan
from extender.explain.explain import explain
from extender.explain.groups import group_report
from extender.explain.mentions import with_mentions
from extender.explain.nodes import hold_report, node_report
from extender.explain.overview import find_nodes, summarise
from extender.explain.privacy import Viewer
from extender.explain.teams import list_teams, settings_for
from extender.explain.usage import read_columns, read_day
from extender.explain.waiting import find_waiting, waiting_report
from extender.model.errors import InputError, quoted
from extender.runtime.runtime import Runtime
from extender.web.bodies import failure, json_reply
from extender.web.streaming import JSON, json_listing, stream

T = TypeVar("T")
# In a route's path: the one namespace that its caller may view.
VIEWED = "viewed"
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


class _WaitingQuery(_PageQuery, frozen=True):
    by_job: bool = False
    owner: str | None = None


class _UsageQuery(_Query, frozen=True):
    since: str = "30d"
    until: str = "0d"
    by: str = "team,namespace,model"


class _Listing(NamedTuple):
    """A report that is sent item by item."""

    key: str
    head: dict[str, object]
    items: Iterable[object]


class _NotFoundError(Exception):
    pass


_Answer = Callable[[web.Request, Viewer], Awaitable[object]]


def api_routes(runtime: Runtime) -> list[web.RouteDef]:
    api = _Api(runtime)
    answers: dict[str, _Answer] = {
        "summary": api.summary,
        "nodes": api.nodes,
        "nodes/{name}": api.node,
        "holds": api.holds,
        "waiting": api.waiting,
        "plan": api.plan,
        "teams": api.teams,
        "usage": api.usage,
        "evictions": api.evictions,
        "shadow": api.shadow,
        "settings": api.settings,
        "explain/{namespace}/{name}": api.explanation,
        "groups/{kind}/{namespace}/{name:.+}": api.group,
    }
    return [web.get(f"/api/v1/{path}", partial(api.reply, answer)) for path, answer in answers.items()]


class _Api:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._engine, self._driver = runtime.engine, runtime.driver
        # Each plan works on its own copy of the ledger.
        self._planning = asyncio.Lock()

    async def reply(self, answer: _Answer, request: web.Request) -> web.StreamResponse:
        if not self._engine.role.loaded:
            return failure(HTTPStatus.SERVICE_UNAVAILABLE, str(self._runtime.why_not_ready()))
        viewer = Viewer(request.match_info.get(VIEWED), self._runtime.namespaces)
        if (about := request.match_info.get("namespace")) is not None and not viewer.sees(about):
            return failure(HTTPStatus.FORBIDDEN, f"that needs the right to get reports/v1 in {quoted(about)}")
        try:
            told = await answer(request, viewer)
        except InputError as error:
            return failure(HTTPStatus.BAD_REQUEST, str(error))
        except _NotFoundError as error:
            return failure(HTTPStatus.NOT_FOUND, str(error))
        if not isinstance(told, _Listing):
            return json_reply(viewer.report(told))
        return await stream(request, JSON, json_listing(told.head, told.key, map(viewer.report, told.items)))

    def _listing(self, key: str, total: int, items: Iterable[object]) -> _Listing:
        return _Listing(key, {"stale": self._runtime.why_not_ready(), "total": total}, items)

    async def summary(self, request: web.Request, viewer: Viewer) -> object:
        query = _read_query(request, _DomainQuery)
        return await self._driver.run(summarise(self._engine, query.domain))

    async def nodes(self, request: web.Request, viewer: Viewer) -> object:
        engine, query = self._engine, _read_query(request, _NodesQuery)
        names = await self._driver.run(
            find_nodes(
                engine, domain=query.domain, search=query.search, gpu_only=query.gpu_only, viewer=viewer
            )
        )
        # Each is looked up when its turn comes, by which time it may be gone.
        nodes = (engine.ledger.node(name) for name in query.page(names))
        reports = (node_report(engine, node, self._driver.now()) for node in nodes if node.facts is not None)
        return self._listing("nodes", len(names), reports)

    async def node(self, request: web.Request, viewer: Viewer) -> object:
        _read_query(request, _Query)
        name = request.match_info["name"]
        node = self._engine.ledger.node(name)
        if node.facts is None:
            raise _NotFoundError(f"there is no node {quoted(name)}")
        return node_report(self._engine, node, self._driver.now())

    async def holds(self, request: web.Request, viewer: Viewer) -> object:
        _read_query(request, _Query)
        holds = list(self._engine.ledger.holds.values())
        return self._listing("holds", len(holds), map(hold_report, holds))

    async def waiting(self, request: web.Request, viewer: Viewer) -> object:
        engine, query = self._engine, _read_query(request, _WaitingQuery)
        rows = await self._driver.run(
            find_waiting(engine, viewer, query.search, owner=query.owner, by_job=query.by_job)
        )
        return self._listing("pods", len(rows), (waiting_report(engine, row) for row in query.page(rows)))

    async def plan(self, request: web.Request, viewer: Viewer) -> object:
        _read_query(request, _Query)
        async with self._planning:
            # Nobody reads the plan of a caller that gave up while it waited its turn.
            if request.transport is None:
                raise web.HTTPRequestTimeout
            return await self._driver.run(make_plan(self._engine, self._driver.now()))

    async def teams(self, request: web.Request, viewer: Viewer) -> object:
        _read_query(request, _Query)
        unknown, now = self._runtime.idle.unknown, self._driver.now()
        return await self._driver.run(list_teams(self._engine, viewer, unknown, now))

    async def usage(self, request: web.Request, viewer: Viewer) -> object:
        query, now = _read_query(request, _UsageQuery), self._driver.now()
        first, last = read_day("since", query.since, now), read_day("until", query.until, now)
        totals = self._runtime.card_time.totals
        report, rows = await self._driver.run(totals.report(first, last, read_columns(query.by), viewer, now))
        return _Listing("rows", {key: each for key, each in asdict(report).items() if key != "rows"}, rows)

    async def evictions(self, request: web.Request, viewer: Viewer) -> object:
        query = _read_query(request, _PageQuery)
        found = self._runtime.history.find(query.search, viewer)
        return self._listing("evictions", len(found), (each.report() for each in query.page(found)))

    async def shadow(self, request: web.Request, viewer: Viewer) -> object:
        _read_query(request, _Query)
        if self._runtime.shadow is None:
            raise _NotFoundError("this cardledger is no shadow; start one with --shadow")
        return self._runtime.shadow.report()

    async def explanation(self, request: web.Request, viewer: Viewer) -> object:
        brief, now = _read_query(request, _ExplainQuery).brief, self._driver.now()
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        explanation = await self._driver.run(explain(self._engine, namespace, name, now, brief=brief))
        explanation = self._runtime.history.explain(namespace, name, explanation)
        if explanation is None:
            cause = "it does not exist, has finished, or waits for another scheduler"
            raise _NotFoundError(f"no pod {quoted(f'{namespace}/{name}')} is known: {cause}")
        return with_mentions(explanation, self._engine.ledger.rows, self._runtime.namespaces)

    async def group(self, request: web.Request, viewer: Viewer) -> object:
        _read_query(request, _Query)
        kind, namespace, name = (request.match_info[part] for part in ("kind", "namespace", "name"))
        report = await self._driver.run(group_report(self._engine, kind, namespace, name, self._driver.now()))
        if report is None:
            raise _NotFoundError(f"no pod of the group {quoted(f'{kind}/{namespace}/{name}')} is known")
        return report

    async def settings(self, request: web.Request, viewer: Viewer) -> object:
        _read_query(request, _Query)
        return settings_for(self._engine, viewer)


def _read_query(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query), kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"the query cannot be read: {str(error).replace('`$.', '`')}") from None
