"""A waiting job as a question that can be put to any view: where would all of its pods go?"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from extender.engine.eligibility import has_hidden_needs
from extender.engine.groups.plans import GroupPlans
from extender.engine.pending import PendingPod
from extender.engine.queue.order import Job
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.columns import Integers, Mask
from extender.ledger.ledger import Ledger, View
from extender.model.group import Mode
from extender.model.pod import PodFacts
from extender.model.refusal import Refusal
from extender.model.request import Request, total_asked
from extender.model.rules import node_rules
from extender.placement.candidates import NodeSet
from extender.placement.fit import fits
from extender.placement.groups.check import over_quota
from extender.placement.groups.gang import Gang, Member
from extender.placement.placer import Placer
from extender.placement.rules import admitting, rules_for

# Up to here, asking each node is quicker than asking the arrays about all.
FEW_NODES = 8


@dataclass(slots=True)
class Demand:
    """Valid until the ledger's nodes change, so never across a `yield`."""

    job: Job
    members: tuple[Member, ...]
    # None for a single pod.
    gang: Gang | None
    _placer: Placer
    _plans: GroupPlans

    @property
    def pods(self) -> list[PodFacts]:
        return [member.pod for member in self.members]

    @property
    def cards(self) -> int:
        return sum(ask.count for member in self.members for ask in member.request.asks)

    @property
    def largest(self) -> Member:
        return max(
            self.members, key=lambda each: (sum(ask.count for ask in each.request.asks), each.request.host)
        )

    def memory(self, card_memory: int) -> int:
        """The MiB that it books on cards of that size."""
        return sum(total_asked(member.request, card_memory)[0] for member in self.members)

    def is_over_quota(self) -> bool:
        return over_quota(self._placer.ledger, self.members, self._plans.quota_for(self.members)) is not None

    def domains(self) -> Integers | None:
        """Each row's domain, if all members must share one."""
        topology = self.gang.topology if self.gang else None
        if topology is None or topology.mode is not Mode.REQUIRED or topology.level is None:
            return None
        return self._placer.ledger.domains.numbers[topology.level]

    def place(self, view: View, rows: Iterable[int]) -> list[Allocation] | None:
        """A single pod is tried on those rows. A group may also use room that it finds elsewhere."""
        if self.gang is not None:
            return self._plans.planner(self.gang, view).plan()
        (member,) = self.members
        request, reach = self._placer.under_quota(member.pod, member.request), member.candidates
        asked = np.fromiter(rows, np.intp)
        rows = asked[reach.mask(view)[asked]].tolist()
        if rows and (rules := rules_for(view, member.pod)) is not None and not rules.unknown:
            rows = list(compress(rows, rules.allowed(np.array(rows))))
        if len(rows) <= FEW_NODES:
            rows = [row for row in rows if fits(view.nodes[row], request)]
        if len(rows) > 1:
            found = self._placer.place(view, request, self.job.first.pod.spec.tolerations, np.array(rows))
        elif rows and not isinstance(grants := self._placer.fit(view.nodes[rows[0]], request), Refusal):
            found = view.nodes[rows[0]].name, grants
        else:
            found = None
        return (
            None
            if found is None
            else [granted_allocation(member.pod, found[0], Kind.SINGLE, request, found[1])]
        )


@dataclass
class Demands:
    """kube-scheduler offers no node that lacks CPU, so the nodes that a job could get must be foreseen."""

    _ledger: Ledger
    _placer: Placer
    _plans: GroupPlans

    def of(self, job: Job, now: float, *, sure: bool = False) -> Demand | None:
        """None while the job lacks more than room. `sure` leaves out nodes that its volumes may forbid."""
        if any(entry.denied_at(now) for entry in job.pods.values()):
            return None
        if job.barred:
            job.barred = {name: until for name, until in job.barred.items() if until > now}
        if job.group is None:
            member = Member(job.first.facts, job.shape.request, self._reach(job, job.first, sure=sure))
            return Demand(job, (member,), None, self._placer, self._plans)
        gang = job.group.gang_for_eviction(now, lambda entry: self._reach(job, entry, sure=sure))
        return None if gang is None else Demand(job, gang.members, gang, self._placer, self._plans)

    def withheld(self, entry: PendingPod, request: Request, before: NodeSet | None) -> NodeSet:
        """Just after a refusal: the nodes that kube-scheduler keeps from the pod for a cause of its own."""
        columns = self._ledger.columns
        roomy: Mask = columns.free("pods") > 0
        for name, value in request.host:
            roomy &= columns.free(name) >= value
        offered = entry.candidates.bits if entry.candidates else 0
        return NodeSet((NodeSet.of(roomy).bits | (before.bits if before else 0)) & ~offered)

    def _reach(self, job: Job, entry: PendingPod, *, sure: bool) -> NodeSet:
        bits = NodeSet.of(admitting(self._ledger, node_rules(entry.pod.spec))).bits
        if sure and has_hidden_needs(entry.pod):
            bits &= NodeSet.of(entry.candidates.mask(self._ledger)).bits if entry.candidates else 0
        elif job.withheld is not None:
            bits &= ~job.withheld.bits
        for name in job.barred:
            bits &= ~(1 << self._ledger.rows.get(name, 0))
        return NodeSet(bits)
