"""`explain`: why a pod waits, or which cards it has."""

import re
from collections.abc import Iterator
from typing import Annotated
from urllib.parse import quote

import typer

from extender.cli.client import AsJson, Client, asks_the_service
from extender.cli.screen import Line, show, show_json
from extender.cli.usage_table import UsageTable
from extender.explain.reports import Explanation, Place, RefusalCount
from extender.model.errors import InputError, quoted

_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
_STATE_STYLES = {"bound": "bold green", "held": "bold cyan", "waiting": "bold yellow", "evicted": "bold red"}


@asks_the_service
def explain(
    client: Client,
    pod: Annotated[
        str, typer.Argument(metavar="[NAMESPACE/]POD", help="A pod, or a job whose pods start together.")
    ],
    as_json: AsJson = False,
) -> None:
    """Say why a pod waits and what would make it fit, which cards it has, or why it was evicted."""
    pod = pod if "/" in pod else f"{client.namespace}/{pod}"
    parts = pod.split("/")
    if len(parts) != 2 or not all(part.strip(".") for part in parts) or not pod.isprintable():
        raise InputError(f"the pod is given as {quoted(pod)}; write NAMESPACE/POD, such as default/trainer-0")
    explanation = client.fetch(f"/api/v1/explain/{quote(pod)}", Explanation, about=parts[0])
    if as_json:
        show_json(explanation)
    else:
        show(_lines(explanation))


def _lines(told: Explanation) -> Iterator[Line]:
    if told.stale:
        yield [(told.stale, "bold yellow")]
    yield [(f"{told.namespace}/{told.pod}", "bold"), (": ", ""), (told.state, _STATE_STYLES[told.state])]
    cause, *more = _SENTENCE_END.split(told.summary, maxsplit=1) if told.next_step else [told.summary]
    yield [(cause, "")]
    if told.next_step:
        yield [("Next: ", "bold"), (told.next_step, "")]
    remedies = [f"- {remedy}" for remedy in told.remedies if remedy != told.next_step]
    sections = {
        "More on the cause": _plain(more),
        "Asks for": _plain(told.asks),
        "Has": _place(told.place, told.summary),
        f"Refused by {told.nodes - told.fitting} of {told.nodes} nodes": _refusals(told.refusals),
        "Nearest miss": _place(told.nearest, told.summary),
        f"What {'else ' * (told.next_step in told.remedies)}would make it fit": _plain(remedies),
        "Also": _plain([f"- {note}" for note in told.notes]),
    }
    for title, lines in sections.items():
        if lines:
            yield []
            yield [(title, "bold")]
            yield from ([("  ", ""), *line] for line in lines)


def _plain(texts: list[str]) -> list[Line]:
    return [[(text, "")] for text in texts]


def _refusals(refusals: list[RefusalCount]) -> list[Line]:
    width = max((len(str(each.nodes)) for each in refusals), default=0)
    return [
        [
            (f"{each.nodes:>{width}}  {each.reason}", "bold"),
            (f": {each.meaning} ", ""),
            (f"({', '.join(each.examples)}{', ...' * (each.nodes > len(each.examples))})", "dim"),
        ]
        for each in refusals
    ]


def _place(place: Place | None, summary: str) -> list[Line]:
    if place is None:
        return []
    table = UsageTable(place.node)
    for card in place.cards:
        table.add_card(card)
    return [*_plain([] if place.text in summary else [place.text]), *(table.lines() if place.cards else ())]
