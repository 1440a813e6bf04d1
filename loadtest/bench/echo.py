"""The least that an extender on these libraries can do: decode the names, and send them back."""

import argparse

import msgspec
import uvloop
from aiohttp import web


class Names(msgspec.Struct, rename="pascal", gc=False):
    node_names: list[str]


_decode, _encode = msgspec.json.Decoder(Names).decode, msgspec.json.Encoder().encode


async def _echo(request: web.Request) -> web.Response:
    return web.Response(body=_encode(_decode(await request.read())), content_type="application/json")


async def _ready(_request: web.Request) -> web.Response:
    return web.Response()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listen", required=True, metavar="HOST:PORT")
    host, _, port = parser.parse_args().listen.rpartition(":")
    app = web.Application()
    app.add_routes([web.post("/filter", _echo), web.get("/readyz", _ready)])
    web.run_app(app, host=host, port=int(port), access_log=None, loop=uvloop.new_event_loop())
