"""Serves the dashboard's files, which ship in the package."""

from importlib.resources import files

from aiohttp import web

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# With Trusted Types required and no policy allowed, the browser itself refuses to parse a string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def dashboard_routes() -> list[web.RouteDef]:
    assets = (each for each in files("extender.web").joinpath("assets").iterdir() if each.is_file())
    return [
        _route("/" if asset.name == "index.html" else f"/assets/{asset.name}", asset.read_bytes(), kind)
        for asset in assets
        if (kind := _TYPES.get(asset.name.rpartition(".")[2]))
    ]


def _route(path: str, body: bytes, content_type: str) -> web.RouteDef:
    async def serve(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

    return web.get(path, serve)
