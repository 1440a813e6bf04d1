"""Long work shares the event loop with kube-scheduler's calls, so it pauses often."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# A call takes several turns of the loop, and may wait this long in each.
SLICE_SECONDS = 0.0005
# The tasks that share a lock here run one slice between them, not one each, in a turn of the loop.
SHARED_TURN = ContextVar[asyncio.Lock | None]("shared_turn", default=None)


async def give_way() -> None:
    async with SHARED_TURN.get() or nullcontext():
        await asyncio.sleep(0)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets other work run between the items, so they must not come from a live dict."""
    pause_at = time.perf_counter() + SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() >= pause_at:
            await give_way()
            pause_at = time.perf_counter() + SLICE_SECONDS
