"""Evicts the bound members of a group that cannot finish where it has started, so that it holds nothing."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from extender.engine.cache.cache import Part
from extender.engine.decisions import Decision, Motive, warning
from extender.engine.effects import Evict
from extender.engine.eviction.evictions import Evictions
from extender.engine.groups.group import Group
from extender.engine.groups.registry import Groups
from extender.ledger.allocation import Allocation, Kind
from extender.model.kube import parse_time
from extender.placement.victims import Victim, less

_RESTART = Motive("restart", "GroupRestarted", "evictions")


@dataclass
class Rollbacks(Part):
    """One that never ran whole has no work to lose. Any other goes only under `restartStrandedGroups`."""

    _groups: Groups
    _evictions: Evictions
    _tried: WeakKeyDictionary[Group, float] = field(default_factory=WeakKeyDictionary)

    def tend(self, now: float) -> None:
        for group, since in self._groups.stranded() if self._role.active and not self._role.stale else ():
            if now >= max(since, self._tried.get(group, since)) + self._settings.timeouts.group:
                self._tried[group] = now
                self._roll_back(group, now)

    def _roll_back(self, group: Group, now: float) -> None:
        waiting = next(iter(group.members.waiting.values()))
        placed = self._groups.eviction_units.placed_members(waiting.uid)
        bound = [each for each in placed if each.kind is Kind.BOUND]
        has_run = self._has_run_whole(group, bound, now)
        if has_run and not self._settings.restart_stranded_groups:
            return
        if (cause := self._why_not(bound, has_run=has_run)) is None:
            message = f"evicted so that {group}, which cannot finish where it is, starts over"
            self._evictions.send(Evict([], [Victim(tuple(bound))], _RESTART, message))
        else:
            message = f"{group} is stranded, but {cause}"
            self._emit(Decision(warning("GroupNotRestarted"), [waiting.facts], message))

    def _has_run_whole(self, group: Group, bound: list[Allocation], now: float) -> bool:
        """If it started before we did: a member that is older than the others' start is no replacement."""
        if group.has_run_whole is not None:
            return group.has_run_whole
        started = now - max((self._cache.running.age(each.pod.uid, now) for each in bound), default=0)
        created = (
            parse_time(each.pod.metadata.creation_timestamp) for each in group.members.waiting.values()
        )
        return all(each is None or each > started for each in created)

    def _why_not(self, bound: list[Allocation], *, has_run: bool) -> str | None:
        for each in bound:
            if has_run and not each.pod.owner:
                return f"pod {each.pod} has no owner to replace it"
            if self._cache.is_exempt(each.pod):
                return f"pod {each.pod} is exempt from eviction"
        if has_run and self._cache.owners.would_fail(bound):
            return "a restart would fail its Job: give that a podFailurePolicy that ignores DisruptionTarget"
        budgets = self._cache.budgets
        spent = sorted(
            key for key, left in less(budgets.allowed, budgets.spent_by(bound)).items() if left < 0
        )
        return f"the disruption budget {spent[0]} does not allow a restart" if spent else None
