"""Keeps work that is repeated in vain from crowding out kube-scheduler's calls."""

from dataclasses import dataclass

_REST_PER_WORK = 10
_LONGEST_REST_SECONDS = 5
# Rest saved up while idle, so that a few quick tries in a row are never held back.
_SAVED_SECONDS = 2


@dataclass(slots=True)
class Throttle:
    """Lets its work take a tenth of the time."""

    _rests_until: float = 0

    def allows(self, now: float) -> bool:
        return now >= self._rests_until

    def charge(self, seconds: float, now: float) -> None:
        owed_from = max(self._rests_until, now - _SAVED_SECONDS)
        self._rests_until = min(owed_from + _REST_PER_WORK * seconds, now + _LONGEST_REST_SECONDS)
