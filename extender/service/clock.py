"""The service's time."""

import time

_AT_ZERO = time.time() - time.monotonic()


def now() -> float:
    """Unix seconds as of the start, counted on by the monotonic clock, so that they never step."""
    return _AT_ZERO + time.monotonic()
