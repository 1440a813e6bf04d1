"""What would let a whole group run. Each remedy has passed the planner."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from extender.engine.view import EngineView, Group
from extender.engine.work import Work
from extender.explain.causes import in_words
from extender.explain.exemptions import exemption_note
from extender.explain.remedies import once_ended, raised_quotas
from extender.explain.wording import describe_size
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Mask
from extender.ledger.ledger import View
from extender.ledger.usage import NamespaceUsage, totals
from extender.ledger.views import as_seen_by
from extender.model.group import Mode, Topology
from extender.model.quota import sum_of
from extender.model.refusal import CAPS, Reason
from extender.model.words import counted, listed
from extender.placement.groups.check import RunningQuota, large_enough
from extender.placement.groups.eviction import GroupEviction
from extender.placement.groups.gang import Gang
from extender.placement.groups.sections import planner_for
from extender.placement.victims import Victim, allocations_of

# Pods that could end are sought in this many domains, on this many nodes and one more for each member.
_MOST_DOMAINS = 3
_MOST_NODES = 16
_ADD_NODES = "Add nodes: `cardledger plan` says how many, or why none would help."


@dataclass
class GroupRemedies:
    """Room is judged with no quota, so that neither cause hides the other. A remedy names both."""

    _engine: EngineView
    _group: Group
    _now: float

    def other_causes(self, known: Reason) -> list[str]:
        """What it asks for. And since a quota is judged first and would hide it, any lack of room."""
        if (gang := self._gang()) is None:
            return []
        engine = self._engine
        alike = Counter(member.request for member in gang.members)
        needs = (f"{counted(count, 'pod')} of {describe_size(each)}" for each, count in alike.items())
        causes = [f"It needs room for {listed(needs)}."]
        if known in CAPS:
            planner = planner_for(as_seen_by(engine.ledger, gang.pods), gang, engine.placer.fit, _no_quota())
            if planner.plan() is None:
                causes.append(
                    f"It also lacks room: {in_words(planner.refusal(engine.settings.topology_levels))}."
                )
        return causes

    def find(self) -> Work[list[str]]:
        if (gang := self._gang()) is None:
            return []
        if (plan := self._plan(gang)) is not None:
            raised = self._raised(plan)
            return [f"Raise {raised}: the whole group would then fit."] if raised else []
        remedies = [(yield from self._wider()), (yield from self._smaller())]
        if (ending := (yield from self._ending(lambda _: True))) is not None:
            leaving, plan = ending
            remedies.append(self._sentence(once_ended(leaving), plan, leaving))
        return [*filter(None, remedies), _ADD_NODES]

    def exemptions(self) -> Work[str | None]:
        """Says so if only `preemptionExempt` keeps the group from evicting."""
        engine, gang = self._engine, self._gang()
        priority = min((member.pod.priority for member in gang.members), default=0) if gang else 0
        if gang is None or priority <= engine.ledger.columns.lowest_priority.min():
            return None
        found = yield from self._ending(lambda allocation: allocation.pod.priority < priority)
        if found is None or (note := exemption_note(engine, found[0])) is None:
            return None
        is_exempt = engine.is_exempt
        others = yield from self._ending(
            lambda each: each.pod.priority < priority and not is_exempt(each.pod)
        )
        return note if others is None else None

    def _wider(self) -> Work[str | None]:
        levels = self._engine.settings.topology_levels
        for step in range(1, len(levels) + 1):
            yield None
            gang = self._gang()
            if gang is None or gang.topology.mode is not Mode.REQUIRED or gang.topology.level is None:
                break
            level = gang.topology.level - step
            if level >= 0 and (plan := self._plan(replace(gang, topology=Topology(Mode.REQUIRED, level)))):
                return self._sentence(f"if it required one {levels[level]}", plan)
            if level < 0:
                plan = self._plan(replace(gang, topology=replace(gang.topology, mode=Mode.PREFERRED)))
                change = f"if it preferred one {levels[gang.topology.level]}, and did not require it"
                return self._sentence(change, plan) if plan else None
        return None

    def _smaller(self) -> Work[str | None]:
        """Only for alike pods that have not begun, as any other group's size is not one number to change."""
        fitting, too_many, best = 0, None, None
        while (gang := self._gang()) and not (gang.anchors or gang.slices):
            size = (fitting + (too_many or len(gang.members))) // 2
            if size == fitting or len({(each.request, each.position) for each in gang.members}) > 1:
                break
            if plan := self._plan(replace(gang, members=gang.members[:size])):
                fitting, best = size, self._sentence(f"if it had {counted(size, 'pod')}", plan)
            else:
                too_many = size
            yield None
        return best

    def _ending(
        self, may_end: Callable[[Allocation], bool]
    ) -> Work[tuple[list[Allocation], list[Allocation]] | None]:
        """Pods whose end makes room, of which none could stay; and the plan that would then hold."""
        engine = self._engine
        for place in range(_MOST_DOMAINS):
            yield None
            if (gang := self._gang()) is None or (within := self._roomiest(gang, place)) is None:
                break
            view = as_seen_by(engine.ledger, gang.pods)
            rows = np.flatnonzero(within)
            rows = rows[np.argsort(-view.columns.free_memory.sum(axis=0)[rows], kind="stable")]
            victims = [
                Victim((each,))
                for row in rows[: _MOST_NODES + len(gang.members)].tolist()
                for each in view.nodes[row].allocations.values()
                if each.kind is Kind.BOUND and each.pod.uid not in self._group.members.records
                if may_end(each)
            ]
            look = partial(self._look, gang, within)
            found = yield from GroupEviction(look, gang, engine.placer.fit, _no_quota()).cheapest(victims, {})
            if found is not None and found[0]:
                return allocations_of(found[0]), found[1]
        return None

    def _look(self, gang: Gang, within: Mask) -> tuple[View, Mask]:
        """Nodes that have come since are left out."""
        view = as_seen_by(self._engine.ledger, gang.pods)
        return view, np.pad(within, (0, len(view.nodes) - len(within)))

    def _roomiest(self, gang: Gang, place: int) -> Mask | None:
        """The nodes of the domain with the most free card memory, or of the next ones."""
        ledger, topology = self._engine.ledger, gang.topology
        reach = np.logical_or.reduce([each.mask(ledger) for each in {m.candidates for m in gang.members}])
        if topology.mode is not Mode.REQUIRED or topology.level is None:
            return None if place else np.asarray(reach)
        numbers, reach = ledger.domains.numbers[topology.level], reach & ledger.domains.labelled
        homes = [numbers[ledger.rows[anchor.node]] for anchor in gang.anchors]
        free = np.bincount(numbers, ledger.columns.free_memory.sum(axis=0) * reach)
        is_large = large_enough(ledger, gang.members, numbers, reach)
        order = homes[:1] or np.lexsort((-free, ~is_large)).tolist()
        return np.asarray(reach & (numbers == order[place])) if place < len(order) else None

    def _gang(self) -> Gang | None:
        return self._engine.gang_of(self._group, self._now)

    def _plan(self, gang: Gang) -> list[Allocation] | None:
        view = as_seen_by(self._engine.ledger, gang.pods)
        return planner_for(view, gang, self._engine.placer.fit, _no_quota()).plan()

    def _sentence(
        self, condition: str, plan: list[Allocation], leaving: list[Allocation] | None = None
    ) -> str:
        raised = self._raised(plan, leaving)
        return f"The group would fit {condition}{f', if you also raise {raised}' if raised else ''}."

    def _raised(self, plan: list[Allocation], leaving: list[Allocation] | None = None) -> str:
        booked = [totals(each, self._engine.ledger.node(each.node)) for each in plan]
        return raised_quotas(self._engine, plan[0].pod, sum_of(booked), leaving or ())


def _no_quota() -> RunningQuota:
    return RunningQuota(NamespaceUsage())
