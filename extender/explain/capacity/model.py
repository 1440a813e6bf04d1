"""A copy of the cluster on which waiting pods are placed by the real rule, and to which nodes are added."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from extender.engine.engine import Engine
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.columns import Mask
from extender.ledger.holds import Holds, Transition
from extender.ledger.ledger import Ledger
from extender.model.pod import PodFacts
from extender.model.request import Request
from extender.model.rules import NodeRules
from extender.placement.candidates import NodeSet
from extender.placement.fit import allocation_refusal
from extender.placement.groups.check import RunningQuota
from extender.placement.groups.gang import Anchor, Gang, Member
from extender.placement.groups.sections import planner_for
from extender.placement.placer import Placer
from extender.placement.rules import admitting, rules_for

# A large group is planned again only as each of its last members comes.
_MOST_ABSENT = 8

_ROWS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Waiter:
    """A pod that is placed singly, or a group."""

    # Their `candidates` are the engine's, and mean nothing in a copy.
    members: tuple[Member, ...]
    rules: tuple[NodeRules, ...]
    # None for a single pod.
    gang: Gang | None
    # Its pods that exist. A group may expect more.
    pods: tuple[PodFacts, ...]
    # Nodes that kube-scheduler keeps it from for a cause that we cannot judge, such as a volume.
    withheld: frozenset[str] = frozenset()


class Model:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.ledger = Ledger(len(engine.settings.topology_levels))
        self._holds = Holds(self.ledger)
        self._placer = Placer(self.ledger)

    def copy_cluster(self) -> Work[None]:
        """As it will be once the terminating pods have gone. Reserved cards count as free."""
        source, ledger = self._engine.ledger, self.ledger
        # `pack` chooses by what it has learnt.
        self._placer.policies = deepcopy(self._engine.placer.policies)
        ledger.neighbours.namespaces.update(source.neighbours.namespaces)
        for namespace, quotas in source.usage.quotas.items():
            for name, quota in quotas.items():
                ledger.usage.set_quota(namespace, name, quota)
        for name in [node.name for node in source.nodes if node.facts]:
            if (node := source.node(name)).facts is not None:
                ledger.set_node(node.facts)
                ledger.set_flow(name, replace(node.flow, paused=None, crowding=0))
                self.put(allocation for allocation in node.allocations.values() if lasts(allocation))
            if len(ledger.nodes) % _ROWS_AT_ONCE == 0:
                # The arrays would otherwise be written in one step, for the first pod.
                _ = ledger.columns
            yield None

    def observe(self, waiter: Waiter) -> None:
        """The engine learns of a pod when kube-scheduler first brings it."""
        for member in waiter.members:
            if (entry := self._engine.pending.get(member.pod.uid)) and not entry.observed:
                self._placer.observe(member.request)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """`pack` may set its prices by the nodes of the moment, which must not outlast them."""
        learnt = self._placer.policies
        self._placer.policies = deepcopy(learnt)
        try:
            yield
        finally:
            self._placer.policies = learnt

    def put(self, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            self._holds.put(Transition.BOOK, replace(allocation, kind=Kind.BOUND))

    def drop(self, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            self.end(allocation.pod.uid)

    def end(self, uid: str) -> None:
        self._holds.end(Transition.END_POD, uid)

    def has_room(self, allocation: Allocation, request: Request) -> bool:
        return allocation_refusal(self.ledger.node(allocation.node), request, allocation) is None

    def place(self, waiter: Waiter) -> list[Allocation]:
        """Books all of its pods, or none."""
        gang = waiter.gang
        allocations = (
            self._place_pod(waiter) if gang is None else self._plan(self._reaching(waiter, gang, {}))
        )
        self.put(allocations)
        return allocations

    def place_again(
        self, waiter: Waiter, held: list[Allocation], new_nodes: Sequence[str]
    ) -> Work[list[Allocation]]:
        """As the engine does when kube-scheduler brings a pod for which the queue has held room."""
        if waiter.gang is None:
            self.drop(held)
            allocations = self._place_pod(waiter) or held
            self.put(allocations)
            return allocations
        # Members come one by one, and those yet to come were never offered the new nodes.
        is_new = set(new_nodes)
        for come in range(max(1, len(held) - _MOST_ABSENT), len(held)):
            yield None
            absent = {member.pod.uid for member in waiter.members[come:]}
            gang = self._reaching(waiter, waiter.gang, dict.fromkeys(absent, new_nodes))
            if not (lost := [each for each in held if each.pod.uid in absent and each.node in is_new]):
                break
            if allocations := self._replan(gang, held, lost) or self._replan(gang, held, held):
                return allocations
        return held

    def _replan(self, gang: Gang, held: list[Allocation], lost: list[Allocation]) -> list[Allocation]:
        """Books other places for the `lost` around the rest, and gives all of them; or changes nothing."""
        gone = {each.pod.uid for each in lost}
        kept = {each.pod.uid: each for each in held if each.pod.uid not in gone}
        staying = (m for m in gang.members if m.pod.uid in kept)
        anchors = (*gang.anchors, *(Anchor(kept[m.pod.uid].node, m.rank, m.sliced, m) for m in staying))
        lacking = tuple(m for m in gang.members if m.pod.uid not in kept)
        self.drop(lost)
        allocations = self._plan(replace(gang, members=lacking, anchors=anchors))
        self.put(allocations or lost)
        return [*kept.values(), *allocations] if allocations else []

    def _place_pod(self, waiter: Waiter) -> list[Allocation]:
        (member,), (rules,) = waiter.members, waiter.rules
        allowed = self._reach(waiter, rules)
        if (between_pods := rules_for(self.ledger, member.pod)) is not None:
            allowed &= between_pods.allowed()
        request = self._placer.under_quota(member.pod, member.request)
        found = self._placer.place(self.ledger, request, rules.tolerations or (), np.flatnonzero(allowed))
        return [granted_allocation(member.pod, found[0], Kind.BOUND, request, found[1])] if found else []

    def _reaching(self, waiter: Waiter, gang: Gang, unoffered: Mapping[str, Sequence[str]]) -> Gang:
        """The group with its members' nodes in this copy, less those `unoffered` to each, by UID."""
        reaches = {rules: NodeSet.of(self._reach(waiter, rules)) for rules in set(waiter.rules)}
        members = []
        for member, rules in zip(waiter.members, waiter.rules, strict=True):
            without = unoffered.get(member.pod.uid)
            reach = NodeSet.of(self._reach(waiter, rules, without)) if without else reaches[rules]
            members.append(replace(member, candidates=reach))
        anchors = tuple(anchor for anchor in gang.anchors if anchor.node in self.ledger.rows)
        return replace(gang, members=tuple(members), anchors=anchors)

    def _plan(self, gang: Gang) -> list[Allocation]:
        return planner_for(self.ledger, gang, self._placer.fit, RunningQuota(self.ledger.usage)).plan() or []

    def _reach(self, waiter: Waiter, rules: NodeRules, without: Iterable[str] = ()) -> Mask:
        reach, rows = admitting(self.ledger, rules).copy(), self.ledger.rows
        reach[[rows[name] for name in (*waiter.withheld, *without) if name in rows]] = False
        return reach


def lasts(allocation: Allocation) -> bool:
    return not allocation.pod.terminating and allocation.kind is not Kind.RESERVED
