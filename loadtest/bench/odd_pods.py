"""The service's CPU time for pods off the plain path, beside its time for an ordinary pod with its bind."""

import itertools
import json
import random
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from dev import objects
from dev.objects import CARD_POLICY, GPU_MEMORY, RACK, Json, card, card_id, container, name_of
from loadtest.answers import read_filter, read_top, require_success
from loadtest.bench.driver import Driver
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import CARD_MEMORY, SMALL_SHARES, Fleet, FullFleet
from loadtest.serving import Caller, Server, bind_body, offer_body, pod_path, serving
from loadtest.workload import Demand

_PODS = 8
_PLAIN_PER_POD = 5
_RANDOM_PODS = 40
# A refused pod lives until the service has been idle for a tick, so that work that is put off counts.
_REFUSED_SECONDS = 0.3
_SEVEN = [f"seven-{number}" for number in range(100)]
_LINKED = [f"linked-{number}" for number in range(100)]
_NUMA_BIND = {"nvidia.com/numa-bind": "true"}
_TERM = {"matchExpressions": [{"key": RACK, "operator": "In", "values": ["rack-1"]}]}
_PREFERENCE = {
    "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": _TERM}]}
}
_numbers = itertools.count()


class Case(NamedTuple):
    # Of each container: cards and MiB.
    sizes: list[tuple[int, int]]
    fields: Json = {}  # noqa: RUF012
    # The nodes offered, if not the fleet's.
    names: list[str] | None = None
    fits: bool | None = None

    def new_pod(self) -> Json:
        """Of a shape not seen before."""
        number = next(_numbers)
        containers = (
            container(f"c{at}", gpus=cards, gpumem=memory + number)
            for at, (cards, memory) in enumerate(self.sizes)
        )
        return objects.pod(f"odd-{number}", *containers, uid=f"odd-{number}", **self.fields)


_CASES = {
    "Eight containers of 45000 MiB": Case([(1, 45000)] * 8, fits=True),
    "Nine such containers, refused": Case([(1, 45000)] * 9, fits=False),
    "Eight containers, 100 nodes of seven usable cards": Case([(1, 50000)] * 8, names=_SEVEN, fits=False),
    "`topology-aware`, two containers, 100 nodes of 16 cards": Case(
        [(4, 30000)] * 2, {"annotations": {CARD_POLICY: "topology-aware"}}, _LINKED, True
    ),
    "Preferred affinity and two containers": Case(
        [(1, 20000), (1, 30000)], {"affinity": _PREFERENCE}, fits=True
    ),
    "`numa-bind`, refused": Case([(5, 10000)], {"annotations": _NUMA_BIND}, fits=False),
    "Over quota": Case([(1, 20000)], {"namespace": "capped"}, fits=False),
}


# On a `FullFleet`, above its small pods alone or above all.
_LOW, _HIGH = {"priority": FullFleet.LARGE - 1}, {"priority": FullFleet.LARGE + 1}
_OUTRANKING = {
    "Outranks pods whose end would not help": Case([(1, 60000)], _LOW, fits=False),
    "Needs one victim": Case([(1, 60000)], _HIGH, fits=False),
    "Eight cards, needs eight victims": Case([(8, 60000)], _HIGH, fits=False),
    "Eight unequal containers, needs victims": Case(
        [(1, 38000 + 3000 * at) for at in range(8)], _HIGH, fits=False
    ),
}


def odd_pods(bench: Bench) -> Iterator[Row]:
    yield from _of_equal_priority(bench)
    yield from _outranking(bench)


def _outranking(bench: Bench) -> Iterator[Row]:
    """Victims are chosen and only reported, so that each pod meets the same cluster."""
    fleet, pods = FullFleet.of(bench.nodes), min(_PODS, bench.samples)
    with (
        serving(bench.folder, bench.source(fleet), bench.policies[0], preemption="report") as server,
        closing(Caller(server.url)) as caller,
    ):
        driver = Driver(caller, fleet, SMALL_SHARES)
        server.cpu_milliseconds(driver.place, _PLAIN_PER_POD * pods)
        # Its first round of chores is no part of the first search.
        server.wait_until_idle(_REFUSED_SECONDS)
        for name, case in _OUTRANKING.items():
            schedule = partial(_schedule, server, caller, fleet, case)
            (first, *odd), plain = _beside_plain(server, driver, [schedule] * (1 + pods))
            yield Row(f"{name}: the first", "ms", first, plain, Target(10))
            yield Row(f"{name}: the next {pods}", "ms", sum(odd) / pods, plain, Target(10))


def _of_equal_priority(bench: Bench) -> Iterator[Row]:
    fleet, chance = Fleet.of(bench.nodes), random.Random(1)
    source = f"--cluster={_write_dump(fleet, bench.folder / 'odd.json')}"
    for policy in bench.policies:
        with serving(bench.folder, source, policy) as server, closing(Caller(server.url)) as caller:
            driver, schedule = Driver(caller, fleet, bench.mix), partial(_schedule, server, caller, fleet)
            pods = min(_PODS, bench.samples)
            server.cpu_milliseconds(driver.place, _PLAIN_PER_POD * pods)
            # It first labels the pods of the file.
            server.wait_until_idle(_REFUSED_SECONDS)
            for name, case in _CASES.items():
                odd, plain = _beside_plain(server, driver, [partial(schedule, case)] * pods)
                yield Row(f"{name}: {policy}", "ms", sum(odd) / pods, plain, Target(10))
            soft = partial(_schedule_soft, server, caller, fleet)
            odd, plain = _beside_plain(server, driver, [soft] * pods)
            yield Row(f"Preferred affinity alone: {policy}", "ms", sum(odd) / pods, plain, Target(2))
            cases = [random_case(chance) for _ in range(min(_RANDOM_PODS, bench.samples))]
            odd, plain = _beside_plain(server, driver, [partial(schedule, case) for case in cases])
            yield Row(f"The slowest of {len(odd)} random pods: {policy}", "ms", max(odd), plain, Target(10))


def _beside_plain(
    server: Server, driver: Driver, pods: list[Callable[[], None]]
) -> tuple[list[float], float]:
    cpu = server.cpu_milliseconds
    turns = [(cpu(each), cpu(driver.place, _PLAIN_PER_POD)) for each in pods]
    return [odd for odd, _ in turns], sum(plain for _, plain in turns) / len(turns)


def _schedule_soft(server: Server, caller: Caller, fleet: Fleet) -> None:
    _live(server, caller, Demand(1, 30).as_pod(f"soft-{next(_numbers)}", affinity=_PREFERENCE), fleet.names())


def _schedule(server: Server, caller: Caller, fleet: Fleet, case: Case) -> None:
    if case.fits not in (None, _live(server, caller, case.new_pod(), case.names or fleet.names())):
        raise WrongAnswerError("an odd pod got the wrong verdict", str(case.sizes))


def _live(server: Server, caller: Caller, pod: Json, names: list[str]) -> bool:
    """From the pod's filter call to its deletion. Returns whether it was bound."""
    passed, _ = read_filter(caller.call("POST", "/filter", offer_body(pod, names)).json(), names)
    if len(passed) > 1:
        passed = [read_top(caller.call("POST", "/prioritize", offer_body(pod, passed)).json(), passed)]
    if passed:
        require_success(caller.call("POST", "/bind", bind_body(pod, passed[0])).json())
    else:
        server.wait_until_idle(_REFUSED_SECONDS)
    caller.call("DELETE", pod_path(pod)).json()
    return bool(passed)


def random_case(chance: random.Random) -> Case:
    count = chance.choice((1, 2, 3, 4, 8, 16))
    sizes = [(chance.choice((1, 1, 1, 2, 4)), chance.randrange(1000, 70000)) for _ in range(count)]
    annotations = {CARD_POLICY: chance.choice(("spread", "binpack", "topology-aware", "mutex"))}
    fields: Json = {"annotations": annotations | chance.choice(({}, {}, _NUMA_BIND))}
    return Case(sizes, fields | chance.choice(({}, {}, {"affinity": _PREFERENCE}, {"namespace": "capped"})))


def _write_dump(fleet: Fleet, path: Path) -> Path:
    chance = random.Random(1)
    quota = objects.manifest(
        "v1", "ResourceQuota", "cards", "capped", spec={"hard": {f"limits.{GPU_MEMORY}": "10000"}}
    )
    sevens = (objects.node(name, *[CARD_MEMORY] * 7, card(CARD_MEMORY, healthy=False)) for name in _SEVEN)
    tenants = (
        objects.already_bound(
            objects.gpu_pod(f"{name}-{at}", memory, uid=f"{name}-{at}"), name, (at, memory, 0)
        )
        for name in (*_SEVEN, *_LINKED)
        for at, memory in enumerate(chance.sample(range(1000, 20000), 7))
    )
    items = [quota, *fleet.nodes(), *sevens, *map(_linked_node, _LINKED), *fleet.pods(), *tenants]
    path.write_bytes(orjson.dumps({"kind": "List", "items": items}))
    return path


def _linked_node(name: str) -> Json:
    built = objects.node(name, *[CARD_MEMORY] * 16)
    cards = [card_id(name_of(built), at) for at in range(16)]
    scores = [
        {"uuid": one, "score": {other: 100 // (1 + (at ^ there)) for there, other in enumerate(cards)}}
        for at, one in enumerate(cards)
    ]
    return objects.with_metadata(built, annotations={"hami.io/node-nvidia-score": json.dumps(scores)})
