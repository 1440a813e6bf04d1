"""What happens to a cluster, step by step and apart from any settings, so that two arms can meet the same."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.devices.dra.dump import joined
from extender.devices.sources import source_asked_by
from extender.model import kube
from extender.model.errors import InputError
from extender.model.node import NodeFacts
from extender.model.pod import is_schedulable
from extender.model.request import containers_of
from extender.model.settings import Settings
from extender.simulation.driver import Key
from extender.simulation.trace import MILLI, TracePod, as_pod
from extender.workloads.kinds import group_key

# The protocol of the FGD paper offers pods until they have asked for this much of the cluster's GPU.
PROTOCOL_LOAD = 1.3
FIRST_SEED = 42


class Gone(NamedTuple):
    # A pod's UID, or another object's key.
    key: Key | str


class Arrival(NamedTuple):
    """Pods that each arm places for itself: a single one, or members of one group."""

    pods: list[kube.Pod]


# Every arm takes it as it is.
Change = kube.Named | NodeFacts | Gone
Step = Change | Arrival
TraceStep = NodeFacts | TracePod | Gone
# Wraps a run's steps to show progress. It is also given the run's name.
Progress = Callable[[Sequence[Any], str], Iterable[Any]]


def in_order(nodes: Sequence[NodeFacts], pods: Sequence[TracePod]) -> list[TraceStep]:
    """Of time, where the pods have any, and then of the file. In one second, earlier pods leave first."""
    events: list[tuple[int, int, TraceStep]] = []
    for pod in pods:
        events.append((pod.created, 1, pod))
        if pod.deleted is not None:
            events.append((pod.deleted, int(pod.deleted == pod.created), Gone(pod.name)))
    return [*nodes, *(step for _, _, step in sorted(events, key=lambda event: event[:2]))]


def by_protocol(nodes: Sequence[NodeFacts], pods: Sequence[TracePod], seed: int) -> list[TraceStep]:
    """Shuffled, then grown or thinned to `PROTOCOL_LOAD`. At least one pod must ask for a GPU."""
    chance = random.Random(seed)
    originals = sorted(pods, key=lambda pod: pod.name)
    offered = chance.sample(originals, len(originals))
    target = PROTOCOL_LOAD * MILLI * sum(len(node.cards) for node in nodes)
    demand = sum(pod.shape.gpu for pod in offered)
    if demand > target:
        while demand > target:
            demand -= offered.pop(chance.randrange(len(offered))).shape.gpu
    else:
        if not demand:
            raise ValueError("no pod asks for a GPU")
        while demand + (extra := chance.choice(originals)).shape.share <= target:
            offered.append(TracePod(f"{extra.name} copy {len(offered)}", extra.shape))
            demand += extra.shape.gpu
    # Ties go to the earlier node.
    return [*chance.sample(nodes, len(nodes)), *offered]


def from_trace(steps: Sequence[TraceStep]) -> list[Step]:
    return [Arrival([as_pod(step)]) if isinstance(step, TracePod) else step for step in steps]


def from_dump(objects: Sequence[kube.Named], settings: Settings, *, from_empty: bool) -> list[Step]:
    """The waiting pods arrive in the order of kube-scheduler's queue; if `from_empty`, after the GPU pods."""
    objects = joined(objects, settings)
    standing: list[Step] = [each for each in objects if not isinstance(each, kube.Pod)]
    bound, waiting = [], []
    for pod in (each for each in objects if isinstance(each, kube.Pod)):
        if is_schedulable(pod):
            waiting.append(pod)
        elif (
            from_empty
            and pod.spec.node_name
            and not pod.finished
            and (asks_for_gpu(pod, settings) or group_key(pod))
        ):
            bound.append(pod)
        elif pod.spec.node_name or pod.finished:
            standing.append(pod)
    bound.sort(key=_created)
    waiting.sort(key=lambda pod: (-pod.spec.priority, _created(pod)))
    arrivals: dict[object, Arrival] = {}
    for pod in bound + waiting:
        arrivals.setdefault(group_key(pod) or pod.uid, Arrival([])).pods.append(as_new(pod))
    return [*standing, *arrivals.values()]


def as_new(pod: kube.Pod) -> kube.Pod:
    claimed = pod.spec.claimed and replace(pod.spec.claimed, results=())
    return kube.Pod(
        replace(pod.metadata, deletion_timestamp=None), replace(pod.spec, node_name="", claimed=claimed)
    )


def asks_for_gpu(pod: kube.Pod, settings: Settings) -> bool:
    """Even if the request cannot be read."""
    if pod.spec.claimed is not None and pod.spec.claimed.wants:
        return True
    try:
        return any(source_asked_by(container, settings) for _, _, container in containers_of(pod))
    except InputError:
        return True


def _created(pod: kube.Pod) -> str:
    return pod.metadata.creation_timestamp or ""
