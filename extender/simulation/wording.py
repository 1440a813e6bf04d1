"""A comparison as rows of text, for the terminal and the HTML report alike."""

import json
from collections import Counter

from extender.simulation.comparison import ArmReport, Report, Unit
from extender.simulation.outcome import Difference, Outcome

Row = tuple[str, ...]

# The weightiest first.
DIFFERENCES: dict[Difference, str] = {
    "onlyA": "only A places it",
    "onlyB": "only B places it",
    "amounts": "other amounts",
    "node": "another node",
    "cards": "other cards",
}
_SETTINGS_READ: dict[Unit, tuple[str, ...]] = {
    "MiB": ("nodePolicy", "cardPolicy", "nodeSelector", "defaultMemory", "defaultCores"),
    "milli": ("nodePolicy", "cardPolicy"),
}


def summary_rows(report: Report) -> list[Row]:
    """The first row is the header."""
    titles = ("Pods placed", "Pods refused", "GPU allocation", "Booked memory", "Stranded memory")
    figures = (_figures(arm, report.unit) for arm in (report.a, report.b))
    return [
        ("", f"A: {report.a.settings_file}", f"B: {report.b.settings_file}"),
        *((each.key, _setting(each.a), _setting(each.b)) for each in report.changed_settings),
        *zip(titles, *figures, strict=True),
    ]


def verdict(report: Report) -> str:
    pods = f"{report.pods} pod{'' if report.pods == 1 else 's'}"
    if not report.differences:
        return f"The arms agree on all pods ({pods})."
    counts = Counter(each.difference for each in report.differences)
    kinds = ", ".join(f"{text} ({counts[kind]})" for kind, text in DIFFERENCES.items() if counts[kind])
    return f"The arms differ on {len(report.differences)} of {pods}: {kinds}."


def caveats(report: Report) -> list[str]:
    """Agreement says nothing about a setting that the run never reads."""
    unread = [each.key for each in report.changed_settings if each.key not in _SETTINGS_READ[report.unit]]
    return [f"This comparison cannot show the effect of {', '.join(unread)}."] if unread else []


def difference_rows(report: Report) -> list[Row]:
    """The first row is the header. The weightiest differences follow, each kind in the order offered."""
    order = list(DIFFERENCES)
    return [
        ("Pod", "Difference", "A", "B"),
        *(
            (each.pod, DIFFERENCES[each.difference], *(describe(x, report.unit) for x in (each.a, each.b)))
            for each in sorted(report.differences, key=lambda each: order.index(each.difference))
        ),
    ]


def describe(outcome: Outcome, unit: Unit = "MiB") -> str:
    if outcome.node is None:
        return f"refused: {outcome.refusal}"
    by_amount: dict[str, list[str]] = {}
    for share in outcome.cards:
        amount = "no memory limit" if share.memory is None else f"{share.memory} {unit}"
        amount += f" and {share.cores} cores" if share.cores else ""
        # A trace's cards are named after their node.
        by_amount.setdefault(amount, []).append(share.card.replace(f"{outcome.node}/", "card ", 1))
    shares = "; ".join(f"{amount} on {', '.join(cards)}" for amount, cards in by_amount.items())
    return f"{outcome.node}: {shares}" if shares else outcome.node


def _figures(arm: ArmReport, unit: Unit) -> Row:
    def amount(memory: int) -> str:
        return f"{memory} MiB" if unit == "MiB" else f"{memory / 1000:.2f} cards"

    share = 100 * arm.stranded_memory / max(1, arm.total_memory)
    stranded = f"{amount(arm.stranded_memory)} ({share:.2f}%)"
    return (str(arm.placed), str(arm.refused), f"{arm.allocation:.2f}%", amount(arm.booked_memory), stranded)


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
