"""Plays kube-scheduler for one pod after another, and times the calls alone."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np

from dev.objects import Json
from loadtest.answers import read_filter, read_top, require_success
from loadtest.bench.busy import backlog, with_teams
from loadtest.bench.rows import Bench
from loadtest.clusters import Fleet
from loadtest.serving import Caller, Reply, bind_body, offer_body, pod_path, serving
from loadtest.workload import Mix

# A pod is deleted once this many more are bound, so the cluster keeps changing and never fills.
_LIVING = 200
_WARM_UP_SHARE = 0.05


class Driver:
    def __init__(self, caller: Caller, fleet: Fleet, mix: Mix) -> None:
        self._caller = caller
        self._names = np.array(fleet.names(), np.object_)
        self._mix = mix
        self._chance = random.Random(1)
        self._orders = np.random.default_rng(1)
        self._living: deque[Json] = deque()
        self._count = 0

    def next_pod(self) -> Json:
        self._count += 1
        return self._chance.choice(self._mix.demands).as_pod(f"bench-{self._count}")

    def candidates(self, pod: Json) -> tuple[Reply, list[str]]:
        """Offers every node, in a new order."""
        names = self._orders.permutation(self._names).tolist()
        return self._caller.call("POST", "/filter", offer_body(pod, names)), names

    def place(self) -> float:
        """The seconds of filter and prioritize for a new pod, which is then bound."""
        pod = self.next_pod()
        reply, names = self.candidates(pod)
        seconds, (passed, _) = reply.seconds, read_filter(reply.json(), names)
        if len(passed) > 1:
            reply = self._caller.call("POST", "/prioritize", offer_body(pod, passed))
            seconds, passed = seconds + reply.seconds, [read_top(reply.json(), passed)]
        if passed:
            require_success(self._caller.call("POST", "/bind", bind_body(pod, passed[0])).json())
            self._living.append(pod)
        if not passed or len(self._living) > _LIVING:
            self._caller.call("DELETE", pod_path(self._living.popleft() if passed else pod)).json()
        return seconds


@contextmanager
def driving(bench: Bench, fleet: Fleet, policy: str, *more: Json, mix: Mix | None = None) -> Iterator[Driver]:
    """On a cluster that has teams and a backlog, and any `more` objects."""
    dump = fleet.write_dump(bench.folder / "driven.json", *backlog(), *more)
    with (
        serving(bench.folder, f"--cluster={dump}", policy, **with_teams(fleet.size)) as server,
        closing(Caller(server.url)) as caller,
    ):
        yield Driver(caller, fleet, mix or bench.mix)


def in_turns(samples: int, *timers: Callable[[], float]) -> list[list[float]]:
    """Each timer's milliseconds. They take turns, so that a noisy moment strikes them alike."""
    warm_up = int(samples * _WARM_UP_SHARE)
    turns = [[1000 * timer() for timer in timers] for _ in range(warm_up + samples)]
    return [list(times) for times in zip(*turns[warm_up:], strict=True)]
