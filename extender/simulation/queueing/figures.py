"""A history in figures: waits by the size of the job, and allocation over time."""

import math
import statistics
from collections.abc import Sequence

import msgspec
import numpy as np

from extender.engine.view import size_class
from extender.ledger.teams import Teams
from extender.model.settings import Settings
from extender.model.team import Team
from extender.simulation.queueing.history import History, Job, arrival_of
from extender.simulation.trace import MILLI

# A job is large if a pod of it asks for this many cards.
LARGE_CARDS = 8
_CURVE_STEPS = 96


class _Struct(msgspec.Struct, rename="camel", frozen=True):
    pass


class Waits(_Struct, frozen=True):
    """Seconds from arrival to first start, over the jobs that started. None where none did."""

    jobs: int
    never_started: int
    mean: float | None
    p50: int | None
    p95: int | None
    max: int | None


class TeamFigures(_Struct, frozen=True):
    weight: float
    card_hours: float
    # Its percent of the card-hours that were used while every team had a job waiting. None if that never was.
    contended_share: float | None
    waits: Waits


class Figures(_Struct, frozen=True):
    # Percent of all the cards' memory: the mean from the first arrival to the last.
    allocation: float
    large: Waits
    other: Waits
    # By the cards that the whole job asks for.
    by_size: dict[str, Waits]
    evictions: int
    moves: int
    reclaims: int
    # The end of each of some equal periods, in the trace's seconds, and the mean allocation in it.
    curve: list[tuple[float, float]]
    # Seconds, and the percent of the large jobs that started within them.
    large_curve: list[tuple[int, float]]
    teams: dict[str, TeamFigures]


class Simulation(_Struct, frozen=True):
    source: str
    pods: int
    engine: Figures
    baseline: Figures


def measure(history: History, jobs: Sequence[Job], capacity: int, teams: Teams | None = None) -> Figures:
    teams = teams or Teams(Settings())
    starts: dict[str, int] = {}
    for event in history.events:
        starts.setdefault(event.pod.name, event.time)
    large: list[int | None] = []
    other: list[int | None] = []
    by_size: dict[str, list[int | None]] = {}
    by_team: dict[Team, list[tuple[Job, int | None]]] = {}
    for job in sorted(jobs, key=_cards):
        started = all(pod.name in starts for pod in job)
        wait = max(starts[pod.name] for pod in job) - arrival_of(job) if started else None
        (large if any(pod.shape.cards >= LARGE_CARDS for pod in job) else other).append(wait)
        by_size.setdefault(size_class(_cards(job)), []).append(wait)
        by_team.setdefault(teams.of(job[0].traits.namespace), []).append((job, wait))
    curve = _curve(history, arrival_of(jobs[0]), arrival_of(jobs[-1]), capacity)
    return Figures(
        statistics.fmean(each for _, each in curve),
        _waits(large),
        _waits(other),
        {size: _waits(waits) for size, waits in by_size.items()},
        history.evicted["evictions"],
        history.evicted["moves"],
        history.evicted["reclaims"],
        curve,
        _distribution(large),
        _team_figures(
            history, by_team, max(arrival_of(jobs[-1]), history.events[-1].time if history.events else 0)
        ),
    )


def _team_figures(
    history: History, by_team: dict[Team, list[tuple[Job, int | None]]], end: int
) -> dict[str, TeamFigures]:
    """A pod that never ends counts up to the `end`."""
    numbers = {job[0].traits.namespace: at for at, jobs in enumerate(by_team.values()) for job, _ in jobs}
    # A time and a team, and the changes to its thousandths of cards and to its waiting jobs.
    changes = [
        (
            each.time,
            numbers[each.pod.traits.namespace],
            each.pod.shape.gpu * (1 if each.event == "start" else -1),
            0,
        )
        for each in history.events
    ]
    for at, jobs in enumerate(by_team.values()):
        changes += [(arrival_of(job), at, 0, 1) for job, _ in jobs]
        changes += [(arrival_of(job) + wait, at, 0, -1) for job, wait in jobs if wait is not None]
    booked, waiting, used, contended = np.zeros((4, len(by_team)))
    last = 0
    for time, at, cards, more in [*sorted(changes), (end, 0, 0, 0)]:
        if time > last:
            used += booked * (time - last)
            contended += booked * (time - last) * waiting.all()
        last, booked[at], waiting[at] = time, booked[at] + cards, waiting[at] + more
    figures = {
        team.name: TeamFigures(
            team.weight,
            float(used[at] / MILLI / 3600),
            float(100 * contended[at] / contended.sum()) if contended.any() else None,
            _waits([wait for _, wait in jobs]),
        )
        for at, (team, jobs) in enumerate(by_team.items())
    }
    return dict(sorted(figures.items()))


def _cards(job: Job) -> int:
    return sum(pod.shape.cards for pod in job)


def _waits(waits: list[int | None]) -> Waits:
    known = sorted(wait for wait in waits if wait is not None)
    if not known:
        return Waits(len(waits), len(waits), None, None, None, None)
    p50, p95 = (known[min(len(known) - 1, math.floor(share * len(known)))] for share in (0.5, 0.95))
    return Waits(len(waits), len(waits) - len(known), statistics.fmean(known), p50, p95, known[-1])


def _distribution(waits: list[int | None]) -> list[tuple[int, float]]:
    known = sorted(wait for wait in waits if wait is not None)
    points = [(wait, round(100 * count / len(waits), 2)) for count, wait in enumerate(known, start=1)]
    return points[:: -max(1, len(points) // _CURVE_STEPS)][::-1]


def _curve(history: History, first: int, last: int, capacity: int) -> list[tuple[float, float]]:
    """Where all pods arrive at once, it covers the second that follows."""
    edges = np.linspace(first, max(last, first + 1), _CURVE_STEPS + 1)
    times = np.array([event.time for event in history.events], np.float64)
    changes = np.array(
        [event.pod.shape.gpu * (1 if event.event == "start" else -1) for event in history.events]
    )
    booked_until = [float(changes @ np.maximum(0, edge - times)) for edge in edges]
    means = 100 * np.diff(booked_until) / np.diff(edges) / capacity
    return list(zip(edges[1:].tolist(), means.round(6).tolist(), strict=True))
