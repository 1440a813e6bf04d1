"""How a pod names its group, its rank and the topology that it wants."""

import enum
from collections.abc import Mapping

import msgspec

from extender.model import names
from extender.model.errors import InputError, quoted
from extender.model.kube import Pod, decode
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.preferences import read_flag
from extender.model.quantity import counting_number

_KUEUE = "kueue.x-k8s.io/"
_LWS = "leaderworkerset.sigs.k8s.io/"
_JOB_RANK = "batch.kubernetes.io/job-completion-index"
# Their Jobs are parts of something larger, whose size is not on the pod.
_UNSIZED_LABELS = ("jobset.sigs.k8s.io/jobset-name", "scheduling.x-k8s.io/pod-group")
_KUEUE_LABELS = tuple(_KUEUE + key for key in ("managed", "podset", "queue-name", "tas"))

UNSIZED_ADVICE = (
    "the pod asks for a group or a topology, but its group's size is unknown, so it is placed alone. To "
    f"place pods together, give each the label {names.GROUP_NAME} and the annotation {names.GROUP_COUNT}"
)


class Source(enum.StrEnum):
    PLAIN = "group"
    JOB = "Job"
    LEADER_WORKER_SET = "LeaderWorkerSet"


class GroupKey(msgspec.Struct, frozen=True, gc=False):
    source: Source
    namespace: str
    name: str
    # Tells a Job from an earlier one of the same name.
    owner_uid: str = ""

    def __str__(self) -> str:
        return f"{self.source} {self.namespace}/{self.name}"


class Mode(enum.StrEnum):
    REQUIRED = "required"
    PREFERRED = "preferred"
    UNCONSTRAINED = "unconstrained"


class Topology(msgspec.Struct, frozen=True):
    mode: Mode
    # An index into `topologyLevels`; None when unconstrained.
    level: int | None = None


class Slices(msgspec.Struct, frozen=True):
    level: int
    size: int


class Membership(msgspec.Struct, frozen=True):
    """What one member says about its group. None stands for "does not say"."""

    size: int | None = None
    rank: int | None = None
    topology: Topology | None = None
    slices: Slices | None = None
    # A LeaderWorkerSet's workers may not be created until their leader is scheduled.
    is_leader: bool = False


class _SliceConstraint(msgspec.Struct):
    topology: str
    size: int


def has_topology_annotation(annotations: Mapping[str, str]) -> bool:
    return not annotations.keys().isdisjoint(names.TOPOLOGY_ANNOTATIONS)


def admitted_by_kueue(pod: Pod) -> bool:
    meta = pod.metadata
    return _KUEUE + "workload" in meta.annotations or not meta.labels.keys().isdisjoint(_KUEUE_LABELS)


def pinned_by_kueue(pod: Pod, levels: tuple[str, ...]) -> bool:
    """Whether Kueue's own topology scheduling has chosen, or is about to choose, the pod's place."""
    if pod.metadata.labels.get(_KUEUE + "tas") == "true":
        return True
    if any(gate.name == _KUEUE + "topology" for gate in pod.spec.scheduling_gates):
        return True
    # Newer versions leave no mark but the selector for the narrowest domain.
    selector = pod.spec.node_selector
    return admitted_by_kueue(pod) and any(key in selector for key in (names.HOSTNAME, *levels[-1:]))


def waits_for_leader(pod: Pod) -> bool:
    """Whether the pod is a LeaderWorkerSet's leader whose workers are not created until it is scheduled."""
    meta = pod.metadata
    return _LWS + "exclusive-topology" in meta.annotations and meta.labels.get(_LWS + "worker-index") == "0"


def group_key(pod: Pod) -> GroupKey | None:
    meta = pod.metadata
    name = meta.annotations.get(names.GROUP_NAME) or meta.labels.get(names.GROUP_NAME)
    if name:
        return GroupKey(Source.PLAIN, meta.namespace, name)
    if _LWS + "name" in meta.labels and _LWS + "group-index" in meta.labels:
        name = f"{meta.labels[_LWS + 'name']}-{meta.labels[_LWS + 'group-index']}"
        return GroupKey(Source.LEADER_WORKER_SET, meta.namespace, name)
    if has_topology_annotation(meta.annotations) and meta.labels.keys().isdisjoint(_UNSIZED_LABELS):
        for owner in meta.owner_references:
            if owner.kind == "Job":
                return GroupKey(Source.JOB, meta.namespace, owner.name, owner.uid)
    return None


def read_membership(pod: Pod, source: Source | None, levels: tuple[str, ...]) -> Membership:
    """Raises `InputError` with the cause. A pod with no group has no `source`."""
    annotations = pod.metadata.annotations
    topology, slices = _topology(annotations, levels), _slices(annotations, levels)
    if slices and topology and topology.level is not None and slices.level < topology.level:
        raise InputError(f"the slice level {levels[slices.level]} is wider than {levels[topology.level]}")
    size_key = {Source.PLAIN: names.GROUP_COUNT, Source.LEADER_WORKER_SET: _LWS + "size"}.get(
        source or Source.JOB
    )
    rank = _rank(pod)
    return Membership(
        size=_count(annotations, size_key) if size_key and size_key in annotations else None,
        rank=rank,
        topology=topology,
        slices=slices,
        is_leader=source is Source.LEADER_WORKER_SET and rank == 0,
    )


def _rank(pod: Pod) -> int | None:
    labels, annotations = pod.metadata.labels, pod.metadata.annotations
    for key in (annotations.get(names.GROUP_RANK_LABEL), names.GROUP_RANK, _LWS + "worker-index", _JOB_RANK):
        if key is not None and key in labels:
            return counting_number(labels[key])
    return counting_number(annotations.get(_JOB_RANK, ""))


def _count(annotations: Mapping[str, str], key: str) -> int:
    count = counting_number(annotations[key])
    if count is None or not 1 <= count <= MAX_GROUP_SIZE:
        raise InputError(
            f"{key} is {quoted(annotations[key])}, which is not a number from 1 to {MAX_GROUP_SIZE}"
        )
    return count


def _level(key: str, label: str, levels: tuple[str, ...]) -> int:
    if label not in levels:
        configured = ", ".join(levels) or "none"
        raise InputError(f"{key} is {quoted(label)}, which is not a configured topology level ({configured})")
    return levels.index(label)


def _topology(annotations: Mapping[str, str], levels: tuple[str, ...]) -> Topology | None:
    asked = [
        Topology(mode, _level(key, annotations[key], levels))
        for mode, key in (
            (Mode.REQUIRED, names.REQUIRED_TOPOLOGY),
            (Mode.PREFERRED, names.PREFERRED_TOPOLOGY),
        )
        if key in annotations
    ]
    if read_flag(annotations, names.UNCONSTRAINED_TOPOLOGY):
        asked.append(Topology(Mode.UNCONSTRAINED))
    if len(asked) > 1:
        raise InputError(f"the pod asks for both {asked[0].mode} and {asked[1].mode} topology; keep one")
    return asked[0] if asked else None


def _slices(annotations: Mapping[str, str], levels: tuple[str, ...]) -> Slices | None:
    if names.SLICE_CONSTRAINTS in annotations:
        return _slice_constraint(annotations[names.SLICE_CONSTRAINTS], levels)
    if (names.SLICE_TOPOLOGY in annotations) != (names.SLICE_SIZE in annotations):
        raise InputError(f"{names.SLICE_TOPOLOGY} and {names.SLICE_SIZE} must be set together")
    if names.SLICE_SIZE not in annotations:
        return None
    level = _level(names.SLICE_TOPOLOGY, annotations[names.SLICE_TOPOLOGY], levels)
    return Slices(level, _count(annotations, names.SLICE_SIZE))


def _slice_constraint(text: str, levels: tuple[str, ...]) -> Slices:
    try:
        constraints = decode(text, list[_SliceConstraint])
    except InputError as error:
        raise InputError(f"{names.SLICE_CONSTRAINTS} is {quoted(text)}: {error}") from None
    if len(constraints) != 1 or not 1 <= constraints[0].size <= MAX_GROUP_SIZE:
        raise InputError(
            f"{names.SLICE_CONSTRAINTS} is {quoted(text)}; "
            f"give one level, with a size from 1 to {MAX_GROUP_SIZE}"
        )
    return Slices(_level(names.SLICE_CONSTRAINTS, constraints[0].topology, levels), constraints[0].size)
