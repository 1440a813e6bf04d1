"""What the users of one load test share: the target, the books, the pods, and the scheduling cycle."""

import heapq
import itertools
import random
import threading
import time
from collections import Counter, deque
from contextlib import closing
from http import HTTPStatus
from typing import NamedTuple

from dev.objects import Json
from loadtest.answers import FULL_ACCOUNT
from loadtest.books import Books, over_bookings
from loadtest.serving import Caller, pod_path
from loadtest.workload import Demand, Mix

MOST_PODS = 100_000
_NARROW_OFFERS = 0.1
_SETTLE_SECONDS = 2
_POOL_NODES = 4


class TargetError(Exception):
    """The run cannot start."""


class Placed(NamedTuple):
    ends: float
    name: str
    node: str
    pod: Json


class Run:
    def __init__(self, url: str, mix: Mix, *, allow_live: bool) -> None:
        self._url = url
        try:
            self.is_live = not self._is_embedded()
            if self.is_live and not allow_live:
                raise TargetError(
                    f"{url} is not on the embedded back end, so it may serve a live cluster. The test would "
                    "hold cards and send binds there; give --allow-live if that is what you want"
                )
            self.books = Books(self._reports())
        except (OSError, ValueError) as error:
            raise TargetError(f"{url} cannot be tested: {error}") from None
        if not self.books.nodes:
            raise TargetError(f"{url} has no nodes")
        self.mix = mix
        self.chance = random.Random(1)
        # kube-scheduler filters and scores one pod at a time. Only its binds overlap.
        self.cycle = threading.Lock()
        self.outcomes: Counter[str] = Counter()
        self.is_filled = self.is_live
        # The backlog's pods are for these nodes alone, so that they wait however large the cluster is.
        self.pool = list(self.books.nodes)[:_POOL_NODES]
        self.backlog: deque[tuple[Json, Demand]] = deque()
        self._placed: list[Placed] = []
        self._prefix, self._numbers = f"load-{time.time_ns():x}", itertools.count()

    def next_name(self) -> str | None:
        """None once the run has had its pods."""
        number = next(self._numbers)
        return f"{self._prefix}-{number}" if number < MOST_PODS else None

    def next_demand(self, *, filling: bool) -> Demand:
        """`filling` first takes the idle cards by whole nodes, which the mix would need minutes for."""
        if filling and not self.is_filled:
            if idle := self.books.most_idle_cards():
                return Demand(idle, 100, millicpus=100, mebibytes=100)
            self.is_filled = True
        return self.chance.choice(self.mix.demands)

    def offer(self) -> list[str]:
        """All nodes in a new order, or now and then the few that a selector would leave."""
        names = list(self.books.nodes)
        narrow = self.chance.random() < _NARROW_OFFERS
        most = min(len(names), FULL_ACCOUNT)
        return self.chance.sample(names, self.chance.randint(1, most) if narrow else len(names))

    def add(self, pod: Json, node: str, lifetime: float) -> None:
        heapq.heappush(self._placed, Placed(time.monotonic() + lifetime, pod["metadata"]["name"], node, pod))

    def take_ended(self, *, early: bool = False) -> Placed | None:
        due = self._placed and (early or self._placed[0].ends <= time.monotonic())
        return heapq.heappop(self._placed) if due else None

    def recount(self) -> list[str]:
        """Compares the cards with the books, ends the run's pods, and compares again."""
        if self.is_live:
            return over_bookings(self._reports())
        with closing(Caller(self._url)) as caller:
            while self.backlog:
                caller.call("DELETE", pod_path(self.backlog.pop()[0]))
        complaints = self._complaints()
        with closing(Caller(self._url)) as caller:
            while placed := self.take_ended(early=True):
                self.books.strike(placed.pod["metadata"]["uid"], placed.node)
                caller.call("DELETE", pod_path(placed.pod))
        return complaints or self._complaints()

    def _complaints(self) -> list[str]:
        """The service hears of a deletion or a freed lock through its watch, so it gets a moment."""
        give_up = time.monotonic() + _SETTLE_SECONDS
        while True:
            reports = self._reports()
            complaints = [*over_bookings(reports), *self.books.differences(reports)]
            if not complaints or time.monotonic() > give_up:
                return complaints
            time.sleep(0.2)

    def _is_embedded(self) -> bool:
        """Only the embedded back end has a route that deletes pods. A GET finds it and changes nothing."""
        with closing(Caller(self._url)) as caller:
            return caller.call("GET", "/api/v1/pods/probe/probe").status == HTTPStatus.METHOD_NOT_ALLOWED

    def _reports(self) -> list[Json]:
        with closing(Caller(self._url)) as caller:
            return list(caller.call("GET", "/api/v1/nodes").json()["nodes"])
