"""`ab`: two settings files on the same pods."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from extender.cli.client import AsJson
from extender.cli.files import check_output, read_dump, read_file, read_settings, read_trace, write_file
from extender.cli.long_runs import Progress, show_rows
from extender.cli.replay import Timed
from extender.cli.screen import show, show_json
from extender.cluster.dump import KINDS
from extender.model.errors import InputError
from extender.model.settings import Settings

if TYPE_CHECKING:
    from extender.simulation.comparison import Report, Source


def ab(
    a: Annotated[Path, typer.Option("--a", help="The first settings file.")],
    b: Annotated[Path, typer.Option("--b", help="The second settings file.")],
    cluster: Annotated[
        Path | None, typer.Option(help="The waiting pods of `kubectl get nodes,pods -A -o yaml` output.")
    ] = None,
    from_empty: Annotated[
        bool, typer.Option("--from-empty", help="With --cluster: place its bound GPU pods again too.")
    ] = False,
    fill: Annotated[
        bool,
        typer.Option("--fill", help="With --cluster: then offer copies of its GPU pods until it is full."),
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
    from extender.simulation.trace import settings_for_traces

    sources = [each for each in (cluster, pods, recording) if each is not None]
    if len(sources) != 1 or (nodes is None) != (pods is None):
        raise InputError("give one source of pods: --cluster, or --nodes with --pods, or --recording")
    if ((from_empty or fill) and cluster is None) or (timed and pods is None):
        raise InputError("--fill and --from-empty go with --cluster, and --timed with --nodes and --pods")
    check_output(html, a, b, nodes, *sources)
    arms = (str(a), read_settings(a)), (str(b), read_settings(b))
    if nodes is not None:
        source = _read_trace(nodes, sources[0], timed=timed)
        arms = (str(a), settings_for_traces(arms[0][1])), (str(b), settings_for_traces(arms[1][1]))
    elif recording is not None:
        source = _read_recording(recording)
    else:
        source = _read_dump(sources[0], [settings for _, settings in arms], from_empty=from_empty, fill=fill)
    report = compare(source, *arms, Progress())
    if html is not None:
        write_file(html, render(report).encode(errors="replace"))
    if as_json:
        show_json(report)
    else:
        _show(report, html)


def _read_trace(nodes: Path, pods: Path, *, timed: bool) -> "Source":
    from extender.simulation import comparison, steps

    cluster, offered = read_trace(nodes, pods, timed=timed)
    return comparison.Source(str(pods), steps.from_trace(steps.in_order(cluster, offered)), "milli")


def _read_dump(path: Path, arms: list[Settings], *, from_empty: bool, fill: bool) -> "Source":
    from extender.simulation import comparison, filling, steps

    objects = [msgspec.convert(each, KINDS[each["kind"]]) for each in read_dump(path)]
    found = steps.from_dump(objects, arms[0], from_empty=from_empty)
    found = filling.filled(found, arms) if fill else found
    if not isinstance(found[-1], steps.Arrival):
        advice = (
            "and none has a GPU"
            if from_empty
            else "so add --from-empty to place the bound GPU pods again, or --fill"
        )
        raise InputError(f"{path}: no pod is waiting, {advice}")
    return comparison.Source(str(path), found)


def _read_recording(path: Path) -> "Source":
    from extender.simulation import comparison, recording, steps

    found, caveats = read_file(path, recording.parse_recording)
    if not any(isinstance(step, steps.Arrival) for step in found):
        raise InputError(f"{path}: no GPU pod arrived while it was recorded")
    return comparison.Source(str(path), found, caveats=caveats)


def _show(report: "Report", html: Path | None) -> None:
    from extender.simulation.wording import difference_rows, eviction_rows, summary_rows, verdict

    # The summary comes last, where a long list cannot push it off the screen.
    for rows in filter(None, () if html else (difference_rows(report), eviction_rows(report))):
        show_rows(rows)
        show([[]])
    show_rows(summary_rows(report))
    notes = ["", verdict(report), *report.caveats, *([f"The report is in {html}"] if html else [])]
    show([(note, "")] for note in notes)
