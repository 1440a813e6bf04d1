"""The search for a job's cheapest victims, site by site, without holding up kube-scheduler's calls.

A site is a node for a single pod, and a domain for a group. The ledger changes while the search yields, so
the winner is worked out once more at the end.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from extender.engine.cache.cache import Part
from extender.engine.eviction.candidates import CandidateNodes
from extender.engine.eviction.departures import Departures, Outlook
from extender.engine.eviction.policy import Choice, Policy
from extender.engine.eviction.protections import Protections, Reach
from extender.engine.groups.eviction_units import EvictionUnits
from extender.engine.groups.plans import GroupPlans
from extender.engine.work import Work
from extender.ledger.columns import Mask
from extender.placement.node_eviction import Trials
from extender.placement.victims import Cost, Harm, least_cost

# No priority is below this one.
_NOBODY = -(2**31)

# The cheapest choice, if there is one, and the time at which the search ended.
Found = tuple[Choice | None, float]


class Tools(NamedTuple):
    """The parts that a search uses."""

    protections: Protections
    departures: Departures
    candidates: CandidateNodes
    units: EvictionUnits
    plans: GroupPlans


@dataclass
class Site:
    # The least that victims there could cost.
    least: Cost
    # The nodes on which evictions could let a pod of the job in.
    names: list[str]
    trials: Trials = field(default_factory=Trials)


@dataclass
class Search(Part, ABC):
    _tools: Tools
    _policy: Policy
    _spared: Collection[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._everyone = Reach(self._policy.victims_below, self._policy.victims_below, self._spared)
        self._outlook = Outlook(self._policy.leaving_below, self._spared)
        # Those still to visit, the mildest first.
        self._sites: Iterator[Site] = iter(())

    def cheapest(self, now: float) -> Work[Found]:
        yield from self._survey(now)
        best: tuple[Site, Choice] | None = None
        works = 0
        while (site := next(self._sites, None)) is not None:
            reach, to_beat = self._everyone, best[1].cost if best else None
            if to_beat is not None:
                has_enough = self._has_enough(to_beat, works)
                if not _could_beat(to_beat, site.least, has_enough=has_enough):
                    break
                reach = _reach_to_beat(to_beat, site.least, reach, has_enough=has_enough)
            choice, now = yield from self._clear(site, reach, to_beat, now)
            works += choice is not None
            if choice is not None and (to_beat is None or choice.cost < to_beat):
                best = site, choice
            now = yield None
        return (None, now) if best is None else (yield from self._confirm(*best, now))

    @abstractmethod
    def _survey(self, now: float) -> Work[None]:
        """Lists the sites."""

    @abstractmethod
    def _has_enough(self, best: Cost, works: int) -> bool:
        """Whether so many sites work that only a lower top `rank` is still looked for."""

    @abstractmethod
    def _clear(self, site: Site, reach: Reach, to_beat: Cost | None, now: float) -> Work[Found]: ...

    @abstractmethod
    def _confirm(self, site: Site, choice: Choice, now: float) -> Work[Found]: ...

    def _mildest_nodes(self, among: Mask) -> Iterator[Site]:
        ledger, departures = self._ledger, self._tools.departures
        lowest = ledger.columns.lowest_priority.astype(np.float64)
        for name in departures.nodes():
            if departures.on(name, Outlook(self._outlook.below)):
                lowest[ledger.rows[name]] = -np.inf
        rows = np.flatnonzero(among & (lowest[: len(among)] < self._policy.victims_below))
        if not self._policy.by_priority_alone:
            # Such a job is mostly kept out by many small pods, of which the emptiest nodes have the fewest.
            rows = rows[np.argsort(-ledger.columns.free_memory.sum(axis=0)[rows], kind="stable")]
        has_optional = np.zeros(len(lowest), np.bool_)
        has_optional[[ledger.rows[name] for name in self._tools.units.nodes_with_optional_pods()]] = True
        in_order = rows[np.lexsort((~has_optional[rows], lowest[rows]))].tolist()
        names = [ledger.nodes[row].name for row in in_order]
        return (
            Site(least_cost(lowest[row], is_optional=bool(has_optional[row])), [name])
            for row, name in zip(in_order, names, strict=True)
        )


def _could_beat(best: Cost, least: Cost, *, has_enough: bool) -> bool:
    """Whether a site whose victims cost at least that much could be cheaper."""
    return best[:3] > least[:3] if has_enough else best > least and best.pods > 0


def _reach_to_beat(best: Cost, least: Cost, everyone: Reach, *, has_enough: bool) -> Reach:
    """Only victims that could be cheaper than the best are worth a look."""
    takes_equals = not has_enough or best.top_is_needed > least.top_is_needed
    harm, below = best.harm, int(best.top_priority) + takes_equals
    if harm is Harm.NONE:
        return Reach(below, _NOBODY, everyone.spared)
    return everyone._replace(groups_below=below) if harm is Harm.ENDS_GROUP else everyone
