"""Recall: a job takes its reserved cards back from the borrowers that have outstayed their deadlines."""

from extender.engine.cache.cache import Cache
from extender.engine.decisions import Motive
from extender.engine.eviction.policy import Choice, Policy, listed
from extender.ledger.allocation import Allocation


class Recall(Policy):
    motive = Motive("recall", "Reclaimed", "reclaims")
    setting = "preemption"

    @classmethod
    def has_means(cls, cache: Cache) -> bool:
        return bool(cache.ledger.reservations)

    def applies(self) -> bool:
        """A borrower is a pod that has started on a node since its cards were reserved."""
        running, now = self._cache.running, self._now
        reserved = self._means.long_waits.by_key.get(self.job.key)
        self._overdue = {
            uid
            for name, since in (reserved.since_on.items() if reserved else ())
            for uid in self._ledger.node(name).allocations
            if running.is_overdue(uid, now) and now - running.age(uid, now) >= int(since)
        }
        return bool(self._overdue) and super().applies()

    def may_go(self, allocation: Allocation) -> bool:
        return allocation.pod.uid in self._overdue

    def describe(self, choice: Choice) -> str:
        return f"evict {listed(choice.evicted)}, which borrowed its reserved cards and outstayed the deadline"
