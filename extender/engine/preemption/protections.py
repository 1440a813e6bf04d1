"""Which pods may be victims: what priorities, exemptions, groups and disruption budgets allow."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from extender.engine.groups.registry import Groups
from extender.ledger.claim import Claim, Kind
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
        """A group is a victim only if all of its members may be, so not while some are still being bound."""
        victims = []
        seen: set[object] = set()
        for claim in (claim for node in nodes for claim in node.claims.values()):
            if not self._groups.has_company(claim):
                if self._may_go(claim, reach.pods_below, reach.spared):
                    victims.append(Victim((claim,), self.harm_of([claim]), self.budgets_of([claim])))
            elif claim.pod.uid not in seen and self._may_go(claim, reach.groups_below, reach.spared):
                members = self._groups.placed_members(claim.pod.uid)
                seen.update(self._groups.same_victim(claim.pod.uid))
                if all(self._may_go(each, reach.groups_below, reach.spared) for each in members):
                    victims.append(Victim(tuple(members), self.harm_of(members), self.budgets_of(members)))
        return victims

    def harm_of(self, claims: Collection[Claim]) -> Harm:
        if self._groups.retries.run_out(claims):
            return Harm.FAILS_JOB
        return Harm.ENDS_GROUP if any(map(self._groups.has_company, claims)) else Harm.NONE

    def budgets_of(self, claims: Iterable[Claim]) -> tuple[str, ...]:
        return tuple(
            key
            for claim in claims
            for key, selector in self._selectors.get(claim.pod.namespace, {}).items()
            if selects(selector, claim.pod.labels)
        )

    def budgets_after(self, claims: Iterable[Claim]) -> Budgets:
        """What the budgets would still allow once these pods are evicted."""
        spent = Counter(self.budgets_of(claim for claim in claims if not claim.pod.terminating))
        if not spent:
            return self.budgets
        return self.budgets | {key: self.budgets[key] - count for key, count in spent.items()}

    def _may_go(self, claim: Claim, priority: int, spared: Collection[str]) -> bool:
        pod = claim.pod
        return (
            claim.kind is Kind.BOUND
            and pod.priority < priority
            and not (pod.terminating or pod.uid in spared or self.is_exempt(pod))
        )
