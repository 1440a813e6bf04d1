"""What the planner is told about a group."""

import msgspec

from extender.model.group import Mode, Slices, Topology
from extender.model.kube import AffinityTerm, Pod, Port
from extender.model.pod import PodFacts
from extender.model.request import Request
from extender.placement.candidates import NodeSet


class Member(msgspec.Struct, frozen=True, gc=False):
    """An unbound pod that needs a node."""

    pod: PodFacts
    request: Request
    candidates: NodeSet
    rank: int | None = None
    # Whether the pod asks for slices. One that does not, such as a leader, is in none.
    sliced: bool = False
    ports: tuple[Port, ...] = ()
    repels: tuple[AffinityTerm, ...] = ()


class Anchor(msgspec.Struct, frozen=True, gc=False):
    """A member whose node is settled, and whom the others must join."""

    node: str
    rank: int | None = None
    sliced: bool = False
    # Set until the pod is bound. From then on kube-scheduler's own filters keep the others clear of it.
    member: Member | None = None


class Gang(msgspec.Struct, frozen=True):
    members: tuple[Member, ...]
    anchors: tuple[Anchor, ...] = ()
    topology: Topology = Topology(Mode.UNCONSTRAINED)
    slices: Slices | None = None


def host_ports(pod: Pod) -> tuple[Port, ...]:
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    return tuple(port for container in containers for port in container.ports if port.host_port)


def repelling_terms(pod: Pod) -> tuple[AffinityTerm, ...]:
    """The required anti-affinity that can apply to pods of the same namespace."""
    rules = pod.spec.affinity.pod_anti_affinity if pod.spec.affinity else None
    return tuple(
        term
        for term in (rules.required if rules else ())
        if not term.namespaces or pod.metadata.namespace in term.namespaces or term.namespace_selector
    )
