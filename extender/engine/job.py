"""A job: pods that must get their places together. A single pod is the case of one member."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.expiring import Expiring
from extender.engine.feasible import foreseen
from extender.engine.groups.group import Group
from extender.engine.groups.plans import GroupPlans
from extender.engine.throttle import Throttle
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.columns import Rows
from extender.ledger.ledger import View
from extender.ledger.usage import Correction
from extender.model.group import GroupKey
from extender.model.quota import Charge
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.model.rules import NodeRules
from extender.model.team import Team
from extender.placement.candidates import NodeSet
from extender.placement.fit import fits
from extender.placement.groups.check import over_quota
from extender.placement.groups.gang import Gang, Member
from extender.placement.rules import rules_for

# Up to here, asking each node is quicker than asking the arrays about all.
FEW_NODES = 8

# The nodes that a member may take. None where nothing tells.
Feasible = Callable[[PendingPod], NodeSet | None]


class Shape(NamedTuple):
    """Equal for jobs that only age and deadlines tell apart, so that one answer serves them all."""

    request: Request
    namespace: str
    priority: int
    node_rules: NodeRules
    rest: Hashable


class Claim(NamedTuple):
    """What its team's guarantees give a job, for as long as the team's bookings and the job's ways last."""

    team: Team
    booked: Charge
    ways: list[Charge]
    # The team has some left of a guarantee that the job could use; and enough for all of the job.
    is_below: bool
    is_owed: bool


@dataclass(slots=True, eq=False)
class Job:
    """It is kept from its first refusal until it is bound."""

    key: GroupKey | str
    # None for a pod that is placed singly.
    group: Group | None
    shape: Shape
    since: float
    # Breaks ties, as creation times are whole seconds.
    number: int
    # When pods are next sought to move or reclaim for it, and next to report on.
    next_try: float
    next_report: float = 0
    # The pods that have been refused so far, and what they ask for.
    pods: dict[str, PendingPod] = field(default_factory=dict)
    requests: set[Request] = field(default_factory=set)
    # What was last decided about it, in words, by subject.
    notes: dict[str, str] = field(default_factory=dict)
    # The new places of the pods that were last found worth moving for it.
    moves: list[Allocation] = field(default_factory=list)
    # Nodes that turned out to be of no use to it; and those on which its reservation stalled.
    barred: Expiring[str] | None = None
    shunned: Expiring[str] | None = None
    # How many offers it has not come for.
    lapses: int = 0
    # Pods that could not be evicted for it or did not leave in time, and how often each was refused.
    spared: Expiring[str] | None = None
    refusals: dict[str, int] = field(default_factory=dict)
    # Since when it has waited for pods that are leaving by themselves.
    awaits_since: float | None = None
    searching: Throttle = field(default_factory=Throttle)
    # When cards were first reserved for it, and the teams whose turn then came before its own.
    reserved_at: float | None = None
    teams_ahead: frozenset[str] = frozenset()
    # What it would book on each kind of node, and what that rested on.
    ways: list[Charge] = field(default_factory=list)
    ways_as_of: Hashable = None
    claim: Claim | None = None

    @property
    def first(self) -> PendingPod:
        return next(iter(self.pods.values()))

    @property
    def members(self) -> list[PendingPod]:
        """All of its pods that wait."""
        return list((self.group.members.waiting if self.group else self.pods).values())

    @property
    def cards(self) -> int:
        """Those of the pods that have been refused so far."""
        requests = (entry.request for entry in self.pods.values())
        return sum(ask.count for request in requests if isinstance(request, Request) for ask in request.asks)

    @property
    def seniority(self) -> tuple[int, float, int]:
        """Within a team, the lowest goes first."""
        return -self.shape.priority, self.since, self.number

    def __str__(self) -> str:
        """With its namespace, by which the name is kept from other tenants."""
        kind, name = self.group.members.title if self.group else ("pod", self.first.facts.name)
        return f"{kind} {self.shape.namespace}/{name}"


@dataclass
class Jobs(Part):
    """Asks where a job would go, on any view of the cluster."""

    _plans: GroupPlans

    def gang(self, job: Job, now: float, feasible: Feasible | None = None) -> Gang | None:
        """The job as placement sees it, until the next `yield`. None while it lacks more than room."""
        if not job.pods or any(entry.denied_at(now) for entry in job.pods.values()):
            return None
        feasible = feasible or self.foreseen_for(job)
        if job.group is not None:
            return job.group.gang(now, feasible)
        entry = job.first
        if isinstance(entry.request, Refusal) or (nodes := feasible(entry)) is None:
            return None
        return Gang((Member(entry.facts, entry.request, nodes),), alone=entry.pod.spec.tolerations)

    def foreseen_for(self, job: Job, *, sure: bool = False) -> Feasible:
        """kube-scheduler offers no node that lacks CPU, so the nodes that a job could get are foreseen."""
        barred = sum({1 << self._ledger.rows.get(name, 0) for name in job.barred or ()})
        return lambda entry: NodeSet(foreseen(self._ledger, entry, sure=sure).bits & ~barred)

    def is_over_quota(self, gang: Gang) -> bool:
        first = gang.members[0]
        if gang.alone is not None and self._placer.under_quota(first.pod, first.request).allowance is None:
            return False
        return over_quota(self._ledger, gang.members, self._plans.quota_for(gang.members)) is not None

    def place(
        self, gang: Gang, view: View, among: Rows | None = None, refunds: Iterable[Correction] = ()
    ) -> list[Allocation] | None:
        """A single pod is tried on those rows, or all. A group may also use room that it finds elsewhere."""
        if gang.alone is None:
            return self._plans.planner(gang, view, refunds=refunds).plan()
        (member,) = gang.members
        request = self._placer.under_quota(member.pod, member.request, refunds)
        rows = np.arange(len(view.nodes)) if among is None else among
        rows = rows[member.candidates.mask(view)[rows]]
        if len(rows) and (rules := rules_for(view, member.pod)) is not None and not rules.unknown:
            rows = rows[rules.allowed(rows)]
        if len(rows) <= FEW_NODES:
            rows = rows[[fits(view.nodes[row], request) for row in rows.tolist()]]
        if len(rows) > 1:
            found = self._placer.place(view, request, gang.alone, rows)
        elif len(rows) and not isinstance(grants := self._placer.fit(view.nodes[rows[0]], request), Refusal):
            found = view.nodes[rows[0]].name, grants
        else:
            return None
        return [granted_allocation(member.pod, found[0], Kind.SINGLE, request, found[1])] if found else None
