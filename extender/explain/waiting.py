"""The list of the pods that wait."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from extender.engine.view import EngineView, Job, PendingPod
from extender.engine.work import Work
from extender.explain.groups import group_name, group_title
from extender.explain.privacy import Viewer
from extender.explain.reports import WaitingPod
from extender.explain.turns import queue_places, turn_of
from extender.model import kube


@dataclass(slots=True)
class Row:
    entry: PendingPod
    # Every job's place in the queue.
    places: dict[Job, int]
    count: int = 0


def find_waiting(
    engine: EngineView, viewer: Viewer, search: str, *, owner: str | None, by_job: bool
) -> Work[list[Row]]:
    """Those in the queue come first, in its order.

    `by_job` has one pod stand for all of a group or of a controller: the first, or one with a reservation.
    """
    found: list[tuple[float, int, PendingPod]] = []
    places, search = (yield from queue_places(engine)), search.lower()
    for entry in list(engine.waiting.values()):
        yield None
        is_meant = viewer.sees(entry.facts.namespace) and owner in (None, _controller(entry).uid)
        if is_meant and (not search or search in _words(engine, entry).lower()):
            queued = engine.job_of.get(entry.uid)
            found.append((places.get(queued, math.inf) if queued else math.inf, len(found), entry))
    rows: dict[Hashable, Row] = {}
    for _, _, entry in sorted(found):
        yield None
        key = (entry.facts.group or _controller(entry).uid or entry.uid) if by_job else entry.uid
        row = rows.setdefault((entry.facts.namespace, key), Row(entry, places))
        row.count += 1
        if _reserved_on(engine, entry) and not _reserved_on(engine, row.entry):
            row.entry = entry
    return list(rows.values())


def waiting_report(engine: EngineView, row: Row) -> WaitingPod:
    entry, pod = row.entry, row.entry.facts
    return WaitingPod(
        pod.namespace,
        pod.name,
        pod.priority,
        entry.pod.metadata.creation_timestamp,
        group_name(pod),
        turn_of(engine, entry, row.places),
        group_title(engine, pod),
        _controller(entry).uid or None,
        _owner_title(entry),
        row.count,
    )


def _controller(entry: PendingPod) -> kube.Owner:
    return next((each for each in entry.pod.metadata.owner_references if each.controller), kube.Owner())


def _owner_title(entry: PendingPod) -> str | None:
    owner = _controller(entry)
    return f"{owner.kind} {entry.facts.namespace}/{owner.name}" if owner.uid else None


def _reserved_on(engine: EngineView, entry: PendingPod) -> list[str]:
    job = engine.job_of.get(entry.uid)
    return list(reserved.waits) if job and (reserved := engine.reservation_of(job)) else []


def _words(engine: EngineView, entry: PendingPod) -> str:
    """What the pod's row shows, apart from its cause, which takes a trial on every node."""
    nodes = _reserved_on(engine, entry)
    titles = group_title(engine, entry.facts), _owner_title(entry), "reserved" if nodes else None
    return "\n".join([str(entry.facts), *filter(None, titles), *nodes])
