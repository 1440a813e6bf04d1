"""The pods that are on their way out, and the cluster as it will be without them."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from extender.engine.cache.cache import Part
from extender.engine.effects import Evict
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.node_state import NodeState
from extender.ledger.views import as_seen_by
from extender.model.pod import PodFacts
from extender.placement.node_eviction import RulesAt
from extender.placement.rules import Rules, is_concerned
from extender.placement.victims import Victim, allocations_of


class Outlook(NamedTuple):
    """Whose end a job counts on: that of leaving pods below a priority, unless they are `spared`."""

    below: float
    spared: Collection[str] = ()


class _Awaiting(Protocol):
    victims: tuple[str, ...]
    trusted: bool


@dataclass
class Departures(Part):
    # By the UID of the pod that each is for.
    nominations: Mapping[Hashable, _Awaiting] = field(default_factory=dict)
    under_way: set[Evict] = field(default_factory=set)
    # Pods whose eviction the API server has accepted. The watch may not show it yet.
    evicted: set[str] = field(default_factory=set)

    def is_going(self, allocation: Allocation) -> bool:
        return allocation.pod.terminating or allocation.pod.uid in self.evicted

    def tidy(self) -> None:
        self.evicted = {uid for uid in self.evicted if uid in self._ledger.allocations}

    def overlap(self, victims: list[Victim], leaving: list[Allocation]) -> bool:
        """Whether a choice rests on a pod or a disruption budget of an eviction that is under way."""
        relied_on = self._stakes(victims) | {each.pod.uid for each in leaving}
        return any(relied_on & self._stakes(plan.victims) for plan in self.under_way)

    def all(self) -> list[Allocation]:
        ledger = self._ledger
        doomed = (each.pod.uid for plan in self.under_way for each in allocations_of(plan.victims))
        uids = sorted({*ledger.terminating, *self.evicted, *doomed})
        return [ledger.allocations[uid] for uid in uids if uid in ledger.allocations]

    def on(self, name: str, outlook: Outlook) -> list[Allocation]:
        """Another job's victims count whatever their priority, as its nomination stands in their place."""
        there = self._ledger.node(name).allocations
        uids = {
            uid for uid, each in there.items() if each.pod.priority < outlook.below and self.is_going(each)
        }
        for nomination in filter(None, map(self.nominations.get, there)):
            victims = (there[uid] for uid in nomination.victims if uid in there)
            uids.update(each.pod.uid for each in victims if nomination.trusted or self.is_going(each))
        return [
            there[uid] for uid in sorted(uids) if uid not in outlook.spared and there[uid].kind is Kind.BOUND
        ]

    def nodes(self) -> set[str]:
        """Every node for which `on` may name a pod."""
        ledger = self._ledger
        evicted = (ledger.allocations[uid] for uid in self.evicted if uid in ledger.allocations)
        return {each.node for each in (*ledger.terminating.values(), *ledger.nominations.values(), *evicted)}

    def node_after(
        self, pod: PodFacts, name: str, gone: Iterable[Allocation] = (), outlook: Outlook | None = None
    ) -> NodeState:
        """The node as it will be for this pod, once the `gone` and those that are leaving have left."""
        gone = [*gone, *self.on(name, outlook or Outlook(pod.priority))]
        return as_seen_by(self._ledger, [pod], gone, node=name).node(name)

    def rules_after(
        self, pod: PodFacts, name: str, gone: Iterable[Allocation] = (), outlook: Outlook | None = None
    ) -> RulesAt | None:
        """The pod's rules at that same time. None if no rule concerns it."""
        if not is_concerned(self._ledger, pod):
            return None
        leaving = (each for node in self.nodes() for each in self.on(node, outlook or Outlook(pod.priority)))
        uids = {each.pod.uid for each in (*gone, *leaving)}
        view = as_seen_by(self._ledger, [pod])
        return RulesAt(Rules(view, pod, lambda each: each.pod.uid not in uids, lasting=True), view.rows[name])

    def _stakes(self, victims: list[Victim]) -> set[str]:
        evicted = allocations_of(victims)
        return {*self._cache.budgets.spent_by(evicted), *(each.pod.uid for each in evicted)}
