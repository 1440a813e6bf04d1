"""Whose turn it is: by priority, then teams below their guarantee, then by use for weight, then by age."""

from collections import Counter
from dataclasses import dataclass, field

from cachetools import LRUCache

from extender.engine.cache.cache import Part
from extender.engine.job import Claim, Job
from extender.model.quota import Charge
from extender.model.request import Request
from extender.model.rules import NodeRules, node_rules
from extender.model.team import SYSTEM_PRIORITY, Team
from extender.placement.rules import admitting
from extender.placement.when_empty import when_empty

Rank = tuple[int, bool, float, float, int]
_REMEMBERED_KINDS = 1024


@dataclass
class Turns(Part):
    # By a count of the ledger's `registrations`, and a kind of pod: what it would book on each kind of node.
    _alone: LRUCache[tuple[int, Request, NodeRules], list[Charge]] = field(
        default_factory=lambda: LRUCache(_REMEMBERED_KINDS)
    )

    def rank(self, job: Job) -> Rank:
        """The lowest goes first. A guarantee counts only for a job that could use its model."""
        teams = self._ledger.usage.teams
        team = teams.of(job.shape.namespace)
        is_below = bool(team.guarantees) and self._claim(job, team).is_below
        return (
            -job.shape.priority,
            not is_below,
            teams.standing(team, self._ledger.now),
            job.since,
            job.number,
        )

    def passes(self, job: Job, holder: Job) -> bool:
        """Whether it goes before the reservation of another job.

        The teams' order shifts all the time, so only a job that was ahead when the cards were reserved may.
        """
        teams = self._ledger.usage.teams
        if job.shape.namespace == holder.shape.namespace and not teams.has_guarantees:
            return job.seniority < holder.seniority
        team, other = teams.of(job.shape.namespace), teams.of(holder.shape.namespace)
        if team.name == other.name:
            return self.rank(job) < self.rank(holder)
        priority, theirs = job.shape.priority, holder.shape.priority
        if max(priority, theirs) < SYSTEM_PRIORITY and (
            (is_owed := self._is_owed(job, team)) != self._is_owed(holder, other)
        ):
            return is_owed
        if priority != theirs:
            return priority > theirs
        was_ahead = team.name in holder.teams_ahead and job.since <= (holder.reserved_at or 0)
        return was_ahead and self.rank(job) < self.rank(holder)

    def _is_owed(self, job: Job, team: Team) -> bool:
        return bool(team.guarantees) and self._claim(job, team).is_owed

    def _claim(self, job: Job, team: Team) -> Claim:
        teams, known = self._ledger.usage.teams, job.claim
        booked, ways = teams.booked(team), self.ways(job)
        if known is None or known.team is not team or known.booked is not booked or known.ways != ways:
            covering = (each for way in ways for each in team.guarantees_covering(way))
            is_below = any(teams.unused(team, each) > 0 for each in covering)
            known = job.claim = Claim(
                team, booked, ways, is_below, any(teams.is_owed(team, way) for way in ways)
            )
        return known

    def ways(self, job: Job) -> list[Charge]:
        """What it would book on each kind of node, if all of its GPU pods were of the commonest kind."""
        ledger = self._ledger
        if job.ways_as_of != (stamp := (ledger.registrations, len(job.pods), id(job.shape))):
            job.ways, job.ways_as_of = self._find_ways(job), stamp
        return job.ways

    def _find_ways(self, job: Job) -> list[Charge]:
        if job.group is None:
            return self._ways_alone(job.shape.request, job.shape.node_rules) if job.shape.request.asks else []
        kinds = Counter(
            (each.request, node_rules(each.pod.spec))
            for each in job.pods.values()
            if isinstance(each.request, Request) and each.request.asks
        )
        return [
            way.times(kinds.total()) for kind, _ in kinds.most_common(1) for way in self._ways_alone(*kind)
        ]

    def _ways_alone(self, request: Request, rules: NodeRules) -> list[Charge]:
        ledger = self._ledger
        if (kind := (ledger.registrations, request, rules)) not in self._alone:
            self._alone[kind] = [
                way for way, _ in when_empty(ledger, request).by_charge(admitting(ledger, rules))
            ]
        return self._alone[kind]
