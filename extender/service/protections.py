"""Which pods may be victims: what priorities, exemptions, groups and disruption budgets allow."""

from collections.abc import Collection, Iterable

from extender.ledger.claim import Claim, Kind
from extender.ledger.node_state import NodeState
from extender.model import kube
from extender.model.pod import PodFacts
from extender.model.selectors import selects
from extender.placement.victims import Budgets, Victim
from extender.service.groups import Groups
from extender.service.state import State


class Protections:
    def __init__(self, state: State, groups: Groups) -> None:
        self._state = state
        self._groups = groups
        self.budgets: Budgets = {}
        self._selectors: dict[str, dict[str, kube.LabelSelector | None]] = {}
        # Rises whenever a budget changes.
        self.version = 0

    def see_budget(self, namespace: str, name: str, budget: kube.DisruptionBudget | None) -> None:
        key, selectors = f"{namespace}/{name}", self._selectors.setdefault(namespace, {})
        before = (self.budgets.pop(key, None), selectors.pop(key, None))
        if budget is not None:
            self.budgets[key], selectors[key] = budget.status.disruptions_allowed, budget.spec.selector
        if not selectors:
            del self._selectors[namespace]
        if before != (self.budgets.get(key), selectors.get(key)):
            self.version += 1
            self._state.ledger.openings += 1

    def is_exempt(self, pod: PodFacts) -> bool:
        exempt = self._state.settings.preemption_exempt
        return (
            (exempt.kueue and pod.kueue)
            or pod.namespace in exempt.namespaces
            or any(selects(selector, pod.labels) for selector in exempt.pod_selectors)
        )

    def victims_on(self, nodes: Iterable[NodeState], priority: int, spared: Collection[str]) -> list[Victim]:
        """A group is a victim only if all of its running members may be."""
        victims = []
        seen: set[str] = set()
        for claim in (claim for node in nodes for claim in node.claims.values()):
            if claim.pod.uid not in seen and self._may_go(claim, priority, spared):
                mates = self._groups.running_mates(claim)
                claims = tuple(mates or (claim,))
                seen.update(each.pod.uid for each in claims)
                if all(self._may_go(each, priority, spared) for each in mates or ()):
                    victims.append(Victim(claims, mates is not None, self.budgets_of(claims)))
        return victims

    def budgets_of(self, claims: Iterable[Claim]) -> tuple[str, ...]:
        return tuple(
            key
            for claim in claims
            for key, selector in self._selectors.get(claim.pod.namespace, {}).items()
            if selects(selector, claim.pod.labels)
        )

    def _may_go(self, claim: Claim, priority: int, spared: Collection[str]) -> bool:
        pod = claim.pod
        return (
            claim.kind is Kind.BOUND
            and pod.priority < priority
            and not (pod.terminating or pod.uid in spared or self.is_exempt(pod))
        )
