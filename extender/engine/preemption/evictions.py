"""Turns a choice of victims into reservations and an `Evict`, and follows that to its end."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from extender.engine.effects import Count, Emit, Evict, Inform, Motive, Warn
from extender.engine.pending import PendingPod, PendingPods
from extender.engine.preemption.reservations import Reservations
from extender.engine.preemption.searches import Searches
from extender.engine.preemption.victim_search import Choice
from extender.engine.role import Role
from extender.ledger.allocation import Allocation
from extender.ledger.ledger import Ledger
from extender.placement.victims import Victim, allocations_of

log = logging.getLogger(__name__)

_NAMED_VICTIMS = 10


@dataclass
class Evictions:
    _role: Role
    _emit: Emit
    _ledger: Ledger
    _pending: PendingPods
    _searches: Searches
    _reservations: Reservations
    _under_way: dict[Evict, list[PendingPod]] = field(default_factory=dict)

    def must_wait(self, choice: Choice) -> bool:
        """Whether the choice rests on a pod or a disruption budget of an eviction that is under way."""
        relied_on = _stakes(choice.victims) | {allocation.pod.uid for allocation in choice.leaving}
        return any(relied_on & _stakes(plan.victims) for plan in self._under_way)

    def leaving(self) -> list[Allocation]:
        """Every bound pod that is on its way out."""
        going = (allocation for plan in self._under_way for allocation in allocations_of(plan.victims))
        uids = {
            *self._ledger.terminating,
            *self._reservations.evicted,
            *(allocation.pod.uid for allocation in going),
        }
        return [self._ledger.allocations[uid] for uid in sorted(uids) if uid in self._ledger.allocations]

    def start(self, choice: Choice, now: float, motive: Motive = Motive.PREEMPTION) -> None:
        victims = allocations_of(choice.victims)
        by_node: dict[str, list[str]] = {}
        for allocation in (*victims, *choice.leaving):
            by_node.setdefault(allocation.node, []).append(allocation.pod.uid)
        deed = f"evicted {listed(victims)}" if victims else "evicted nobody, since enough pods are leaving"
        entries = [self._pending.by_uid[allocation.pod.uid] for allocation in choice.allocations]
        for entry, allocation in zip(entries, choice.allocations, strict=True):
            self._reservations.reserve(
                entry, allocation, by_node.get(allocation.node, ()), now, evicting=True
            )
            self._searches.set_note([entry], f"{deed}; room is kept on node {allocation.node}")
        self._reservations.note_victims(entries[0], victims)
        plan = Evict([entry.facts for entry in entries], choice.victims, motive)
        self._under_way[plan] = entries
        self._emit(plan)

    def is_needed(self, plan: Evict) -> bool:
        """Asked before each victim. Once one member of a group is gone, the rest follow in any case."""
        return self._role.active and all(pod.uid in self._ledger.reservations for pod in plan.preemptors)

    def evicted(self, plan: Evict, victim: Allocation) -> None:
        first = plan.preemptors[0]
        whom = f"pod {first}" + (f" and the rest of {first.group}" if len(plan.preemptors) > 1 else "")
        self._reservations.note_eviction(victim)
        log.info("evicted a pod", extra={"pod": str(victim.pod), "preemptor": str(first)})
        self._emit(Count(plan.motive.meter, ("evicted",)))
        self._emit(Warn(victim.pod, plan.motive.reason, f"evicted to make room for {whom}"))

    def finish(self, plan: Evict, now: float) -> None:
        for entry in self._under_way.pop(plan):
            self._reservations.evictions_done(entry, now)
            if plan.victims:
                self._emit(Inform(entry.facts, "Preempting", self._searches.note(entry) or ""))

    def call_off(self, plan: Evict, cause: str, now: float, refused: Allocation | None = None) -> None:
        """`refused` is a victim that cannot be evicted. Others are then chosen."""
        entries = self._under_way.pop(plan)
        log.info("preemption was called off", extra={"pod": str(entries[0].facts), "cause": cause})
        self._searches.set_note(entries, f"preemption was called off: {cause}")
        self._reservations.release(entries[0], now)
        if refused is not None:
            self._emit(Count(plan.motive.meter, ("refused",)))
            self._searches.spare_refused(entries[0], refused.pod.uid, now)
            self._searches.request_again(entries[0], now)


def listed(victims: Sequence[Allocation]) -> str:
    named = ", ".join(f"{allocation.pod} on {allocation.node}" for allocation in victims[:_NAMED_VICTIMS])
    return named + (f" and {len(victims) - _NAMED_VICTIMS} more" if len(victims) > _NAMED_VICTIMS else "")


def _stakes(victims: list[Victim]) -> set[str]:
    budgets = {f"budget {key}" for victim in victims for key in victim.budgets}
    return budgets | {allocation.pod.uid for allocation in allocations_of(victims)}
