"""The `cardledger` command."""

import sys
from typing import Annotated

import typer

from extender.cli.ab import ab
from extender.cli.check import check
from extender.cli.explain import explain
from extender.cli.plan import plan
from extender.cli.profile import scheduler_config
from extender.cli.replay import replay
from extender.cli.serve import serve
from extender.cli.simulate import simulate
from extender.cli.terminal import printable
from extender.cli.top import top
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


app.command()(serve)
app.command()(check)
app.command()(scheduler_config)
app.command()(top)
app.command()(explain)
app.command()(plan)
app.command()(replay)
app.command()(simulate)
app.command()(ab)


def main() -> None:
    try:
        # Left to itself, Typer draws a box of several lines around a bad flag.
        sys.exit(app(sys.argv[1:] or ["--help"], standalone_mode=False))
    except typer.TyperException as error:
        print(f"cardledger: {printable(error.format_message())}", file=sys.stderr)
        sys.exit(error.exit_code)
    except InputError as error:
        sys.exit(f"cardledger: {printable(str(error))}")
