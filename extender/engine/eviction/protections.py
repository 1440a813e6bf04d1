"""Which pods may be victims: what a policy, the exemptions and the groups allow."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from extender.engine.cache.cache import Part
from extender.engine.eviction.policy import Policy
from extender.engine.groups.registry import Groups
from extender.ledger.allocation import Allocation, Kind
from extender.placement.victims import Harm, Victim


class Reach(NamedTuple):
    """Whom one step of a search looks at: pods and groups below these priorities, but not the `spared`."""

    pods_below: int
    # No higher than `pods_below`.
    groups_below: int
    spared: Collection[str]


@dataclass
class Protections(Part):
    _groups: Groups

    @property
    def version(self) -> int:
        """Rises whenever a pod may have become a possible victim with no change to its node."""
        return self._cache.budgets.changes + self._groups.version

    def victims_among(self, allocations: Iterable[Allocation], policy: Policy, reach: Reach) -> list[Victim]:
        """A group is a victim only if all of its members may be, so not while some are still being bound."""
        victims, units, seen = [], self._groups.eviction_units, set[str]()

        def may_go(each: Allocation, below: int) -> bool:
            pod = each.pod
            is_open = each.kind is Kind.BOUND and pod.priority < below and not pod.terminating
            return (
                is_open
                and pod.uid not in reach.spared
                and not self._cache.is_exempt(pod)
                and policy.may_go(each)
            )

        for allocation in allocations:
            uid = allocation.pod.uid
            if uid in seen or not may_go(allocation, reach.pods_below):
                continue
            is_optional, members = units.is_optional(uid), [allocation]
            if units.takes_others(allocation):
                below = reach.pods_below if is_optional else reach.groups_below
                if allocation.pod.priority >= below:
                    continue
                members = units.placed_members(uid)
                seen.update(units.same_victim(uid))
                if not all(may_go(each, below) for each in members):
                    continue
            harm = self.harm_of(members)
            # An optional replica goes whole, and its group runs on.
            harm = Harm.NONE if is_optional and harm is Harm.ENDS_GROUP else harm
            if harm <= policy.worst_harm:
                victims.append(Victim(tuple(members), harm, policy.spent_by(members), is_optional))
        return victims

    def harm_of(self, allocations: Collection[Allocation]) -> Harm:
        if self._cache.owners.would_fail(allocations):
            return Harm.FAILS_JOB
        ends_group = any(map(self._groups.eviction_units.takes_others, allocations))
        return Harm.ENDS_GROUP if ends_group else Harm.NONE
