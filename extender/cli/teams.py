"""`teams`: each team's use against its guarantees and caps, whose turn is next, and who holds cards idle."""

from collections.abc import Iterator

from extender.cli.client import AsJson, Client, asks_the_service
from extender.cli.long_runs import show_rows
from extender.cli.screen import show, show_json
from extender.explain.team_reports import IdlePod, TeamList, TeamReport
from extender.model.words import duration

_HEADER = ("TEAM", "WEIGHT", "MODEL", "GUARANTEE", "CAP", "USED", "BORROWED", "WAITING", "NEXT")
_IDLE_SHOWN = 50


@asks_the_service
def teams(client: Client, as_json: AsJson = False) -> None:
    """Show each team's guarantees, caps and use in cards, in the order of their turns, and the idle cards."""
    told = client.fetch("/api/v1/teams", TeamList)
    if as_json:
        show_json(told)
        return
    show([[(told.stale, "bold yellow")]] if told.stale else [])
    if told.teams:
        show_rows([_HEADER, *(row for team in told.teams for row in _rows(team))])
    else:
        show([[("The settings name no team, and no namespace uses or waits for a card.", "")]])
    if told.idle:
        show([[]])
        show_rows([("IDLE POD", "TEAM", "NODE", "CARDS", "FOR"), *map(_idle_row, told.idle[:_IDLE_SHOWN])])
    notes = [(f"Warning: {each}.", "yellow") for each in told.problems]
    if told.idle is None:
        notes.append((f"Idle cards are unknown: {told.idle_unknown}.", "dim"))
    elif len(told.idle) > _IDLE_SHOWN:
        notes.insert(0, (f"... and {len(told.idle) - _IDLE_SHOWN} more, which --json lists.", "dim"))
    show([[], *([note] for note in notes)] if notes else [])


def _rows(team: TeamReport) -> Iterator[tuple[str, ...]]:
    turn = "" if team.next is None else f"{team.next}, number {team.place} in the queue"
    for at, each in enumerate(team.models):
        figures = [
            _cards(figure) for figure in (each.guarantee, each.cap, each.used, each.borrowed, each.waiting)
        ]
        if team.guaranteed_memory is not None and each is team.models[-1]:
            figures[0] = f"{team.guaranteed_memory} MiB"
        name, weight = ("", "") if at else (team.name, _cards(team.weight))
        yield name, weight, each.model, *figures, "" if at else turn


def _idle_row(pod: IdlePod) -> tuple[str, ...]:
    return f"{pod.namespace}/{pod.pod}", pod.team, pod.node, _cards(pod.cards), duration(pod.seconds)


def _cards(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:.10g}"
