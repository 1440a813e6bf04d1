"""Evicts the running members of a group that cannot finish where it has started, so that it starts over."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from extender.engine.effects import Count, Emit, Restart, Warn
from extender.engine.groups.group import Group
from extender.engine.groups.registry import Groups
from extender.engine.preemption.protections import Protections
from extender.engine.role import Role
from extender.ledger.allocation import Allocation, Kind
from extender.model.settings import Settings
from extender.placement.victims import Harm


@dataclass
class Restarts:
    _settings: Settings
    _role: Role
    _emit: Emit
    _groups: Groups
    _protections: Protections
    _tried: WeakKeyDictionary[Group, float] = field(default_factory=WeakKeyDictionary)

    def tend(self, now: float) -> None:
        if not (self._settings.restart_stranded_groups and self._role.active) or self._role.stale:
            return
        for group, since in self._groups.stranded():
            if now >= max(since, self._tried.get(group, since)) + self._settings.timeouts.group:
                self._tried[group] = now
                self._restart(group)

    def evicted(self, restart: Restart, member: Allocation) -> None:
        self._emit(Count("evictions", ("evicted",)))
        message = f"evicted so that {restart.group}, which cannot finish where it is, starts over"
        self._emit(Warn(member.pod, "GroupRestarted", message))

    def _restart(self, group: Group) -> None:
        waiting = next(iter(group.members.waiting.values()))
        running = [
            each for each in self._groups.company.placed_members(waiting.uid) if each.kind is Kind.BOUND
        ]
        if (cause := self._why_not(running)) is None:
            self._emit(Restart(str(group), running))
        else:
            self._emit(Warn(waiting.facts, "GroupNotRestarted", f"{group} is stranded, but {cause}"))

    def _why_not(self, running: list[Allocation]) -> str | None:
        for allocation in running:
            if not allocation.pod.owner:
                return f"pod {allocation.pod} has no owner to replace it"
            if self._protections.is_exempt(allocation.pod):
                return f"pod {allocation.pod} is exempt from eviction"
        if self._protections.harm_of(running) is Harm.FAILS_JOB:
            return "a restart would fail its Job: give that a podFailurePolicy that ignores DisruptionTarget"
        budgets = self._protections.budgets_after(running)
        spent = sorted(key for key in self._protections.budgets_of(running) if budgets[key] < 0)
        return f"the disruption budget {spent[0]} does not allow a restart" if spent else None
