"""Waiting for an outcome without guessing how long it takes."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any

PATIENCE = 30.0


async def eventually(
    check: Callable[[], Awaitable[Any] | Any], what: str = "", *, timeout: float = PATIENCE
) -> Any:
    """Calls `check` until it returns something true, and returns that.

    A failed assertion inside `check` means "not yet"; the last one is shown if time runs out.
    """
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        failure = None
        try:
            outcome = check()
            if inspect.isawaitable(outcome):
                outcome = await outcome
            if outcome:
                return outcome
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            detail = f": {failure}" if failure else ""
            raise AssertionError(
                f"waited {timeout:g} s for {what or check.__qualname__}{detail}"
            ) from failure
        await asyncio.sleep(pause)
        pause = min(pause * 1.4, 0.15)
