"""What each namespace has booked, and the quotas that cap it."""

from collections.abc import Iterable

from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.model.grants import CardUse
from extender.model.pod import PodFacts
from extender.model.quota import Allowance, Cap, Charge, Quota, QuotaScope, sum_of
from extender.model.request import WHOLE_CARD_CORES

# A pod, and by how much to correct what is booked for it.
Correction = tuple[PodFacts, Charge]


def totals(allocation: Allocation, node: NodeState) -> Charge:
    return charge_of(allocation.uses, node)


def charge_of(uses: Iterable[CardUse], node: NodeState) -> Charge:
    """A pod with all of a card's memory and no limit on its cores has all of those too."""
    memory = cores = cards = 0
    for use in uses:
        booked, at = node.memory_of(use), None if use.cores else node.positions.get(use.uuid)
        is_whole = at is not None and booked >= node.cards[at].memory
        memory, cards = memory + booked, cards + use.slots
        cores += WHOLE_CARD_CORES if is_whole else use.cores
    return Charge(memory, cores, cards)


class NamespaceUsage:
    def __init__(self) -> None:
        self.quotas: dict[str, dict[str, Quota]] = {}
        self._booked: dict[str, dict[QuotaScope, Charge]] = {}

    def set_quota(self, namespace: str, name: str, quota: Quota | None) -> bool:
        """None removes the quota. Returns whether anything changed."""
        quotas = self.quotas.setdefault(namespace, {})
        old = quotas.pop(name, None)
        if quota is not None:
            quotas[name] = quota
        if not quotas:
            del self.quotas[namespace]
        return old != quota

    def count(self, allocation: Allocation, node: NodeState, sign: int) -> None:
        if not allocation.uses or allocation.kind.is_stand_in:
            return
        by_scope = self._booked.setdefault(allocation.pod.namespace, {})
        memory, cores, cards = by_scope.pop(allocation.pod.scope, (0, 0, 0))
        more = totals(allocation, node)
        booked = Charge(memory + sign * more.memory, cores + sign * more.cores, cards + sign * more.cards)
        if any(booked):
            by_scope[allocation.pod.scope] = booked
        if not by_scope:
            del self._booked[allocation.pod.namespace]

    def memory(self, namespace: str) -> int:
        return sum(each.memory for each in self._booked.get(namespace, {}).values())

    def used(self, quota: Quota, corrections: Iterable[Correction] = ()) -> Charge:
        """What counts against the quota, holds included."""
        parts = [each for scope, each in self._booked.get(quota.namespace, {}).items() if quota.covers(scope)]
        parts += [
            each for pod, each in corrections if pod.namespace == quota.namespace and quota.covers(pod.scope)
        ]
        return sum_of(parts)

    def allowance(self, pod: PodFacts, corrections: Iterable[Correction] = ()) -> Allowance | None:
        """None where no quota covers the pod."""
        if pod.namespace not in self.quotas:
            return None
        corrections = list(corrections)
        by_figure: list[list[Cap]] = [[] for _ in Charge._fields]
        for quota in self.quotas[pod.namespace].values():
            if quota.covers(pod.scope):
                for caps, limit, used in zip(
                    by_figure, quota.limits, self.used(quota, corrections), strict=True
                ):
                    if limit is not None:
                        caps.append(Cap(quota.name, limit.key, used, limit.amount, quota.problem))
        tightest = tuple(min(each, key=lambda cap: (cap.left, cap.quota), default=None) for each in by_figure)
        return Allowance(tightest) if any(by_figure) else None
