"""Sends refused pods back to kube-scheduler, which would otherwise let them sleep for five minutes."""

from dataclasses import dataclass

from extender.engine.effects import Count, Emit, Wake
from extender.engine.groups.registry import Groups
from extender.engine.hand_over.queues import HandOvers
from extender.engine.pending import PendingPod, PendingPods, Sleep
from extender.engine.preemption.searches import Searches
from extender.engine.role import Role
from extender.engine.work import Work, failure
from extender.ledger.ledger import Ledger
from extender.model.refusal import Refusal
from extender.model.settings import Settings
from extender.placement.placer import Placer
from extender.placement.rules import is_concerned

_MOST_UNDER_WAY = 50
# A pod that is woken this often and never offered to us waits for something else.
_MOST_WAKES = 3
_AGAIN_SECONDS = 3
# Lets kube-scheduler bring the pods that it is retrying by itself.
_HEAD_START_SECONDS = 1


@dataclass
class Waker:
    _settings: Settings
    _role: Role
    _emit: Emit
    _ledger: Ledger
    _placer: Placer
    _pending: PendingPods
    _hand_overs: HandOvers
    _groups: Groups
    _searches: Searches
    _under_way: int = 0

    def become_leader(self, now: float) -> None:
        """Any waiting pod may have been refused by an earlier process, and nobody else will wake it."""
        for entry in self._pending.by_uid.values():
            if self._settings.serves(entry.pod.spec.scheduler_name) and not entry.pod.spec.scheduling_gates:
                sleep = self._pending.put_to_sleep(entry, self._ledger.openings, now)
                sleep.wake_at, sleep.wakes = now + _HEAD_START_SECONDS, _MOST_WAKES - 1

    def tend(self, now: float) -> Work[None]:
        openings = self._ledger.openings
        sleepers = [(entry, entry.sleep) for entry in self._pending.sleeping.values() if entry.sleep]
        sleepers = [each for each in sleepers if each[1].openings != openings or each[1].wake_at is not None]
        answers: dict[object, bool] = {}
        for entry, sleep in sorted(sleepers, key=lambda each: (-each[0].facts.priority, each[1].since)):
            if not self._role.active or self._role.stale or self._under_way == _MOST_UNDER_WAY:
                return
            if entry.sleep is sleep and self._pending.get(entry.uid) is entry:
                try:
                    self._review(entry, sleep, openings, answers, now)
                except Exception as error:
                    failure(f"pod {entry.facts}", error)
            now = yield None

    def woke(self, uid: str, now: float, *, done: bool, try_again: bool = False) -> None:
        self._under_way -= 1
        if done:
            self._emit(Count("wakes"))
        elif try_again and (entry := self._pending.get(uid)) and entry.sleep and entry.sleep.wakes:
            entry.sleep.wakes, entry.sleep.wake_at = entry.sleep.wakes - 1, now + 1

    def _review(
        self, entry: PendingPod, sleep: Sleep, openings: int, answers: dict[object, bool], now: float
    ) -> None:
        if sleep.wake_at is not None and sleep.wake_at <= now:
            self._wake(entry, sleep, now)
        elif sleep.openings != openings and not (sleep.wakes and sleep.wake_at is not None):
            sleep.openings = openings
            if self._hand_overs.queue_of(entry.uid) is not None:
                return
            if not self._would_fit(entry, answers, now):
                self._searches.request(entry, now, just_offered=False)
            elif sleep.wakes < _MOST_WAKES:
                self._wake(entry, sleep, now)

    def _would_fit(self, entry: PendingPod, answers: dict[object, bool], now: float) -> bool:
        """Pods that ask alike share one answer. A group's members are woken by their plan instead."""
        pod, request = entry.facts, entry.request
        if isinstance(request, Refusal) or entry.candidates is None or self._groups.group_of(entry, now):
            return False
        own = pod.uid if pod.uid in self._ledger.holds or is_concerned(self._ledger, pod) else None
        rank = pod.priority if self._ledger.yielding else None
        question = (self._placer.under_quota(pod, request), entry.candidates, own, rank)
        if question not in answers:
            answers[question] = self._placer.fits_among(pod, request, entry.candidates)
        return answers[question]

    def _wake(self, entry: PendingPod, sleep: Sleep, now: float) -> None:
        sleep.wakes += 1
        sleep.wake_at = now + _AGAIN_SECONDS * sleep.wakes if sleep.wakes < _MOST_WAKES else None
        self._under_way += 1
        self._emit(Wake(entry.facts))
