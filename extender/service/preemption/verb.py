"""The preempt verb: kube-scheduler has found victims for what it counts, and asks about the cards."""

import time

from extender.ledger.claim import Claim, Kind
from extender.ledger.draft import Draft, vacated
from extender.model import kube
from extender.model.refusal import Refusal
from extender.placement.candidates import Candidates
from extender.placement.fit import fits
from extender.placement.groups.planner import Planner
from extender.placement.victims import claims_of
from extender.service.eligibility import lacks_totals, minds_neighbours
from extender.service.groups.group import Group
from extender.service.groups.registry import Groups
from extender.service.pacing import paced
from extender.service.pending import Pending
from extender.service.pods import PodTracker
from extender.service.preemption.decider import Preemption
from extender.service.preemption.protections import Protections, Reach
from extender.service.state import State

# kube-scheduler's whole queue waits meanwhile.
_SEARCH_SECONDS = 2
# Time for kube-scheduler's nomination and its victims' deletion to show on the watch.
_NOMINATION_SECONDS = 5
_MOST_PLANS = 10

# By node, the victims' UIDs.
Proposals = dict[str, list[str]]


class PreemptVerb:
    def __init__(
        self, state: State, pods: PodTracker, groups: Groups, preemption: Preemption, protections: Protections
    ) -> None:
        self._state = state
        self._pods = pods
        self._groups = groups
        self._preemption = preemption
        self._protections = protections

    async def answer(self, pod: kube.Pod, proposed: Proposals) -> Proposals:
        """The nodes that stay candidates, each with its victims, highest priority first."""
        entry = self._pods.note_call(pod, time.time())
        if isinstance(entry.request, Refusal) or pod.spec.preemption_policy == "Never":
            return {}
        if self._preemption.took_over_mates(entry):
            self._preemption.take_over(entry, proposed)
        if not await self._is_our_turn(entry):
            self._preemption.take_over(entry, proposed)
            return {}
        with self._preemption.throttle_of(entry).working():
            if self._preemption.is_served(entry, time.time()):
                return {}
            return await self._choose(entry, proposed)

    async def _is_our_turn(self, entry: Pending) -> bool:
        """Not while our own search for the pod goes on or rests. It then takes these candidates too."""
        may_work = self._preemption.throttle_of(entry).allows(time.time())
        if self._state.settings.preemption != "evict":
            return may_work or not self._groups.plans(entry)
        return may_work and await self._preemption.has_decided(entry, _SEARCH_SECONDS)

    async def _choose(self, entry: Pending, proposed: Proposals) -> Proposals:
        dealings, priority = entry.preempting, entry.facts.priority
        dealings.blockers, dealings.group_seats = {}, {}
        own_group = {claim.pod.uid for claim in self._groups.placed_members(entry.uid)}
        workable = {}
        async for name, uids in paced(proposed.items()):
            # Our own search must not choose victims too while this call yields.
            dealings.left_to_scheduler = time.time() + _NOMINATION_SECONDS
            if victims := self._victims_on(entry, name, uids, Reach(priority, priority, own_group)):
                workable[name] = victims
        chosen = self._sparing_groups(workable)
        if (group := self._groups.group_of(entry)) is not None:
            dealings.group_seats = await self._seatings(entry, group, chosen)
            chosen = {name: chosen[name] for name in dealings.group_seats}
        dealings.proposed = chosen
        dealings.left_to_scheduler = time.time() + _NOMINATION_SECONDS if chosen else 0
        if not chosen and (workable or group):
            # Groups, as preemptors or victims, need evictions on several nodes at once.
            self._preemption.take_over(entry, proposed)
        return chosen

    def _victims_on(self, entry: Pending, name: str, uids: list[str], reach: Reach) -> list[str]:
        """kube-scheduler's victims, and those that the cards need besides. Empty if the node will not do."""
        state = self._state
        theirs = self._claims_on(name, uids)
        running = (claim.pod for claim in theirs if not claim.pod.terminating)
        if any(pod.uid in reach.spared or self._protections.is_exempt(pod) for pod in running):
            return []
        choice = self._preemption.search.on_node(entry, name, reach, theirs)
        if choice is None or (choice.victims and state.settings.preemption != "evict"):
            return []
        added = claims_of(choice.victims)
        reprieved = self._made_needless(entry, name, theirs, added) if added else set()
        known = sorted(theirs + added, key=lambda claim: -claim.pod.priority)
        # Victims that only kube-scheduler knows stay in the list: it may be ahead of our watch.
        named = dict.fromkeys((*(claim.pod.uid for claim in known), *uids))
        return [uid for uid in named if uid not in reprieved]

    def _made_needless(self, entry: Pending, name: str, theirs: list[Claim], added: list[Claim]) -> set[str]:
        """The victims that kube-scheduler chose for resources which the `added` ones free as well."""
        node, request = self._state.ledger.node(name), entry.request
        if isinstance(request, Refusal) or minds_neighbours(entry.pod):
            return set()
        doomed = theirs
        for claim in sorted(theirs, key=lambda claim: -claim.pod.priority):
            rest = [other for other in doomed if other is not claim]
            was_needed = lacks_totals(vacated(node, (each for each in theirs if each is not claim)), request)
            if was_needed and fits(vacated(node, rest + added), request):
                doomed = rest
        return {claim.pod.uid for claim in theirs if claim not in doomed}

    def _claims_on(self, name: str, uids: list[str]) -> list[Claim]:
        """To kube-scheduler a pod is on its node from the moment that it asks for the bind."""
        claims = self._state.ledger.node(name).claims
        named = (claims[uid] for uid in dict.fromkeys(uids) if uid in claims)
        return [claim for claim in named if claim.kind is not Kind.ROOM]

    def _sparing_groups(self, workable: Proposals) -> Proposals:
        """A group goes last and whole, which kube-scheduler cannot do, so we then evict it ourselves."""
        plain = {
            name: uids
            for name, uids in workable.items()
            if not any(map(self._groups.has_company, self._claims_on(name, uids)))
        }
        return plain if plain or self._state.settings.preemption == "evict" else workable

    async def _seatings(self, entry: Pending, group: Group, candidates: Proposals) -> dict[str, list[Claim]]:
        """The nodes whose victims alone, with the pod there, let its whole group in; each with the plan."""
        seatings = {}
        async for name in paced(sorted(candidates, key=lambda name: len(candidates[name]))[:_MOST_PLANS]):
            if seats := self._seats(entry, group, name, self._claims_on(name, candidates[name])):
                seatings[name] = seats
        return seatings

    def _seats(self, entry: Pending, group: Group, name: str, victims: list[Claim]) -> list[Claim] | None:
        state, plans = self._state, self._groups.group_plans
        here = Candidates([name], state.ledger).keep()
        gang = group.gang_for_eviction(time.time(), lambda each: here if each is entry else each.candidates)
        if gang is None or all(member.pod.uid != entry.uid for member in gang.members):
            return None
        own = plans.own_holds(gang.members)
        view = Draft(state.ledger, {claim.pod.uid: claim for claim in (*own, *victims)}.values())
        return Planner(view, gang, state.placer.fit, plans.quota_without(own)).plan()
