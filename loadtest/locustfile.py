"""Locust users that behave like kube-scheduler. `python -m loadtest` runs them."""

import logging
import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import orjson
from gevent.pool import Group  # type: ignore[import-untyped]
from locust import FastHttpUser, LoadTestShape, events, task
from locust.env import Environment

from dev.objects import Json, in_group
from loadtest import answers
from loadtest.books import WrongAnswerError
from loadtest.run import Placed, Run, TargetError
from loadtest.serving import bind_body, offer_body, pod_path
from loadtest.shapes import SHAPES, add_options, shape_at
from loadtest.workload import Demand, odd_demand, read_mix

log = logging.getLogger("loadtest")

_BAD_TARGET = 2
_USERS_PER_SECOND = 100
_LOGGED_MISTAKES = 10
# Even on a live cluster, a pod must cost no other its place.
_NEVER = {"preemptionPolicy": "Never"}
# Of a mixed shape's turns, those that also bring an odd pod, a group, or a pod for the backlog.
_ODD_SHARE, _GROUP_SHARE, _NEWCOMER_SHARE = 0.2, 0.1, 0.5
_BACKLOG = 200
_turns = Group()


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
    def take_a_turn(self) -> None:
        """Locust can kill a user that has just woken, and half a turn would spoil the books."""
        _turns.spawn(self._schedule_a_pod).get()

    def _schedule_a_pod(self) -> None:
        run = self.shared
        with suppress(_AbandonedError):
            while ended := run.take_ended():
                self._delete(ended)
            if (name := run.next_name()) is None:
                time.sleep(1)
                return
            if Shapes.current.is_mixed:
                self._mix_in(name)
            elif run.backlog:
                self._drop_backlog()
            full = math.isinf(Shapes.current.lifetime)
            demand = run.next_demand(filling=full)
            placed = self._place_or_delete(name, demand)
            if full and not placed and run.is_filled and (oldest := run.take_ended(early=True)):
                self._delete(oldest)

    def _mix_in(self, name: str) -> None:
        run, luck = self.shared, self.shared.chance.random()
        if luck < _ODD_SHARE:
            run.outcomes["odd"] += self._place_or_delete(f"{name}-odd", odd_demand(run.chance))
        if run.is_live:
            # Its pods cannot be deleted, so they would be offered room for ten minutes.
            return
        if luck > 1 - _GROUP_SHARE:
            self._place_group(f"{name}-group")
        if len(run.backlog) < _BACKLOG and run.chance.random() < _NEWCOMER_SHARE:
            demand = Demand(run.chance.choice((1, 1, 2)), run.chance.randint(30, 100))
            self._place_or_wait(demand.as_pod(f"{name}-late", **_NEVER, affinity=_only_on(run.pool)), demand)
        if run.backlog:
            run.outcomes["waited"] += self._place_or_wait(*run.backlog.popleft())

    def _place_or_delete(self, name: str, demand: Demand) -> bool:
        pod = demand.as_pod(name, **_NEVER)
        return self._place(pod, demand, self.shared.offer(), partial(self._delete_unbound, pod))

    def _place_or_wait(self, pod: Json, demand: Demand) -> bool:
        run = self.shared
        return self._place(pod, demand, run.pool, partial(run.backlog.append, (pod, demand)))

    def _place(self, pod: Json, demand: Demand, offered: list[str], if_refused: Callable[[], None]) -> bool:
        run = self.shared
        with ExitStack() as stack:
            with run.cycle:
                passed = self._filter(pod, demand, offered)
                if passed:
                    node = passed[0] if len(passed) == 1 else self._prioritize(pod, passed)
                    stack.enter_context(run.books.changing(node))
                else:
                    if_refused()
            if passed:
                self._bind(pod, demand, node)
        run.outcomes["placed" if passed else "refused"] += 1
        return bool(passed)

    def _place_group(self, name: str) -> None:
        """In one cycle, since the books know nothing of the plan's holds."""
        run = self.shared
        demand = Demand(1, run.chance.randint(10, 100))
        pods = [demand.as_pod(f"{name}-{rank}", **_NEVER) for rank in range(run.chance.randint(2, 8))]
        *others, last = in_group(pods, name)
        with run.cycle:
            for member in others:
                self._place_member(member, demand, is_due=False)
            if self._place_member(last, demand, is_due=None):
                for member in others:
                    self._place_member(member, demand, is_due=True)
                run.outcomes["groups"] += 1
            else:
                for member in pods:
                    self._delete_unbound(member)

    def _place_member(self, pod: Json, demand: Demand, *, is_due: bool | None) -> bool:
        books = self.shared.books
        with self._call("filter a member", "POST", "/filter", offer_body(pod, list(books.nodes))) as reply:
            passed, _ = answers.read_filter(reply, list(books.nodes))
            answers.check_member(passed, is_due=is_due)
            answers.check_passed(books, demand, passed)
        if passed:
            with books.changing(passed[0]):
                self._bind(pod, demand, passed[0])
        return bool(passed)

    def _filter(self, pod: Json, demand: Demand, offered: list[str]) -> list[str]:
        run, asked_at = self.shared, self.shared.books.now()
        with self._call("filter", "POST", "/filter", offer_body(pod, offered)) as reply:
            passed, refused = answers.read_filter(reply, offered)
            # A live cluster changes behind the books' back.
            if not run.is_live:
                answers.check_passed(run.books, demand, passed)
                for node in run.pool:
                    if node in refused and run.books.has_cards_for(node, demand) and self._is_kept(node, pod):
                        del refused[node]
                answers.check_refused(run.books, demand, refused, asked_at)
        return passed

    def _is_kept(self, node: str, pod: Json) -> bool:
        with self._call("read the node", "GET", f"/api/v1/nodes/{node}") as report:
            return answers.keeps_room_for_others(report, pod["metadata"]["uid"])

    def _drop_backlog(self) -> None:
        run = self.shared
        with run.cycle:
            while run.backlog:
                self._delete_unbound(run.backlog.pop()[0])

    def _delete_unbound(self, pod: Json) -> None:
        if not self.shared.is_live:
            with self._call("delete", "DELETE", pod_path(pod)):
                pass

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


def _only_on(nodes: list[str]) -> Json:
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [each]}]} for each in nodes
    ]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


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
    _turns.join()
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
    unusual = (run.outcomes[kind] for kind in ("odd", "groups", "waited"))
    log.info("%d odd pods, %d groups and %d pods of the backlog were bound", *unusual)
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
