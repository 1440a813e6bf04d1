"""Tells the engine the time, and passes on the effects of each step that it takes."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from extender.engine.effects import Charge, Effect
from extender.engine.engine import Engine
from extender.engine.events import Event, Report
from extender.engine.work import Work
from extender.runtime.pacing import SLICE_SECONDS, give_way

T = TypeVar("T")


class Driver:
    def __init__(
        self, engine: Engine, carry_out: Callable[[Effect], None], why_stale: Callable[[], str | None]
    ) -> None:
        self._engine = engine
        self._carry_out = carry_out
        self.why_stale = why_stale
        self._at_zero = time.time() - time.monotonic()

    def now(self) -> float:
        """Unix seconds as of the start, counted on by the monotonic clock, so that they never step."""
        return self._at_zero + time.monotonic()

    @contextmanager
    def step(self) -> Iterator[float]:
        """Around any call into the engine. Nothing may be awaited inside."""
        started, effects = time.perf_counter(), self._engine.effects
        try:
            yield self.now()
        finally:
            charged: set[int] = set()
            while effects:
                if not isinstance(effect := effects.popleft(), Charge):
                    self._carry_out(effect)
                elif id(effect.throttle) not in charged:
                    charged.add(id(effect.throttle))
                    effect.throttle.charge(time.perf_counter() - started, self.now())

    def see(self, event: Event | Report) -> None:
        with self.step() as now:
            self._engine.see(event, now)

    async def run(self, work: Work[T]) -> T:
        """In slices, between which kube-scheduler's calls are answered."""
        is_new = True
        while True:
            self._engine.role.stale, pause_at = self.why_stale(), time.perf_counter() + SLICE_SECONDS
            with self.step() as now:
                try:
                    pause = next(work) if is_new else work.send(now)
                    while pause is None and time.perf_counter() < pause_at:
                        pause = work.send(self.now())
                except StopIteration as end:
                    result: T = end.value
                    return result
            is_new = False
            await (asyncio.sleep(pause) if pause else give_way())
