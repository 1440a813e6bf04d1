"""The planner's time for a large group, beside one pod's filter call on the same cluster."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

import orjson

from dev.objects import BLOCK, RACK
from extender.devices.reading import read_node, resolve_request
from extender.ledger.allocation import recorded_allocation
from extender.ledger.ledger import Ledger
from extender.model import kube
from extender.model.group import Mode, Topology
from extender.model.settings import Settings
from extender.placement.candidates import Candidates
from extender.placement.groups.check import RunningQuota
from extender.placement.groups.gang import Gang, Member
from extender.placement.groups.planner import Planner
from extender.placement.placer import Placer
from extender.workloads.kinds import read_pod
from loadtest.bench.driver import Driver, driving, in_turns
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import Fleet
from loadtest.workload import Demand

_SETTINGS = Settings(topology_levels=(BLOCK, RACK))
_MEMBERS = 512
_PLANS = 20
_FILTERS_PER_PLAN = 15
_GROUPS = {
    "whole cards, block required": (Demand(1, 100), Topology(Mode.REQUIRED, 0)),
    "30% shares, rack preferred": (Demand(1, 30), Topology(Mode.PREFERRED, 1)),
    "two cards, unconstrained": (Demand(2, 100), Topology(Mode.UNCONSTRAINED)),
}


def planning(bench: Bench) -> Iterator[Row]:
    fleet = Fleet.of(bench.nodes)
    placer, size = Placer(ledger_of(fleet)), min(_MEMBERS, bench.nodes // 4)
    with driving(bench, fleet, "binpack") as driver:
        for kind, (demand, topology) in _GROUPS.items():
            gang = Gang(members_of(placer.ledger, demand, size), topology=topology)
            times = in_turns(_PLANS, partial(plan, placer, gang), partial(_filter, driver))
            plans, filters = map(statistics.median, times)
            yield Row(f"Planning {size} pods, beside one filter: {kind}", "ms", plans, filters, Target(50))


def ledger_of(fleet: Fleet) -> Ledger:
    ledger = Ledger(len(_SETTINGS.topology_levels))
    for node in fleet.nodes():
        ledger.set_node(read_node(kube.decode(orjson.dumps(node), kube.Node), _SETTINGS))
    for pod in (kube.decode(orjson.dumps(each), kube.Pod) for each in fleet.pods()):
        ledger.put(recorded_allocation(pod, pod.spec.node_name, _SETTINGS))
    return ledger


def members_of(ledger: Ledger, demand: Demand, size: int) -> tuple[Member, ...]:
    candidates = Candidates(list(ledger.rows), ledger).keep()
    pods = (kube.decode(orjson.dumps(demand.as_pod(f"member-{rank}")), kube.Pod) for rank in range(size))
    return tuple(
        Member(read_pod(pod), resolve_request(pod, _SETTINGS), candidates, rank)
        for rank, pod in enumerate(pods)
    )


def plan(placer: Placer, gang: Gang) -> float:
    started = time.perf_counter()
    allocations = Planner(placer.ledger, gang, placer.fit, RunningQuota(placer.ledger.usage)).plan()
    seconds = time.perf_counter() - started
    if allocations is None or len(allocations) != len(gang.members):
        raise WrongAnswerError("the group was not planned")
    return seconds


def _filter(driver: Driver) -> float:
    return statistics.median(
        driver.candidates(driver.next_pod())[0].seconds for _ in range(_FILTERS_PER_PLAN)
    )
