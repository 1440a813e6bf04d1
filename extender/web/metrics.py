"""`/metrics`: the service's meters, and gauges read from the ledger at each scrape."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
from prometheus_client import PROCESS_COLLECTOR, disable_created_metrics, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from extender.ledger.claim import Kind
from extender.ledger.draft import vacated
from extender.ledger.node_state import NodeState
from extender.model.refusal import Reason
from extender.service.insight.nodes import faults_of, is_gpu_node, stranded_memory
from extender.service.pacing import paced
from extender.service.state import State
from extender.web.hami_metrics import MEBIBYTE, NodeSeries, hami_text, node_series

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_FAULTS = (
    Reason.CARD_UNHEALTHY,
    Reason.CARD_CORDONED,
    Reason.CARD_MIG,
    Reason.NODE_UNREADABLE,
    Reason.NODE_NO_PLUGIN,
    Reason.NODE_BOOKING_UNREADABLE,
    Reason.NODE_LOCK_STUCK,
)


class _Sample(msgspec.Struct, frozen=True, gc=False):
    """What a GPU node adds to a scrape. Only its bound pods count."""

    generation: int
    faults: tuple[Reason, ...]
    stranded: int
    overbooked: int
    series: NodeSeries


@dataclass(slots=True)
class _Census:
    stranded: int = 0
    overbooked: int = 0
    faults: Counter[Reason] = field(default_factory=Counter)
    holds: Counter[Kind] = field(default_factory=Counter)
    binds_waiting: int = 0
    longest_wait: float = 0
    series: list[NodeSeries] = field(default_factory=list)


class Scraper:
    def __init__(self, state: State) -> None:
        # In this text format each counter's time of creation would be one more gauge.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._state = state
        # By the ledger's row. Few nodes change between two scrapes.
        self._samples: dict[int, _Sample] = {}

    async def scrape(self) -> AsyncIterator[bytes]:
        state = self._state
        census = await self._take_census() if state.loaded else None
        async for collector in paced((state.meters.registry, PROCESS_COLLECTOR, _Gauges(state, census))):
            yield generate_latest(collector)
        # Dashboards made for HAMi sum over all targets, so a standby or a shadow would double their figures.
        if census is not None and state.active:
            async for piece in hami_text(census.series, state.ledger.usage):
                yield piece

    async def _take_census(self) -> _Census:
        state, census, now = self._state, _Census(), time.time()
        async for row, node in paced(enumerate(state.ledger.nodes.copy())):
            if (sample := self._sample(row, node)) is not None:
                census.stranded += sample.stranded
                census.overbooked += sample.overbooked
                census.faults.update(sample.faults)
                census.series.append(sample.series)
        async for hold in paced(list(state.ledger.holds.values())):
            census.holds[hold.kind] += 1
        async for line in paced(list(state.lines.by_node.values())):
            census.binds_waiting += line.waiting
        async for entry in paced(list(state.pending.sleeping.values())):
            if entry.sleep is not None:
                census.longest_wait = max(census.longest_wait, now - entry.sleep.since)
        return census

    def _sample(self, row: int, node: NodeState) -> _Sample | None:
        sample = self._samples.pop(row, None)
        if sample is None or sample.generation != node.generation:
            sample = _take_sample(node)
        if sample is not None:
            self._samples[row] = sample
        return sample


def _take_sample(node: NodeState) -> _Sample | None:
    faults = faults_of(node)
    if not is_gpu_node(node) or Reason.NODE_NOT_SELECTED in faults:
        return None
    bound = vacated(node, [claim for claim in node.claims.values() if claim.kind is not Kind.BOUND])
    overbooked = sum(
        load.memory > card.memory or load.cores > card.cores or load.slots > card.slots
        for card, load in zip(bound.cards, bound.loads, strict=True)
    )
    return _Sample(
        node.generation, tuple(faults), sum(stranded_memory(bound)), overbooked, node_series(bound)
    )


class _Gauges(Collector):
    """`census` is None while the cluster is being loaded, when its figures would mislead."""

    def __init__(self, state: State, census: _Census | None) -> None:
        self._state = state
        self._census = census

    def collect(self) -> Iterator[Metric]:
        state, census = self._state, self._census
        yield self._one("ready", "1 while the view of the cluster is current", state.why_not_ready() is None)
        yield self._one("leader", "1 on the replica that acts; 0 on a standby or a shadow", state.active)
        ages = {follower.resource.plural: follower.age for follower in state.followers}
        yield self._many("watch_age_seconds", "Time since a watch was known to be current", "resource", ages)
        if census is None:
            return
        holds = {kind.value: census.holds[kind] for kind in Kind if kind is not Kind.BOUND}
        faults = {fault.value: census.faults[fault] for fault in _FAULTS}
        yield self._many("holds", "Unbound pods for which room is held", "kind", holds)
        yield self._many("faulty_nodes", "GPU nodes that are shut, or have a card that is", "reason", faults)
        yield self._one("binds_waiting", "Binds in line for a node's lock", census.binds_waiting)
        yield self._one(
            "waiting_pods", "Pods of this scheduler that are not bound", len(state.pending.by_uid)
        )
        yield self._one(
            "longest_wait_seconds", "The longest that a pod has been refused", census.longest_wait
        )
        yield self._one("overbooked_cards", "Cards whose bound pods exceed them", census.overbooked)
        yield self._one(
            "stranded_memory_bytes", "Free card memory that no pod can book", census.stranded * MEBIBYTE
        )

    def _one(self, name: str, text: str, value: float) -> Metric:
        family = GaugeMetricFamily(f"cardledger_{name}", text, labels=["scheduler"])
        family.add_metric([self._state.settings.scheduler_name], value)
        return family

    def _many(self, name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
        family = GaugeMetricFamily(f"cardledger_{name}", text, labels=["scheduler", label])
        for key, value in values.items():
            family.add_metric([self._state.settings.scheduler_name, key], value)
        return family
