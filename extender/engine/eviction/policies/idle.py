"""Idle pods go for a waiting job of no lower priority."""

from typing import Literal

from extender.engine.cache.cache import Cache
from extender.engine.decisions import Motive
from extender.engine.eviction.policies.guarantees import MindsGuarantees
from extender.engine.eviction.policy import Choice, listed
from extender.ledger.allocation import Allocation


class Idle(MindsGuarantees):
    motive = Motive("idle", "IdleEvicted", "idle_evictions")
    setting = "idle.action"

    @classmethod
    def has_means(cls, cache: Cache) -> bool:
        return bool(cache.idle.as_of(cache.ledger.now))

    @property
    def mode(self) -> Literal["evict", "report", "never"]:
        return self._settings.idle.action

    def may_go(self, allocation: Allocation) -> bool:
        return allocation.pod.uid in self._cache.idle.as_of(self._ledger.now) and super().may_go(allocation)

    def veto(self, choice: Choice) -> list[Allocation]:
        return super().veto(choice) or [each for each in choice.evicted if not self.may_go(each)]

    def describe(self, choice: Choice) -> str:
        return f"evict {listed(choice.evicted)}, whose cards are idle"

    def _is_guarded(self, allocation: Allocation) -> bool:
        """A guarantee protects an idle pod only if a replacement would come and take the cards back."""
        return bool(allocation.pod.owner) and super()._is_guarded(allocation)
