"""`POST /webhook`: the API server's admission call. It books nothing."""

import msgspec
from aiohttp import web

from extender.model import kube
from extender.model.errors import InputError
from extender.model.limits import MAX_REVIEW_BYTES
from extender.runtime.runtime import Runtime
from extender.web.admission import Edit, admit, warnings_for
from extender.web.bodies import json_reply, read_body
from extender.web.members import joins_gpu_workload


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


async def answer_review(runtime: Runtime, request: web.Request) -> web.Response:
    try:
        review = kube.decode(await read_body(request, MAX_REVIEW_BYTES), _Review)
    except InputError as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}\n") from None
    response = {"uid": review.request.uid, **await _verdict(review.request, runtime)}
    return json_reply({"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response})


async def _verdict(request: _Request, runtime: Runtime) -> dict[str, object]:
    is_new_pod = request.kind.kind == "Pod" and request.operation == "CREATE"
    try:
        edits = await _edits(request.object, runtime) if is_new_pod else []
        warnings = warnings_for(request.object, runtime.engine.settings) if is_new_pod else []
    except InputError as error:
        return {"allowed": False, "status": {"code": 403, "message": str(error)}}
    verdict: dict[str, object] = {"allowed": True, **({"warnings": warnings} if warnings else {})}
    if not edits:
        return verdict
    # msgspec writes bytes as base64, which is the form that the patch must take.
    return verdict | {"patchType": "JSONPatch", "patch": msgspec.json.encode(edits)}


async def _edits(pod: msgspec.Raw, runtime: Runtime) -> list[Edit]:
    """A pod that comes to us in any case does not wait for its workload to be seen."""
    settings, mode = runtime.engine.settings, runtime.engine.gpu_mode
    edits = admit(pod, settings, mode)
    is_taken = any(edit.path == "/spec/schedulerName" for edit in edits)
    if is_taken or not await joins_gpu_workload(runtime, kube.decode(pod, kube.Pod)):
        return edits
    return admit(pod, settings, mode, is_member=True)
