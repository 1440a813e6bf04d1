"""Replies too large to build at once. Neither their making nor a slow reader holds up other calls."""

import zlib
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress

import msgspec
from aiohttp import web

from extender.runtime.pacing import paced

JSON = "application/json"
_CHUNK_BYTES = 2**16
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


async def stream(
    request: web.Request, content_type: str, pieces: AsyncIterator[bytes], *, compress: bool = True
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type, "Vary": "Accept-Encoding"})
    if request.method == "HEAD":
        return response
    if compress and "gzip" in request.headers.get("Accept-Encoding", ""):
        response.headers["Content-Encoding"] = "gzip"
        pieces = _gzipped(pieces)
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


async def _gzipped(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """aiohttp's own compression has a fixed level, which would cost more than all the rest of a scrape."""
    packer = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_GZIP_FORMAT)
    async for piece in pieces:
        yield packer.compress(piece)
    yield packer.flush()


async def json_listing(head: Mapping[str, object], key: str, items: Iterable[object]) -> AsyncIterator[bytes]:
    """The object `head`, with the items as a list under `key`."""
    yield msgspec.json.encode({**head, key: []}).removesuffix(b"]}")
    separator = b""
    async for item in paced(items):
        yield separator + msgspec.json.encode(item)
        separator = b","
    yield b"]}"
