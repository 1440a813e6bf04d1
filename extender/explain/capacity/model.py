"""A copy of the cluster on which waiting pods are placed by the real rule, and to which nodes are added."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from extender.engine.engine import Engine
from extender.engine.work import Work
from extender.ledger.claim import Claim, Kind, granted_claim
from extender.ledger.columns import Mask
from extender.ledger.holds import Holds, Transition
from extender.ledger.ledger import Ledger
from extender.model.pod import PodFacts
from extender.model.request import Request
from extender.model.rules import NodeRules
from extender.placement.candidates import NodeSet
from extender.placement.fit import claim_refusal
from extender.placement.groups.check import RunningQuota
from extender.placement.groups.gang import Gang, Member
from extender.placement.groups.sections import planner_for
from extender.placement.placer import Placer
from extender.placement.rules import admitting, rules_for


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
        ledger.neighbours.namespaces.update(source.neighbours.namespaces)
        for namespace, quotas in source.usage.quotas.items():
            for name, quota in quotas.items():
                ledger.usage.set_quota(namespace, name, quota)
        for name in [node.name for node in source.nodes if node.facts]:
            if (node := source.node(name)).facts is not None:
                ledger.set_node(node.facts)
                ledger.set_flow(name, replace(node.flow, paused=None, crowding=0))
                self.put(claim for claim in node.claims.values() if lasts(claim))
            yield None

    def observe(self, request: Request) -> None:
        self._placer.observe(request)

    def put(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self._holds.put(Transition.BOOK, replace(claim, kind=Kind.BOUND))

    def drop(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self.end(claim.pod.uid)

    def end(self, uid: str) -> None:
        self._holds.end(Transition.END_POD, uid)

    def has_room(self, claim: Claim, request: Request) -> bool:
        return claim_refusal(self.ledger.node(claim.node), request, claim) is None

    def place(self, waiter: Waiter) -> list[Claim]:
        """Books all of its pods, or none."""
        claims = self._place_pod(waiter) if waiter.gang is None else self._place_group(waiter, waiter.gang)
        self.put(claims)
        return claims

    def _place_pod(self, waiter: Waiter) -> list[Claim]:
        (member,), (rules,) = waiter.members, waiter.rules
        allowed = self._reach(waiter, rules)
        if (between_pods := rules_for(self.ledger, member.pod)) is not None:
            allowed &= between_pods.allowed()
        request = self._placer.under_quota(member.pod, member.request)
        found = self._placer.place(self.ledger, request, rules.tolerations or (), np.flatnonzero(allowed))
        return [granted_claim(member.pod, found[0], Kind.BOUND, request, found[1])] if found else []

    def _place_group(self, waiter: Waiter, gang: Gang) -> list[Claim]:
        reaches = {rules: NodeSet.of(self._reach(waiter, rules)) for rules in set(waiter.rules)}
        pairs = zip(waiter.members, waiter.rules, strict=True)
        members = tuple(replace(member, candidates=reaches[rules]) for member, rules in pairs)
        anchors = tuple(anchor for anchor in gang.anchors if anchor.node in self.ledger.rows)
        gang, quota = replace(gang, members=members, anchors=anchors), RunningQuota(self.ledger.usage)
        return planner_for(self.ledger, gang, self._placer.fit, quota).plan() or []

    def _reach(self, waiter: Waiter, rules: NodeRules) -> Mask:
        reach, rows = admitting(self.ledger, rules).copy(), self.ledger.rows
        reach[[rows[name] for name in waiter.withheld if name in rows]] = False
        return reach


def lasts(claim: Claim) -> bool:
    return not claim.pod.terminating and claim.kind is not Kind.DRAINING
