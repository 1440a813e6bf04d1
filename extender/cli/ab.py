"""`ab`: two settings files on the same pods."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from extender.cli.client import AsJson
from extender.cli.files import check_output, read_dump, read_file, read_settings, write_file
from extender.cli.long_runs import Progress, show_rows
from extender.cli.replay import Timed
from extender.cli.screen import show, show_json
from extender.model.errors import InputError

if TYPE_CHECKING:
    from extender.simulation.comparison import Report
    from extender.simulation.steps import Step


def ab(
    a: Annotated[Path, typer.Option("--a", help="The first settings file.")],
    b: Annotated[Path, typer.Option("--b", help="The second settings file.")],
    cluster: Annotated[
        Path | None, typer.Option(help="The waiting pods of `kubectl get nodes,pods -A -o yaml` output.")
    ] = None,
    from_empty: Annotated[
        bool, typer.Option("--from-empty", help="With --cluster: place its bound GPU pods again too.")
    ] = False,
    nodes: Annotated[Path | None, typer.Option(metavar="CSV", help="A trace's nodes.")] = None,
    pods: Annotated[Path | None, typer.Option(metavar="CSV", help="A trace's pods.")] = None,
    timed: Timed = False,
    recording: Annotated[Path | None, typer.Option(help="What `serve --shadow --record` wrote.")] = None,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Write a report with allocation curves here.")
    ] = None,
) -> None:
    """Compare two settings files on the same pods, from a cluster dump, a trace or a recording."""
    # Imported here so that the other commands start without NumPy.
    from extender.simulation.comparison import compare
    from extender.simulation.page import render

    sources = [each for each in (cluster, pods, recording) if each is not None]
    if len(sources) != 1 or (nodes is None) != (pods is None):
        raise InputError("give one source of pods: --cluster, or --nodes with --pods, or --recording")
    if (from_empty and cluster is None) or (timed and pods is None):
        raise InputError("--from-empty goes with --cluster, and --timed with --nodes and --pods")
    check_output(html, a, b, nodes, *sources)
    arms = (str(a), read_settings(a)), (str(b), read_settings(b))
    if nodes is not None:
        steps = _read_trace(nodes, sources[0], timed=timed)
    else:
        steps = _read_recording(recording) if recording else _read_dump(sources[0], from_empty=from_empty)
    report = compare(str(sources[0]), steps, *arms, progress=partial(Progress(), title="Comparing"))
    if html is not None:
        write_file(html, render(report).encode(errors="replace"))
    if as_json:
        show_json(report)
    else:
        _show(report, html)


def _read_trace(nodes: Path, pods: Path, *, timed: bool) -> list["Step"]:
    from extender.simulation import steps, trace

    order = steps.in_time_order if timed else steps.in_file_order
    return order(read_file(nodes, trace.parse_nodes), read_file(pods, partial(trace.parse_pods, timed=timed)))


def _read_dump(path: Path, *, from_empty: bool) -> list["Step"]:
    from extender.simulation.steps import Arrival, from_dump

    steps = from_dump(read_dump(path), from_empty=from_empty)
    if not any(isinstance(step, Arrival) for step in steps):
        advice = (
            "and none has a GPU" if from_empty else "so add --from-empty to place the bound GPU pods again"
        )
        raise InputError(f"{path}: no pod is waiting, {advice}")
    return steps


def _read_recording(path: Path) -> list["Step"]:
    from extender.simulation.recording import parse_recording
    from extender.simulation.steps import Arrival

    steps: list[Step] = [*read_file(path, parse_recording)]
    if not any(isinstance(step, Arrival) for step in steps):
        raise InputError(f"{path}: no GPU pod arrived while it was recorded")
    return steps


def _show(report: "Report", html: Path | None) -> None:
    from extender.simulation.wording import caveats, difference_rows, summary_rows, verdict

    # The summary comes last, where a long list cannot push it off the screen.
    if report.differences and html is None:
        show_rows(difference_rows(report))
        show([[]])
    show_rows(summary_rows(report))
    notes = ["", verdict(report), *caveats(report), *([f"The report is in {html}"] if html else [])]
    show([(note, "")] for note in notes)
