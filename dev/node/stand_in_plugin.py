"""The stand-in plugin as one node's process, with the real one's rate limit, intervals and faults."""

import asyncio
import contextlib
import json
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from dev.api import Api, ApiError
from dev.device_plugin import AllocateError, DevicePlugin, Grant, T
from dev.node.parts import CARD_MEMORY, CARD_SLOTS, CARDS
from dev.objects import REGISTER, card, register_annotation

# client-go's defaults, for which the plugin has no flag.
CALLS_A_SECOND = 5
BURST = 10
REGISTER_SECONDS = 30
REGISTER_RETRY_SECONDS = 5


class StandInPlugin(DevicePlugin):
    def __init__(self, api: Api, node_name: str, version: tuple[int, int]) -> None:
        super().__init__(api, version)
        self.node_name = node_name
        self.running = False
        self.healthy = [True] * CARDS
        self._awake = asyncio.Event()
        self._awake.set()
        self._one_at_a_time = asyncio.Lock()
        # When the rate limit's bucket would be full again.
        self._refilled = 0.0
        self._tasks: set[asyncio.Task[Any]] = set()

    async def start(self) -> None:
        self.running, self._refilled = True, 0.0
        self._spawn(self._keep_registering())

    async def kill(self) -> None:
        self.running = False
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def pause(self) -> None:
        self._awake.clear()

    def resume(self) -> None:
        self._awake.set()

    def fail_card(self, index: int) -> None:
        self.healthy[index] = False

    async def allocate(self, node_name: str, count: int) -> Grant:
        if self.version >= (2, 9):
            # The kubelet first calls GetPreferredAllocation, which looks the pod up too and ignores errors.
            with contextlib.suppress(AllocateError, ApiError):
                await self._answer(lambda: self._pod_in_turn(node_name))
        return await self._answer(lambda: self._serve(node_name, count))

    async def _answer(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Carries on if its caller dies, and fails if the plugin does."""
        if not self.running:
            raise AllocateError("no healthy devices present; cannot allocate unhealthy devices")
        call = self._spawn(work())
        await asyncio.wait([call])
        if call.cancelled():
            raise AllocateError("error reading from server: EOF")
        return call.result()

    async def _serve(self, node_name: str, count: int) -> Grant:
        async with self._one_at_a_time if self.version >= (2, 10) else contextlib.nullcontext():
            return await super().allocate(node_name, count)

    async def _call(self, call: Callable[[], Awaitable[T]]) -> T:
        await self._awake.wait()
        now = time.monotonic()
        self._refilled = max(self._refilled, now) + 1 / CALLS_A_SECOND
        await asyncio.sleep(self._refilled - now - BURST / CALLS_A_SECOND)
        await self._awake.wait()
        return await call()

    async def _keep_registering(self) -> None:
        while True:
            try:
                await self._read_node(self.node_name)
                await self._call(
                    lambda: self._api.annotate("Node", self.node_name, {REGISTER: self._cards()})
                )
            except ApiError:
                await asyncio.sleep(REGISTER_RETRY_SECONDS)
            else:
                await asyncio.sleep(REGISTER_SECONDS)

    def _cards(self) -> str:
        """In any order, as the real one reads them from a Go map."""
        cards = [card(CARD_MEMORY, slots=CARD_SLOTS, healthy=healthy) for healthy in self.healthy]
        if self.version < (2, 8):
            rows = register_annotation(self.node_name, cards, legacy=True).split(":")[:-1]
            return ":".join(random.sample(rows, CARDS)) + ":"
        return json.dumps(random.sample(json.loads(register_annotation(self.node_name, cards)), CARDS))

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        return task
