"""`make packing-churn`: `pack` against `binpack` while pods come and go, on synthetic clusters.

A pod that fits nowhere is dropped. Both policies meet the same pods, with the same lifetimes.
"""

import argparse
import heapq
import random
from functools import cache
from statistics import fmean
from typing import NamedTuple

import orjson
from msgspec.structs import replace

from dev.fleet import STOCK, mig_card, mig_node, stock_node
from dev.objects import Json, gpu_pod, node
from extender.devices.reading import read_node, resolve_request
from extender.ledger.allocation import Kind, granted_allocation
from extender.ledger.ledger import Ledger
from extender.model import kube
from extender.model.pod import PodFacts
from extender.model.request import WHOLE_CARD_CORES, Request
from extender.model.settings import NodePolicy, Settings
from extender.placement.placer import Placer
from extender.simulation.steps import FIRST_SEED

_SETTINGS = Settings(stock_node_selector=STOCK)
_HOST: Json = {"cpu": 128}
# While the cluster fills.
_UNMEASURED_LIFETIMES = 2
_LEAST_LIFETIMES, _LEAST_PODS = 10, 1500


class Size(NamedTuple):
    gpus: int = 1
    gpumem: int | None = None
    percent: int | None = None
    cores: int | None = None


def _shared(*shapes: tuple[int, int]) -> list[Json]:
    """Each shape is a node's number of cards, and their MiB."""
    return [node(f"shared-{at}", *[mib] * cards, **_HOST) for at, (cards, mib) in enumerate(shapes)]


def _mig(nodes: int) -> list[Json]:
    return [mig_node(f"mig-{at}", *[mig_card()] * 4, **_HOST) for at in range(nodes)]


def _stock(*cards: int) -> list[Json]:
    return [stock_node(f"stock-{at}", count, 40960, **_HOST) for at, count in enumerate(cards)]


CLUSTERS: dict[str, list[Json]] = {
    "small": _shared(*[(4, 40960)] * 3),
    "alike": _shared(*[(8, 40960)] * 8),
    "four sizes": _shared(*[(4, 16384), (4, 24576), (8, 46068), (8, 81920)] * 3),
    "MIG": _mig(8),
    "stock": _stock(*[8, 4] * 6),
    "all kinds": [*_stock(8, 8, 4), *_mig(4), *_shared(*[(8, 40960)] * 3)],
}
_MEBIBYTES = (2000, 4096, 6000, 8000, 12000, 20000, 40000)
WORKLOADS: dict[str, dict[Size, float]] = {
    "MiB": {Size(gpumem=mib): 9 for mib in _MEBIBYTES} | {Size(1): 3.5, Size(2): 2, Size(4): 1.5},
    "cores": {Size(gpumem=mib, cores=n): 1 for mib in (2000, 4000, 8000) for n in (10, 20, 30, 40, 50, 70)},
    "percent": {Size(percent=percent): 1 for percent in range(5, 101, 5)},
    "wide": {Size(gpumem=mib): 8 for mib in _MEBIBYTES}
    | {Size(1): 12, Size(2): 10, Size(4): 8, Size(8): 4, Size(2, 20000): 5, Size(4, 12000): 5},
    "whole": {Size(1): 50, Size(2): 25, Size(4): 17, Size(8): 8},
}
LOADS = (0.2, 0.8, 1.2)


class Result(NamedTuple):
    """Means over time, in percent."""

    # What the running pods asked for, of the cluster's cards. A larger card or instance earns no more.
    allocation: float
    # The cards that are on nodes with no pod.
    on_free_nodes: float


@cache
def _request(size: Size, policy: NodePolicy) -> Request:
    described = gpu_pod("p", **size._asdict(), cpu=2 * size.gpus)
    return replace(
        resolve_request(kube.decode(orjson.dumps(described), kube.Pod), _SETTINGS), node_policy=policy
    )


def _placer(cluster: str, chance: random.Random) -> Placer:
    """Ties go to the earlier node, so each seed has its own order."""
    ledger = Ledger()
    for each in chance.sample(CLUSTERS[cluster], len(CLUSTERS[cluster])):
        ledger.set_node(read_node(kube.decode(orjson.dumps(each), kube.Node), _SETTINGS))
    return Placer(ledger)


def run(cluster: str, workload: str, load: float, policy: NodePolicy, seed: int) -> Result:
    """`load` is the part of the cluster that would be allocated if no pod were dropped."""
    chance = random.Random(seed)
    ledger = (placer := _placer(cluster, chance)).ledger
    cards = [card.memory for each in ledger.nodes for card in each.cards]
    mix = {
        size: weight
        for size, weight in WORKLOADS[workload].items()
        if placer.place(ledger, _request(size, "binpack"))
    }
    parts = {size: _in_cards(_request(size, policy), round(fmean(cards))) / len(cards) for size in mix}
    rate = load / fmean(parts.values(), mix.values())
    pods = max(_LEAST_PODS, round(rate * _LEAST_LIFETIMES))
    ends: list[tuple[float, int, float]] = []
    now, allocated, samples = 0.0, 0.0, []
    for number, size in enumerate(chance.choices(list(mix), list(mix.values()), k=pods)):
        now, lifetime = now + chance.expovariate(rate), chance.expovariate(1)
        while ends and ends[0][0] <= now:
            _, ended, part = heapq.heappop(ends)
            ledger.drop(str(ended))
            allocated -= part
        if now > _UNMEASURED_LIFETIMES:
            free = sum(len(each.cards) for each in ledger.nodes if not each.allocations)
            samples.append((100 * allocated, 100 * free / len(cards)))
        placer.observe(request := _request(size, policy))
        if (place := placer.place(ledger, request)) is not None:
            ledger.put(
                granted_allocation(PodFacts(str(number), "", ""), place[0], Kind.BOUND, request, place[1])
            )
            heapq.heappush(ends, (now + lifetime, number, parts[size]))
            allocated += parts[size]
    return Result(*map(fmean, zip(*samples, strict=True)))


def _in_cards(request: Request, card_memory: int) -> float:
    (ask,) = request.asks
    return ask.count * max(ask.memory.on(card_memory) / card_memory, ask.cores / WHOLE_CARD_CORES)


def gain(cluster: str, workload: str, load: float, seeds: int) -> Result:
    """The points by which `pack` leads, as the mean of the seeds."""
    pairs = (
        zip(
            run(cluster, workload, load, "pack", seed),
            run(cluster, workload, load, "binpack", seed),
            strict=True,
        )
        for seed in range(FIRST_SEED, FIRST_SEED + seeds)
    )
    return Result(
        *map(fmean, zip(*([ours - theirs for ours, theirs in each] for each in pairs), strict=True))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    print(f"| Cluster | {' | '.join(WORKLOADS)} |\n|---|{'---|' * len(WORKLOADS)}")
    for cluster in CLUSTERS:
        cells = []
        for workload in WORKLOADS:
            if cluster == "stock" and workload != "whole":
                cells.append("")
                continue
            light, *busy = (gain(cluster, workload, load, seeds) for load in LOADS)
            figures = " / ".join(f"{each.allocation:+.1f}" for each in (light, *busy))
            cells.append(f"{figures} ({light.on_free_nodes:+.1f})")
        print(f"| {cluster} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
