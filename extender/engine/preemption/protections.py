"""Which pods may be victims: what priorities, exemptions, groups and disruption budgets allow."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from extender.engine.groups.registry import Groups
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.errors import InputError
from extender.model.pod import PodFacts
from extender.model.selectors import selects
from extender.model.settings import Settings
from extender.placement.victims import Budgets, Harm, Victim


@dataclass(frozen=True)
class Reach:
    """Whom one search may evict: pods and groups below these priorities, except the `spared` UIDs."""

    pods_below: int
    # No higher than `pods_below`.
    groups_below: int
    spared: Collection[str]


@dataclass
class Protections:
    _settings: Settings
    _ledger: Ledger
    _groups: Groups
    budgets: Budgets = field(default_factory=dict)
    _selectors: dict[str, dict[str, kube.LabelSelector | None]] = field(default_factory=dict)
    _budget_changes: int = 0

    @property
    def version(self) -> int:
        """Rises whenever a pod may have become a possible victim with no change to its node."""
        return self._budget_changes + self._groups.version

    def see_budget(
        self, namespace: str, name: str, budget: kube.DisruptionBudget | InputError | None
    ) -> None:
        """One that cannot be read is left to the Eviction API, which enforces it."""
        key, selectors = f"{namespace}/{name}", self._selectors.setdefault(namespace, {})
        before = (self.budgets.pop(key, None), selectors.pop(key, None))
        if isinstance(budget, kube.DisruptionBudget):
            self.budgets[key], selectors[key] = budget.status.disruptions_allowed, budget.spec.selector
        if not selectors:
            del self._selectors[namespace]
        if before != (self.budgets.get(key), selectors.get(key)):
            self._budget_changes += 1
            self._ledger.openings += 1

    def is_exempt(self, pod: PodFacts) -> bool:
        exempt = self._settings.preemption_exempt
        return (
            (exempt.kueue and pod.kueue)
            or pod.namespace in exempt.namespaces
            or any(selects(selector, pod.labels) for selector in exempt.pod_selectors)
        )

    def victims_on(self, nodes: Iterable[NodeState], reach: Reach) -> list[Victim]:
        return self.victims_among(
            (allocation for node in nodes for allocation in node.allocations.values()), reach
        )

    def victims_among(self, allocations: Iterable[Allocation], reach: Reach) -> list[Victim]:
        """A group is a victim only if all of its members may be, so not while some are still being bound."""
        victims, company = [], self._groups.company
        seen: set[object] = set()
        for allocation in allocations:
            uid = allocation.pod.uid
            if uid in seen or not self._may_go(allocation, reach.pods_below, reach.spared):
                continue
            is_optional, members = company.is_optional(uid), [allocation]
            if company.has_company(allocation):
                below = reach.pods_below if is_optional else reach.groups_below
                if allocation.pod.priority >= below:
                    continue
                members = company.placed_members(uid)
                seen.update(company.same_victim(uid))
                if not all(self._may_go(each, below, reach.spared) for each in members):
                    continue
            harm = self.harm_of(members)
            # An optional replica goes whole, and its group runs on.
            harm = Harm.NONE if is_optional and harm is Harm.ENDS_GROUP else harm
            victims.append(Victim(tuple(members), harm, self.budgets_of(members), is_optional))
        return victims

    def nodes_with_optional_pods(self) -> set[str]:
        return self._groups.company.nodes_with_optional_pods()

    def harm_of(self, allocations: Collection[Allocation]) -> Harm:
        if self._groups.retries.run_out(allocations):
            return Harm.FAILS_JOB
        return Harm.ENDS_GROUP if any(map(self._groups.company.has_company, allocations)) else Harm.NONE

    def budgets_of(self, allocations: Iterable[Allocation]) -> tuple[str, ...]:
        return tuple(
            key
            for allocation in allocations
            for key, selector in self._selectors.get(allocation.pod.namespace, {}).items()
            if selects(selector, allocation.pod.labels)
        )

    def budgets_after(self, allocations: Iterable[Allocation]) -> Budgets:
        """What the budgets would still allow once these pods are evicted."""
        spent = Counter(
            self.budgets_of(allocation for allocation in allocations if not allocation.pod.terminating)
        )
        if not spent:
            return self.budgets
        return self.budgets | {key: self.budgets[key] - count for key, count in spent.items()}

    def _may_go(self, allocation: Allocation, priority: int, spared: Collection[str]) -> bool:
        pod = allocation.pod
        return (
            allocation.kind is Kind.BOUND
            and pod.priority < priority
            and not (pod.terminating or pod.uid in spared or self.is_exempt(pod))
        )
