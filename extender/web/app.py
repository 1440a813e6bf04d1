"""What each listener serves."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from functools import partial
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from extender.cluster.reports import group_of
from extender.runtime.pacing import SHARED_TURN, give_way
from extender.runtime.runtime import Runtime
from extender.web.aggregated import aggregated_app
from extender.web.bodies import failure
from extender.web.dashboard import dashboard_routes
from extender.web.extender import ExtenderRoutes
from extender.web.metrics import CONTENT_TYPE, Scraper
from extender.web.origins import refuse_web_pages
from extender.web.scrapers import Scrapers
from extender.web.status import api_routes
from extender.web.streaming import stream
from extender.web.webhook import webhook_routes

# By path: why the probe fails, or None while it passes.
Probes = Mapping[str, Callable[[], str | None]]
_CLOSED = (
    "this port serves only probes and metrics. Leave --url out to ask through Kubernetes, as "
    "`cardledger dashboard` does too; or open this port with --status-api, the chart's status.api"
)


class Apps:
    def __init__(self, runtime: Runtime, probes: Probes | None = None) -> None:
        checks = {"/healthz": lambda: None, "/readyz": runtime.why_not_ready, **(probes or {})}
        self._runtime, self._scraper, self._turn = runtime, Scraper(runtime), asyncio.Lock()
        self._group = group_of(runtime.engine.settings.scheduler_name)
        self._probes = [_probe(*each) for each in checks.items()]
        self._api = [self._reader(route.path, route.handler) for route in api_routes(runtime)]
        self._read_only = [*self._probes, *self._api, self._metrics(None), *dashboard_routes()]

    def everything(self, host: str | None = None) -> web.Application:
        """Whoever reaches this one can bind pods."""
        routes = [*ExtenderRoutes(self._runtime).routes(), *webhook_routes(self._runtime), *self._read_only]
        return _app(routes, refuse_web_pages(host))

    def read_only(self) -> web.Application:
        """Whoever reaches this one sees every pod."""
        return _app(self._read_only)

    def status(self) -> web.Application:
        """It names no pod to a caller without credentials."""
        metrics = self._metrics(Scrapers(self._runtime.cluster, self._group))
        return _app([*self._probes, metrics, web.get("/", _closed), web.get("/api/{rest:.*}", _closed)])

    def aggregated(self, proxy_names: Callable[[], Collection[str]]) -> web.Application:
        engine = self._runtime.engine
        return aggregated_app(
            self._group, [*self._probes, *self._api], lambda: engine.role.active, proxy_names
        )

    def webhook(self, is_stopping: Callable[[], bool]) -> web.Application:
        """A connection that is kept alive stays with its replica, so one that stops sends its callers on."""

        @web.middleware
        async def send_on(request: web.Request, handler: Handler) -> web.StreamResponse:
            response = await handler(request)
            if is_stopping():
                response.force_close()
            return response

        return _app(webhook_routes(self._runtime), send_on)

    def _metrics(self, scrapers: Scrapers | None) -> web.RouteDef:
        """A refused scraper still gets the other series, on which the alerts rest."""

        async def pieces(cause: str | None) -> AsyncIterator[bytes]:
            if cause is not None:
                yield f"# The series that name pods are left out: {cause}\n".encode()
            async for piece in self._scraper.scrape(with_pods=cause is None):
                yield piece

        async def handle(request: web.Request) -> web.StreamResponse:
            cause = await scrapers.why_refused(request.headers.get("Authorization", "")) if scrapers else None
            return await stream(request, CONTENT_TYPE, pieces(cause))

        return self._reader("/metrics", handle)

    def _reader(self, path: str, handler: Handler) -> web.RouteDef:
        return web.get(path, partial(_in_turn, self._turn, handler))


def _app(routes: list[web.RouteDef], *middlewares: Middleware) -> web.Application:
    app = web.Application(middlewares=middlewares)
    app.add_routes(routes)
    return app


async def _in_turn(turn: asyncio.Lock, handler: Handler, request: web.Request) -> web.StreamResponse:
    """However many readers there are, they hold up a call as much as one does."""
    token = SHARED_TURN.set(turn)
    try:
        await give_way()
        return await handler(request)
    finally:
        SHARED_TURN.reset(token)


async def _closed(_request: web.Request) -> web.Response:
    return failure(HTTPStatus.FORBIDDEN, _CLOSED)


def _probe(path: str, why_not: Callable[[], str | None]) -> web.RouteDef:
    async def handle(_request: web.Request) -> web.Response:
        cause = why_not()
        status = HTTPStatus.OK if cause is None else HTTPStatus.SERVICE_UNAVAILABLE
        return web.Response(text=f"{cause or 'ok'}\n", status=status)

    return web.get(path, handle)
