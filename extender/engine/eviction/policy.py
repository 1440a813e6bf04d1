"""What tells one reason to evict from another: who may go for a job, and at what cost."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from extender.engine.cache.cache import Cache, Part
from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import Motive
from extender.engine.eviction.departures import Departures
from extender.engine.eviction.proposals import Proposals
from extender.engine.eviction.searches import Searches
from extender.engine.expiring import Expiring
from extender.engine.job import Job, Jobs
from extender.engine.reservations.destinations import Destinations
from extender.engine.reservations.emptyings import Emptyings
from extender.engine.reservations.long_waits import LongWaits
from extender.engine.scale_ups import ScaleUps
from extender.ledger.allocation import Allocation
from extender.ledger.usage import Correction
from extender.ledger.views import as_seen_by
from extender.placement.candidates import NodeSet
from extender.placement.groups.gang import Gang
from extender.placement.victims import Budgets, Cost, Harm, Victim, allocations_of, cost

_NAMED_VICTIMS = 10


@dataclass(frozen=True)
class Choice:
    victims: list[Victim]
    # The job's places once they are gone.
    allocations: list[Allocation]
    # The pods there that are leaving anyway.
    leaving: list[Allocation]
    # The job needs them all off its team's cap, whichever nodes they are on.
    frees_cap: bool = False

    @cached_property
    def cost(self) -> Cost:
        return cost(self.victims)

    @property
    def evicted(self) -> list[Allocation]:
        return allocations_of(self.victims)


class Means(NamedTuple):
    """The parts that a policy may ask."""

    jobs: Jobs
    departures: Departures
    long_waits: LongWaits
    destinations: Destinations
    emptyings: Emptyings
    scale_ups: ScaleUps
    searches: Searches
    proposals: Proposals


@dataclass
class Policy(Part):
    """Made for one attempt. As it stands, it takes any pod of no higher priority that has run long enough."""

    _means: Means
    job: Job
    _now: float
    motive: ClassVar[Motive]
    # The setting that can have it only report.
    setting: ClassVar[str]
    worst_harm: ClassVar[Harm] = Harm.FAILS_JOB
    # Whether priorities alone tell who may go. What is learnt about a node then holds until it changes.
    by_priority_alone: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.priority = min([each.facts.priority for each in self.job.members], default=0)
        # Its victims are below this priority; the leaving pods that it counts on, below that.
        self.victims_below, self.leaving_below = self.priority + 1, math.inf
        # The reservations that do not stand in the job's way.
        self.lifted = self._means.long_waits.lifted_for(self.job)
        # What it counts as taken off the job's caps.
        self.refunds: list[Correction] = []
        # Whether what teams have booked elsewhere bears on who may go.
        self.minds_teams = False
        self._foreseen = self._means.jobs.foreseen_for(self.job, sure=True)

    @classmethod
    def has_means(cls, cache: Cache) -> bool:
        """False where it could help no job at all."""
        return True

    @property
    def mode(self) -> Literal["evict", "report", "never"]:
        return self._settings.preemption

    def feasible(self, entry: PendingPod) -> NodeSet | None:
        return self._foreseen(entry)

    def applies(self) -> bool:
        """A quick look, before the search."""
        return (gang := self.gang(self._now)) is not None and not self._means.jobs.is_over_quota(gang)

    def may_go(self, allocation: Allocation) -> bool:
        return self._cache.running.has_run_enough(allocation.pod.uid, self._now)

    def must_go(self, entry: PendingPod) -> dict[str, list[str]]:
        """By node, the UIDs of the pods without whose end the node is of no use to a single pod."""
        return (self.by_priority_alone and entry.blockers) or {}

    def budgets(self) -> Budgets:
        """How much its victims may take of each thing that `spent_by` counts."""
        return self._cache.budgets.allowed

    def spent_by(self, allocations: Collection[Allocation]) -> Budgets:
        return self._cache.budgets.spent_by(allocations)

    def veto(self, choice: Choice) -> list[Allocation]:
        """Victims that cannot go after all. The search then looks again without them."""
        return []

    def found_nothing(self, now: float) -> None:
        self.job.notes.pop(self.motive.name, None)

    def is_needed(self, choice: Choice, now: float) -> bool:
        """Not while the job fits once the leaving pods have left. They are waited for, but not for ever."""
        job, ledger, patience = self.job, self._ledger, self._settings.timeouts.room
        leaving = [each for each in self._means.departures.all() if each.pod.uid not in (job.spared or ())]
        if (gang := self.gang(now)) is None:
            return False
        view = as_seen_by(ledger, gang.pods, [*self.lifted, *leaving])
        if choice.victims and self._means.jobs.place(gang, view) is None:
            return True
        job.awaits_since = job.awaits_since or now
        if now >= job.awaits_since + patience:
            job.spared, job.awaits_since = job.spared or Expiring(ledger), None
            job.spared.update({each.pod.uid: now + patience for each in leaving})
        return False

    def describe(self, choice: Choice) -> str:
        """What it does, to follow "would"."""
        return f"evict {listed(choice.evicted)}"

    def note(self, text: str) -> bool:
        """Keeps what was decided for `explain`. Returns whether that is news."""
        before, self.job.notes[self.motive.name] = self.job.notes.get(self.motive.name), self._worded(text)
        return before != self.job.notes[self.motive.name]

    def prepare(self, choice: Choice, now: float) -> bool:
        """The last step before the evictions. False puts them off."""
        return not self._means.departures.overlap(choice.victims, choice.leaving)

    def gang(self, now: float) -> Gang | None:
        return self._means.jobs.gang(self.job, now, self.feasible)

    def _worded(self, text: str) -> str:
        return f"It {text}."


def listed(victims: Sequence[Allocation], joint: str = "on") -> str:
    named = ", ".join(f"{each.pod} {joint} {each.node}" for each in victims[:_NAMED_VICTIMS])
    return named + (f" and {len(victims) - _NAMED_VICTIMS} more" if len(victims) > _NAMED_VICTIMS else "")
