"""Moves: pods that allow it go to free room elsewhere, which gathers scattered memory for a job."""

from collections.abc import Hashable
from typing import Literal

import numpy as np

from extender.engine.cache.cache import Cache
from extender.engine.cache.running import Movable
from extender.engine.decisions import Motive
from extender.engine.eviction.policy import Choice, Policy, listed
from extender.engine.feasible import admitted
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.columns import Mask
from extender.ledger.reservation import stand_in
from extender.ledger.usage import totals
from extender.ledger.views import Snapshot
from extender.model.pod import has_hidden_needs
from extender.placement.feasibility import feasible
from extender.placement.rules import rules_for
from extender.placement.victims import Harm

# Moves that are only reported are looked for less often, the longer the job has waited.
_LONGEST_REPORT_SECONDS = 1800


class Move(Policy):
    motive = Motive("move", "Moved", "moves")
    setting = "queue.moves"
    worst_harm = Harm.NONE

    def __post_init__(self) -> None:
        super().__post_init__()
        self._has_room: dict[Hashable, bool] = {}
        self._places: list[Allocation] = []

    @classmethod
    def has_means(cls, cache: Cache) -> bool:
        return bool(cache.running.movable)

    @property
    def mode(self) -> Literal["evict", "report", "never"]:
        return self._settings.queue.moves

    def applies(self) -> bool:
        job, now, destinations = self.job, self._now, self._means.destinations
        if self.mode == "report":
            if now < job.next_report:
                return False
            job.next_report = now + min(_LONGEST_REPORT_SECONDS, now - job.since)
        if (gang := self.gang(now)) is None or self._means.jobs.is_over_quota(gang):
            return False
        if self.mode == "evict" and not destinations.is_within_rate(1, now):
            self.note("has no pod moved for it now, as queue.movesPerHour has been reached")
            return False
        # Moves make no memory, so enough must be free already.
        columns = Snapshot(self._ledger, [*self.lifted, *self._means.departures.all()]).columns
        is_settling = any(pod.uid in destinations.settling for pod in gang.pods)
        if is_settling or not 0 < gang.memory(columns.smallest_card()) <= columns.free_memory.sum():
            self.found_nothing(now)
            return False
        return True

    def may_go(self, allocation: Allocation) -> bool:
        """Whether the pod may be moved, and there is room for it somewhere."""
        pod = allocation.pod
        movable = self._cache.running.movable.get(pod.uid)
        if movable is None or pod.group is not None or pod.uid in self._means.destinations.settling:
            return False
        if movable.needs not in self._has_room:
            places = feasible(self._ledger, movable.request) & self._reach(movable, allocation)
            self._has_room[movable.needs] = bool(places.any())
        return self._has_room[movable.needs] and super().may_go(allocation)

    def veto(self, choice: Choice) -> list[Allocation]:
        """Each needs room that is free now beside the job's, or that is the job's own to give."""
        ledger, victims, reserved = self._ledger, choice.evicted, self._means.long_waits.by_key
        if self._cache.owners.would_fail(victims):
            return victims[-1:]
        own = reserved[self.job.key].held if self.job.key in reserved else []
        # The victims keep their room until they have ended, but their rules then bind nobody.
        view, afterwards = Snapshot(ledger, own), Snapshot(ledger, [*own, *victims])
        for each in choice.allocations:
            view.add(each)
            afterwards.add(each)
        self._places, placeless, open_nodes = [], [], self._open_to_victims(choice)
        for victim in sorted(victims, key=lambda each: totals(each, view.node(each.node)), reverse=True):
            movable = self._cache.running.movable[victim.pod.uid]
            request, tolerations = movable.request, movable.pod.spec.tolerations
            reach, rules = self._reach(movable, victim) & open_nodes, rules_for(afterwards, victim.pod)
            rows = np.flatnonzero(reach if rules is None else reach & rules.allowed())
            if (found := self._placer.place(view, request, tolerations, rows)) is None:
                placeless.append(victim)
                continue
            self._places.append(granted_allocation(victim.pod, found[0], Kind.DESTINATION, request, found[1]))
            view.add(held := stand_in(self._places[-1]))
            afterwards.add(held)
        return placeless

    def found_nothing(self, now: float) -> None:
        super().found_nothing(now)
        self.job.moves = []

    def is_needed(self, choice: Choice, now: float) -> bool:
        self.job.moves = self._places if super().is_needed(choice, now) else []
        return bool(self.job.moves)

    def describe(self, choice: Choice) -> str:
        return f"move {listed(self._places, 'to')}"

    def prepare(self, choice: Choice, now: float) -> bool:
        destinations = self._means.destinations
        if not destinations.is_within_rate(len(self._places), now):
            self.note(f"would {self.describe(choice)}, but queue.movesPerHour has been reached")
            return False
        if is_free := super().prepare(choice, now):
            waiting = [each.pod for each in choice.allocations if self._pending.get(each.pod.uid)]
            destinations.hold(self._places, waiting, now)
        return is_free

    def _open_to_victims(self, choice: Choice) -> Mask:
        return np.ones(len(self._ledger.nodes), np.bool_)

    def _reach(self, movable: Movable, allocation: Allocation) -> Mask:
        """Its volumes may tie a pod to its node, and nothing tells us. It may still change cards there."""
        reach = admitted(self._ledger, movable.pod)
        if has_hidden_needs(movable.pod):
            return np.asarray(reach & (np.arange(len(reach)) == self._ledger.rows[allocation.node]))
        return reach
