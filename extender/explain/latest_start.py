"""Whether a waiting job can start once other pods end, and by when their deadlines have freed its room."""

import heapq

import numpy as np

from extender.engine.view import EngineView, Job
from extender.engine.work import Work
from extender.ledger.usage import NamespaceUsage
from extender.ledger.views import as_seen_by
from extender.model.group import Mode
from extender.placement.groups.check import RunningQuota, large_enough, over_quota
from extender.placement.groups.gang import Gang
from extender.placement.groups.sections import planner_for
from extender.placement.when_empty import when_empty

# Only this many of the soonest deadlines are looked at.
_MOST_ENDINGS = 256


def could_start(engine: EngineView, gang: Gang | None) -> bool:
    """False for a job that lacks more than room, or that its nodes could not hold even if empty."""
    ledger = engine.ledger
    if gang is None or over_quota(ledger, gang.members, RunningQuota(ledger.usage)) is not None:
        return False
    reach = np.logical_or.reduce([each.mask(ledger) for each in {m.candidates for m in gang.members}])
    numbers = np.zeros(len(reach), np.intp)
    if gang.topology.mode is Mode.REQUIRED and gang.topology.level is not None:
        numbers, reach = ledger.domains.numbers[gang.topology.level], reach & ledger.domains.labelled
    return bool(large_enough(ledger, gang.members, numbers, reach).any())


def room_by(engine: EngineView, job: Job, now: float) -> Work[float | None]:
    """None if the job has room already, or deadlines do not tell."""
    ledger = engine.ledger
    if (gang := engine.gang_for(job, now)) is None or not could_start(engine, gang):
        return None
    kinds = {(member.request, member.candidates) for member in gang.members}
    useful = sum(when_empty(ledger, request).room * nodes.mask(ledger) for request, nodes in kinds)
    endings = []
    for node in [ledger.nodes[row] for row in np.flatnonzero(useful).tolist()]:
        yield None
        ends = ((engine.end_of(each, now), uid) for uid, each in node.allocations.items())
        endings += [(end, uid) for end, uid in ends if end is not None]
    endings = heapq.nsmallest(_MOST_ENDINGS, endings)

    def fits_after(count: int) -> bool:
        if (gang := engine.gang_for(job, now)) is None:
            return False
        gone = [ledger.allocations[uid] for _, uid in endings[:count] if uid in ledger.allocations]
        view = as_seen_by(ledger, [member.pod for member in gang.members], gone)
        return planner_for(view, gang, engine.placer.fit, RunningQuota(NamespaceUsage())).plan() is not None

    too_few, enough = -1, len(endings) + 1
    while endings and enough - too_few > 1:
        yield None
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if fits_after(middle) else (middle, enough)
    return endings[enough - 1][0] if 0 < enough <= len(endings) else None
