"""Sends refused pods back to kube-scheduler, which would otherwise let them sleep for five minutes."""

from dataclasses import dataclass

from extender.engine.cache.cache import Part
from extender.engine.decisions import WOKEN, Decision
from extender.engine.effects import Wake
from extender.engine.events import Woken
from extender.engine.work import Work

_MOST_UNDER_WAY = 50
# A pod that is woken this often and never offered to us waits for something else.
_MOST_WAKES = 3
_AGAIN_SECONDS = 3
# Lets kube-scheduler bring the pods that it is retrying by itself.
_HEAD_START_SECONDS = 1


@dataclass
class Waker(Part):
    _under_way: int = 0

    def become_leader(self, now: float) -> None:
        """Any waiting pod may have been refused by an earlier process, and nobody else will wake it."""
        for entry in self._pending.by_uid.values():
            if self._settings.serves(entry.pod.spec.scheduler_name) and not entry.pod.spec.scheduling_gates:
                self._pending.put_to_sleep(entry, now).wakes = _MOST_WAKES - 1
                self._pending.wake_at(entry, now + _HEAD_START_SECONDS)

    def tend(self, now: float) -> Work[None]:
        pending, due = self._pending, []
        for uid, entry in list(pending.alarms.items()):
            if entry.sleep is None or entry.sleep.wake_at is None or pending.get(uid) is not entry:
                del pending.alarms[uid]
            elif entry.sleep.wake_at <= now:
                due.append((entry, entry.sleep))
        for entry, sleep in sorted(due, key=lambda each: (-each[0].facts.priority, each[1].since)):
            if not self._role.active or self._role.stale or self._under_way == _MOST_UNDER_WAY:
                return
            if entry.sleep is sleep and pending.get(entry.uid) is entry:
                sleep.wakes += 1
                sleep.wake_at = now + _AGAIN_SECONDS * sleep.wakes if sleep.wakes < _MOST_WAKES else None
                self._under_way += 1
                self._emit(Wake(entry.facts))
            now = yield None

    def woke(self, woken: Woken, now: float) -> None:
        self._under_way -= 1
        if woken.done:
            self._emit(Decision(WOKEN))
        elif (
            woken.try_again and (entry := self._pending.get(woken.uid)) and entry.sleep and entry.sleep.wakes
        ):
            entry.sleep.wakes -= 1
            self._pending.wake_at(entry, now + 1)
