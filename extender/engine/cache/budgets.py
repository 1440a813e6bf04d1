"""The cluster's disruption budgets, and what an eviction takes of them, as the Eviction API has it."""

import copy
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from extender.ledger.allocation import Allocation
from extender.model import kube
from extender.model.errors import InputError
from extender.model.pod import Health, PodFacts, health_of
from extender.model.selectors import selects
from extender.placement.victims import Budgets

# The API evicts no running pod that two budgets cover.
_MORE_THAN_ANY = 2**31


class _Terms(NamedTuple):
    selector: kube.LabelSelector | None
    lets_unready_go: bool


class DisruptionBudgets:
    def __init__(self) -> None:
        # By NAMESPACE/NAME, how many more pods each lets go.
        self.allowed: Budgets = {}
        self.changes = 0
        self._terms: dict[str, dict[str, _Terms]] = {}
        # By UID, of the bound pods that are not ready.
        self._health: dict[str, Health] = {}

    def see(self, namespace: str, name: str, budget: kube.DisruptionBudget | InputError | None) -> bool:
        """Returns whether anything changed. One that cannot be read is left to the Eviction API."""
        key, terms = f"{namespace}/{name}", self._terms.setdefault(namespace, {})
        before = (self.allowed.pop(key, None), terms.pop(key, None))
        if isinstance(budget, kube.DisruptionBudget):
            self.allowed[key] = budget.status.disruptions_allowed
            terms[key] = _Terms(budget.spec.selector, _lets_unready_go(budget))
        if not terms:
            del self._terms[namespace]
        self.changes += (is_new := before != (self.allowed.get(key), terms.get(key)))
        return is_new

    def see_bound(self, pod: kube.Pod, facts: PodFacts) -> bool:
        """Returns whether a budget has stopped protecting it."""
        before, health = self._health.pop(pod.uid, Health.READY), health_of(pod)
        if health is not Health.READY:
            self._health[pod.uid] = health
        is_new = health is not before and bool(self._covering(facts))
        self.changes += is_new
        return is_new and health is Health.UNREADY

    def fork(self) -> "DisruptionBudgets":
        """It only reads the budgets, and has pods of its own."""
        made = copy.copy(self)
        made._health = self._health.copy()
        return made

    def forget(self, uid: str) -> None:
        self._health.pop(uid, None)

    def spent_by(self, evicted: Iterable[Allocation]) -> Budgets:
        spent = Counter[str]()
        for pod in (each.pod for each in evicted) if self._terms else ():
            health = self._health.get(pod.uid)
            covering = {} if health is Health.PENDING else self._covering(pod)
            for key, terms in covering.items():
                if len(covering) > 1:
                    spent[key] += _MORE_THAN_ANY
                elif not (health is Health.UNREADY and terms.lets_unready_go):
                    spent[key] += 1
        return spent

    def _covering(self, pod: PodFacts) -> dict[str, _Terms]:
        every = self._terms.get(pod.namespace, {}).items()
        return {key: terms for key, terms in every if selects(terms.selector, pod.labels)}


def _lets_unready_go(budget: kube.DisruptionBudget) -> bool:
    is_met = budget.status.current_healthy >= budget.status.desired_healthy > 0
    return is_met or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
