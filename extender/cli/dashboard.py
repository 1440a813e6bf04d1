"""`dashboard`: the page on loopback, with the caller's own rights."""

from typing import Annotated

import typer

from extender.cli.client import Client, asks_the_service
from extender.explain.reports import Summary


@asks_the_service
def dashboard(
    client: Client, port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8889
) -> None:
    """Serve the dashboard on loopback, with your own rights, until Ctrl-C."""
    scheduler = client.fetch("/api/v1/summary", Summary).scheduler
    # Imported here so that the other commands start without the server's libraries.
    from extender.cli.relay import serve_dashboard

    serve_dashboard(client.source, port, scheduler)
