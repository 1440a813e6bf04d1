"""Cluster dumps: what `kubectl get nodes,pods -A -o yaml` (or `json`) prints."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from extender.devices.dra import objects as dra
from extender.model import kube
from extender.model.errors import InputError, quoted
from extender.model.yaml_files import JSON_TYPES, yaml_documents
from extender.workloads.kinds import CONTROLLERS, stored_kind

Json = dict[str, Any]

Kinds = Mapping[str, type[kube.Named]]
# Passes the items on, and shows how far it has come.
Progress = Callable[[Sequence[int]], Iterable[int]]

KINDS: Kinds = {
    "Node": kube.Node,
    "Pod": kube.Pod,
    "Namespace": kube.Namespace,
    "ResourceQuota": kube.ResourceQuota,
    "PodDisruptionBudget": kube.DisruptionBudget,
    **dra.BY_NAME,
    **CONTROLLERS,
}
_KINDS_NAMED = 10
_PIECE_BYTES = 2**16
_JSON_START = re.compile(r'\s*(\{\s*"|\[)')


class Dump(NamedTuple):
    # Those of the kinds that are read, in file order.
    objects: list[Json]
    # What was skipped, since a pod under a mistyped kind would show its cards as free.
    warning: str | None


def parse_dump(content: bytes, kinds: Kinds = KINDS, progress: Progress = iter) -> Dump:
    """Takes lists and streams of documents."""
    try:
        found = [each for document in _documents(content, progress) for each in _objects(document, None)]
        objects = [_without_nulls(each) for each in found if each["kind"] in kinds]
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    warning = _skipped(Counter(each["kind"] for each in found if each["kind"] not in kinds), kinds)
    for each in objects:
        try:
            if not kube.decode(orjson.dumps(each), kube.Named).metadata.name:
                raise InputError("it has no metadata.name")
            kube.decode(orjson.dumps(each), kinds[each["kind"]])
        except (InputError, orjson.JSONEncodeError) as error:
            name = each["metadata"].get("name", "") if isinstance(each.get("metadata"), dict) else ""
            raise InputError(f"{each['kind']} {quoted(name)}: {error}") from None
    if not any(each["kind"] == "Node" for each in objects):
        cause = f"it has no Node ({warning})" if warning else "it has no Node"
        raise InputError(f"{cause}; write it with: kubectl get nodes,pods -A -o yaml")
    distinct = _once_each(objects)
    if repeats := len(objects) - len(distinct):
        repeated = (
            f"{repeats} of its {len(objects)} objects repeat an earlier one's name, and count in its place"
        )
        warning = f"{warning}; {repeated}" if warning else repeated
    present = {each["kind"] for each in objects}
    if "ResourceSlice" in present and (lacking := sorted({"DeviceClass", "ResourceClaim"} - present)):
        unknown = f"it has DRA's slices and no {' or '.join(lacking)}, so what pods claim is not counted"
        warning = f"{warning}; {unknown}" if warning else unknown
    return Dump(distinct, warning)


def _skipped(kinds: Counter[str], read: Kinds) -> str | None:
    if not kinds:
        return None
    named = kinds.most_common(_KINDS_NAMED)
    counts = [f"{count} of kind {quoted(kind)}" for kind, count in named]
    if rest := kinds.total() - sum(count for _, count in named):
        counts.append(f"{rest} of other kinds")
    return (
        f"skipped {', '.join(counts)}; only {_plain(read)} and the workloads' versions in the docs are read"
    )


def _plain(kinds: Iterable[str]) -> str:
    return ", ".join(kind for kind in kinds if "." not in kind)


def _once_each(objects: list[Json]) -> list[Json]:
    """Dumps that were joined may overlap. The later one is taken to be the newer."""
    return list({_identity(each): each for each in objects}.values())


def _identity(each: Json) -> tuple[str, str, str]:
    metadata = each["metadata"]
    return each["kind"], metadata.get("namespace", "default"), metadata["name"]


def _documents(content: bytes, progress: Progress) -> list[object]:
    try:
        # Unlike orjson, this takes a byte order mark and UTF-16, which PowerShell's `>` writes.
        return [json.loads(content)]
    except json.JSONDecodeError as error:
        as_json = _json_cause(error)
    except ValueError:
        as_json = None
    starts = progress(range(0, len(content), _PIECE_BYTES))
    try:
        return yaml_documents((content[start : start + _PIECE_BYTES] for start in starts), JSON_TYPES)
    except InputError as error:
        raise InputError(as_json or str(error)) from None


def _json_cause(error: json.JSONDecodeError) -> str | None:
    """None unless the text starts as JSON does."""
    if not _JSON_START.match(error.doc):
        return None
    if error.msg == "Extra data" and _JSON_START.match(error.doc, error.pos):
        cause = "a second JSON document starts here; get every kind in one call, as in kubectl get nodes,pods"
    elif error.msg.startswith("Unterminated string") or len(error.doc.rstrip()) - error.pos < len("false"):
        cause = "the JSON ends in the middle, so the file was cut short"
    else:
        cause = f"this is not valid JSON: {error.msg.removesuffix(' at')}"
    return f"line {error.lineno}: {cause}"


def _objects(document: object, implied_kind: str | None) -> list[Json]:
    if isinstance(document, list):
        return [each for item in document for each in _objects(item, implied_kind)]
    kind = document.get("kind", implied_kind) if isinstance(document, dict) else None
    if kind is None and isinstance(document, dict) and "items" in document:
        raise InputError(
            "its items are not followed by `kind: List`, so the file was cut short; write it again"
        )
    if not isinstance(document, dict) or not isinstance(kind, str):
        raise InputError(f"{quoted(document)} is not a Kubernetes object")
    if kind.endswith("List"):
        return _objects(document.get("items") or [], kind.removesuffix("List") or None)
    if kind not in KINDS and kind.strip().lower() in map(str.lower, KINDS):
        # Skipping a misspelt pod would show its cards as free.
        raise InputError(f"kind {quoted(kind)} is misspelt; write one of {_plain(KINDS)}")
    return [document | {"kind": stored_kind(str(document.get("apiVersion")), kind)}]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
