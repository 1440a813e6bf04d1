"""A job as placement sees it: the pods that need a node, and what ties them together."""

import msgspec

from extender.ledger.columns import Integers
from extender.ledger.ledger import View
from extender.model.group import Mode, Position, Slices, Topology
from extender.model.kube import Toleration
from extender.model.pod import PodFacts
from extender.model.request import Request, total_asked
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
    # For a pod that is placed singly, and so by the node policy: its tolerations.
    alone: tuple[Toleration, ...] | None = None

    @property
    def pods(self) -> list[PodFacts]:
        return [member.pod for member in self.members]

    @property
    def cards(self) -> int:
        return sum(ask.count for member in self.members for ask in member.request.asks)

    @property
    def largest(self) -> Member:
        return max(self.members, key=lambda m: (sum(ask.count for ask in m.request.asks), m.request.host))

    def memory(self, card_memory: int) -> int:
        """The MiB that it books on cards of that size."""
        return sum(total_asked(member.request, card_memory)[0] for member in self.members)

    def domains(self, view: View) -> Integers | None:
        """Each row's domain, if all members must share one."""
        mode, level = self.topology.mode, self.topology.level
        return view.domains.numbers[level] if mode is Mode.REQUIRED and level is not None else None
