"""Sends refused pods back to kube-scheduler, which would otherwise let them sleep for five minutes."""

import asyncio
import logging
import time

from extender.cluster.api import ApiError
from extender.ledger.draft import without
from extender.model import names
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.placement.candidates import NodeSet
from extender.service.groups.registry import Groups
from extender.service.pacing import paced
from extender.service.pending import Pending, Sleep
from extender.service.preemption.decider import Preemption
from extender.service.state import State

log = logging.getLogger(__name__)

_PER_ROUND = 50
_AT_ONCE = 8
# A pod that is woken this often and never offered to us waits for something else.
_MOST_WAKES = 3
_AGAIN_SECONDS = 3
# Lets kube-scheduler bring the pods that it is retrying by itself.
_HEAD_START_SECONDS = 1

Question = tuple[Request, NodeSet, tuple[str, ...]]


class Waker:
    def __init__(self, state: State, groups: Groups, preemption: Preemption) -> None:
        self._state = state
        self._groups = groups
        self._preemption = preemption

    def take_over(self, now: float) -> None:
        """Any waiting pod may have been refused by an earlier process, and nobody else will wake it."""
        state = self._state
        self._groups.take_over(now)
        for entry in state.pending.by_uid.values():
            spec = entry.pod.spec
            if state.settings.serves(spec.scheduler_name) and not spec.scheduling_gates:
                sleep = state.pending.put_to_sleep(entry, state.ledger.openings, now)
                sleep.wake_at, sleep.wakes = now + _HEAD_START_SECONDS, _MOST_WAKES - 1

    async def work(self) -> None:
        if self._state.active and self._state.why_not_ready() is None:
            due = await self._due()
            for start in range(0, len(due), _AT_ONCE):
                await asyncio.gather(*(self._wake(*each) for each in due[start : start + _AT_ONCE]))

    async def _due(self) -> list[tuple[Pending, Sleep]]:
        ledger, now = self._state.ledger, time.time()
        openings = ledger.openings
        sleepers = [(entry, entry.sleep) for entry in self._state.pending.sleeping.values() if entry.sleep]
        sleepers = [each for each in sleepers if each[1].openings != openings or each[1].wake_at is not None]
        answers: dict[Question, bool] = {}
        due = []
        async for entry, sleep in paced(
            sorted(sleepers, key=lambda each: (-each[0].facts.priority, each[1].since))
        ):
            if entry.sleep is not sleep or self._state.pending.get(entry.uid) is not entry:
                continue
            if sleep.wake_at is not None and sleep.wake_at <= now:
                due.append((entry, sleep))
            elif sleep.openings != openings and not (sleep.wakes and sleep.wake_at is not None):
                sleep.openings = openings
                if not self._would_fit(entry, answers):
                    self._preemption.consider(entry, just_offered=False)
                elif sleep.wakes < _MOST_WAKES:
                    due.append((entry, sleep))
            if len(due) == _PER_ROUND:
                break
        return due

    def _would_fit(self, entry: Pending, answers: dict[Question, bool]) -> bool:
        """Pods that ask alike share one answer. A group's members are woken by their plan instead."""
        if isinstance(entry.request, Refusal) or entry.candidates is None or self._groups.plans(entry):
            return False
        ledger, placer = self._state.ledger, self._state.placer
        request = placer.under_quota(entry.facts, entry.request)
        lifted = placer.outranked_rooms(entry.facts.priority)
        if entry.uid in ledger.holds:
            lifted.append(ledger.holds[entry.uid])
        question = (request, entry.candidates, tuple(claim.pod.uid for claim in lifted))
        if question not in answers:
            view = without(ledger, lifted)
            offered = entry.candidates.mask(view).nonzero()[0]
            answers[question] = bool(len(placer.passing(view, request, offered)))
        return answers[question]

    async def _wake(self, entry: Pending, sleep: Sleep) -> None:
        now = time.time()
        sleep.wakes += 1
        sleep.wake_at = now + _AGAIN_SECONDS * sleep.wakes if sleep.wakes < _MOST_WAKES else None
        if entry.sleep is not sleep:
            return
        try:
            await self._state.patch_pod(entry.facts, {"annotations": {names.WAKE: f"{now:.3f}"}})
            self._state.meters.woke()
        except ApiError as error:
            if error.is_transient:
                sleep.wakes, sleep.wake_at = sleep.wakes - 1, now + 1
            elif not error.is_missing:
                log.warning("a pod was not woken", extra={"pod": str(entry.facts), "cause": str(error)})
