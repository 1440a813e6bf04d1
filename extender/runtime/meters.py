"""What the service counts as it works. Figures that the ledger holds are read when they are scraped."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from extender.engine.decisions import METERS, Decision
from extender.engine.view import size_class

_CALL_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_WAIT_BUCKETS = (0.001, 0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60)
_QUEUE_BUCKETS = (1, 10, 60, 300, 900, 1800, 3600, 7200, 14400, 28800, 86400, 259200)
_COUNTERS = METERS | {"shadow_findings": ("The shadow's comparisons, by finding", "finding")}


class Meters:
    """Every series carries the scheduler's name, which tells the arms of an A/B run apart."""

    def __init__(self, scheduler: str) -> None:
        self.registry = CollectorRegistry()
        self._scheduler = scheduler
        self._calls = self._histogram("call_seconds", "Time to answer kube-scheduler", _CALL_BUCKETS, "verb")
        self._lock_waits = self._histogram(
            "lock_wait_seconds", "Time that a bind waited for its node's lock", _WAIT_BUCKETS
        )
        self._queue_waits = self._histogram(
            "queue_wait_seconds", "Time from a refused job's creation to its bind", _QUEUE_BUCKETS, "cards"
        )
        self._counters = {
            name: Counter(name, text, ("scheduler", *labels), "cardledger", registry=self.registry)
            for name, (text, *labels) in _COUNTERS.items()
        }
        # A counter that first appears at 1 shows no increase, so it would raise no alert.
        self.add("node_pauses", amount=0)

    def called(self, verb: str, seconds: float) -> None:
        self._calls.labels(self._scheduler, verb).observe(seconds)

    def waited_for_lock(self, seconds: float) -> None:
        self._lock_waits.labels(self._scheduler).observe(seconds)

    def count(self, decision: Decision) -> None:
        meter, outcome = decision.act.meter, decision.act.outcome
        if decision.waited is not None:
            cards, seconds = decision.waited
            self._queue_waits.labels(self._scheduler, size_class(cards)).observe(seconds)
        for label in (decision.labels or [outcome]) if meter and decision.count else ():
            self.add(meter, label, amount=decision.count)

    def add(self, meter: str, label: str = "", *, amount: int = 1) -> None:
        self._counters[meter].labels(self._scheduler, *filter(None, [label])).inc(amount)

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(
            name, text, ("scheduler", *labels), "cardledger", registry=self.registry, buckets=buckets
        )
