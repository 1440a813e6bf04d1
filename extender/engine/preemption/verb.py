"""The preempt verb: kube-scheduler has found victims for what it counts, and asks about the cards."""

from dataclasses import dataclass

from extender.engine.eligibility import lacks_totals
from extender.engine.groups.group import Group
from extender.engine.groups.plans import GroupPlans
from extender.engine.groups.registry import Groups
from extender.engine.pending import PendingPod
from extender.engine.preemption.nominations import Nominations, VictimsByNode
from extender.engine.preemption.protections import Protections, Reach
from extender.engine.preemption.searches import Searches
from extender.engine.preemption.victim_search import VictimSearch
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.ledger import Ledger
from extender.ledger.views import vacated
from extender.model.refusal import Refusal
from extender.model.settings import Settings
from extender.placement.candidates import Candidates
from extender.placement.fit import fits
from extender.placement.node_eviction import Trials
from extender.placement.victims import Harm, allocations_of

# kube-scheduler's whole queue waits meanwhile.
_SEARCH_SECONDS = 2
_POLL_SECONDS = 0.005
_MOST_PLANS = 10


@dataclass
class PreemptVerb:
    _settings: Settings
    _ledger: Ledger
    _plans: GroupPlans
    _groups: Groups
    _protections: Protections
    _searches: Searches
    _nominations: Nominations
    _victims: VictimSearch

    def answer(self, entry: PendingPod, proposed: VictimsByNode, now: float) -> Work[VictimsByNode]:
        if isinstance(entry.request, Refusal) or any(
            each.denial for each in self._groups.placed_with(entry, now)
        ):
            return {}
        searches, evicts, give_up = (
            self._searches,
            self._settings.preemption == "evict",
            now + _SEARCH_SECONDS,
        )
        if searches.adopted_for_others(entry, now):
            searches.adopt(entry, proposed, now)
        throttle = searches.throttle_of(entry, now)
        rests = not throttle.allows(now) and (evicts or self._groups.group_of(entry, now) is not None)
        while evicts and not rests and searches.is_under_way(entry, now) and now < give_up:
            now = yield _POLL_SECONDS
        while self._nominations.is_unsettled(entry, now) and now < give_up:
            now = yield _POLL_SECONDS
        # While our own search for the pod goes on or rests, it takes these nodes too.
        if rests or now >= give_up:
            searches.adopt(entry, proposed, now)
            return {}
        members = self._groups.placed_with(entry, now)
        if any(self._nominations.is_served(each, now, by_scheduler=each is not entry) for each in members):
            return {}
        chosen = yield from self._choose(entry, proposed, now)
        ended = yield None
        throttle.charge(ended - now, ended)
        return chosen

    def _choose(self, entry: PendingPod, proposed: VictimsByNode, now: float) -> Work[VictimsByNode]:
        self._searches.forget_blockers(entry)
        own_group = {allocation.pod.uid for allocation in self._groups.company.placed_members(entry.uid)}
        reach, workable, plans = Reach(entry.facts.priority, entry.facts.priority, own_group), {}, {}
        for name, uids in proposed.items():
            self._nominations.expect(entry, now)
            if victims := (yield from self._victims_on(entry, name, uids, reach, now)):
                workable[name] = victims
            now = yield None
        chosen = self._sparing_groups(workable)
        if (group := self._groups.group_of(entry, now)) is not None:
            for name in sorted(chosen, key=lambda name: len(workable[name]))[:_MOST_PLANS]:
                if plan := self._plan(entry, group, name, self._allocations_on(name, chosen[name]), now):
                    plans[name] = plan
                now = yield None
            chosen = {name: chosen[name] for name in plans}
        self._nominations.propose(entry, chosen, plans, now)
        if not chosen and (workable or group):
            # Groups, as preemptors or victims, need evictions on several nodes at once.
            self._searches.adopt(entry, proposed, now)
        return chosen

    def _victims_on(
        self, entry: PendingPod, name: str, uids: list[str], reach: Reach, now: float
    ) -> Work[list[str]]:
        """kube-scheduler's victims, and those that the cards need besides. Empty if the node will not do."""
        theirs = self._allocations_on(name, uids)
        running = (allocation.pod for allocation in theirs if not allocation.pod.terminating)
        if any(pod.uid in reach.spared or self._protections.is_exempt(pod) for pod in running):
            return []
        choice, _ = yield from self._victims.on_node(entry, name, reach, Trials(), now, theirs)
        if choice is None or (choice.victims and self._settings.preemption != "evict"):
            return []
        added = allocations_of(choice.victims)
        reprieved = self._made_needless(entry, name, theirs, added) if added else set()
        known = sorted(theirs + added, key=lambda allocation: -allocation.pod.priority)
        # Victims that only kube-scheduler knows stay in the list: it may be ahead of our watch.
        named = dict.fromkeys((*(allocation.pod.uid for allocation in known), *uids))
        return [uid for uid in named if uid not in reprieved]

    def _made_needless(
        self, entry: PendingPod, name: str, theirs: list[Allocation], added: list[Allocation]
    ) -> set[str]:
        """The victims that kube-scheduler chose for what the `added` ones free as well."""
        node, request = self._ledger.node(name), entry.request
        if isinstance(request, Refusal):
            return set()
        rules = self._victims.rules_at(entry, name)
        doomed = theirs
        for allocation in sorted(theirs, key=lambda allocation: -allocation.pod.priority):
            rest = [other for other in doomed if other is not allocation]
            was_needed = lacks_totals(
                vacated(node, (each for each in theirs if each is not allocation)), request
            )
            was_needed |= rules is not None and rules.rules.minds(allocation.pod)
            if (
                was_needed
                and fits(vacated(node, rest + added), request)
                and (rules is None or rules.allow_without(rest + added))
            ):
                doomed = rest
        return {allocation.pod.uid for allocation in theirs if allocation not in doomed}

    def _allocations_on(self, name: str, uids: list[str]) -> list[Allocation]:
        """To kube-scheduler a pod is on its node from the moment that it asks for the bind."""
        allocations = self._ledger.node(name).allocations
        named = (allocations[uid] for uid in dict.fromkeys(uids) if uid in allocations)
        return [allocation for allocation in named if allocation.kind is not Kind.NOMINATED]

    def _sparing_groups(self, workable: VictimsByNode) -> VictimsByNode:
        """A group goes whole, and it and a Job that would fail go last. So then we choose, and evict."""
        plain = {
            name: uids
            for name, uids in workable.items()
            if self._protections.harm_of(self._allocations_on(name, uids)) is Harm.NONE
        }
        return plain if plain or self._settings.preemption == "evict" else workable

    def _plan(
        self, entry: PendingPod, group: Group, name: str, victims: list[Allocation], now: float
    ) -> list[Allocation] | None:
        """For the whole group, with the pod on that node, if these victims alone let it in."""
        here = Candidates([name], self._ledger).keep()
        gang = group.gang_for_eviction(now, lambda each: here if each is entry else each.candidates)
        if gang is None or all(member.pod.uid != entry.uid for member in gang.members):
            return None
        return self._plans.planner(gang, self._plans.view_for(gang.members, victims, outrank=False)).plan()
