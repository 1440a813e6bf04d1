"""Where a waiting pod stands in the queue, and what is done or could be done for it."""

from collections.abc import Iterator

from extender.engine.view import EngineView, Job, PendingPod
from extender.engine.work import Work, in_steps
from extender.explain.latest_start import could_start
from extender.explain.reports import Turn
from extender.model.kube import format_time
from extender.model.names import GUARANTEE
from extender.model.team import written
from extender.model.words import counted, listed

# While reservations are off, a job that has waited this long is told of them.
_STARVED_SECONDS = 60


def queue_places(engine: EngineView) -> Work[dict[Job, int]]:
    """Every job's, from 1."""
    ranked = yield from in_steps(lambda job: (engine.rank(job), job), engine.jobs)
    return {job: place for place, (_, job) in enumerate(sorted(ranked), start=1)}


def turn_of(engine: EngineView, entry: PendingPod, places: dict[Job, int] | None = None) -> Turn | None:
    """None for a pod that has not been refused. `places` saves counting those ahead of each."""
    if (job := engine.job_of.get(entry.uid)) is None:
        return None
    place = (places and places.get(job)) or engine.place_of(job)
    if (reserved := engine.reservation_of(job)) is None:
        return Turn(place, len(engine.jobs))
    start = None if reserved.start is None else format_time(reserved.start)
    return Turn(place, len(engine.jobs), list(reserved.waits), start)


def queue_notes(engine: EngineView, entry: PendingPod, turn: Turn, now: float) -> Iterator[str]:
    job = engine.job_of[entry.uid]
    yield f"It is number {turn.place} of {counted(turn.jobs, 'job')} in the queue."
    if entry.uid not in engine.ledger.holds:
        yield from _own_reservation(engine, job, turn, now)
    yield from (note for subject, note in job.notes.items() if subject != "reservation")
    teams, team = engine.teams, engine.teams.of(entry.facts.namespace)
    whose = f"Its team, {team.name}," if team.name in teams.configured else "Its namespace"
    for guarantee in team.guarantees:
        used = written(guarantee, teams.booked(team).under(guarantee.key))
        yield f"{whose} uses {used}, and is guaranteed {written(guarantee)}."
    for quota, cause in teams.ignored_guarantees(entry.facts.namespace).items():
        yield f"{GUARANTEE} is ignored on quota {quota}: {cause}"


def _own_reservation(engine: EngineView, job: Job, turn: Turn, now: float) -> Iterator[str]:
    eligible = engine.reserves_from(job)
    if turn.reserved_on:
        start = turn.expected_start
        until = (
            f"The pods there must have ended by {start}"
            if start
            else "No deadline tells when they will be free"
        )
        yield f"Cards are reserved for it on {listed(turn.reserved_on)}. {until}."
    elif not could_start(engine, engine.gang_for(job, now)):
        yield from filter(None, [job.notes.get("reservation")])
    elif not engine.settings.queue.reserves:
        if (
            now >= job.since + _STARVED_SECONDS
            or sum(ask.count for ask in job.shape.request.asks) > 1
            or job.group
        ):
            yield "Small pods may take every card that frees. Set queue.reserveAfter to reserve cards."
    elif now < eligible:
        yield f"If it still waits at {format_time(eligible)}, cards may be reserved for it."
    else:
        yield job.notes.get("reservation", "No cards are reserved for it yet: jobs ahead of it come first.")
