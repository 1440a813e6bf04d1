"""Long work, in steps between which other calls are answered; and what becomes of work that fails."""

import logging
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from extender.model.refusal import Reason, Refusal

log = logging.getLogger(__name__)

_ITEMS_AT_ONCE = 64

T = TypeVar("T")
R = TypeVar("R")
# It yields after each step, with any seconds that it wants to wait, and is sent the time when it goes on.
# The ledger may change at every yield.
Work = Generator[float | None, float, T]


def in_steps(work_on: Callable[[T], R], items: Iterable[T]) -> Work[list[R]]:
    """Like `map`, for quick work on very many items. They are listed first, as they may change meanwhile."""
    listed, results = list(items), list[R]()
    for start in range(0, len(listed), _ITEMS_AT_ONCE):
        if start:
            yield None
        results += map(work_on, listed[start : start + _ITEMS_AT_ONCE])
    return results


def finish(work: Work[T], now: float) -> T:
    """Runs the work at once, for a driver that has nothing else to do."""
    try:
        pause = next(work)
        while True:
            pause = work.send(now := now + (pause or 0))
    except StopIteration as end:
        result: T = end.value
        return result


def failure(subject: object, error: Exception) -> Refusal:
    """A fault of ours refuses the pod or closes the node that it is about, and stops nothing else."""
    log.error("a decision failed", extra={"subject": str(subject)}, exc_info=error)
    return Reason.INTERNAL_ERROR.because(f"{type(error).__name__}: {error}")
