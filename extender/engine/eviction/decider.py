"""Decides whether pods are evicted for a job: after its refusal by preemption, and later by the others."""

from dataclasses import dataclass, field

from extender.engine.cache.cache import Part
from extender.engine.decisions import Decision
from extender.engine.eviction.by_domain import ByDomain
from extender.engine.eviction.by_node import ByNode
from extender.engine.eviction.evictions import Evictions
from extender.engine.eviction.policies import FOR_WAITING_JOBS
from extender.engine.eviction.policies.consolidate import Consolidate, nobody
from extender.engine.eviction.policies.preempt import Preempt
from extender.engine.eviction.policy import Choice, Means, Policy
from extender.engine.eviction.search import Found, Tools
from extender.engine.eviction.under_cap import UnderCap
from extender.engine.job import Job
from extender.engine.queue.order import Order
from extender.engine.queue.turns import Rank
from extender.engine.throttle import Throttle
from extender.engine.work import Work, failure, in_steps

_AGAIN_SECONDS = 30
_REST_SECONDS = 1
_CONSOLIDATE_SECONDS = 10
# How often the search looks, each time without the victims that the policy has vetoed.
_MOST_LOOKS = 4


@dataclass
class Decider(Part):
    _order: Order
    _means: Means
    _tools: Tools
    _evictions: Evictions
    _throttle: Throttle = field(default_factory=Throttle)
    _rests_until: float = 0
    _consolidates_at: float = 0

    def preempt(self, now: float) -> Work[None]:
        """Runs the searches that are due, the most urgent first."""
        searches = self._means.searches
        for job in searches.due(now):
            if job not in searches.queued:
                continue
            policy, started = Preempt(self._cache, self._means, job, now), now
            policy.just_offered, searches.running = searches.queued.pop(job).just_offered, job
            yield from self._attempt(policy, now)
            searches.running = None
            now = yield None
            job.searching.charge(now - started, now)

    def is_due(self, now: float) -> bool:
        has_means = any(each.has_means(self._cache) for each in FOR_WAITING_JOBS)
        return has_means and now >= self._rests_until and self._throttle.allows(now)

    def make_room(self, now: float) -> Work[None]:
        """Tries the first job of each shape, as the others would get the same answer."""
        self._rests_until, holds, order = now + _REST_SECONDS, self._ledger.holds, self._order

        def is_unserved(job: Job) -> bool:
            return job.first.uid not in holds and not self._means.scale_ups.awaits_node(job, now)

        def turn_of(line: list[Job]) -> tuple[bool, Rank, Job] | None:
            """One that a pass had no time for goes first in the next."""
            job = next((each for each in line if each.pods and is_unserved(each)), None)
            if job is None or job.next_try > now:
                return None
            return job.next_try > now - _AGAIN_SECONDS, order.rank(job), job

        for _, _, job in sorted(filter(None, (yield from in_steps(turn_of, order.lines())))):
            if not self._throttle.allows(started := now):
                return
            job.next_try = now + _AGAIN_SECONDS
            for kind in (each for each in FOR_WAITING_JOBS if each.has_means(self._cache)):
                is_settled = yield from self._attempt(kind(self._cache, self._means, job, now), now)
                now = yield None
                if is_settled:
                    break
            self._throttle.charge(now - started, now)

    def consolidate(self, now: float) -> Work[None]:
        """Empties the node whose pods are the cheapest to move. One is emptied at a time."""
        emptyings, started = self._means.emptyings, now
        is_due = now >= self._consolidates_at and self._throttle.allows(now) and not emptyings.by_key
        if not (is_due and Consolidate.has_means(self._cache) and self._role.active):
            return
        self._consolidates_at = now + _CONSOLIDATE_SECONDS
        policy = Consolidate(self._cache, self._means, nobody(now), now)
        choice, now = (
            (yield from self.find_victims(policy, now)) if (yield from policy.survey()) else (None, now)
        )
        if choice and self._role.active and not self._role.stale and policy.prepare(choice, now):
            emptyings.close(choice.allocations[0].node, plan := policy.eviction(choice), now)
            self._evictions.send(plan)
        self._throttle.charge(now - started, now)

    def find_victims(self, policy: Policy, now: float) -> Work[Found]:
        """The cheapest that the policy allows for its job. Nothing is done about them."""
        job, tools = policy.job, self._tools
        spared = {*(job.spared or ()), *(each.pod.uid for each in tools.units.placed_members(job.first.uid))}
        about = self._cache, tools, policy, spared
        for _ in range(_MOST_LOOKS):
            search = ByDomain(*about) if job.group else ByNode(*about, job.first)
            choice, now = yield from search.cheapest(now)
            if choice is None or not job.pods or not (vetoed := policy.veto(choice)):
                return choice, now
            spared.update(each.pod.uid for each in vetoed)
        return None, now

    def _attempt(self, policy: Policy, now: float) -> Work[bool]:
        """Returns whether room is on its way, or no policy may make any."""
        try:
            if not self._may_evict(policy.job, now):
                return True
            if policy.mode == "never" or not policy.applies():
                return False
            choice, now = yield from self.find_victims(policy, now)
            if choice is None and isinstance(policy, Preempt) and policy.team.caps and policy.job.pods:
                under_cap = UnderCap(self._cache, self._tools, self._means.jobs, policy, self.find_victims)
                choice, now = yield from under_cap.cheapest(now)
            if not self._may_evict(policy.job, now):
                return True
            if choice is None:
                policy.found_nothing(now)
            return choice is not None and self._act(policy, choice, now)
        except Exception as error:
            policy.note(f"failed: {failure(policy.job.key, error)}")
            return True

    def _may_evict(self, job: Job, now: float) -> bool:
        if not (self._role.active and self._order.is_current(job, now)) or self._role.stale:
            return False
        members, proposals = job.members, self._means.proposals
        for entry in members:
            if now < (awaited := proposals.awaited_until(entry)):
                # In case kube-scheduler nominates no node after all.
                self._pending.wake_at(entry, awaited)
        return all(
            each.may_evict(now) and each.uid not in self._ledger.holds and not proposals.is_served(each, now)
            for each in members
        )

    def _act(self, policy: Policy, choice: Choice, now: float) -> bool:
        job = policy.job
        if not policy.is_needed(choice, now):
            return True
        if policy.mode == "report":
            message = f"would {policy.describe(choice)}, but {policy.setting} is set to report"
            if choice.victims:
                count, pods = len(choice.evicted) * policy.note(message), [each.facts for each in job.members]
                if count:
                    self._emit(Decision(policy.motive.reported, pods, message, count=count))
            return False
        if not policy.prepare(choice, now):
            return False
        self._means.long_waits.release(job, write=False)
        self._evictions.start(policy, choice, now)
        return True
