"""Where a waiting pod stands in the queue, and what is done or could be done for it."""

from collections.abc import Iterator

from extender.engine.engine import Engine
from extender.engine.pending import PendingPod
from extender.engine.queue.order import Job
from extender.engine.queue.refusals import kept_refusal
from extender.explain.reports import Turn
from extender.model.kube import format_time
from extender.model.names import GUARANTEE
from extender.model.request import Request
from extender.model.words import counted, listed

# While reservations are off, a job that has waited this long is told of them.
_STARVED_SECONDS = 60
_NAMED_RESERVATIONS = 3


def turn_of(engine: Engine, entry: PendingPod, places: dict[Job, int] | None = None) -> Turn | None:
    """None for a pod that has not been refused. `places` saves counting those ahead of each."""
    queue = engine.queue
    if (job := queue.order.by_uid.get(entry.uid)) is None:
        return None
    place = (places and places.get(job)) or queue.order.place_of(job)
    if (drain := queue.drains.by_job.get(job)) is None:
        return Turn(place, len(queue.order.jobs))
    start = drain.earmark.start
    return Turn(
        place, len(queue.order.jobs), list(drain.waits), None if start is None else format_time(start)
    )


def queue_notes(engine: Engine, entry: PendingPod, turn: Turn, now: float) -> Iterator[str]:
    job = engine.queue.order.by_uid[entry.uid]
    yield f"It is number {turn.place} of {counted(turn.jobs, 'job')} in the queue."
    if entry.uid not in engine.ledger.holds:
        yield from _own_reservation(engine, job, turn, now)
        yield from _others_reservations(engine, entry, job)
    yield from (note for subject, note in job.notes.items() if subject != "reservation")
    guarantees, namespace = engine.queue.guarantees, entry.facts.namespace
    if namespace in guarantees.memory:
        used = engine.ledger.usage.memory(namespace)
        yield f"Its namespace uses {used} MiB, and is guaranteed {guarantees.memory[namespace]} MiB."
    yield from (f"{GUARANTEE} is ignored on {problem}" for problem in guarantees.problems(namespace))


def _own_reservation(engine: Engine, job: Job, turn: Turn, now: float) -> Iterator[str]:
    eligible = engine.queue.reserver.eligible_at(job)
    if turn.reserved_on:
        start = turn.expected_start
        until = (
            f"The pods there must have ended by {start}"
            if start
            else "No deadline tells when they will be free"
        )
        yield f"Cards are reserved for it on {listed(turn.reserved_on)}. {until}."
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


def _others_reservations(engine: Engine, entry: PendingPod, job: Job) -> Iterator[str]:
    if job.group is not None or not isinstance(request := entry.request, Request):
        return
    others = (drain for other, drain in engine.queue.drains.by_job.items() if other is not job)
    idle = [
        (name, drain)
        for drain in others
        for name in list(drain.waits)[:_NAMED_RESERVATIONS]
        if kept_refusal(engine.ledger.node(name), request)
    ]
    for name, drain in idle[:_NAMED_RESERVATIONS]:
        start = drain.earmark.start
        loan = "" if start is None else f" A pod whose deadline ends it by {format_time(start)} may use them."
        yield f"It would fit on {name}, but the idle cards there are reserved for {drain.job}.{loan}"
