"""Locust users that behave like kube-scheduler. `python -m loadtest` runs them."""

import logging
import math
import random
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import orjson
from locust import FastHttpUser, LoadTestShape, events, task
from locust.env import Environment

from loadtest import answers
from loadtest.books import WrongAnswerError
from loadtest.run import Placed, Run, TargetError
from loadtest.serving import bind_body, offer_body, pod_path
from loadtest.shapes import SHAPES, add_options, shape_at
from loadtest.workload import Demand, read_mix
from tests.harness.objects import Json

log = logging.getLogger("loadtest")

_BAD_TARGET = 2
_USERS_PER_SECOND = 100
_LOGGED_MISTAKES = 10


class _AbandonedError(Exception):
    """A call has failed and been counted, so its pod goes no further."""


class Shapes(LoadTestShape):
    current = SHAPES["steady"]

    def tick(self) -> tuple[int, float] | None:
        assert self.runner is not None and self.runner.environment.parsed_options is not None
        shape = shape_at(self.runner.environment.parsed_options, self.get_run_time())  # type: ignore[no-untyped-call]
        if shape is None:
            return None
        Shapes.current = shape
        return shape.users, _USERS_PER_SECOND


class Scheduler(FastHttpUser):
    shared: Run

    def on_start(self) -> None:
        self._phase = random.random()

    def wait_time(self) -> float:
        shape = Shapes.current
        offset = 0 if shape.in_step else self._phase
        return shape.period and shape.period - (time.monotonic() + offset) % shape.period

    @task
    def schedule_a_pod(self) -> None:
        run = self.shared
        with suppress(_AbandonedError):
            while ended := run.take_ended():
                self._delete(ended)
            if (name := run.next_name()) is None:
                time.sleep(1)
                return
            full = math.isinf(Shapes.current.lifetime)
            demand = run.next_demand(filling=full)
            # Even on a live cluster, the pod must cost no other its place.
            placed = self._place(demand.as_pod(name, preemptionPolicy="Never"), demand)
            if full and not placed and run.is_filled and (oldest := run.take_ended(early=True)):
                self._delete(oldest)

    def _place(self, pod: Json, demand: Demand) -> bool:
        run = self.shared
        with ExitStack() as stack:
            with run.cycle:
                passed = self._filter(pod, demand)
                if passed:
                    node = passed[0] if len(passed) == 1 else self._prioritize(pod, passed)
                    stack.enter_context(run.books.changing(node))
            if passed:
                self._bind(pod, demand, node)
            elif not run.is_live:
                with self._call("delete", "DELETE", pod_path(pod)):
                    pass
        run.outcomes["placed" if passed else "refused"] += 1
        return bool(passed)

    def _filter(self, pod: Json, demand: Demand) -> list[str]:
        run = self.shared
        offered, asked_at = run.offer(), run.books.now()
        with self._call("filter", "POST", "/filter", offer_body(pod, offered)) as reply:
            passed, refused = answers.read_filter(reply, offered)
            # A live cluster changes behind the books' back.
            if not run.is_live:
                answers.check_passed(run.books, demand, passed)
                answers.check_refused(run.books, demand, refused, asked_at)
        return passed

    def _prioritize(self, pod: Json, passed: list[str]) -> str:
        with self._call("prioritize", "POST", "/prioritize", offer_body(pod, passed)) as reply:
            return answers.read_top(reply, passed)

    def _bind(self, pod: Json, demand: Demand, node: str) -> None:
        run = self.shared
        with self._call("bind", "POST", "/bind", bind_body(pod, node)) as reply:
            (answers.require_missing_pod if run.is_live else answers.require_success)(reply)
        if not run.is_live:
            try:
                with self._call("read the node", "GET", f"/api/v1/nodes/{node}") as report:
                    run.books.enter(pod["metadata"]["uid"], demand, report)
            finally:
                run.add(pod, node, Shapes.current.lifetime)

    def _delete(self, placed: Placed) -> None:
        books = self.shared.books
        with books.changing(placed.node):
            books.strike(placed.pod["metadata"]["uid"], placed.node)
            with self._call("delete", "DELETE", pod_path(placed.pod)) as reply:
                answers.require_success(reply)

    @contextmanager
    def _call(self, verb: str, method: str, path: str, body: Any = None) -> Iterator[Any]:
        """Yields the decoded reply. A wrong answer found in the block is this call's failure."""
        name = f"{Shapes.current.name}: {verb}"
        with self.client.request(method, path, name=name, data=body, catch_response=True) as response:
            try:
                if response.status_code != 200:
                    raise WrongAnswerError(f"HTTP status {response.status_code}")
                yield orjson.loads(response.content or b"")
                return
            except WrongAnswerError as error:
                response.failure(error.args[0])
                self._log_mistake(name, error)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                response.failure(f"the reply is malformed: {error!r}")
        raise _AbandonedError

    def _log_mistake(self, name: str, error: WrongAnswerError) -> None:
        self.shared.outcomes["wrong"] += 1
        if self.shared.outcomes["wrong"] <= _LOGGED_MISTAKES:
            log.error("%s: %s", name, ": ".join(error.args))


def _prepare(environment: Environment, **_: object) -> None:
    options = environment.parsed_options
    assert options is not None
    try:
        Scheduler.shared = Run(options.host or "", read_mix(options.traces), allow_live=options.allow_live)
    except TargetError as error:
        log.error("%s", error)
        sys.exit(_BAD_TARGET)
    log.info("requests come from %s", Scheduler.shared.mix.source)


def _recount(environment: Environment, **_: object) -> None:
    run, started = Scheduler.shared, time.perf_counter()
    try:
        complaints = run.recount()
    except (OSError, ValueError) as error:
        complaints = [f"the cards cannot be read: {error}"]
    if not run.outcomes["placed"]:
        complaints.append("no pod was placed")
    for complaint in complaints[:_LOGGED_MISTAKES]:
        log.error("recount: %s", complaint)
    counts = (run.outcomes["placed"], run.outcomes["refused"], len(complaints))
    log.info("%d pods placed, %d refused; the recount has %d complaints", *counts)
    environment.events.request.fire(
        request_type="GET",
        name="recount",
        response_time=1000 * (time.perf_counter() - started),
        response_length=0,
        exception=WrongAnswerError(complaints[0]) if complaints else None,
    )


events.init_command_line_parser.add_listener(add_options)
events.init.add_listener(_prepare)
events.test_stop.add_listener(_recount)
