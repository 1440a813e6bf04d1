"""The `cardledger` command."""

import sys
from typing import Annotated

import typer

from extender.cli.ab import ab
from extender.cli.check import check
from extender.cli.dashboard import dashboard
from extender.cli.explain import explain
from extender.cli.plan import plan
from extender.cli.profile import scheduler_config
from extender.cli.replay import replay
from extender.cli.serve import serve
from extender.cli.settings import settings
from extender.cli.simulate import simulate
from extender.cli.teams import teams
from extender.cli.terminal import printable
from extender.cli.top import top
from extender.cli.usage import usage
from extender.model.errors import InputError

app = typer.Typer(
    help="A kube-scheduler extender that shares GPUs card by card.",
    add_completion=False,
    pretty_exceptions_enable=False,
    # Typer's styled help gives each switch a `<bool>`, as if it took a value.
    rich_markup_mode=None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        # Imported here so that the commands start without it.
        from importlib.metadata import version

        print(f"cardledger {version('cardledger')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


# The list of commands cuts off what does not fit its line.
app.command()(serve)
app.command(short_help="Say what a switch to cardledger would change.")(check)
app.command(short_help="Print kube-scheduler's configuration.")(scheduler_config)
app.command(short_help="Show the cards, their pods and the queue.")(top)
app.command(short_help="Say why a pod waits, and what would make it fit.")(explain)
app.command(short_help="Say which moves and nodes the waiting pods need.")(plan)
app.command(short_help="Show each team's use, limits and turn.")(teams)
app.command(short_help="Show card-hours by team, namespace and model.")(usage)
app.command(short_help="Print the settings that the leader runs with.")(settings)
app.command(short_help="Serve the dashboard, with your own rights.")(dashboard)
app.command(short_help="Show how full a trace's pods get a cluster.")(replay)
app.command(short_help="Show how long a trace's jobs would wait.")(simulate)
app.command(short_help="Compare two settings files on the same pods.")(ab)


def main() -> None:
    try:
        # Left to itself, Typer draws a box of several lines around a bad flag.
        sys.exit(app(sys.argv[1:] or ["--help"], standalone_mode=False))
    except typer.TyperException as error:
        print(f"cardledger: {printable(error.format_message())}", file=sys.stderr)
        sys.exit(error.exit_code)
    except InputError as error:
        sys.exit(f"cardledger: {printable(str(error))}")
