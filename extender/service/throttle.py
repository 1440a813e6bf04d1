"""Keeps work that is repeated in vain from crowding out kube-scheduler's calls."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from extender.service import clock

_REST_PER_WORK = 10
_LONGEST_REST_SECONDS = 5
# Rest saved up while idle, so that a few quick tries in a row are never held back.
_SAVED_SECONDS = 2


class Throttle:
    """Lets its work take a tenth of the time."""

    __slots__ = ("_rests_until",)

    def __init__(self) -> None:
        self._rests_until = 0.0

    def allows(self, now: float) -> bool:
        return now >= self._rests_until

    @contextmanager
    def working(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            now, rest = clock.now(), _REST_PER_WORK * (time.perf_counter() - started)
            owed_from = max(self._rests_until, now - _SAVED_SECONDS)
            self._rests_until = min(owed_from + rest, now + _LONGEST_REST_SECONDS)
