"""`check`: what would go wrong or change if cardledger took over now."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
import yaml

from extender.check.findings import Finding, Report
from extender.cli.client import AsJson
from extender.cli.files import read_dump, read_settings
from extender.cli.screen import Line, show, show_json
from extender.devices.hami.admission import read_gpu_mode
from extender.model.errors import InputError
from extender.model.words import counted

if TYPE_CHECKING:
    from extender.check.snapshot import Snapshot

_OBJECTS_SHOWN = 20
_STYLES = {"blocker": "bold red", "warning": "bold yellow"}
_BLOCKED, _NOT_JUDGED = 1, 2


def check(
    kubeconfig: Annotated[
        Path | None,
        typer.Option(help="The cluster. Default: in-cluster credentials, else the usual kubeconfig."),
    ] = None,
    cluster: Annotated[
        Path | None, typer.Option(help="A dump to check instead, from `kubectl get -o yaml`.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="The settings that cardledger would run with.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what would go wrong or change if cardledger took over now. Read-only; a blocker exits with 1."""
    # Imported here so that the other commands start without NumPy.
    import asyncio

    from extender.check import report, snapshot

    if kubeconfig is not None and cluster is not None:
        raise InputError("give only one of --kubeconfig and --cluster")
    settings = read_settings(config)
    mode = read_gpu_mode(os.environ, settings.resource_names.count)
    seen = (
        snapshot.from_dump(read_dump(cluster, snapshot.KINDS)) if cluster else asyncio.run(_read(kubeconfig))
    )
    found = report.check(seen, settings, mode, time.time())
    if as_json:
        show_json(found)
    else:
        show(_lines(found))
    if found.verdict == "blocked":
        raise typer.Exit(_BLOCKED)
    if {"Node", "Pod"} & seen.unread.keys():
        raise typer.Exit(_NOT_JUDGED)


async def _read(kubeconfig: Path | None) -> "Snapshot":
    from extender.check.snapshot import from_cluster
    from extender.cluster.kubernetes import connect
    from extender.cluster.readonly import ReadOnlyCluster

    cluster = ReadOnlyCluster(await connect(kubeconfig))
    try:
        return await from_cluster(cluster)
    finally:
        await cluster.close()


def _lines(report: Report) -> Iterator[Line]:
    for finding in report.findings:
        yield from _finding(finding)
    for each in report.unchecked:
        yield from ([("unchecked", "bold cyan"), (f": {each.what}", "bold")], [(f"  {each.cause}", "")], [])
    yield from _settings("The settings that match HAMi", report.settings)
    yield from _settings("Optional: the settings that place pods as HAMi does", report.placement)
    severities = [finding.severity for finding in report.findings]
    counts = [counted(severities.count(each), each) for each in _STYLES if each in severities]
    counts += [f"{counted(len(report.unchecked), 'part')} unchecked"] * bool(report.unchecked)
    scope = f"{counted(report.nodes, 'node')} and {counted(report.pods, 'pod')}"
    yield [(f"{scope}: {', '.join(counts) or 'clean'}.", "bold")]


def _settings(title: str, settings: dict[str, object]) -> Iterator[Line]:
    if settings:
        yield [(title, "bold")]
        yield from ([(f"  {line}", "")] for line in yaml.safe_dump(settings, sort_keys=False).splitlines())
        yield []


def _finding(finding: Finding) -> Iterator[Line]:
    yield [(finding.severity, _STYLES[finding.severity]), (f": {finding.code}", "bold")]
    yield [(f"  {finding.summary}", "")]
    for each in finding.objects[:_OBJECTS_SHOWN]:
        yield [(f"    {each.name}", "cyan"), (f": {each.detail}" if each.detail else "", "")]
    if (more := len(finding.objects) - _OBJECTS_SHOWN) > 0:
        yield [(f"    and {more} more, which --json lists", "dim")]
    yield [(f"  Remedy: {finding.remedy}", "")]
    yield []
