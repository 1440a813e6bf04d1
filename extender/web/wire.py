"""kube-scheduler's extender messages."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from extender.explain.privacy import Viewer
from extender.ledger.directory import Listing, Listings
from extender.ledger.ledger import Ledger
from extender.model import kube
from extender.model.errors import InputError
from extender.model.limits import MAX_NAMES_BYTES, MAX_OFFERED_NODES, MAX_POD_BYTES
from extender.model.refusal import Refusal

_MANY_NAMES_BYTES = 8192
_NULL = msgspec.Raw(b"null")
_NO_NODES = msgspec.Raw(b"{}")


class Message(msgspec.Struct, rename="pascal", gc=False):
    """Keys are as Go names them."""


class NodeList(msgspec.Struct, gc=False):
    items: list[msgspec.Raw] | None = None


class _Name(msgspec.Struct, gc=False):
    name: str


class _NamedNode(msgspec.Struct, gc=False):
    metadata: _Name


class _AboutPod(Message):
    pod: msgspec.Raw

    def read_pod(self) -> kube.Pod:
        if len(self.pod) > MAX_POD_BYTES:
            raise InputError(f"Pod is larger than {MAX_POD_BYTES // 2**20} MiB")
        try:
            pod = kube.decode(self.pod, kube.Pod)
        except InputError as error:
            raise InputError(f"Pod: {error}") from None
        if not pod.metadata.name:
            raise InputError("Pod has no metadata.name")
        return pod


class FilterArgs(_AboutPod):
    """`Nodes` is sent in place of `NodeNames` where `nodeCacheCapable` is off."""

    nodes: NodeList | None = None
    node_names: msgspec.Raw = _NULL

    def __post_init__(self) -> None:
        size = len(self.node_names)
        if size > MAX_NAMES_BYTES:
            raise ValueError(f"NodeNames is larger than {MAX_NAMES_BYTES // 2**20} MiB")
        if size > MAX_OFFERED_NODES and bytes(self.node_names).count(b",") >= MAX_OFFERED_NODES:
            raise ValueError(f"NodeNames has more than {MAX_OFFERED_NODES:,} names")

    def offered(self, ledger: Ledger) -> Sequence[str]:
        """`names`, by a quicker way where they are many."""
        many = self.nodes is None and len(self.node_names) > _MANY_NAMES_BYTES
        return (many and ledger.directory.look_up(self.node_names)) or self.names()

    def names(self) -> list[str]:
        if self.nodes is not None:
            return [kube.decode(item, _NamedNode).metadata.name for item in self.nodes.items or ()]
        if self.node_names == _NULL:
            raise InputError("the call has neither NodeNames nor Nodes")
        try:
            return kube.decode(self.node_names, list[str])
        except InputError as error:
            raise InputError(f"NodeNames: {error}") from None


class FilterResult(Message):
    nodes: NodeList | None = None
    node_names: msgspec.Raw = _NULL
    failed_nodes: msgspec.Raw = _NO_NODES
    failed_and_unresolvable_nodes: msgspec.Raw = _NO_NODES
    error: str = ""


def filter_pieces(result: FilterResult, nodes: list[msgspec.Raw]) -> Iterator[bytes]:
    """The reply with whole nodes, bit by bit: all of it may be as large as the call."""
    head, _, tail = msgspec.json.encode(result).partition(b"null")
    yield head + b'{"items":['
    for place, node in enumerate(nodes):
        yield b"%b%b" % (b"," if place else b"", node)
    yield b"]}" + tail


def failed_nodes(refused: Mapping[str, Refusal], viewer: Viewer) -> msgspec.Raw:
    """kube-scheduler repeats these words in the pod's status and events."""
    if not isinstance(refused, Listings):
        texts = {refusal: viewer.text(str(refusal)) for refusal in set(refused.values())}
        worded = zip(refused, map(texts.get, refused.values()), strict=True)
        return msgspec.Raw(msgspec.json.encode(dict(worded)))
    entries = []
    for refusal, names in refused.by_value.items():
        value = b":" + msgspec.json.encode(viewer.text(str(refusal)))
        entries.append(names.joined(value + b",") + value)
    return msgspec.Raw(b"{%b}" % b",".join(entries))


def node_names(names: Sequence[str]) -> msgspec.Raw:
    if isinstance(names, Listing):
        return msgspec.Raw(b"[%b]" % names.joined(b","))
    return msgspec.Raw(msgspec.json.encode(names))


def host_priorities(scores: Mapping[str, int]) -> object:
    if not isinstance(scores, Listings):
        return [{"Host": name, "Score": score} for name, score in scores.items()]
    entries = []
    for score, names in scores.by_value.items():
        start, end = b'{"Host":', b',"Score":%d}' % score
        entries.append(start + names.joined(b"%b,%b" % (end, start)) + end)
    return msgspec.Raw(b"[%b]" % b",".join(entries))


class BindArgs(Message):
    pod_name: str
    node: str
    pod_namespace: str = "default"
    pod_uid: str = msgspec.field(default="", name="PodUID")


class Outcome(Message):
    error: str = ""


class MetaPod(Message):
    uid: str = msgspec.field(name="UID")


class MetaVictims(Message):
    pods: list[MetaPod] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class Victims(Message):
    pods: list[kube.Named] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class PreemptArgs(_AboutPod):
    node_name_to_victims: dict[str, Victims] | None = None
    node_name_to_meta_victims: dict[str, MetaVictims] | None = None

    def candidates(self) -> dict[str, MetaVictims]:
        whole = {
            node: MetaVictims([MetaPod(pod.metadata.uid) for pod in victims.pods or ()], victims.violations)
            for node, victims in (self.node_name_to_victims or {}).items()
        }
        return whole | (self.node_name_to_meta_victims or {})


class PreemptResult(Message):
    node_name_to_meta_victims: dict[str, MetaVictims]
