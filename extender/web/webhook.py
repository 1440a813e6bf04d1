"""The API server's admission calls. They book nothing."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from aiohttp import web

from extender.model import kube
from extender.model.errors import InputError
from extender.model.limits import MAX_REVIEW_BYTES
from extender.runtime.runtime import Runtime
from extender.web.admission import admit, warnings_for
from extender.web.bodies import json_reply, read_body
from extender.web.members import claims_cards, joins_gpu_workload
from extender.web.records import Edit, drop_records, keep_records

_KEPT = "the pod keeps the annotations that record its cards: only its scheduler and device plugin write them"


class _Kind(kube.Object, frozen=True):
    kind: str = "Pod"


class _Request(kube.Object, frozen=True):
    uid: str
    object: msgspec.Raw = msgspec.Raw(b"null")
    old_object: msgspec.Raw = msgspec.Raw(b"null")
    kind: _Kind = msgspec.field(default_factory=_Kind)
    operation: str = "CREATE"


class _Review(kube.Object, frozen=True):
    request: _Request
    api_version: str = "admission.k8s.io/v1"


# Gives a pod's edits, and the warnings for its writer.
_Reviewer = Callable[[_Request], Awaitable[tuple[list[Edit], list[str]]]]


def webhook_routes(runtime: Runtime) -> list[web.RouteDef]:
    return [
        web.post("/webhook", partial(_answer, partial(_review_new_pod, runtime))),
        web.post("/webhook/records", partial(_answer, _review_records)),
    ]


async def _answer(reviewer: _Reviewer, request: web.Request) -> web.Response:
    try:
        review = kube.decode(await read_body(request, MAX_REVIEW_BYTES), _Review)
    except InputError as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}\n") from None
    response = {"uid": review.request.uid, **await _verdict(reviewer, review.request)}
    return json_reply({"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response})


async def _verdict(reviewer: _Reviewer, request: _Request) -> dict[str, object]:
    try:
        edits, warnings = await reviewer(request) if request.kind.kind == "Pod" else ([], [])
    except InputError as error:
        return {"allowed": False, "status": {"code": 403, "message": str(error)}}
    verdict: dict[str, object] = {"allowed": True, **({"warnings": warnings} if warnings else {})}
    if not edits:
        return verdict
    # msgspec writes bytes as base64, which is the form that the patch must take.
    return verdict | {"patchType": "JSONPatch", "patch": msgspec.json.encode(edits)}


async def _review_records(request: _Request) -> tuple[list[Edit], list[str]]:
    """Of any scheduler's pod."""
    pod = kube.decode(request.object, kube.Pod)
    if request.operation == "UPDATE":
        edits = keep_records(kube.decode(request.old_object, kube.Named).metadata, pod.metadata)
        return edits, [_KEPT] * bool(edits)
    # Where a pod is born on a node, its records may be all that says which cards it takes.
    return [] if pod.spec.node_name else drop_records(pod.metadata), []


async def _review_new_pod(runtime: Runtime, request: _Request) -> tuple[list[Edit], list[str]]:
    if request.operation != "CREATE":
        return [], []
    return await _edits(request.object, runtime), warnings_for(request.object, runtime.engine.settings)


async def _edits(pod: msgspec.Raw, runtime: Runtime) -> list[Edit]:
    """A pod that comes to us in any case does not wait for its workload to be seen."""
    settings, mode = runtime.engine.settings, runtime.engine.gpu_mode
    is_mapped = settings.resource_names.count in runtime.engine.inventory.mapping
    edits = admit(pod, settings, mode, is_mapped=is_mapped)
    is_taken = any(edit.path == "/spec/schedulerName" for edit in edits)
    if is_taken:
        return edits
    read = kube.decode(pod, kube.Pod)
    if await claims_cards(runtime, read) or await joins_gpu_workload(runtime, read):
        return admit(pod, settings, mode, is_member=True, is_mapped=is_mapped)
    return edits
