"""`/metrics`: the service's meters, and gauges read from the ledger at each scrape."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
from prometheus_client import PROCESS_COLLECTOR, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from extender.explain.fragmentation import fragmented_for_waiting
from extender.explain.nodes import faults_of, is_gpu_node, overbooked, stranded_memory
from extender.ledger.allocation import Kind
from extender.ledger.node_state import NodeState
from extender.ledger.views import vacated
from extender.model.quantity import MEBIBYTE
from extender.model.refusal import Reason
from extender.runtime.pacing import paced
from extender.runtime.runtime import Runtime
from extender.web.hami_metrics import NodeSeries, hami_text, node_series

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_FAULTS = (
    Reason.CARD_UNHEALTHY,
    Reason.CARD_CORDONED,
    Reason.CARD_MIG,
    Reason.NODE_UNREADABLE,
    Reason.NODE_NO_PLUGIN,
    Reason.NODE_BOOKING_UNREADABLE,
    Reason.NODE_LOCK_STUCK,
    Reason.NODE_ADMISSION_STUCK,
    Reason.NODE_PAUSED,
)
_UNIT_GAUGES = {
    "mig_instances": ("MIG instances that are booked, or that could be made", ["profile"]),
    "stock_devices": ("Whole cards, fixed MIG instances and replicas of stock nodes", ["resource", "unit"]),
    "dra_memory_bytes": ("Memory of the cards that DRA drivers offer", ["driver", "model"]),
}


class _Sample(msgspec.Struct, frozen=True, gc=False):
    """What a GPU node adds to a scrape. Only its bound pods count."""

    generation: int
    faults: tuple[Reason, ...]
    stranded: int
    overbooked: int
    series: NodeSeries
    units: Counter[tuple[str, ...]] | None


@dataclass(slots=True)
class _Census:
    fragmented: int = 0
    stranded: int = 0
    overbooked: int = 0
    faults: Counter[Reason] = field(default_factory=Counter)
    holds: Counter[Kind] = field(default_factory=Counter)
    units: Counter[tuple[str, ...]] = field(default_factory=Counter)
    binds_waiting: int = 0
    longest_wait: float = 0
    reserved_cards: int = 0
    idle_reserved_cards: int = 0
    series: list[NodeSeries] = field(default_factory=list)


class Scraper:
    def __init__(self, runtime: Runtime) -> None:
        # In this text format each counter's time of creation would be one more gauge.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._runtime, self._engine = runtime, runtime.engine
        # By the ledger's row. Few nodes change between two scrapes.
        self._samples: dict[int, _Sample | None] = {}

    async def scrape(self, *, with_pods: bool) -> AsyncIterator[bytes]:
        engine = self._engine
        census = await self._take_census() if engine.role.loaded else None
        collectors = (self._runtime.meters.registry, PROCESS_COLLECTOR, _Gauges(self._runtime, census))
        async for collector in paced(collectors):
            yield generate_latest(collector)
        # Dashboards made for HAMi sum over all targets, so a standby or a shadow would double their figures.
        if census is not None and engine.role.active:
            usage, names = engine.ledger.usage, engine.settings.resource_names
            async for piece in hami_text(census.series, usage, names, with_pods=with_pods):
                yield piece

    async def _take_census(self) -> _Census:
        engine, census, now = self._engine, _Census(), self._runtime.driver.now()
        async for row, node in paced(enumerate(engine.ledger.nodes.copy())):
            sample = self._samples.get(row)
            if sample is None or sample.generation != node.generation:
                sample = self._samples[row] = _take_sample(node)
            if sample is not None:
                census.stranded += sample.stranded
                census.overbooked += sample.overbooked
                census.faults.update(sample.faults)
                census.series.append(sample.series)
                census.units.update(sample.units)
        async for hold in paced(list(engine.ledger.holds.values())):
            census.holds[hold.kind] += 1
        async for queue in paced(list(engine.busy_lock_queues.values())):
            census.binds_waiting += queue.binds
        async for entry in paced(list(engine.sleeping.values())):
            if entry.sleep is not None:
                census.longest_wait = max(census.longest_wait, now - entry.sleep.since)
        census.fragmented = await self._runtime.driver.run(fragmented_for_waiting(engine))
        async for reservation in paced(list(engine.reservations)):
            census.reserved_cards += reservation.cards
            census.idle_reserved_cards += engine.idle_cards(reservation)
        return census


def _take_sample(node: NodeState) -> _Sample | None:
    faults = faults_of(node)
    if not is_gpu_node(node) or Reason.NODE_NOT_SELECTED in faults:
        return None
    bound = vacated(node, [each for each in node.allocations.values() if each.kind is not Kind.BOUND])
    return _Sample(
        node.generation,
        tuple(faults),
        sum(stranded_memory(bound)),
        sum(map(bool, overbooked(bound))),
        node_series(bound),
        bound.reporter.gauges(),
    )


class _Gauges(Collector):
    """`census` is None while the cluster is being loaded, when its figures would mislead."""

    def __init__(self, runtime: Runtime, census: _Census | None) -> None:
        self._runtime, self._engine = runtime, runtime.engine
        self._census = census

    def collect(self) -> Iterator[Metric]:
        engine, census = self._engine, self._census
        yield self._one(
            "ready", "1 while the view of the cluster is current", self._runtime.why_not_ready() is None
        )
        yield self._one(
            "leader", "1 on the replica that acts; 0 on a standby or a shadow", engine.role.active
        )
        ages = {follower.resource.plural: follower.age for follower in self._runtime.followers}
        yield self._many("watch_age_seconds", "Time since a watch was known to be current", "resource", ages)
        if census is None:
            return
        holds = {kind.value: census.holds[kind] for kind in Kind if kind is not Kind.BOUND}
        faults = {fault.value: census.faults[fault] for fault in _FAULTS}
        yield self._many("holds", "Unbound pods for which room is held", "kind", holds)
        yield self._many("faulty_nodes", "GPU nodes that are shut, or have a card that is", "reason", faults)
        yield from self._of_units(census.units)
        yield self._one("binds_waiting", "Binds in line for a node's lock", census.binds_waiting)
        yield self._one("waiting_pods", "Pods of this scheduler that are not bound", len(engine.waiting))
        yield self._one(
            "longest_wait_seconds", "The longest that a pod has been refused", census.longest_wait
        )
        yield self._one(
            "stranded_groups", "Groups that have started and cannot finish", engine.stranded_groups()
        )
        yield self._one("reserved_cards", "Cards that are reserved for waiting jobs", census.reserved_cards)
        yield self._one(
            "idle_reserved_cards", "Reserved cards on which no pod runs", census.idle_reserved_cards
        )
        yield self._one("overbooked_cards", "Cards whose bound pods exceed them", census.overbooked)
        yield self._one(
            "stranded_memory_bytes", "Free card memory that no pod can book", census.stranded * MEBIBYTE
        )
        yield self._one(
            "fragmented_memory_bytes",
            "Free card memory that a waiting GPU pod cannot use, on average",
            census.fragmented * MEBIBYTE,
        )
        yield self._card_seconds()

    def _card_seconds(self) -> Metric:
        labels = ["scheduler", "namespace", "model"]
        family = CounterMetricFamily("cardledger_card_seconds", "Booked time in whole cards", labels=labels)
        for account, seconds in self._runtime.card_time.for_scrape().items():
            family.add_metric([self._engine.settings.scheduler_name, *account], seconds)
        return family

    def _of_units(self, units: Counter[tuple[str, ...]]) -> Iterator[Metric]:
        for name, (text, labels) in _UNIT_GAUGES.items():
            family = GaugeMetricFamily(f"cardledger_{name}", text, labels=["scheduler", *labels, "state"])
            for (metric, *values), count in sorted(units.items()):
                if metric == name:
                    family.add_metric([self._engine.settings.scheduler_name, *values], count)
            yield family

    def _one(self, name: str, text: str, value: float) -> Metric:
        family = GaugeMetricFamily(f"cardledger_{name}", text, labels=["scheduler"])
        family.add_metric([self._engine.settings.scheduler_name], value)
        return family

    def _many(self, name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
        family = GaugeMetricFamily(f"cardledger_{name}", text, labels=["scheduler", label])
        for key, value in values.items():
            family.add_metric([self._engine.settings.scheduler_name, key], value)
        return family
