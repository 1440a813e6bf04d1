"""Which pods may be moved for a job, where they would go, and how often that may happen."""

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from extender.engine.eligibility import has_hidden_needs
from extender.engine.queue.demand import Demand
from extender.engine.queue.destinations import Destinations
from extender.engine.queue.running import Movable, Running
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.columns import Mask
from extender.ledger.earmark import stand_in
from extender.ledger.ledger import Ledger
from extender.ledger.usage import totals
from extender.ledger.views import Snapshot
from extender.model.queue_record import Move
from extender.model.rules import node_rules
from extender.model.settings import Settings
from extender.placement.feasibility import feasible
from extender.placement.placer import Placer
from extender.placement.rules import admitting, rules_for

_HOUR = 3600


@dataclass
class Moves:
    _settings: Settings
    _ledger: Ledger
    _placer: Placer
    _running: Running
    _destinations: Destinations
    _times: deque[float] = field(default_factory=deque)

    def could_help(self, demand: Demand, gone: list[Allocation]) -> bool:
        """Moves make no memory, so enough must be free already."""
        ledger, columns = self._ledger, self._ledger.columns
        if not self._running.movable or any(self._destinations.is_settling(pod.uid) for pod in demand.pods):
            return False
        free = int(Snapshot(ledger, gone).columns.free_memory.sum())
        return demand.cards > 0 and free >= demand.memory(columns.smallest_card())

    def movable_test(self) -> Callable[[Allocation], bool]:
        """Whether a pod may be moved, and there is room for it somewhere."""
        room: dict[Hashable, bool] = {}

        def is_movable(allocation: Allocation) -> bool:
            movable = self._running.movable.get(allocation.pod.uid)
            if (
                movable is None
                or allocation.pod.group is not None
                or self._destinations.is_settling(allocation.pod.uid)
            ):
                return False
            if (has_room := room.get(movable.needs)) is None:
                places = feasible(self._ledger, movable.request) & self._reach(movable, allocation)
                has_room = room[movable.needs] = bool(places.any())
            return has_room

        return is_movable

    def find_places(
        self, victims: list[Allocation], allocations: list[Allocation], own: list[Allocation]
    ) -> list[Allocation] | None:
        """Room that is free now beside the job's `allocations`, or that is the job's `own` to give."""
        # The victims keep their room until they have ended, but their rules then bind nobody.
        view, afterwards = Snapshot(self._ledger, own), Snapshot(self._ledger, [*own, *victims])
        for allocation in allocations:
            view.add(allocation)
            afterwards.add(allocation)
        places = []
        for victim in sorted(victims, key=lambda each: totals(each, view.node(each.node)), reverse=True):
            movable = self._running.movable[victim.pod.uid]
            reach, rules = self._reach(movable, victim), rules_for(afterwards, victim.pod)
            rows = np.flatnonzero(reach if rules is None else reach & rules.allowed())
            if (
                found := self._placer.place(view, movable.request, movable.pod.spec.tolerations, rows)
            ) is None:
                return None
            places.append(
                granted_allocation(victim.pod, found[0], Kind.DESTINATION, movable.request, found[1])
            )
            view.add(held := stand_in(places[-1]))
            afterwards.add(held)
        return places

    def is_within_rate(self, count: int, now: float) -> bool:
        """The first plan of an hour is allowed whatever its size."""
        while self._times and self._times[0] <= now - _HOUR:
            self._times.popleft()
        return not self._times or len(self._times) + count <= self._settings.queue.moves_per_hour

    def hold(self, places: list[Allocation], beneficiaries: list[str], now: float) -> None:
        for place in places:
            pod, movable = place.pod, self._running.movable[place.pod.uid]
            move = Move(
                pod.uid, pod.name, pod.namespace, pod.priority, movable.controller,
                place.node, place.uses, place.host, place.exclusive, now,
            )  # fmt: skip
            self._destinations.hold(move, beneficiaries[0], movable.request)
            self._times.append(now)
        for uid in beneficiaries:
            self._destinations.settle(uid, now)

    def _reach(self, movable: Movable, allocation: Allocation) -> Mask:
        """Its volumes may tie a pod to its node, and nothing tells us. It may still change cards there."""
        reach = admitting(self._ledger, node_rules(movable.pod.spec))
        if has_hidden_needs(movable.pod):
            return np.asarray(reach & (np.arange(len(reach)) == self._ledger.rows[allocation.node]))
        return reach
