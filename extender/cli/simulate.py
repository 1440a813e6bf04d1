"""`simulate`: the engine on a simulated clock, with waiting, groups, evictions and moves."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from extender.cli.client import AsJson
from extender.cli.files import check_output, read_settings, read_trace, write_file
from extender.cli.long_runs import Progress, show_rows
from extender.cli.screen import show, show_json
from extender.cli.terminal import printable
from extender.model.errors import InputError, quoted
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.quantity import counting_number


def simulate(
    nodes: Annotated[Path, typer.Option(metavar="CSV", help="The trace's nodes.")],
    pods: Annotated[Path, typer.Option(metavar="CSV", help="The trace's pods, with their times.")],
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The settings to try.")] = None,
    guarantee: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMESPACE=CARDS", help="Guarantee a namespace whole cards. May be repeated."),
    ] = None,
    timeline: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Write each pod's starts and stops here, as CSV.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Write a report with plots here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a trace on a simulated clock, and show how long jobs wait under the settings."""
    # Imported here so that the other commands start without NumPy.
    from extender.engine.work import finish
    from extender.explain.team_problems import team_problems
    from extender.simulation import trace
    from extender.simulation.queueing import figures, history, wording
    from extender.simulation.queueing.plain import PlainQueue
    from extender.simulation.queueing.run import QueueRun

    for output in (timeline, html):
        check_output(output, nodes, pods, config)
    if timeline is not None and html is not None and timeline.resolve() == html.resolve():
        raise InputError("--timeline and --html name the same file")
    settings = trace.settings_for_traces(read_settings(config))
    cluster, offered = read_trace(nodes, pods, timed=True, traits=True)
    guarantees = dict(
        _read_guarantee(text, {pod.traits.namespace for pod in offered}) for text in guarantee or ()
    )
    jobs, progress = history.jobs_of(offered), Progress()
    run = QueueRun(settings, cluster, {name: cards * trace.MILLI for name, cards in guarantees.items()})
    problems = [each.text for each in finish(team_problems(run.engine.ledger), 0)]
    problems += [
        f"a trace's namespaces have no labels, so team {name} has only those that it lists"
        for name, each in settings.teams.items()
        if each.namespace_selector is not None
    ]
    for problem in problems:
        print(f"cardledger: {printable(problem)}", file=sys.stderr)
    played = run.play(progress(jobs, "Simulating"), history.span_of(offered))
    plain = PlainQueue(cluster).run(progress(jobs, "Simulating the plain queue"))
    capacity = trace.MILLI * sum(len(node.cards) for node in cluster)
    result = figures.Simulation(
        str(pods),
        len(offered),
        figures.measure(played, jobs, capacity, run.engine.teams),
        figures.measure(plain, jobs, capacity, run.engine.teams),
    )
    if timeline is not None:
        write_file(timeline, history.timeline_csv(played))
    if html is not None:
        write_file(html, wording.render(result).encode(errors="replace"))
    if as_json:
        show_json(result)
        return
    tables = wording.summary_rows, wording.wait_rows, wording.team_rows, wording.allocation_rows
    for rows in filter(None, (each(result) for each in tables)):
        show_rows(rows)
        show([[]])
    show([[(wording.NOTE, "dim")]])


def _read_guarantee(text: str, namespaces: set[str]) -> tuple[str, int]:
    namespace, _, amount = text.rpartition("=")
    if (cards := counting_number(amount)) is None or not namespace or cards > MAX_CARD_AMOUNT // 1000:
        raise InputError(f"--guarantee is {quoted(text)}; write NAMESPACE=CARDS, such as research=16")
    if namespace not in namespaces:
        raise InputError(f"--guarantee names {quoted(namespace)}, which is no pod's namespace")
    return namespace, cards
