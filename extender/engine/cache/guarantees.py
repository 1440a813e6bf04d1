"""Each namespace's guaranteed card memory, and what it may take back or must give up."""

import logging
from collections import Counter
from collections.abc import Iterable

from extender.ledger.allocation import Allocation
from extender.ledger.ledger import Ledger
from extender.ledger.usage import totals
from extender.model import kube, names
from extender.model.errors import InputError
from extender.model.quantity import mebibytes

log = logging.getLogger(__name__)


class Guarantees:
    def __init__(self, ledger: Ledger, origin: "Guarantees | None" = None) -> None:
        self._ledger = ledger
        # MiB by namespace. Of several quotas, the largest counts.
        self.memory: dict[str, int] = origin.memory if origin else {}
        # By namespace and quota: MiB, or why the annotation cannot be read.
        self._stated: dict[str, dict[str, int | InputError]] = {}

    def see_quota(self, namespace: str, name: str, quota: kube.ResourceQuota | InputError | None) -> None:
        """A guarantee that cannot be read is none, so that a slip of the pen evicts nobody."""
        stated = self._stated.pop(namespace, {})
        before = stated.pop(name, None)
        if isinstance(quota, kube.ResourceQuota) and names.GUARANTEE in quota.metadata.annotations:
            try:
                stated[name] = mebibytes(names.GUARANTEE, quota.metadata.annotations[names.GUARANTEE])
            except InputError as error:
                stated[name] = error
                if str(error) != str(before):
                    log.warning(
                        "a guarantee is ignored", extra={"quota": f"{namespace}/{name}", "cause": str(error)}
                    )
        self.memory.pop(namespace, None)
        if stated:
            self._stated[namespace] = stated
        if amounts := [each for each in stated.values() if isinstance(each, int)]:
            self.memory[namespace] = max(amounts)

    def problems(self, namespace: str) -> list[str]:
        stated = self._stated.get(namespace, {})
        return [f"quota {name}: {each}" for name, each in stated.items() if isinstance(each, InputError)]

    def unused(self, namespace: str) -> int:
        """The MiB by which the namespace, with its holds, is below its guarantee."""
        if namespace not in self.memory:
            return 0
        return max(0, self.memory[namespace] - self._ledger.usage.memory(namespace))

    def borrowed(self, leaving: Iterable[Allocation]) -> dict[str, int]:
        """For each namespace with a guarantee, the MiB that its running pods have beyond it."""
        ledger = self._ledger
        idle = self.by_namespace(
            (*leaving, *(each for each in ledger.holds.values() if not each.kind.is_stand_in))
        )
        return {name: ledger.usage.memory(name) - idle[name] - own for name, own in self.memory.items()}

    def by_namespace(self, allocations: Iterable[Allocation]) -> Counter[str]:
        memory = Counter[str]()
        for allocation in allocations:
            memory[allocation.pod.namespace] += totals(allocation, self._ledger.node(allocation.node))[0]
        return memory
