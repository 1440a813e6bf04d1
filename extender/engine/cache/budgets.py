"""The cluster's disruption budgets, and the pods that each covers."""

from collections import Counter
from collections.abc import Iterable

from extender.ledger.allocation import Allocation
from extender.model import kube
from extender.model.errors import InputError
from extender.model.selectors import selects
from extender.placement.victims import Budgets


class DisruptionBudgets:
    def __init__(self) -> None:
        # By NAMESPACE/NAME, how many more pods each lets go.
        self.allowed: Budgets = {}
        self.changes = 0
        self._selectors: dict[str, dict[str, kube.LabelSelector | None]] = {}

    def see(self, namespace: str, name: str, budget: kube.DisruptionBudget | InputError | None) -> bool:
        """Returns whether anything changed. One that cannot be read is left to the Eviction API."""
        key, selectors = f"{namespace}/{name}", self._selectors.setdefault(namespace, {})
        before = (self.allowed.pop(key, None), selectors.pop(key, None))
        if isinstance(budget, kube.DisruptionBudget):
            self.allowed[key], selectors[key] = budget.status.disruptions_allowed, budget.spec.selector
        if not selectors:
            del self._selectors[namespace]
        self.changes += (is_new := before != (self.allowed.get(key), selectors.get(key)))
        return is_new

    def spent_by(self, evicted: Iterable[Allocation]) -> Budgets:
        if not self._selectors:
            return {}
        return Counter(
            key
            for each in evicted
            for key, selector in self._selectors.get(each.pod.namespace, {}).items()
            if selects(selector, each.pod.labels)
        )
