"""Each team's use against its guarantees and caps, and whose turn is next.

A viewer of one namespace gets its own team's sums, and names only from that namespace.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.structs import replace

from extender.engine.view import EngineView, Job
from extender.engine.work import Work
from extender.explain.privacy import Viewer
from extender.explain.team_problems import team_problems
from extender.explain.team_reports import IdlePod, ModelUse, TeamList, TeamReport
from extender.explain.turns import queue_places
from extender.ledger.usage import totals
from extender.model import names
from extender.model.quota import Charge
from extender.model.settings import Settings
from extender.model.shares import ALL_MODELS, in_cards, matches, words_of
from extender.model.team import Team


@dataclass
class _Tally:
    namespaces: set[str] = field(default_factory=set)
    jobs: int = 0
    first: Job | None = None
    # By what a job would book on each kind of node: how many such jobs wait.
    waiting: Counter[tuple[Charge, ...]] = field(default_factory=Counter)
    idle: int = 0


def list_teams(engine: EngineView, viewer: Viewer, idle_unknown: str | None, now: float) -> Work[TeamList]:
    teams, tallies = engine.teams, defaultdict[Team, _Tally](_Tally)
    tallies.update({team: _Tally() for team in teams.configured.values()})
    for namespace in {*teams.claims, *teams.stated, *engine.ledger.usage.namespaces()}:
        tallies[teams.of(namespace)].namespaces.add(namespace)
        yield None
    for job in list(engine.jobs):
        yield None
        if job.pods:
            tally = tallies[teams.of(job.shape.namespace)]
            tally.namespaces.add(job.shape.namespace)
            tally.jobs, tally.first = (
                tally.jobs + 1,
                min(tally.first or job, job, key=attrgetter("seniority")),
            )
            tally.waiting[tuple(engine.ways_of(job))] += 1
    idle = yield from _idle_pods(engine, tallies, now)
    own = None if viewer.namespace is None else teams.of(viewer.namespace)
    places = yield from queue_places(engine)
    past, reports = teams.past_use(now), []
    for team, tally in list(tallies.items()) if own is None else [(own, tallies[own])]:
        yield None
        reports.append(_report(engine, team, tally, past.get(team.name, 0), places, viewer))
    problems = [
        each.text
        for each in (yield from team_problems(engine.ledger))
        if own is None or (each.team in (None, own.name) and each.namespace in (None, viewer.namespace))
    ]
    return TeamList(
        engine.role.stale,
        sorted(reports, key=lambda each: (each.place is None, each.place, each.name)),
        problems,
        None if idle_unknown else [each for each in idle if viewer.sees(each.namespace)],
        idle_unknown,
    )


def settings_for(engine: EngineView, viewer: Viewer) -> Settings:
    if (namespace := viewer.namespace) is None:
        return engine.settings
    own, given = engine.teams.name_of(namespace), engine.settings.teams
    teams = {own: replace(given[own], namespaces=(namespace,))} if own in given else {}
    return replace(engine.settings, teams=teams)


def _idle_pods(engine: EngineView, tallies: dict[Team, _Tally], now: float) -> Work[list[IdlePod]]:
    found = []
    for uid, since in engine.idle_since(now).items():
        yield None
        if (allocation := engine.ledger.allocations.get(uid)) is not None and allocation.uses:
            pod, team = allocation.pod, engine.teams.of(allocation.pod.namespace)
            amount = totals(allocation, engine.ledger.node(allocation.node)).under(ALL_MODELS)
            tallies[team].idle += amount
            about = pod.namespace, pod.name, team.name, allocation.node
            found.append(IdlePod(*about, in_cards(amount), int(now - since)))
    return sorted(found, key=lambda each: (-each.seconds, each.namespace, each.pod))


def _report(
    engine: EngineView, team: Team, tally: _Tally, past: float, places: dict[Job, int], viewer: Viewer
) -> TeamReport:
    booked, guarantees, caps = engine.teams.booked(team), dict(team.guarantees), dict(team.caps)
    memory, borrowed = guarantees.pop(names.GUARANTEE, None), _borrowed(team, booked)
    given = engine.settings.teams[team.name].cards if team.name in engine.settings.teams else ()
    keys = [key for key in given if key.lower() != ALL_MODELS]
    keys += [model for model, _ in booked.shares if not any(matches(key, model) for key in keys)]
    keys.append(next((key for key in given if key.lower() == ALL_MODELS), ALL_MODELS))

    def waiting(key: str) -> int:
        amounts = (([way.under(key) for way in ways], count) for ways, count in tally.waiting.items())
        return sum(count * max(each, default=0) for each, count in amounts)

    models = [
        ModelUse(
            key,
            in_cards(guarantees[key]) if key in guarantees else None,
            in_cards(caps[key]) if key in caps else None,
            *map(in_cards, (booked.under(key), borrowed.under(key), waiting(key))),
        )
        for key in keys
    ]
    first = tally.first if tally.first and tally.first.pods else None
    return TeamReport(
        team.name,
        sorted(filter(viewer.sees, tally.namespaces)),
        team.weight,
        models,
        memory,
        round(past / 3600, 3),
        in_cards(tally.idle),
        tally.jobs,
        None if first is None else str(first),
        None if first is None else places.get(first),
    )


def _borrowed(team: Team, booked: Charge) -> Charge:
    """The narrowest guarantees are met first, and count towards the wider ones."""
    left = dict(booked.shares)
    for key, amount in sorted(
        team.guarantees, key=lambda each: (each.key.lower() == ALL_MODELS, -len(words_of(each.key)))
    ):
        if key == names.GUARANTEE:
            part = max(0, 1 - amount / booked.memory) if booked.memory else 0
            left = {model: round(share * part) for model, share in left.items()}
            continue
        unspent = amount - booked.under(key) + Charge(shares=tuple(left.items())).under(key)
        for model in (each for each in left if matches(key, each)):
            covered = max(0, min(unspent, left[model]))
            left[model], unspent = left[model] - covered, unspent - covered
    return Charge(shares=tuple(left.items()))
