"""Keeps web pages away from a listener that trusts whoever reaches it.

A browser on the same machine reaches loopback for any page that it shows. It names that page in `Origin`.
A page may also have its own name resolve to loopback, and the browser then names that in `Host`.
"""

from functools import lru_cache
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from extender.model.errors import quoted
from extender.web.bodies import failure


def refuse_web_pages(own_name: str | None = None) -> Middleware:
    """`own_name` is the host that the listener was given."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        origin, host = request.headers.get("Origin"), request.headers.get("Host")
        if origin is not None and origin.partition("://")[2] != host:
            cause = f"the request comes from a page of another site, {quoted(origin)}"
        elif host and not _is_local(host, own_name) and _came_over_loopback(request):
            cause = f"the request is for the host {quoted(host)}; ask for localhost or 127.0.0.1"
        else:
            return await handler(request)
        return failure(HTTPStatus.FORBIDDEN, cause)

    return guard


@lru_cache(maxsize=16)
def _is_local(host: str, own_name: str | None) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", "0.0.0.0", own_name and own_name.lower()) or ip_address(name).is_loopback
    except ValueError:
        return False


def _came_over_loopback(request: web.Request) -> bool:
    address = request.get_extra_info("sockname")
    return address is None or ip_address(address[0].removeprefix("::ffff:")).is_loopback
