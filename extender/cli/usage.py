"""`usage`: card-hours by team, namespace, model and day."""

import csv
import sys
from typing import Annotated
from urllib.parse import urlencode

import typer

from extender.cli.client import AsJson, Client, asks_the_service
from extender.cli.long_runs import show_rows
from extender.cli.screen import show, show_json
from extender.cli.terminal import printable
from extender.explain.team_reports import UsageReport
from extender.model.errors import InputError


@asks_the_service
def usage(
    client: Client,
    since: Annotated[
        str, typer.Option(help="The first day, in UTC: a date, or a time ago as in 7d.")
    ] = "30d",
    until: Annotated[str, typer.Option(help="The last day, likewise.")] = "0d",
    by: Annotated[str, typer.Option(help="Any of team, namespace, model and day.")] = "team,namespace,model",
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show card-hours. A share of a card counts as the larger of its parts of the memory and the cores."""
    if as_csv and as_json:
        raise InputError("give only one of --csv and --json")
    query = urlencode({"since": since, "until": until, "by": by}, errors="replace")
    told = client.fetch(f"/api/v1/usage?{query}", UsageReport)
    if as_json:
        show_json(told)
        return
    rows = [([str(row[column]) for column in told.by], float(row["cardHours"])) for row in told.rows]
    if as_csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([*told.by, "card_hours"])
        for cells, hours in rows:
            texts = (
                cell if column == "day" else _as_text(cell)
                for column, cell in zip(told.by, cells, strict=True)
            )
            writer.writerow([*texts, f"{hours:.6f}"])
    else:
        header = [*map(str.upper, told.by), "CARD-HOURS"]
        show_rows([header, *([*cells, f"{hours:>10,.2f}"] for cells, hours in rows)])
        total = sum(hours for _, hours in rows)
        show([[], [(f"{total:,.2f} card-hours in all, from {told.since} to {told.until}, UTC.", "")]])
    if told.note:
        print(f"cardledger: {printable(told.note)}", file=sys.stderr)


def _as_text(name: str) -> str:
    """A spreadsheet would take `=1+1` for a formula, and `007` for a number."""
    return printable(name if name[:1].isalpha() else f"'{name}")
