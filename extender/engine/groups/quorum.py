"""How many pods of which roles must bind together."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from extender.workloads.workload import FIRST_STAGE, Layout, Role

T = TypeVar("T")


@dataclass(frozen=True)
class Quorum:
    """Of one stage. Counts of pods are by role, and those of other stages' roles are ignored."""

    roles: Mapping[str, Role]
    # Of whatever roles. It adds nothing if the roles' own minimums come to as much.
    overall: int
    succeeded: Counter[str]
    # Whether pods of a role that is not named count.
    is_open: bool = True
    other_roles: frozenset[str] = frozenset()

    @classmethod
    def of_stage(cls, layout: Layout, stage: str, seen_to_succeed: Counter[str]) -> "Quorum":
        roles = {name: role for name, role in layout.roles.items() if role.stage == stage}
        # A controller remembers deleted pods.
        succeeded = seen_to_succeed | Counter({name: role.succeeded for name, role in roles.items()})
        is_first = stage == FIRST_STAGE
        overall = (layout.minimum or 0) * is_first
        return cls(roles, overall, succeeded, is_first, frozenset(layout.roles.keys() - roles.keys()))

    @property
    def size(self) -> int:
        return max(self.overall, sum(role.minimum for role in self.roles.values()))

    def includes(self, role: str) -> bool:
        return role in self.roles or (self.is_open and role not in self.other_roles)

    def total(self, counts: Counter[str]) -> int:
        return sum(count for role, count in counts.items() if self.includes(role))

    def places(self, settled: Counter[str]) -> int:
        """How many more pods the minimum has places for."""
        return self._short_of({name: role.minimum for name, role in self.roles.items()}, settled)

    def missing(self, live: Counter[str]) -> int:
        """How many more must be created. A pod that has succeeded may never be replaced."""
        wanted = {
            name: role.minimum
            if role.completions is None
            else min(role.minimum, role.completions - self.succeeded[name])
            for name, role in self.roles.items()
        }
        return self._short_of(wanted, live)

    def is_later_wave(self, live: Counter[str]) -> bool:
        """Whether the pods that have succeeded make it whole."""
        return self.total(self.succeeded) > 0 and self.total(live + self.succeeded) >= self.size

    def choose(self, candidates: Iterable[tuple[str, T]], settled: Counter[str]) -> list[T]:
        """Of (role, pod) pairs, the first that fill the places: the roles' own, and then the rest."""
        taken, chosen, others = settled.copy(), [], []
        for name, pod in candidates:
            if name in self.roles and taken[name] < self.roles[name].minimum:
                taken[name] += 1
                chosen.append(pod)
            elif self.includes(name):
                others.append(pod)
        kept_for_roles = sum(max(0, role.minimum - taken[name]) for name, role in self.roles.items())
        return chosen + others[: max(0, self.overall - self.total(taken) - kept_for_roles)]

    def _short_of(self, wanted: Mapping[str, int], counts: Counter[str]) -> int:
        by_role = sum(max(0, count - counts[name]) for name, count in wanted.items())
        return max(by_role, self.overall - self.total(counts))
