"""Request and reply bodies."""

from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from extender.model.errors import InputError

_encode = msgspec.json.Encoder().encode


async def read_body(request: web.Request, limit: int) -> bytearray:
    """A body that declares itself too large is refused before it is read."""
    if (request.content_length or 0) > limit:
        raise web.HTTPRequestEntityTooLarge(limit, request.content_length or 0)
    # Joining chunks would hold the body twice.
    body = bytearray()
    try:
        async for chunk in request.content.iter_any():
            if (size := len(body) + len(chunk)) > limit:
                raise web.HTTPRequestEntityTooLarge(limit, size)
            body += chunk
        return body
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
        raise InputError(f"the body cannot be read: {' '.join(str(error).split())}") from None


def json_reply(message: object, status: HTTPStatus = HTTPStatus.OK) -> web.Response:
    return web.Response(body=_encode(message), status=status, content_type="application/json")


def failure(status: HTTPStatus, cause: str) -> web.Response:
    return json_reply({"error": cause}, status)
