"""Sorts the waiting pods into those that lack only room, and those that no node would help."""

import math
from dataclasses import dataclass, field

from extender.engine.view import EngineView, PendingPod
from extender.engine.work import Work
from extender.explain.causes import gate_verdict, group_verdict
from extender.explain.trial import volume_trouble
from extender.explain.turns import queue_places
from extender.model.pod import PodFacts
from extender.model.refusal import Refusal

MOST_JOBS = 2000


@dataclass
class Waiters:
    # Each job's pods, in the order in which the jobs would get room.
    lacking_room: list[list[PendingPod]] = field(default_factory=list)
    # Pods for which room is held already.
    held: list[PodFacts] = field(default_factory=list)
    causes: dict[str, list[PodFacts]] = field(default_factory=dict)
    # How many pods lie beyond `MOST_JOBS`.
    left_out: int = 0


def find_waiters(engine: EngineView, now: float) -> Work[Waiters]:
    found, seen, places = Waiters(), set[str](), (yield from queue_places(engine))

    def rank(entry: PendingPod) -> tuple[float, ...]:
        """A pod that has yet to be refused would join the end of the queue."""
        job = engine.job_of.get(entry.uid)
        return -(job.shape if job else entry.facts).priority, places.get(job, math.inf) if job else math.inf

    for entry in sorted(engine.waiting.values(), key=rank):
        yield None
        if entry.uid in seen or entry.uid not in engine.waiting:
            continue
        group = engine.group_of(entry, now)
        together = list(group.members.waiting.values()) if group else [entry]
        seen.update(each.uid for each in together)
        pods = [each.facts for each in together]
        if entry.uid in engine.ledger.holds:
            found.held += pods
        elif len(found.lacking_room) >= MOST_JOBS:
            found.left_out += len(pods)
        elif (cause := _other_lack(engine, together, now)) is None:
            found.lacking_room.append(together)
        else:
            found.causes.setdefault(cause, []).extend(pods)
    return found


def _other_lack(engine: EngineView, entries: list[PendingPod], now: float) -> str | None:
    """The sentence that says what the job lacks, if that is not room."""
    for entry in entries:
        if entry.pod.spec.scheduling_gates:
            return gate_verdict(entry)
        if trouble := volume_trouble(entry):
            return f"kube-scheduler offers it no node: {trouble}"
    if isinstance(entries[0].request, Refusal):
        return str(entries[0].request)
    if (group := engine.group_of(entries[0], now)) is None or engine.gang_of(group, now) is not None:
        return None
    refusal = spec if isinstance(spec := group.spec(now), Refusal) else group.refusal
    return group_verdict(str(group), refusal) if refusal else f"{group} has yet to be planned."
