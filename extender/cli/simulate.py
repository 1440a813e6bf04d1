"""`simulate`: the engine on a simulated clock, with waiting, groups, evictions and moves."""

from pathlib import Path
from typing import Annotated

import typer

from extender.cli.client import AsJson
from extender.cli.files import check_output, read_settings, read_trace, write_file
from extender.cli.long_runs import Progress, show_rows
from extender.cli.screen import show, show_json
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
    played = run.play(progress(jobs, "Simulating"), history.span_of(offered))
    plain = PlainQueue(cluster).run(progress(jobs, "Simulating the plain queue"))
    capacity = trace.MILLI * sum(len(node.cards) for node in cluster)
    result = figures.Simulation(
        str(pods),
        len(offered),
        figures.measure(played, jobs, capacity),
        figures.measure(plain, jobs, capacity),
    )
    if timeline is not None:
        write_file(timeline, history.timeline_csv(played))
    if html is not None:
        write_file(html, wording.render(result).encode(errors="replace"))
    if as_json:
        show_json(result)
        return
    for rows in (wording.summary_rows, wording.wait_rows, wording.allocation_rows):
        show_rows(rows(result))
        show([[]])
    show([[(wording.NOTE, "dim")]])


def _read_guarantee(text: str, namespaces: set[str]) -> tuple[str, int]:
    namespace, _, amount = text.rpartition("=")
    if (cards := counting_number(amount)) is None or not namespace or cards > MAX_CARD_AMOUNT // 1000:
        raise InputError(f"--guarantee is {quoted(text)}; write NAMESPACE=CARDS, such as research=16")
    if namespace not in namespaces:
        raise InputError(f"--guarantee names {quoted(namespace)}, which is no pod's namespace")
    return namespace, cards
