"""`POST /webhook`: the API server's admission call. It never reads the ledger."""

import msgspec
from aiohttp import web

from extender.model import kube
from extender.model.admission import Edit, admit
from extender.model.environment import GpuMode
from extender.model.errors import InputError
from extender.model.settings import Settings

# The API server takes objects of up to 3 MiB, and a review may hold two.
MAX_REVIEW_BYTES = 8 * 2**20


class _Kind(kube.Object, frozen=True):
    kind: str = "Pod"


class _Request(kube.Object, frozen=True):
    uid: str
    object: msgspec.Raw = msgspec.Raw(b"null")
    kind: _Kind = msgspec.field(default_factory=_Kind)
    operation: str = "CREATE"


class _Review(kube.Object, frozen=True):
    request: _Request
    api_version: str = "admission.k8s.io/v1"


class WebhookRoute:
    def __init__(self, settings: Settings, mode: GpuMode) -> None:
        self._settings = settings
        self._mode = mode

    async def handle(self, request: web.Request) -> web.Response:
        try:
            review = kube.decode(await request.read(), _Review)
        except InputError as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}\n") from None
        reply = {
            "apiVersion": review.api_version,
            "kind": "AdmissionReview",
            "response": {"uid": review.request.uid, **self._verdict(review.request)},
        }
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

    def _verdict(self, request: _Request) -> dict[str, object]:
        edits: list[Edit] = []
        if request.kind.kind == "Pod" and request.operation == "CREATE":
            try:
                edits = admit(request.object, self._settings, self._mode)
            except InputError as error:
                return {"allowed": False, "status": {"code": 403, "message": str(error)}}
        if not edits:
            return {"allowed": True}
        # msgspec writes bytes as base64, which is the form that the patch must take.
        return {"allowed": True, "patchType": "JSONPatch", "patch": msgspec.json.encode(edits)}
