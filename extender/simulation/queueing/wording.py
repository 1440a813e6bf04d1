"""A simulation's figures as tables, for the terminal and for an HTML page."""

from extender.model.words import counted
from extender.simulation.chart import Series, line_chart
from extender.simulation.page import document, table
from extender.simulation.queueing.figures import LARGE_CARDS, Figures, Simulation, TeamFigures, Waits
from extender.simulation.wording import Row

_PERIODS = 6
NOTE = (
    f"A large job is a pod, or a group, of {LARGE_CARDS} cards a pod or more. The plain queue tries jobs "
    "oldest first, and passes over any that does not fit. Allocation is the mean up to the last arrival."
)


def summary_rows(simulation: Simulation) -> list[Row]:
    def column(figures: Figures) -> tuple[str, ...]:
        waits = _seconds(figures.large.p95), _seconds(figures.other.mean)
        counts = (
            figures.large.never_started + figures.other.never_started,
            figures.evictions,
            figures.reclaims,
            figures.moves,
        )
        return f"{figures.allocation:.2f}%", *waits, *(f"{count:,}" for count in counts)

    titles = (
        "GPU allocation",
        "Large jobs' p95 wait",
        "Other jobs' mean wait",
        "Jobs that never started",
        "Pods evicted by priority",
        "Pods evicted for a guarantee",
        "Pods moved",
    )
    rows = zip(titles, column(simulation.engine), column(simulation.baseline), strict=True)
    return [(counted(simulation.pods, "pod"), "These settings", "Plain queue"), *rows]


def wait_rows(simulation: Simulation) -> list[Row]:
    def row(size: str, waits: Waits, plain: Waits) -> Row:
        return (
            size,
            f"{waits.jobs:,}",
            *map(_seconds, (waits.mean, waits.p50, waits.p95, waits.max, plain.p95)),
        )

    header = ("Cards a job", "Jobs", "Mean wait", "p50", "p95", "Longest", "Plain queue's p95")
    plain = simulation.baseline.by_size
    return [header, *(row(size, waits, plain[size]) for size, waits in simulation.engine.by_size.items())]


def team_rows(simulation: Simulation) -> list[Row]:
    """Empty for a trace of one team."""
    teams, plain = simulation.engine.teams, simulation.baseline.teams

    def share(figures: TeamFigures) -> str:
        return "-" if figures.contended_share is None else f"{figures.contended_share:.1f}%"

    header = ("Team", "Weight", "Card-hours", "Mean wait", "Share while all wait", "Plain queue's share")
    rows = [
        (
            name,
            f"{each.weight:g}",
            f"{each.card_hours:,.1f}",
            _seconds(each.waits.mean),
            share(each),
            share(plain[name]),
        )
        for name, each in teams.items()
    ]
    return [header, *rows] if len(rows) > 1 else []


def allocation_rows(simulation: Simulation) -> list[Row]:
    curves = simulation.engine.curve, simulation.baseline.curve
    step = len(curves[0]) // _PERIODS
    rows: list[Row] = [("Allocation until", "These settings", "Plain queue")]
    for end in range(step, len(curves[0]) + 1, step):
        means = (sum(value for _, value in curve[end - step : end]) / step for curve in curves)
        rows.append((_seconds(curves[0][end - 1][0]), *(f"{mean:.1f}%" for mean in means)))
    return rows


def render(simulation: Simulation) -> str:
    arms = {"These settings": simulation.engine, "Plain queue": simulation.baseline}
    first = 2 * simulation.engine.curve[0][0] - simulation.engine.curve[1][0]
    allocation = [
        Series(name, [((time - first) / 3600, value) for time, value in each.curve])
        for name, each in arms.items()
    ]
    waits = [
        Series(name, [(seconds / 60, share) for seconds, share in each.large_curve])
        for name, each in arms.items()
    ]
    charts = (
        line_chart("GPU allocation", "Hours from the first arrival", "Card memory booked, %", allocation),
        line_chart("Large jobs' waits", "Minutes of waiting", "Jobs started, %", waits),
    )
    return document(
        f"Simulation of {simulation.source}",
        f"<section><div>{table(summary_rows(simulation))}<p><small>{NOTE}</small></p></div></section>",
        f"<section>{''.join(charts)}</section>",
        f"<h2>Waits by size</h2><section>{table(wait_rows(simulation))}</section>",
        *(f"<h2>Teams</h2><section>{table(rows)}</section>" for rows in [team_rows(simulation)] if rows),
    )


def _seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f} s"
