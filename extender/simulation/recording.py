"""A shadow's recording: one JSON object a line, a header and then the steps."""

import msgspec

from extender.devices.sources import NODE_ANNOTATIONS, POD_ANNOTATIONS
from extender.model import kube
from extender.model.errors import InputError
from extender.simulation.steps import Arrival, ClusterStep, Departure, NodeGone, NodeSeen, QuotaSeen, Resident
from extender.simulation.table import text_of

FORMAT = "cardledger-recording"
VERSION = 1


class _Header(msgspec.Struct, frozen=True):
    format: str
    version: int


HEADER_LINE = msgspec.json.encode(_Header(FORMAT, VERSION)) + b"\n"
_decode_step = msgspec.json.Decoder(ClusterStep).decode


def line_for(step: ClusterStep) -> bytes:
    """Only what placement reads. `kube.Pod` has no field for an image, an argument or a variable."""
    if isinstance(step, Arrival | Resident):
        meta, status = step.pod.metadata, msgspec.structs.replace(step.pod.status, conditions=())
        # Named one by one, since any other annotation may hold a copy of the pod's environment.
        annotations = _picked(meta, POD_ANNOTATIONS)
        meta = kube.Metadata(meta.name, meta.namespace, meta.uid, annotations=annotations)
        step = type(step)(kube.Pod(meta, step.pod.spec, status))
    elif isinstance(step, NodeSeen):
        meta = step.node.metadata
        meta = kube.Metadata(meta.name, labels=meta.labels, annotations=_picked(meta, NODE_ANNOTATIONS))
        step = NodeSeen(kube.Node(meta, step.node.spec, step.node.status))
    elif isinstance(step, QuotaSeen) and step.quota is not None:
        quota = kube.ResourceQuota(kube.Metadata(step.name, step.namespace), step.quota.spec)
        step = QuotaSeen(step.namespace, step.name, quota)
    return msgspec.json.encode(step) + b"\n"


def parse_recording(content: bytes) -> list[ClusterStep]:
    """A header in the middle is a restart, after which the shadow listed the whole cluster again."""
    lines = text_of(content).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    numbered = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    if not numbered or not _is_header(*numbered[0]):
        raise InputError(
            "line 1: this is no recording; make one with: cardledger serve --shadow --record FILE"
        )
    steps: list[ClusterStep] = []
    started = 0
    for at, (number, line) in enumerate(numbered):
        try:
            steps.append(_decode_step(line))
        except (msgspec.DecodeError, RecursionError) as error:
            if _is_header(number, line):
                steps += _undoing(steps[started:])
                started = len(steps)
                continue
            # A shadow that is killed may leave half a line.
            cut_short = number == len(lines) or any(_is_header(*each) for each in numbered[at + 1 : at + 2])
            if not cut_short or isinstance(error, msgspec.ValidationError):
                raise InputError(f"line {number}: {error}") from None
    return steps


def _is_header(number: int, line: str) -> bool:
    try:
        header = msgspec.json.decode(line, type=_Header)
    except (msgspec.DecodeError, RecursionError):
        return False
    if header.format == FORMAT and header.version != VERSION:
        raise InputError(
            f"line {number}: the recording has version {header.version}, and this cardledger reads {VERSION}"
        )
    return header.format == FORMAT


def _undoing(steps: list[ClusterStep]) -> list[ClusterStep]:
    undo: dict[ClusterStep, None] = {}
    for step in steps:
        if isinstance(step, Arrival | Resident):
            undo[Departure(step.pod.uid)] = None
        elif isinstance(step, NodeSeen):
            undo[NodeGone(step.node.metadata.name)] = None
        elif isinstance(step, QuotaSeen):
            undo[QuotaSeen(step.namespace, step.name)] = None
    return list(undo)


def _picked(meta: kube.Metadata, keys: tuple[str, ...]) -> dict[str, str]:
    return {key: meta.annotations[key] for key in keys if key in meta.annotations}
