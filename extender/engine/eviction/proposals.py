"""kube-scheduler's own preemption: the victims that it was given, and the node that it then nominates."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import LET_EVICT, Decision
from extender.engine.eviction.departures import Departures, Outlook
from extender.engine.feasible import can_make_room
from extender.engine.reservations.nominations import Nominations
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.model.refusal import Refusal
from extender.placement.fit import allocation_refusal

# Time for kube-scheduler's nomination and its victims' deletion to show on the watch.
_NOMINATION_SECONDS = 5

# By node, the victims' UIDs.
VictimsByNode = dict[str, list[str]]


@dataclass(slots=True)
class _Proposal:
    victims: VictimsByNode = field(default_factory=dict)
    # By node, where the pod's whole group would go if kube-scheduler chose that one.
    plans: dict[str, list[Allocation]] = field(default_factory=dict)
    # By UID. Some may be gone by the time that the nomination shows.
    doomed: dict[str, Allocation] = field(default_factory=dict)
    until: float = 0
    nominated: str = ""


@dataclass
class Proposals(Part):
    _departures: Departures
    _nominations: Nominations
    _proposals: WeakKeyDictionary[PendingPod, _Proposal] = field(default_factory=WeakKeyDictionary)

    def expect(self, entry: PendingPod, now: float) -> None:
        """Keeps our own search from choosing victims too."""
        self._proposals.setdefault(entry, _Proposal()).until = now + _NOMINATION_SECONDS

    def propose(
        self, entry: PendingPod, victims: VictimsByNode, plans: dict[str, list[Allocation]], now: float
    ) -> None:
        proposal = self._proposals.setdefault(entry, _Proposal())
        proposal.victims, proposal.plans = victims, plans
        known = (self._ledger.allocations.get(uid) for uids in victims.values() for uid in uids)
        proposal.doomed = {each.pod.uid: each for each in known if each and not each.pod.terminating}
        proposal.until = now + _NOMINATION_SECONDS if victims else 0

    def awaited_until(self, entry: PendingPod) -> float:
        return self._proposals[entry].until if entry in self._proposals else 0

    def is_unsettled(self, members: list[PendingPod], now: float) -> bool:
        """Whether a pod that their rules may be about is being given a node that we do not know yet."""
        own, have_rules = set(members), any(each.facts.rules for each in members)
        return any(
            other not in own
            and (have_rules or other.facts.rules)
            and now < proposal.until
            and proposal.victims
            and proposal.nominated not in proposal.victims
            and self._pending.get(other.uid) is other
            for other, proposal in self._proposals.items()
        )

    def is_served(self, entry: PendingPod, now: float, *, by_scheduler: bool = True) -> bool:
        """Whether the pod has its victims: ours, or those that kube-scheduler evicts or is about to."""
        name = entry.pod.status.nominated_node_name
        node = self._ledger.node(name)
        allocations = node.allocations.values() if name and can_make_room(node, entry.pod) else ()
        vacating = any(
            each.pod.terminating and each.pod.priority < entry.facts.priority for each in allocations
        )
        left_to_scheduler = vacating or now < self.awaited_until(entry)
        return (by_scheduler and left_to_scheduler) or self._nominations.has_victims(entry)

    def follow(self, entry: PendingPod, now: float) -> None:
        """kube-scheduler keeps a nominated pod's CPU for it, but knows nothing of the cards or the group."""
        name = entry.pod.status.nominated_node_name
        if not self._role.loaded or not (name or entry in self._proposals):
            return
        proposal = self._proposals.setdefault(entry, _Proposal())
        is_news, proposal.nominated = name != proposal.nominated, name
        for uid in proposal.victims.get(name, ()):
            if (victim := proposal.doomed.pop(uid, None)) is not None:
                message = f"evicted to make room for pod {entry.facts}"
                self._emit(Decision(LET_EVICT, [victim.pod], message, name, entry.facts))
        if not (is_news and name) or entry.uid in self._ledger.holds or self._role.shadow:
            return
        there = self._ledger.node(name).allocations
        victims = [there[uid] for uid in proposal.victims.get(name, ()) if uid in there]
        entry.victims = tuple(each.pod.uid for each in victims)
        for place in proposal.plans.get(name) or self._own_place(entry, name, victims):
            self._nominate_if_free(place, victims, now)

    def _own_place(self, entry: PendingPod, name: str, victims: list[Allocation]) -> list[Allocation]:
        if isinstance(entry.request, Refusal) or not (entry.request.asks or entry.facts.rules):
            return []
        request = self._placer.under_quota(entry.facts, entry.request)
        grants = self._placer.fit(self._departures.node_after(entry.facts, name, victims), request)
        if isinstance(grants, Refusal):
            return []
        return [granted_allocation(entry.facts, name, Kind.NOMINATED, request, grants)]

    def _nominate_if_free(self, place: Allocation, victims: list[Allocation], now: float) -> None:
        entry, name = self._pending.get(place.pod.uid), place.node
        if entry is None or entry.uid in self._ledger.holds or isinstance(entry.request, Refusal):
            return
        request = self._placer.under_quota(entry.facts, entry.request)
        if (
            allocation_refusal(self._departures.node_after(entry.facts, name, victims), request, place)
            is None
        ):
            gone = (*victims, *self._departures.on(name, Outlook(entry.facts.priority)))
            uids = sorted({each.pod.uid for each in gone if each.node == name})
            self._nominations.nominate(place, uids, now, evicting=False)
