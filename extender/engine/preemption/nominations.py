"""kube-scheduler's own preemption: the victims that it was given, and the node that it then nominates."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from extender.engine.eligibility import can_make_room
from extender.engine.pending import PendingPod, PendingPods
from extender.engine.preemption.reservations import Reservations
from extender.engine.role import Role
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.ledger import Ledger
from extender.model.refusal import Refusal
from extender.placement.fit import allocation_refusal
from extender.placement.placer import Placer

# Time for kube-scheduler's nomination and its victims' deletion to show on the watch.
_NOMINATION_SECONDS = 5

# By node, the victims' UIDs.
VictimsByNode = dict[str, list[str]]


@dataclass(slots=True)
class _Proposal:
    victims: VictimsByNode = field(default_factory=dict)
    # By node, where the pod's whole group would go if kube-scheduler chose that one.
    plans: dict[str, list[Allocation]] = field(default_factory=dict)
    until: float = 0
    nominated: str = ""


@dataclass
class Nominations:
    _role: Role
    _ledger: Ledger
    _placer: Placer
    _pending: PendingPods
    _reservations: Reservations
    _proposals: WeakKeyDictionary[PendingPod, _Proposal] = field(default_factory=WeakKeyDictionary)

    def expect(self, entry: PendingPod, now: float) -> None:
        """Keeps our own search from choosing victims too."""
        self._proposals.setdefault(entry, _Proposal()).until = now + _NOMINATION_SECONDS

    def propose(
        self, entry: PendingPod, victims: VictimsByNode, plans: dict[str, list[Allocation]], now: float
    ) -> None:
        proposal = self._proposals.setdefault(entry, _Proposal())
        proposal.victims, proposal.plans = victims, plans
        proposal.until = now + _NOMINATION_SECONDS if victims else 0

    def awaited_until(self, entry: PendingPod) -> float:
        return self._proposals[entry].until if entry in self._proposals else 0

    def is_unsettled(self, entry: PendingPod, now: float) -> bool:
        """Whether a pod that this one's rules may be about is being given a node that we do not know yet."""
        return any(
            other is not entry
            and (entry.facts.rules or other.facts.rules)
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
        return (by_scheduler and left_to_scheduler) or self._reservations.has_victims(entry)

    def follow(self, entry: PendingPod, now: float) -> None:
        """kube-scheduler keeps a nominated pod's CPU for it, but knows nothing of the cards or the group."""
        name = entry.pod.status.nominated_node_name
        if not self._role.loaded or not (name or entry in self._proposals):
            return
        proposal = self._proposals.setdefault(entry, _Proposal())
        is_news, proposal.nominated = name != proposal.nominated, name
        if not (is_news and name) or entry.uid in self._ledger.holds or self._role.shadow:
            return
        allocations = self._ledger.node(name).allocations
        victims = [allocations[uid] for uid in proposal.victims.get(name, ()) if uid in allocations]
        self._reservations.note_victims(entry, victims)
        for allocation in proposal.plans.get(name) or self._own_allocation(entry, name, victims):
            self._reserve_if_free(allocation, victims, now)

    def _own_allocation(self, entry: PendingPod, name: str, victims: list[Allocation]) -> list[Allocation]:
        if isinstance(entry.request, Refusal) or not (entry.request.asks or entry.facts.rules):
            return []
        request = self._placer.under_quota(entry.facts, entry.request)
        grants = self._placer.fit(self._reservations.future_node(entry, name, victims), request)
        return (
            []
            if isinstance(grants, Refusal)
            else [granted_allocation(entry.facts, name, Kind.NOMINATED, request, grants)]
        )

    def _reserve_if_free(self, allocation: Allocation, victims: list[Allocation], now: float) -> None:
        entry, reservations = self._pending.get(allocation.pod.uid), self._reservations
        if entry is None or entry.uid in self._ledger.holds or isinstance(entry.request, Refusal):
            return
        request = self._placer.under_quota(entry.facts, entry.request)
        if (
            allocation_refusal(reservations.future_node(entry, allocation.node, victims), request, allocation)
            is None
        ):
            gone = (*victims, *reservations.leaving(allocation.node, entry.facts.priority))
            uids = sorted({each.pod.uid for each in gone if each.node == allocation.node})
            reservations.reserve(entry, allocation, uids, now, evicting=False)
