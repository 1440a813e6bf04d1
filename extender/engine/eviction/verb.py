"""The preempt verb: kube-scheduler has found victims for what it counts, and asks about the cards."""

from dataclasses import dataclass

from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.eviction.by_node import ByNode
from extender.engine.eviction.policies.preempt import Preempt
from extender.engine.eviction.policy import Means
from extender.engine.eviction.proposals import VictimsByNode
from extender.engine.eviction.search import Tools
from extender.engine.feasible import lacks_totals
from extender.engine.job import Job
from extender.engine.queue.queue import Queue
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.views import as_seen_by, vacated
from extender.placement.candidates import Candidates
from extender.placement.fit import fits
from extender.placement.victims import Harm

# kube-scheduler's whole queue waits meanwhile.
_SEARCH_SECONDS = 2
_POLL_SECONDS = 0.005
_MOST_PLANS = 10


@dataclass
class PreemptVerb(Part):
    _queue: Queue
    _means: Means
    _tools: Tools

    def answer(self, entry: PendingPod, proposed: VictimsByNode, now: float) -> Work[VictimsByNode]:
        if (job := self._queue.enter(entry, now)) is None or any(each.denial for each in job.members):
            return {}
        searches, proposals = self._means.searches, self._means.proposals
        evicts, give_up = self._settings.preemption == "evict", now + _SEARCH_SECONDS
        if searches.adopted_for_others(job, entry):
            searches.adopt(job, entry, proposed, now)
        rests = not job.searching.allows(now) and (evicts or job.group is not None)
        while evicts and not rests and searches.is_under_way(job) and now < give_up:
            now = yield _POLL_SECONDS
        while proposals.is_unsettled([entry], now) and now < give_up:
            now = yield _POLL_SECONDS
        if not job.pods:
            return {}
        # While our own search for the pod goes on or rests, it takes these nodes too.
        if rests or now >= give_up:
            searches.adopt(job, entry, proposed, now)
            return {}
        if any(proposals.is_served(each, now, by_scheduler=each is not entry) for each in job.members):
            return {}
        chosen = yield from self._choose(job, entry, proposed, now)
        ended = yield None
        job.searching.charge(ended - now, ended)
        return chosen

    def _choose(
        self, job: Job, entry: PendingPod, proposed: VictimsByNode, now: float
    ) -> Work[VictimsByNode]:
        entry.blockers, workable, plans, guarded = None, {}, {}, []
        own_group = {each.pod.uid for each in self._tools.units.placed_members(entry.uid)}
        policy = Preempt(self._cache, self._means, job, now)
        search = ByNode(self._cache, self._tools, policy, own_group, entry)
        for name, uids in proposed.items():
            self._means.proposals.expect(entry, now)
            theirs = self._allocations_on(name, uids)
            running = [each for each in theirs if not each.pod.terminating]
            if not policy.leaves_guarantees([running]):
                guarded.append(name)
            elif not any(each.pod.uid in own_group or self._cache.is_exempt(each.pod) for each in running):
                choice, now = yield from search.on_node(name, theirs, now)
                if choice is not None and (not choice.victims or self._settings.preemption == "evict"):
                    workable[name] = self._all_victims(entry, name, uids, choice.evicted)
            now = yield None
        chosen = self._sparing_groups({name: uids for name, uids in workable.items() if uids})
        if job.group is not None:
            for name in sorted(chosen, key=lambda name: len(workable[name]))[:_MOST_PLANS]:
                if plan := self._plan(job, entry, name, self._allocations_on(name, chosen[name]), now):
                    plans[name] = plan
                now = yield None
            chosen = {name: chosen[name] for name in plans}
        self._means.proposals.propose(entry, chosen, plans, now)
        if not chosen and job.pods and (any(workable.values()) or job.group):
            # Groups, as preemptors or victims, need evictions on several nodes at once.
            self._means.searches.adopt(job, entry, proposed, now)
        elif not chosen and job.pods:
            # kube-scheduler knows of no teams, so other victims than its own may yet do.
            names = proposed if policy.team.caps else guarded
            if short := [name for name in names if lacks_totals(self._ledger.node(name), entry.asked)]:
                self._means.searches.adopt(job, entry, {name: [] for name in short}, now)
        return chosen

    def _all_victims(
        self, entry: PendingPod, name: str, uids: list[str], added: list[Allocation]
    ) -> list[str]:
        """kube-scheduler's victims, and those that the cards need besides."""
        theirs = self._allocations_on(name, uids)
        reprieved = self._made_needless(entry, name, theirs, added) if added else set()
        known = sorted(theirs + added, key=lambda each: -each.pod.priority)
        # Victims that only kube-scheduler knows stay in the list: it may be ahead of our watch.
        named = dict.fromkeys((*(each.pod.uid for each in known), *uids))
        return [uid for uid in named if uid not in reprieved]

    def _made_needless(
        self, entry: PendingPod, name: str, theirs: list[Allocation], added: list[Allocation]
    ) -> set[str]:
        """The victims that kube-scheduler chose for what the `added` ones free as well."""
        node, request, doomed = self._ledger.node(name), entry.asked, theirs
        rules = self._tools.departures.rules_after(entry.facts, name)
        for victim in sorted(theirs, key=lambda each: -each.pod.priority):
            rest = [each for each in doomed if each is not victim]
            was_needed = lacks_totals(vacated(node, (each for each in theirs if each is not victim)), request)
            was_needed |= rules is not None and rules.rules.minds(victim.pod)
            if (
                was_needed
                and fits(vacated(node, rest + added), request)
                and (rules is None or rules.allow_without(rest + added))
            ):
                doomed = rest
        return {each.pod.uid for each in theirs if each not in doomed}

    def _allocations_on(self, name: str, uids: list[str]) -> list[Allocation]:
        """To kube-scheduler a pod is on its node from the moment that it asks for the bind."""
        there = self._ledger.node(name).allocations
        return [
            there[uid]
            for uid in dict.fromkeys(uids)
            if uid in there and there[uid].kind is not Kind.NOMINATED
        ]

    def _sparing_groups(self, workable: VictimsByNode) -> VictimsByNode:
        """A group goes whole, and it and a Job that would fail go last. So then we choose, and evict."""
        plain = {
            name: uids
            for name, uids in workable.items()
            if self._tools.protections.harm_of(self._allocations_on(name, uids)) is Harm.NONE
        }
        return plain if plain or self._settings.preemption == "evict" else workable

    def _plan(
        self, job: Job, entry: PendingPod, name: str, victims: list[Allocation], now: float
    ) -> list[Allocation] | None:
        """For the whole group, with the pod on that node, if these victims alone let it in."""
        here, jobs = Candidates([name], self._ledger).keep(), self._means.jobs
        gang = jobs.gang(job, now, lambda each: here if each is entry else each.candidates)
        if gang is None or all(member.pod.uid != entry.uid for member in gang.members):
            return None
        return jobs.place(gang, as_seen_by(self._ledger, gang.pods, victims, outrank=False))
