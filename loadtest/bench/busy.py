"""What a cluster in use has besides its nodes and pods: teams, and a backlog."""

import time
from collections.abc import Iterator

from dev.objects import Json, already_bound, gpu_pod, node
from extender.model.kube import format_time
from loadtest.clusters import CARD_MEMORY, CARDS, team_settings
from loadtest.workload import NAMESPACE

# kube-scheduler lists it before the pods that are timed, and so has refused its pods by then.
BACKLOG_NAMESPACE = "backlog"
_TEAMS, _FULL_NODES, _WAITING, _SHAPES = 200, 10, 200, 100
_POOL = {"example.com/pool": "full"}
_FOR_THE_POOL: Json = {
    "nodeSelector": _POOL,
    "tolerations": [{"key": "example.com/pool", "operator": "Exists"}],
}
_REFUSED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def with_teams(nodes: int) -> Json:
    """Settings in which the pods that run, wait and are timed all have a guarantee and a cap."""
    teams = team_settings(_TEAMS, nodes * CARDS)
    own = {name: teams["team-0"] | {"namespaces": [name]} for name in (NAMESPACE, BACKLOG_NAMESPACE)}
    return {"teams": teams | own}


def backlog() -> Iterator[Json]:
    """Some further nodes, whose cards and CPUs are all taken, and the pods that wait for those."""
    taint = {"key": "example.com/pool", "effect": "NoSchedule"}
    for number in range(_FULL_NODES):
        yield node(name := f"full-{number}", *[CARD_MEMORY] * CARDS, cpu=CARDS, labels=_POOL, taints=[taint])
        for at in range(CARDS):
            running = _for_the_pool(f"{name}-{at}", CARD_MEMORY, 1)
            yield already_bound(running, name, (at, CARD_MEMORY, 0)) | {"status": {"phase": "Running"}}
    for number in range(_WAITING):
        shape = number % _SHAPES
        waiting = _for_the_pool(f"waiting-{number}", 10_000 + 500 * shape, (1, 1, 2, 4, 8)[shape % 5])
        # An API server sets both anew. Without one, half of them have waited long enough for a reservation.
        waiting["metadata"]["creationTimestamp"] = format_time(time.time() - 3600 * number / _WAITING)
        yield waiting | {"status": {"conditions": [_REFUSED]}}


def _for_the_pool(name: str, memory: int, cards: int) -> Json:
    return gpu_pod(name, memory, gpus=cards, cpu=1, namespace=BACKLOG_NAMESPACE, **_FOR_THE_POOL)
