"""Replies too large to build at once. Neither their making nor a slow reader holds up other calls."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress

import msgspec
from aiohttp import web

from extender.service.pacing import paced

JSON = "application/json"
_CHUNK_BYTES = 2**17


async def stream(request: web.Request, content_type: str, pieces: AsyncIterator[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type})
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
