"""The read-only routes, as Kubernetes' API server passes them on through an APIService.

By then it has authenticated the caller and applied RBAC to the path, so the path says what may be seen.
"""

from collections.abc import Callable, Collection, Sequence
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from extender.cluster.reports import NO_LEADER, REPORTS, VERSION, reports_path
from extender.web.bodies import failure, json_reply
from extender.web.status import VIEWED


def aggregated_app(
    group: str,
    routes: Sequence[web.RouteDef],
    leads: Callable[[], bool],
    proxy_names: Callable[[], Collection[str]],
) -> web.Application:
    """Its listener must ask for a certificate of the CA that signs the API server's proxy."""
    # With neither `list` nor `delete`, no controller and no backup tool has anything to do here.
    resource = {"name": REPORTS, "singularName": "", "namespaced": True, "kind": "Report", "verbs": ["get"]}
    listing = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": f"{group}/{VERSION}"}

    async def discovery(_: web.Request) -> web.Response:
        return json_reply(listing | {"resources": [resource]})

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_from_api_server(request, proxy_names()):
            return failure(HTTPStatus.FORBIDDEN, "this port answers only Kubernetes' API server")
        if request.match_info.http_exception or request.match_info.handler is discovery or leads():
            return await handler(request)
        # The Service chooses a replica for each connection. kubectl too asks again when it is told to.
        refusal = failure(HTTPStatus.SERVICE_UNAVAILABLE, NO_LEADER)
        refusal.headers["Retry-After"] = "0"
        refusal.force_close()
        return refusal

    app = web.Application(middlewares=[guard])
    app.router.add_get(f"/apis/{group}/{VERSION}", discovery)
    for prefix in (reports_path(group), reports_path(group, f"{{{VIEWED}}}")):
        app.add_routes(web.get(prefix + route.path, route.handler) for route in routes)
    return app


def _is_from_api_server(request: web.Request, names: Collection[str]) -> bool:
    """No names allows any, as in the API server itself."""
    certificate = request.get_extra_info("peercert") or {}
    subject = dict(field for part in certificate.get("subject", ()) for field in part)
    return bool(certificate) and (not names or subject.get("commonName") in names)
