"""What each listener serves."""

from collections.abc import Callable, Mapping
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Middleware

from extender.runtime.runtime import Runtime
from extender.web.extender import ExtenderRoutes
from extender.web.origins import refuse_web_pages
from extender.web.status import status_routes
from extender.web.webhook import webhook_routes

# By path: why the probe fails, or None while it passes.
Probes = Mapping[str, Callable[[], str | None]]


class Apps:
    def __init__(self, runtime: Runtime, probes: Probes | None = None) -> None:
        checks = {"/healthz": lambda: None, "/readyz": runtime.why_not_ready, **(probes or {})}
        self._read_only = [*(_probe(*each) for each in checks.items()), *status_routes(runtime)]
        self._webhook = webhook_routes(runtime)
        self._extender = ExtenderRoutes(runtime).routes()

    def everything(self, host: str | None = None) -> web.Application:
        """Whoever reaches this one can bind pods."""
        return _app([*self._extender, *self._webhook, *self._read_only], refuse_web_pages(host))

    def read_only(self) -> web.Application:
        return _app(self._read_only)

    def webhook(self) -> web.Application:
        return _app(self._webhook)


def _app(routes: list[web.RouteDef], *middlewares: Middleware) -> web.Application:
    app = web.Application(middlewares=middlewares)
    app.add_routes(routes)
    return app


def _probe(path: str, why_not: Callable[[], str | None]) -> web.RouteDef:
    async def handle(_request: web.Request) -> web.Response:
        cause = why_not()
        status = HTTPStatus.OK if cause is None else HTTPStatus.SERVICE_UNAVAILABLE
        return web.Response(text=f"{cause or 'ok'}\n", status=status)

    return web.get(path, handle)
