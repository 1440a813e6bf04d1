"""What the planner is told about a group."""

import msgspec

from extender.model.group import Mode, Position, Slices, Topology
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
    position: Position = Position()


class Anchor(msgspec.Struct, frozen=True, gc=False):
    """A member whose node is settled, and whom the others must join."""

    node: str
    rank: int | None = None
    sliced: bool = False
    # Set until the pod is bound.
    member: Member | None = None
    position: Position = Position()


class Gang(msgspec.Struct, frozen=True):
    members: tuple[Member, ...]
    anchors: tuple[Anchor, ...] = ()
    topology: Topology = Topology(Mode.UNCONSTRAINED)
    slices: Slices | None = None
