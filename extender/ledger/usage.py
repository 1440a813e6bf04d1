"""What each namespace has booked, and the quotas that cap it."""

from collections.abc import Iterable

from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.model.pod import PodFacts
from extender.model.quota import Allowance, Cap, Quota, QuotaScope

# A pod, and the MiB and cores by which to correct what is booked for it.
Correction = tuple[PodFacts, int, int]


def totals(allocation: Allocation, node: NodeState) -> tuple[int, int]:
    """The allocation's MiB and cores over all of its cards."""
    memory = cores = 0
    for use in allocation.uses:
        memory, cores = memory + node.memory_of(use), cores + use.cores
    return memory, cores


class NamespaceUsage:
    def __init__(self) -> None:
        self.quotas: dict[str, dict[str, Quota]] = {}
        self._booked: dict[str, dict[QuotaScope, tuple[int, int]]] = {}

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
        memory, cores = by_scope.pop(allocation.pod.scope, (0, 0))
        more_memory, more_cores = totals(allocation, node)
        booked = (memory + sign * more_memory, cores + sign * more_cores)
        if any(booked):
            by_scope[allocation.pod.scope] = booked
        if not by_scope:
            del self._booked[allocation.pod.namespace]

    def memory(self, namespace: str) -> int:
        return sum(memory for memory, _ in self._booked.get(namespace, {}).values())

    def used(self, quota: Quota, corrections: Iterable[Correction] = ()) -> tuple[int, int]:
        """The MiB and cores that count against the quota, holds included."""
        parts = [each for scope, each in self._booked.get(quota.namespace, {}).items() if quota.covers(scope)]
        parts += [
            (memory, cores)
            for pod, memory, cores in corrections
            if pod.namespace == quota.namespace and quota.covers(pod.scope)
        ]
        return sum(memory for memory, _ in parts), sum(cores for _, cores in parts)

    def allowance(self, pod: PodFacts, corrections: Iterable[Correction] = ()) -> Allowance | None:
        """None where no quota covers the pod."""
        if pod.namespace not in self.quotas:
            return None
        corrections = list(corrections)
        caps: tuple[list[Cap], list[Cap]] = ([], [])
        for quota in self.quotas[pod.namespace].values():
            if quota.covers(pod.scope):
                used = self.used(quota, corrections)
                for at, limit in enumerate((quota.memory, quota.cores)):
                    if limit is not None:
                        caps[at].append(Cap(quota.name, quota.keys[at], used[at], limit, quota.problem))
        memory, cores = (min(each, key=lambda cap: (cap.left, cap.quota), default=None) for each in caps)
        return None if memory is None and cores is None else Allowance(memory, cores)
