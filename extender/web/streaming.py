"""Replies too large to build at once. Neither their making nor a slow reader holds up other calls."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress

import msgspec
from aiohttp import web

from extender.service.insight.pacing import paced

JSON = "application/json"
# The replies hold users' text, which a browser must never take for a page.
HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_CHUNK_BYTES = 2**17


def json_reply(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type=JSON, headers=HEADERS)


async def stream(request: web.Request, content_type: str, pieces: AsyncIterator[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type, **HEADERS})
    if request.method == "HEAD":
        return response
    # aiohttp compresses large chunks on another thread.
    response.enable_compression()
    with suppress(ConnectionError):
        await response.prepare(request)
        chunk = bytearray()
        async for piece in pieces:
            chunk += piece
            if len(chunk) >= _CHUNK_BYTES:
                await response.write(chunk)
                chunk = bytearray()
        await response.write_eof(bytes(chunk))
    return response


async def json_listing(head: Mapping[str, object], key: str, items: Iterable[object]) -> AsyncIterator[bytes]:
    """The object `head`, with the items as a list under `key`."""
    yield msgspec.json.encode({**head, key: []}).removesuffix(b"]}")
    separator = b""
    async for item in paced(items):
        yield separator + msgspec.json.encode(item)
        separator = b","
    yield b"]}"
