"""`POST /webhook`: the API server's admission call. It never reads the ledger."""

import msgspec
from aiohttp import web

from extender.model import kube
from extender.model.errors import InputError
from extender.model.limits import MAX_REVIEW_BYTES
from extender.model.settings import GpuMode, Settings
from extender.web.admission import admit
from extender.web.bodies import json_reply, read_body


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


async def answer_review(settings: Settings, mode: GpuMode, request: web.Request) -> web.Response:
    try:
        review = kube.decode(await read_body(request, MAX_REVIEW_BYTES), _Review)
    except InputError as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}\n") from None
    response = {"uid": review.request.uid, **_verdict(review.request, settings, mode)}
    return json_reply({"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response})


def _verdict(request: _Request, settings: Settings, mode: GpuMode) -> dict[str, object]:
    is_new_pod = request.kind.kind == "Pod" and request.operation == "CREATE"
    try:
        edits = admit(request.object, settings, mode) if is_new_pod else []
    except InputError as error:
        return {"allowed": False, "status": {"code": 403, "message": str(error)}}
    if not edits:
        return {"allowed": True}
    # msgspec writes bytes as base64, which is the form that the patch must take.
    return {"allowed": True, "patchType": "JSONPatch", "patch": msgspec.json.encode(edits)}
