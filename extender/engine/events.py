"""What the engine is told, through `Engine.see`: the cluster's changes, and how its effects went."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from extender.engine.effects import Evict
from extender.ledger.allocation import Allocation
from extender.model import kube
from extender.model.node import NodeFacts
from extender.workloads.catalog import Trouble


class PodSeen(Struct, frozen=True):
    """By the watch, which is ordered and is believed."""

    pod: kube.Pod


class PodRead(Struct, frozen=True):
    """By a read or a write of ours. It counts only if it shows a bind that the watch has yet to."""

    pod: kube.Pod


class PodEnded(Struct, frozen=True):
    uid: str
    last_seen: kube.Pod | None = None


class ObjectSeen(Struct, frozen=True):
    """A node, a namespace, a quota, a disruption budget or a workload's object."""

    kind: type
    namespace: str
    name: str
    # None once it is gone, and an `InputError` if it cannot be decoded. A node may come as its `NodeFacts`.
    seen: Any
    # It comes from a list after the first, so changes before it may have been missed.
    relisted: bool = False


class KindListed(Struct, frozen=True):
    """A kind of workload can be listed, or else the `trouble` says why not."""

    kind: str
    trouble: Trouble | None


class Discovered(Struct, frozen=True):
    """What the API server has said of itself. Until it has, the defaults hold."""

    has_kueue: bool = True
    # The 34 of Kubernetes 1.34.
    minor_version: int | None = None


class Loaded(Struct, frozen=True):
    """The first list of every kind has been seen."""


class PastUseRead(Struct, frozen=True):
    """Each team's faded card-seconds, as another replica recorded them `at` that time."""

    by_team: Mapping[str, float]
    at: float


class IdleSeen(Struct, frozen=True):
    """By UID, since when each idle pod has been so. It is believed `until` then, unless another comes."""

    since: Mapping[str, float] = {}
    until: float = 0

    def as_of(self, now: float) -> Mapping[str, float]:
        return self.since if now < self.until else {}


class ScaleUp(Struct, frozen=True):
    """The nodes that one pool is to give."""

    pool: str
    since: float
    # How many do not exist yet, and the names of those that exist and take no pod yet.
    missing: int
    starting: Sequence[str]
    # The UIDs of the pods that they are for.
    pods: Sequence[str]
    # The missing and the starting nodes, as they will be.
    nodes: Sequence[NodeFacts]


class NodesCounted(Struct, frozen=True):
    scale_ups: Sequence[ScaleUp]
    # The UIDs of the other pods that waited then.
    passed_over: Collection[str] = ()
    # By UID: why a pool that the pod would fit is not asked, whether or not a later one is.
    setbacks: Mapping[str, str] = {}
    # The pools' empty nodes on which waiting pods count.
    kept: Collection[str] = ()


class Woken(Struct, frozen=True):
    uid: str
    done: bool = True
    try_again: bool = False


class BindingDenied(Struct, frozen=True):
    """In the dry run before an eviction."""

    uid: str
    cause: str


class Evicted(Struct, frozen=True):
    plan: Evict
    victim: Allocation


class EvictionsEnded(Struct, frozen=True):
    plan: Evict
    # Why they were called off, if they were; and the victim that cannot be evicted, if that is why.
    cause: str | None = None
    refused: Allocation | None = None


Event = PodSeen | PodRead | PodEnded | ObjectSeen | KindListed | Discovered | Loaded | PastUseRead | IdleSeen
Report = NodesCounted | Woken | BindingDenied | Evicted | EvictionsEnded
