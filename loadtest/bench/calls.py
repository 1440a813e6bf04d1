"""The cost of filter and prioritize over HTTP, for each node policy."""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from dev.objects import Json, gpu_pod
from loadtest.answers import read_filter
from loadtest.bench.driver import Driver, driving, in_turns
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import CARD_MEMORY, Fleet
from loadtest.serving import Caller, running
from loadtest.workload import NAMESPACE, Demand

_WAITING = 20


def beside_echo(bench: Bench) -> Iterator[Row]:
    fleet = Fleet.of(bench.nodes)
    for policy in bench.policies:
        with (
            driving(bench, fleet, policy) as driver,
            running(bench.folder, sys.executable, "-m", "loadtest.bench.echo") as server,
            closing(Caller(server.url)) as caller,
        ):
            echo = partial(_echo, Driver(caller, fleet, bench.mix))
            yield from compare(bench, f"Placing, beside an echo: {policy}", driver.place, echo, 2.5, 3)


def by_nodes(bench: Bench) -> Iterator[Row]:
    many, few = Fleet.of(bench.nodes), Fleet.of(bench.nodes // 10)
    return _two_fleets(bench, f"{many.size:,} nodes, beside {few.size:,}", many, few, 10)


def by_pods(bench: Bench) -> Iterator[Row]:
    many = Fleet.crowded(bench.nodes)
    few = Fleet(bench.nodes, many.bound // 100)
    return _two_fleets(bench, f"{many.bound:,} pods, beside {few.bound:,}", many, few, 1.5)


def refusing(bench: Bench) -> Iterator[Row]:
    """A pod is bound between any two refusals, so no reply is good for a second call."""
    waiting = [_unfit_pod(number) for number in range(_WAITING)]
    for policy in bench.policies:
        with driving(bench, Fleet.of(bench.nodes), policy) as driver:
            refuse = partial(_refuse, driver, itertools.cycle(waiting))
            for _ in waiting:
                refuse()
            yield from compare(bench, f"Refusing again, beside placing: {policy}", refuse, driver.place, 1.5)


def _two_fleets(bench: Bench, measure: str, one: Fleet, other: Fleet, limit: float) -> Iterator[Row]:
    for policy in bench.policies:
        with driving(bench, one, policy) as subject, driving(bench, other, policy) as baseline:
            yield from compare(bench, f"{measure}: {policy}", subject.place, baseline.place, limit)


def compare(
    bench: Bench,
    measure: str,
    subject: Callable[[], float],
    baseline: Callable[[], float],
    limit: float,
    tail_limit: float | None = None,
) -> Iterator[Row]:
    times = in_turns(bench.samples, subject, baseline)
    for percentile, most in ((50, limit), (99, tail_limit or limit)):
        result, beside = np.percentile(times, percentile, axis=1)
        yield Row(f"{measure}, p{percentile}", "ms", result, beside, Target(most))


def _echo(driver: Driver) -> float:
    reply, names = driver.candidates(driver.next_pod())
    if reply.json()["NodeNames"] != names:
        raise WrongAnswerError("the echo differs")
    return reply.seconds


def _unfit_pod(number: int) -> Json:
    """Too large for any card, or for any node's CPUs. The second kind's reasons differ from node to node."""
    name = f"unfit-{number}"
    if number % 4:
        return Demand(1 + number % 8, 20 + 3 * number, millicpus=200_000).as_pod(name)
    return gpu_pod(name, CARD_MEMORY + 1 + number, namespace=NAMESPACE, uid=name)


def _refuse(driver: Driver, pods: Iterator[Json]) -> float:
    reply, names = driver.candidates(next(pods))
    if read_filter(reply.json(), names)[0]:
        raise WrongAnswerError("a pod that fits nowhere was passed")
    return reply.seconds
