"""The preempt verb: kube-scheduler has found victims for what it counts, and asks about the cards."""

import time

import msgspec

from extender.ledger.claim import Claim, Kind
from extender.ledger.draft import Draft
from extender.model import kube
from extender.placement.groups.gang import Gang
from extender.placement.groups.planner import Planner
from extender.placement.offer import KeptOffer, Offer
from extender.placement.victims import claims_of
from extender.service.groups import Groups
from extender.service.pacing import paced
from extender.service.pending import Pending
from extender.service.pods import PodTracker
from extender.service.preemption import Preemption
from extender.service.protections import Protections
from extender.service.state import State

# kube-scheduler's whole queue waits meanwhile.
_SEARCH_SECONDS = 2
# Time for kube-scheduler's nomination and its victims' deletion to show on the watch.
_NOMINATION_SECONDS = 5
_MOST_PLANS = 10


class PreemptVerb:
    def __init__(
        self, state: State, pods: PodTracker, groups: Groups, preemption: Preemption, protections: Protections
    ) -> None:
        self._state = state
        self._pods = pods
        self._groups = groups
        self._preemption = preemption
        self._protections = protections

    async def answer(self, pod: kube.Pod, proposed: dict[str, list[str]]) -> dict[str, list[str]]:
        """The nodes that stay candidates, each with its victims' UIDs, highest priority first."""
        entry = self._pods.note_call(pod, time.time())
        decided = await self._preemption.has_decided(entry, _SEARCH_SECONDS)
        if not decided or isinstance(entry.request, str) or self._preemption.has_victims(entry, time.time()):
            return {}
        # Our own search must not choose victims too while this call yields.
        entry.preempting.left_to_scheduler = time.time() + _NOMINATION_SECONDS
        workable = {}
        async for name, uids in paced(proposed.items()):
            if (victims := self._victims_on(entry, name, uids)) is not None:
                workable[name] = victims
        chosen = self._narrow(entry, workable)
        reply = {name: self._uids(victims, proposed[name]) for name, victims in chosen.items()}
        reply = {name: uids for name, uids in reply.items() if uids}
        entry.preempting.proposed = reply
        if not reply:
            entry.preempting.left_to_scheduler = 0
            self._take_over(entry, proposed, workable)
        return reply

    def _victims_on(self, entry: Pending, name: str, uids: list[str]) -> list[Claim] | None:
        """kube-scheduler's victims, and those that the cards need besides. None if the node will not do."""
        state = self._state
        claims = state.ledger.node(name).claims
        theirs = [claims[uid] for uid in uids if uid in claims and claims[uid].kind is Kind.BOUND]
        if any(self._protections.is_exempt(claim.pod) and not claim.pod.terminating for claim in theirs):
            return None
        choice = self._preemption.search.on_node(entry, name, (), entry.facts.priority, theirs)
        if choice is None or (choice.victims and state.settings.preemption != "evict"):
            return None
        return theirs + claims_of(choice.victims)

    def _narrow(self, entry: Pending, workable: dict[str, list[Claim]]) -> dict[str, list[Claim]]:
        """A group goes last and whole, which kube-scheduler cannot do, so we then evict it ourselves."""
        plain = {
            name: victims
            for name, victims in workable.items()
            if not any(self._groups.running_mates(claim) for claim in victims)
        }
        if plain or self._state.settings.preemption == "evict":
            workable = plain
        if (group := self._groups.group_of(entry)) is None:
            return workable
        entry.preempting.reachable = Offer(list(workable), self._state.ledger).keep()
        gang = group.gang_for_eviction(time.time())
        cheapest = sorted(workable, key=lambda name: len(workable[name]))[:_MOST_PLANS]
        return {
            name: workable[name]
            for name in cheapest
            if gang and self._group_fits(entry, gang, name, workable[name])
        }

    def _group_fits(self, entry: Pending, gang: Gang, name: str, victims: list[Claim]) -> bool:
        """Whether these victims alone, with the pod on this node, let its whole group in."""
        state, plans = self._state, self._groups.group_plans
        members = []
        for member in gang.members:
            offer: KeptOffer | None = state.pending.by_uid[member.pod.uid].offer
            if member.pod.uid == entry.uid:
                offer = Offer([name], state.ledger).keep()
            if offer is None:
                return False
            members.append(msgspec.structs.replace(member, offer=offer))
        own = plans.own_holds(members)
        present = [claim for claim in victims if claim.pod.uid in state.ledger.node(name).claims]
        gang = msgspec.structs.replace(gang, members=tuple(members))
        view = Draft(state.ledger, own + present)
        return Planner(view, gang, state.placer.fit, plans.quota_without(own)).plan() is not None

    def _take_over(
        self, entry: Pending, proposed: dict[str, list[str]], workable: dict[str, list[Claim]]
    ) -> None:
        """Groups, as preemptors or victims, need evictions on several nodes at once."""
        if any(workable.values()) or self._groups.plans(entry):
            entry.preempting.reachable = Offer(list(proposed), self._state.ledger).keep()
            self._preemption.consider(entry, just_offered=True)

    def _uids(self, victims: list[Claim], proposed: list[str]) -> list[str]:
        """Victims that only kube-scheduler knows stay in the list: it may be ahead of our watch."""
        known = [claim.pod.uid for claim in sorted(victims, key=lambda claim: -claim.pod.priority)]
        return list(dict.fromkeys((*known, *proposed)))
