"""Kueue's topology annotations, which pods of every kind may carry, and the marks that Kueue leaves."""

from collections.abc import Mapping, Sequence

import msgspec

from extender.model import names
from extender.model.errors import InputError, quoted
from extender.model.group import Mode, Slices, Topology
from extender.model.kube import Pod, decode
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.quantity import counting_number, read_flag

_KUEUE = "kueue.x-k8s.io/"
_WORKLOAD = _KUEUE + "workload"
_KUEUE_LABELS = tuple(_KUEUE + key for key in ("managed", "podset", "queue-name", "tas"))
REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY = "kueue.x-k8s.io/podset-unconstrained-topology"
SLICE_TOPOLOGY = "kueue.x-k8s.io/podset-slice-required-topology"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
SLICE_CONSTRAINTS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
# Roles that give the same name share a domain.
POD_SET_GROUP = "kueue.x-k8s.io/podset-group-name"
TOPOLOGY_ANNOTATIONS = (
    REQUIRED_TOPOLOGY,
    PREFERRED_TOPOLOGY,
    UNCONSTRAINED_TOPOLOGY,
    SLICE_TOPOLOGY,
    SLICE_SIZE,
    SLICE_CONSTRAINTS,
)


class _SliceConstraint(msgspec.Struct):
    topology: str
    size: int


def has_topology_annotation(annotations: Mapping[str, str]) -> bool:
    return not annotations.keys().isdisjoint(TOPOLOGY_ANNOTATIONS)


def admitted_by_kueue(pod: Pod) -> bool:
    meta = pod.metadata
    return _WORKLOAD in meta.annotations or not meta.labels.keys().isdisjoint(_KUEUE_LABELS)


def pinned_by_kueue(pod: Pod, levels: tuple[str, ...]) -> bool:
    """Whether Kueue's own topology scheduling has chosen, or is about to choose, the pod's place."""
    if pod.metadata.labels.get(_KUEUE + "tas") == "true":
        return True
    if any(gate.name == _KUEUE + "topology" for gate in pod.spec.scheduling_gates):
        return True
    # Newer versions leave a selector and a topology annotation, of their own if the pod had none. A flavor
    # leaves a selector too, but the workload is named only where topology scheduling is on, and there
    # Kueue admits no pod with such an annotation unless it places it.
    selector, annotations = pod.spec.node_selector, pod.metadata.annotations
    is_placed = bool(selector) and _WORKLOAD in annotations and has_topology_annotation(annotations)
    return is_placed or (names.HOSTNAME in selector and admitted_by_kueue(pod))


def read_topology(pod: Pod, levels: tuple[str, ...]) -> tuple[Topology | None, Slices | None]:
    """Raises `InputError` with the cause."""
    topology, slices = _topology(pod.metadata.annotations, levels), _slices(pod.metadata.annotations, levels)
    require_slices_within(topology, slices, levels)
    return topology, slices


def require_slices_within(topology: Topology | None, slices: Slices | None, levels: Sequence[str]) -> None:
    if slices and topology and topology.level is not None and slices.level < topology.level:
        raise InputError(f"the slice level {levels[slices.level]} is wider than {levels[topology.level]}")


def read_count(annotations: Mapping[str, str], key: str) -> int:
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
        for mode, key in ((Mode.REQUIRED, REQUIRED_TOPOLOGY), (Mode.PREFERRED, PREFERRED_TOPOLOGY))
        if key in annotations
    ]
    if read_flag(annotations, UNCONSTRAINED_TOPOLOGY):
        asked.append(Topology(Mode.UNCONSTRAINED))
    if len(asked) > 1:
        raise InputError(f"the pod asks for both {asked[0].mode} and {asked[1].mode} topology; keep one")
    return asked[0] if asked else None


def _slices(annotations: Mapping[str, str], levels: tuple[str, ...]) -> Slices | None:
    if SLICE_CONSTRAINTS in annotations:
        return _slice_constraint(annotations[SLICE_CONSTRAINTS], levels)
    if (SLICE_TOPOLOGY in annotations) != (SLICE_SIZE in annotations):
        raise InputError(f"{SLICE_TOPOLOGY} and {SLICE_SIZE} must be set together")
    if SLICE_SIZE not in annotations:
        return None
    level = _level(SLICE_TOPOLOGY, annotations[SLICE_TOPOLOGY], levels)
    return Slices(level, read_count(annotations, SLICE_SIZE))


def _slice_constraint(text: str, levels: tuple[str, ...]) -> Slices:
    try:
        constraints = decode(text, list[_SliceConstraint])
    except InputError as error:
        raise InputError(f"{SLICE_CONSTRAINTS} is {quoted(text)}: {error}") from None
    if len(constraints) != 1 or not 1 <= constraints[0].size <= MAX_GROUP_SIZE:
        raise InputError(
            f"{SLICE_CONSTRAINTS} is {quoted(text)}; give one level, with a size from 1 to {MAX_GROUP_SIZE}"
        )
    return Slices(_level(SLICE_CONSTRAINTS, constraints[0].topology, levels), constraints[0].size)
