"""A shadow's recording: one JSON object a line, a header and then the entries."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from extender.model import kube
from extender.model.errors import InputError
from extender.simulation.driver import key_of
from extender.simulation.steps import Arrival, Gone, Step, as_new
from extender.simulation.table import text_of
from extender.workloads.pod_group import GROUP_NAME, GROUP_RANK, PodGroup
from extender.workloads.workload import Controller, Layout, Role

FORMAT = "cardledger-recording"
# 3 adds what DRA's objects say of each node and pod.
VERSIONS = (1, 2, 3)
_NO_GROUPS = "What was recorded in format 1 says nothing of groups, so those pods are placed singly."


class _Header(msgspec.Struct, frozen=True):
    format: str
    version: int


class _Entry(msgspec.Struct, tag_field="step", frozen=True, omit_defaults=True):
    """The tags and fields of these are the file's format."""


class NodeSeen(_Entry, tag="node", frozen=True):
    node: kube.Node


class NodeGone(_Entry, tag="nodeGone", frozen=True):
    name: str


class QuotaSeen(_Entry, tag="quota", frozen=True):
    namespace: str
    name: str
    # None once it is deleted.
    quota: kube.ResourceQuota | None = None


class Member(msgspec.Struct, frozen=True):
    """A pod's group as it was read, in place of the labels and the owner that name it."""

    kind: str
    name: str
    owner: str
    # How many pods made the group whole at that time.
    size: int | None
    rank: int | None


class Resident(_Entry, tag="resident", frozen=True):
    """A pod that every arm takes as it is bound."""

    pod: kube.Pod
    group: Member | None = None
    unreadable: bool = False


class Offered(Resident, tag="arrival", frozen=True):
    """A pod that each arm places for itself."""


class Departure(_Entry, tag="departure", frozen=True):
    uid: str


class _Sized(Controller, frozen=True):
    """Stands for whatever controls a recorded group."""

    workload = PodGroup.kind

    size: int

    def layout(self) -> Layout:
        return Layout({"": Role(self.size, completions=self.size)})


Entry = NodeSeen | NodeGone | QuotaSeen | Resident | Offered | Departure
HEADER_LINES = tuple(msgspec.json.encode(_Header(FORMAT, version)) + b"\n" for version in VERSIONS)
_decode_entry = msgspec.json.Decoder(Entry).decode


def parse_recording(content: bytes) -> tuple[list[Step], list[str]]:
    """The steps, and their caveats. A header in the middle is a restart, which lists the cluster anew."""
    lines = text_of(content).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    numbered = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    if not numbered or not _version(*numbered[0]):
        raise InputError(
            "line 1: this is no recording; make one with: cardledger serve --shadow --record FILE"
        )
    steps: list[Step] = []
    started, versions = 0, set()
    for at, (number, line) in enumerate(numbered):
        try:
            steps += _steps(_decode_entry(line))
        except (msgspec.DecodeError, RecursionError) as error:
            if version := _version(number, line):
                versions.add(version)
                steps += dict.fromkeys(_undoing(steps[started:]))
                started = len(steps)
                continue
            # A shadow that is killed may leave half a line.
            cut_short = number == len(lines) or any(_version(*each) for each in numbered[at + 1 : at + 2])
            if not cut_short or isinstance(error, msgspec.ValidationError):
                raise InputError(f"line {number}: {error}") from None
    return steps, [_NO_GROUPS] if 1 in versions else []


def _version(number: int, line: str) -> int | None:
    """None unless the line is a header."""
    try:
        header = kube.decode(line, _Header)
    except InputError:
        return None
    if header.format == FORMAT and header.version not in VERSIONS:
        raise InputError(
            f"line {number}: the recording has version {header.version}, "
            f"and this cardledger reads up to {VERSIONS[-1]}"
        )
    return header.version if header.format == FORMAT else None


def _steps(entry: Entry) -> Iterator[Step]:
    match entry:
        case NodeSeen(node):
            yield node
        case NodeGone(name):
            yield Gone((kube.Node, "", name))
        case QuotaSeen(namespace, name, quota):
            yield quota or Gone((kube.ResourceQuota, namespace, name))
        case Departure(uid):
            yield Gone(uid)
        case Resident(pod, unreadable=True):
            yield kube.unreadable(pod, "the shadow could not read it")
        case Resident(pod, group):
            if group is not None:
                # Every kind of group comes back as a plain one.
                name = f"{group.kind} {group.name} {group.owner}".removeprefix(PodGroup.kind).strip()
                labels = {GROUP_NAME: name} | ({} if group.rank is None else {GROUP_RANK: str(group.rank)})
                pod = replace(pod, metadata=replace(pod.metadata, labels=labels))
                if group.size is not None:
                    yield _Sized(kube.Metadata(name, pod.metadata.namespace), max(1, group.size))
            yield Arrival([as_new(pod)]) if isinstance(entry, Offered) else pod


def _undoing(steps: list[Step]) -> Iterator[Gone]:
    for step in steps:
        if isinstance(step, Arrival | kube.Pod):
            yield Gone(step.uid if isinstance(step, kube.Pod) else step.pods[0].uid)
        elif not isinstance(step, Gone):
            yield Gone(key_of(step))
