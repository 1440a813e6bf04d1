"""`top`: nodes, their cards, and the pods on each card."""

from collections.abc import Iterator
from typing import Annotated
from urllib.parse import urlencode

import typer

from extender.cli.client import AsJson, Client, asks_the_service
from extender.cli.long_runs import show_rows
from extender.cli.screen import Line, show, show_json
from extender.cli.usage_table import UsageTable
from extender.explain.reports import NodeList, Summary, WaitingList
from extender.model.words import counted, listed

_QUEUED_JOBS = 20
# Enough for those jobs, unless they are very large groups.
_QUEUED_PODS = 1000
_NAMED_NODES = 4


@asks_the_service
def top(
    client: Client,
    search: Annotated[
        str, typer.Argument(help="Only nodes with this text in their name, a card's model, a pod or a fault.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Show the GPU nodes, their cards and the pods on each, and the queue. Memory is in MiB."""
    query = urlencode({"gpuOnly": "true", "search": search}, errors="replace")
    listing = client.fetch(f"/api/v1/nodes?{query}", NodeList)
    if as_json:
        show_json(listing)
        return
    show(_lines(listing, search))
    if not search and (fragmented := client.fetch("/api/v1/summary", Summary).fragmented_memory):
        said = f"{fragmented} MiB fragmented: free, but too scattered for the average waiting pod."
        show([[(said, "yellow")]])
    query = urlencode({"search": search, "limit": _QUEUED_PODS}, errors="replace")
    rows, more = _queue_rows(client.fetch(f"/api/v1/waiting?{query}", WaitingList), search)
    if rows:
        show([[]])
        show_rows([("QUEUE", "POD", "PRIORITY", "CREATED", "RESERVED ON", "STARTS BY"), *rows])
    if more:
        show([[(f"... and {more}. Search for a pod's name to see its place.", "dim")]])


def _queue_rows(waiting: WaitingList, search: str) -> tuple[list[tuple[str, ...]], str | None]:
    """A row for each of the first jobs, under its first pod; and how many more there are."""
    rows: dict[int, tuple[str, ...]] = {}
    jobs = 0
    for pod in waiting.pods:
        if (turn := pod.turn) is not None and turn.place not in rows:
            jobs, name = turn.jobs, f"{pod.namespace}/{pod.pod}" + (" and its group" if pod.group else "")
            reserved = ", ".join(turn.reserved_on[:_NAMED_NODES]) + ", ..." * (
                len(turn.reserved_on) > _NAMED_NODES
            )
            facts = name, str(pod.priority), pod.created or "", reserved, turn.expected_start or ""
            rows[turn.place] = (f"{turn.place} of {turn.jobs}", *facts)
    shown = list(rows.values())[:_QUEUED_JOBS]
    more = (len(rows) if search else jobs) - len(shown)
    if search and waiting.total > len(waiting.pods):
        return shown, f"at least {counted(more, 'more job')}" if more else "perhaps more jobs"
    return shown, counted(more, "more job") if more else None


def _lines(listing: NodeList, search: str) -> Iterator[Line]:
    if listing.stale:
        yield [(listing.stale, "bold yellow")]
    if not listing.nodes:
        yield [(f"No GPU node matches {search!r}." if search else "No node registers cards.", "")]
        return
    table = UsageTable("NODE / CARD / POD")
    for node in listing.nodes:
        warnings = ["cordoned"] * node.cordoned + ["unreachable"] * node.unreachable
        warnings += ([node.refusal] if node.refusal else []) + node.warnings
        if node.lock and not node.lock.stuck:
            warnings.append(f"locked for {node.lock.holder or 'an unnamed pod'}, {node.lock.age_seconds} s")
        table.add_sum(node.name, node.cards, node.domain or "", "; ".join(warnings))
        for card in node.cards:
            table.add_card(card)
    table.add_sum("all", [card for node in listing.nodes for card in node.cards])
    yield from table.lines()
    for name, due in ((each.name, each.maintenance) for each in listing.nodes if each.maintenance):
        pods = listed("/".join(filter(None, (each.namespace, each.pod))) for each in due.running)
        left = f"{pods} may still be running then" if pods else "every GPU pod must have ended by then"
        yield [(f"Maintenance of {name} at {due.at}: {left}.", "yellow" if pods else "")]
