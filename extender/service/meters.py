"""What the service counts as it works. Figures that the ledger holds are read when they are scraped."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram

from extender.model.refusal import Refusal

_CALL_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_WAIT_BUCKETS = (0.001, 0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60)


class Meters:
    """Every series carries the scheduler's name, which tells the arms of an A/B run apart."""

    def __init__(self, scheduler: str) -> None:
        self.registry = CollectorRegistry()
        self._scheduler = scheduler
        self._calls = self._histogram("call_seconds", "Time to answer kube-scheduler", _CALL_BUCKETS, "verb")
        self._lock_waits = self._histogram(
            "lock_wait_seconds", "Time that a bind waited for its node's lock", _WAIT_BUCKETS
        )
        self._refusals = self._total("refusals", "Filter calls that passed no node, by reason", "reason")
        self._binds = self._total("binds", "Binds by outcome", "outcome")
        self._evictions = self._total("evictions", "Victims of preemption by outcome", "outcome")
        self._wakes = self._total("wakes", "Waiting pods sent back to kube-scheduler")
        self._cleared = self._total("locks_cleared", "Node locks cleared because no pod needed them")

    def called(self, verb: str, seconds: float) -> None:
        self._calls.labels(self._scheduler, verb).observe(seconds)

    def waited_for_lock(self, seconds: float) -> None:
        self._lock_waits.labels(self._scheduler).observe(seconds)

    def refused(self, refusals: Iterable[Refusal]) -> None:
        """One call's distinct refusals."""
        for reason in {reason for refusal in refusals for reason in refusal.reasons}:
            self._refusals.labels(self._scheduler, reason.value).inc()

    def bound(self, *, succeeded: bool) -> None:
        self._binds.labels(self._scheduler, "bound" if succeeded else "failed").inc()

    def evicted(self, outcome: str, count: int = 1) -> None:
        self._evictions.labels(self._scheduler, outcome).inc(count)

    def woke(self) -> None:
        self._wakes.labels(self._scheduler).inc()

    def cleared_lock(self) -> None:
        self._cleared.labels(self._scheduler).inc()

    def _total(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, ("scheduler", *labels), "cardledger", registry=self.registry)

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(
            name, text, ("scheduler", *labels), "cardledger", registry=self.registry, buckets=buckets
        )
