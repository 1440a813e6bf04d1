"""The cost of a call on DRA's nodes, beside HAMi's with the same bookings and the same requests."""

from collections.abc import Iterator
from typing import Any

from dev import dra
from dev.objects import Json, name_of
from loadtest.bench.calls import compare
from loadtest.bench.driver import driving
from loadtest.bench.rows import Bench, Row
from loadtest.clusters import CARD_MEMORY, CARDS, Fleet
from loadtest.workload import NAMESPACE, Demand, Mix


class _Claiming(Demand):
    def as_pod(self, name: str, **spec: Any) -> Json:
        claims = [dra.by_template(f"t{self.cards}-{self.percent}")] * bool(self.cards)
        return Demand(0, 0, self.millicpus, self.mebibytes).as_pod(name, resourceClaims=claims, **spec)


class DraFleet(Fleet):
    def nodes(self) -> Iterator[Json]:
        yield dra.device_class(dra.HAMI)
        for each in super().nodes():
            yield dra.dra_node(name_of(each), cpu=128, memory="1Ti")
            yield dra.hami_slice(name_of(each), CARDS, CARD_MEMORY)

    def pods(self) -> Iterator[Json]:
        names = [each["name"] for each in dra.hami_slice("", CARDS)["spec"]["devices"]]
        for number, node, index, memory, cores in self._shares():
            name, asked = f"tenant-{number}", dra.request(dra.HAMI, memory=memory, cores=cores)
            published = dra.resource_slice(node, dra.HAMI, [{"name": each} for each in names])
            yield dra.allocated(dra.claim(name, asked), published, index, memory=memory, cores=cores)
            pod = dra.claiming(name, dra.by_name(name), cpu=f"{250 * (1 + number % 4)}m", nodeName=node)
            yield pod | {"status": {"phase": "Running"}}


def claims(bench: Bench) -> Iterator[Row]:
    fleet, mix = Fleet.of(bench.nodes), Mix("claims", [_Claiming(*each) for each in bench.mix.demands])
    templates = [
        dra.template(
            f"t{cards}-{percent}",
            dra.request(dra.HAMI, count=cards, memory=CARD_MEMORY * percent // 100, cores=percent),
            namespace=NAMESPACE,
        )
        for cards, percent in {(each.cards, each.percent) for each in mix.demands if each.cards}
    ]
    for policy in bench.policies:
        with (
            driving(bench, DraFleet(*fleet), policy, *templates, mix=mix) as subject,
            driving(bench, fleet, policy) as baseline,
        ):
            measure = f"{fleet.size:,} DRA nodes, beside HAMi's: {policy}"
            yield from compare(bench, measure, subject.place, baseline.place, 2)
