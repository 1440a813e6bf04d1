"""What happens to a cluster, step by step and apart from any settings, so that two arms can meet the same."""

import random
from collections.abc import Sequence
from typing import Any

import msgspec
import orjson

from extender.model import kube
from extender.model.node import NodeFacts
from extender.simulation.decision import asks_for_gpu
from extender.simulation.trace import MILLI, TracePod

# The protocol of the FGD paper offers pods until they have asked for this much of the cluster's GPU.
PROTOCOL_LOAD = 1.3
FIRST_SEED = 42


class _Step(msgspec.Struct, tag_field="step", frozen=True):
    """A recording stores these as they are, so their tags and fields are part of its format."""


class NodeSeen(_Step, tag="node", frozen=True):
    node: kube.Node


class NodeGone(_Step, tag="nodeGone", frozen=True):
    name: str


class QuotaSeen(_Step, tag="quota", frozen=True):
    namespace: str
    name: str
    # None once it is deleted.
    quota: kube.ResourceQuota | None = None


class Resident(_Step, tag="resident", frozen=True):
    """A pod that every arm takes as it is bound."""

    pod: kube.Pod


class Arrival(_Step, tag="arrival", frozen=True):
    """A pod that each arm places for itself."""

    pod: kube.Pod


class Departure(_Step, tag="departure", frozen=True):
    uid: str


ClusterStep = NodeSeen | NodeGone | QuotaSeen | Resident | Arrival | Departure
Step = ClusterStep | NodeFacts | TracePod


def in_file_order(nodes: Sequence[NodeFacts], pods: Sequence[TracePod]) -> list[Step]:
    return [*nodes, *pods]


def in_time_order(nodes: Sequence[NodeFacts], pods: Sequence[TracePod]) -> list[Step]:
    """Within one second, earlier pods leave before new ones arrive."""
    events: list[tuple[int, int, Step]] = []
    for pod in pods:
        events.append((pod.created, 1, pod))
        if pod.deleted is not None:
            events.append((pod.deleted, int(pod.deleted == pod.created), Departure(pod.name)))
    return [*nodes, *(step for _, _, step in sorted(events, key=lambda event: event[:2]))]


def by_protocol(nodes: Sequence[NodeFacts], pods: Sequence[TracePod], seed: int) -> list[Step]:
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


def from_dump(objects: Sequence[dict[str, Any]], *, from_empty: bool) -> list[Step]:
    """The waiting pods arrive in the order of kube-scheduler's queue; if `from_empty`, after the GPU pods."""
    steps: list[Step] = []
    bound, waiting = [], []
    for each in objects:
        raw = orjson.dumps(each)
        if each["kind"] == "Node":
            steps.append(NodeSeen(kube.decode(raw, kube.Node)))
        elif each["kind"] == "ResourceQuota":
            quota = kube.decode(raw, kube.ResourceQuota)
            steps.append(QuotaSeen(quota.metadata.namespace, quota.metadata.name, quota))
        elif each["kind"] == "Pod" and not (pod := kube.decode(raw, kube.Pod)).finished:
            if pod.spec.node_name and not (from_empty and asks_for_gpu(pod)):
                steps.append(Resident(pod))
            elif pod.spec.node_name:
                bound.append(pod)
            elif is_schedulable(pod):
                waiting.append(pod)
    bound.sort(key=_created)
    waiting.sort(key=lambda pod: (-pod.spec.priority, _created(pod)))
    return [*steps, *map(Arrival, bound + waiting)]


def is_schedulable(unbound: kube.Pod) -> bool:
    return unbound.metadata.deletion_timestamp is None and not unbound.spec.scheduling_gates


def _created(pod: kube.Pod) -> str:
    return pod.metadata.creation_timestamp or ""
