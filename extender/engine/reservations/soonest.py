"""Finds the cards that will be free soonest for a job, and when given cards will be."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from extender.engine.cache.cache import Part
from extender.engine.job import Job, Jobs
from extender.engine.reservations.blockers import Cost, blockers, rank_nodes
from extender.engine.work import Work
from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.ledger.views import Snapshot, vacated
from extender.model.request import Request
from extender.placement.fit import allocation_refusal, fits
from extender.placement.groups.gang import Gang
from extender.placement.rules import rules_for

_YOUNG_SECONDS = 60


class Wait(NamedTuple):
    """What some cards wait for. Lower is sooner."""

    # Infinite where a pod has no deadline.
    start: float
    # Each counts by `_weight`.
    pods: float


@dataclass
class Soonest(Part):
    """`lifted` is always the UIDs of the stand-ins that do not stand in the job's way."""

    _jobs: Jobs

    def find(
        self,
        job: Job,
        gang: Gang,
        lifted: Collection[str],
        waits: Mapping[str, Wait | None],
        now: float,
    ) -> Work[list[Allocation] | None]:
        """`waits` are those of the cards to beat, if any. None if it finds none, or none that are sooner."""
        before = max((wait.start for wait in waits.values() if wait), default=math.inf)
        request = gang.largest.request

        def cost(node: NodeState) -> Cost | None:
            if node.name in (job.shunned or ()) or not fits(NodeState(node.name, node.facts), request):
                return None
            staying, going = self._split(node, lifted, now)
            endings = {each.pod.uid: self._ending(each, now) for each in going}

            def price(allocations: list[Allocation]) -> Cost:
                return _cost([(*endings[each.pod.uid], _weight(each)) for each in allocations], now)

            found = blockers(node, request, staying, going, price)
            return None if found is None else price(found)

        draining = {self._ledger.allocations[uid].node for uid in lifted if uid in self._ledger.allocations}
        for names in (yield from rank_nodes(self._ledger, gang, cost, draining)):
            now = yield None
            if waits and math.isinf(before) and waits.keys() == set(names[: len(waits)]):
                break
            going = self._in_order_of_ending(names, lifted, before, now)
            if (allocations := (yield from self._first_room(job, names, lifted, going, now))) is not None:
                return allocations
            if math.isfinite(before) and gang.domains(self._ledger) is None:
                break
        return None

    def wait(
        self,
        allocations: list[Allocation],
        requests: Mapping[str, Request],
        lifted: Collection[str],
        now: float,
    ) -> Wait | None:
        """For allocations on one node. None if they would not fit whoever ended."""
        node = self._ledger.node(allocations[0].node)
        staying, going = self._split(node, {*lifted, *requests}, now)
        kept = {each.pod.uid for each in staying}
        node = vacated(node, [each for uid, each in node.allocations.items() if uid not in kept])
        if not _all_fit(node, allocations, requests):
            return None
        rules = list(filter(None, (rules_for(self._ledger, each.pod) for each in allocations)))
        in_the_way = []
        for allocation in going:
            node.add(allocation)
            is_separated = any(each.separating_keys(allocation.pod) for each in rules)
            if is_separated or not _all_fit(node, allocations, requests):
                in_the_way.append(node.remove(allocation.pod.uid))
        return Wait(self._ending(in_the_way[0], now)[0] if in_the_way else now, sum(map(_weight, in_the_way)))

    def _in_order_of_ending(
        self, names: list[str], lifted: Collection[str], before: float, now: float
    ) -> list[str]:
        """The UIDs of those nodes' pods. Where no deadline tells, the nodes drain in the order given."""
        turns = [
            ((end, place if math.isinf(end) else 0, age), uid)
            for place, name in enumerate(names)
            for uid, each in self._ledger.node(name).allocations.items()
            if not each.kind.is_stand_in and uid not in lifted
            for end, age in [self._ending(each, now)]
            if end < before or math.isinf(before)
        ]
        return [uid for _, uid in sorted(turns, key=lambda turn: turn[0])]

    def _first_room(
        self, job: Job, names: list[str], lifted: Collection[str], going: list[str], now: float
    ) -> Work[list[Allocation] | None]:
        """Lets the pods end one after the other, and takes the first room that appears."""
        ledger = self._ledger

        def plan_after(count: int, now: float) -> list[Allocation] | None:
            if (gang := self._jobs.gang(job, now)) is None:
                return None
            gone = (ledger.allocations[uid] for uid in (*lifted, *going[:count]) if uid in ledger.allocations)
            rows = np.array([ledger.rows[name] for name in names if name in ledger.rows], np.intp)
            return self._jobs.place(gang, Snapshot(ledger, gone), rows)

        if (plan := plan_after(len(going), now)) is None:
            return None
        too_few, enough = -1, len(going)
        while enough - too_few > 1:
            now = yield None
            middle = (too_few + 1 + enough) // 2
            plan = plan_after(middle, now)
            too_few, enough = (middle, enough) if plan is None else (too_few, middle)
        # A plan from before the last pause may no longer hold.
        return plan or plan_after(enough, now) or plan_after(len(going), now)

    def _split(
        self, node: NodeState, lifted: Collection[str], now: float
    ) -> tuple[list[Allocation], list[Allocation]]:
        """The node's allocations that stay for good, and the others with the last to end first."""
        allocations = [each for uid, each in node.allocations.items() if uid not in lifted]
        going = (each for each in allocations if not each.kind.is_stand_in)
        staying = [each for each in allocations if each.kind.is_stand_in]
        return staying, sorted(going, key=lambda allocation: self._ending(allocation, now), reverse=True)

    def _ending(self, allocation: Allocation, now: float) -> tuple[float, float]:
        """Of pods with no deadline, the younger tend to end first."""
        end = self._cache.running.end_of(allocation, now)
        return (math.inf, self._cache.running.age(allocation.pod.uid, now)) if end is None else (end, 0)


def _weight(allocation: Allocation) -> float:
    """A large pod's cards come free together, reserved or not. Only draining small ones adds such room."""
    return math.sqrt(max(1, len(allocation.uses)))


def _cost(pods: list[tuple[float, float, float]], now: float) -> Cost:
    """Each has its end, age and weight. Their number counts for more than their age, as each must end."""
    endless = [
        weight * math.sqrt(max(0, age) + _YOUNG_SECONDS) for end, age, weight in pods if end == math.inf
    ]
    return max(pods)[0] if pods else now, sum(endless), len(pods)


def _all_fit(node: NodeState, allocations: list[Allocation], requests: Mapping[str, Request]) -> bool:
    node = node.copy() if len(allocations) > 1 else node
    for allocation in allocations:
        if allocation_refusal(node, requests[allocation.pod.uid], allocation) is not None:
            return False
        if allocation is not allocations[-1]:
            node.add(allocation)
    return True
