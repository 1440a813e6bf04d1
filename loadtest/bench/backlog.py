"""The service's CPU time when one pod ends while many wait, beside its time for an ordinary pod."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

from dev.objects import GPU_MEMORY, Json, gpu_pod, manifest
from loadtest.answers import read_filter, require_success
from loadtest.bench.driver import Driver
from loadtest.bench.rows import Bench, Row, Target
from loadtest.books import WrongAnswerError
from loadtest.clusters import SMALL_SHARES, FullFleet
from loadtest.serving import Caller, Server, bind_body, offer_body, pod_path, serving
from loadtest.workload import NAMESPACE

_WAITING, _WAITING_PER_NODE = 5000, 25
_SHAPES, _OUTRANKING_SHARE = 100, 0.4
_ENDS = 10
_PLAIN_PER_END = 10
# Longer than the rest between two reviews of the reservations, so that what is put off is counted.
_AFTERMATH_SECONDS = 1.5
# Longer than a throttle's longest rest, so that the backlog's own arrival is not counted.
_SETTLING_SECONDS = 7
_CAPPED = "team-0"
_SETTINGS: dict[str, Json] = {
    "default settings": {},
    "`reserveAfter: 1800`, half overdue": {"queue": {"reserveAfter": 1800}},
    "`reserveAfter: 0`": {"queue": {"reserveAfter": 0}},
}


def backlog(bench: Bench) -> Iterator[Row]:
    fleet, policy = FullFleet.of(bench.nodes), bench.policies[0]
    quota = manifest("v1", "ResourceQuota", "cards", _CAPPED, spec={"hard": {f"limits.{GPU_MEMORY}": "1000"}})
    source = f"--cluster={fleet.write_dump(bench.folder / 'backlog.json', quota)}"
    ends, size = min(_ENDS, bench.samples), min(_WAITING, _WAITING_PER_NODE * bench.nodes)
    tenants = list(fleet.pods())
    capped = [each for each in tenants if each["metadata"]["namespace"] == _CAPPED]
    others = [each for each in tenants if each["metadata"]["namespace"] != _CAPPED]
    large = random.Random(1).sample([each for each in others if each["spec"]["priority"]], ends)
    cases = [
        (f"One pod ends, under a backlog of {size:,}: {name}", settings, waiting_pods(size), large)
        for name, settings in _SETTINGS.items()
    ]
    over_quota = waiting_pods(_SHAPES, least_memory=2000, namespace=_CAPPED)
    cases.append((f"One pod ends, and {_SHAPES} of its namespace are over quota", {}, over_quota, capped))
    with timing_plain(bench, fleet, source) as plain:
        for measure, settings, waiting, ending in cases:
            with serving(bench.folder, source, policy, **settings) as server:
                times = _time_ends(server, fleet, waiting, ending[:ends], plain)
            yield Row(measure, "ms", *times, Target(10))


def waiting_pods(
    count: int, least_memory: int = 40000, namespace: str = NAMESPACE, shapes: int = _SHAPES
) -> list[Json]:
    """Shape by shape. Some outrank the small pods of a `FullFleet`, whose end would not make room."""
    chance, now, pods = random.Random(1), datetime.now(UTC), []
    outranking = set(chance.sample(range(shapes), int(shapes * _OUTRANKING_SHARE)))
    for number in range(count):
        shape = number * shapes // count
        pod = gpu_pod(
            f"waiting-{number}",
            least_memory + 33_000 * shape // shapes,
            gpus=(1, 1, 2, 4, 8)[shape % 5],
            cores=30,
            cpu=4,
            namespace=namespace,
            uid=f"waiting-{number}",
            priority=FullFleet.SMALL + (shape in outranking) * (10 + 10 * (shape % 3)),
        )
        created = now - timedelta(seconds=chance.randrange(3600))
        pod["metadata"]["creationTimestamp"] = created.strftime("%Y-%m-%dT%H:%M:%SZ")
        pods.append(pod)
    return pods


@contextmanager
def timing_plain(bench: Bench, fleet: FullFleet, source: str) -> Iterator[Callable[[], float]]:
    """Gives the CPU milliseconds of an ordinary pod with its bind, on a service where nobody waits."""
    with serving(bench.folder, source, bench.policies[0]) as server, closing(Caller(server.url)) as caller:
        driver = Driver(caller, fleet, SMALL_SHARES)
        plain = partial(server.cpu_milliseconds, driver.place, _PLAIN_PER_END)
        plain()
        yield plain


def _time_ends(
    server: Server, fleet: FullFleet, waiting: list[Json], ending: list[Json], plain: Callable[[], float]
) -> tuple[float, float]:
    names, by_uid = fleet.names(), {pod["metadata"]["uid"]: pod for pod in waiting}
    with closing(Caller(server.url)) as caller:
        for number, pod in enumerate(waiting):
            reply = caller.call("POST", "/filter", offer_body(pod, names))
            if number % _SHAPES == 0 and read_filter(reply.json(), names)[0]:
                raise WrongAnswerError("a pod that fits nowhere was passed")
        server.wait_until_idle(_SETTLING_SECONDS)
        turns = [
            (server.cpu_milliseconds(partial(_end, server, caller, pod, by_uid, names)), plain())
            for pod in ending
        ]
    is_capped = waiting[0]["metadata"]["namespace"] == _CAPPED
    if (len(by_uid) == len(waiting)) != is_capped:
        raise WrongAnswerError("freed room did not go to those who could take it, and to them alone")
    return statistics.mean(end for end, _ in turns), statistics.mean(each for _, each in turns)


def _end(server: Server, caller: Caller, pod: Json, waiting: dict[str, Json], names: list[str]) -> None:
    """Deletes the pod, and binds the one that is offered its room."""
    node = pod["spec"]["nodeName"]
    require_success(caller.call("DELETE", pod_path(pod)).json())
    time.sleep(_AFTERMATH_SECONDS / 3)
    cards = caller.call("GET", f"/api/v1/nodes/{node}").json()["cards"]
    offered = {each["uid"] for card in cards for each in card["bookings"] if each["uid"] in waiting}
    for heir in map(waiting.pop, offered):
        passed, _ = read_filter(caller.call("POST", "/filter", offer_body(heir, names)).json(), names)
        if passed != [node]:
            raise WrongAnswerError("a pod was not passed the node that it was offered", str(passed))
        require_success(caller.call("POST", "/bind", bind_body(heir, node)).json())
    server.wait_until_idle(_AFTERMATH_SECONDS)
