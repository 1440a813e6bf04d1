"""Serves the dashboard's files, and passes its questions on to the service."""

import asyncio
import signal
from contextlib import AsyncExitStack
from http import HTTPStatus

from aiohttp import web

from extender.cli.addresses import Source
from extender.cli.listening import listen
from extender.cli.options import Address
from extender.cli.terminal import printable
from extender.model.errors import InputError
from extender.web.bodies import failure
from extender.web.dashboard import dashboard_routes
from extender.web.origins import refuse_web_pages

# Each just under the page's own.
_PATIENCE_SECONDS, _PROBE_SECONDS = 55, 3


def serve_dashboard(source: Source, port: int, scheduler: str) -> None:
    async def serve() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with AsyncExitStack() as stack:
            address = await listen(stack, _relay_app(source), Address("127.0.0.1", port))
            print(
                f"The dashboard of {printable(scheduler)} is at http://{address}/ until Ctrl-C.", flush=True
            )
            await stopping.wait()

    asyncio.run(serve())


def _relay_app(source: Source) -> web.Application:
    async def relay(request: web.Request) -> web.Response:
        # They would lead out of cardledger's part of Kubernetes' API, with the caller's credentials.
        if ".." in request.path.split("/"):
            raise web.HTTPNotFound
        is_probe = request.path == "/readyz"
        patience, about = (
            _PROBE_SECONDS if is_probe else _PATIENCE_SECONDS,
            request.match_info.get("namespace"),
        )
        try:
            reply = await asyncio.to_thread(source.get, request.rel_url.raw_path_qs, patience, about)
        except InputError as error:
            return failure(HTTPStatus.BAD_GATEWAY, str(error))
        kind = "text/plain" if is_probe else "application/json"
        return web.Response(status=reply.status, body=reply.body, content_type=kind)

    paths = ("/readyz", "/api/v1/explain/{namespace}/{name}", "/api/v1/{rest:.+}")
    app = web.Application(middlewares=[refuse_web_pages()])
    app.add_routes([*dashboard_routes(), *(web.get(path, relay) for path in paths)])
    return app
