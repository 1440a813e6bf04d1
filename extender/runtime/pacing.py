"""Long work shares the event loop with kube-scheduler's calls, so it pauses often."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

# A call takes several turns of the loop, and may wait this long in each.
SLICE_SECONDS = 0.0005


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets other work run between the items, so they must not come from a live dict."""
    pause_at = time.perf_counter() + SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() >= pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + SLICE_SECONDS
