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


def summary_rows(report: Report) -> list[Row]:
    """The first row is the header."""
    titles = (
        "Pods placed",
        "Pods refused",
        "Pods evicted",
        "GPU allocation",
        "Booked memory",
        "Fragmented memory",
    )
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


def eviction_rows(report: Report) -> list[Row]:
    """The first row, if there is any, is the header."""
    arms = {"A": report.a, "B": report.b}
    rows = [
        (each.pod, name, each.node, each.preemptor) for name, arm in arms.items() for each in arm.evictions
    ]
    return [("Evicted pod", "Arm", "Node", "For"), *rows] if rows else []


def difference_rows(report: Report) -> list[Row]:
    """A header and the differences, if any: the weightiest first, each kind in the order offered."""
    rows = [
        (each.pod, text, describe(each.a, report.unit), describe(each.b, report.unit))
        for kind, text in DIFFERENCES.items()
        for each in report.differences
        if each.difference == kind
    ]
    return [("Pod", "Difference", "A", "B"), *rows] if rows else []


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

    share = 100 * arm.fragmented_memory / max(1, arm.total_memory)
    fragmented = f"{amount(arm.fragmented_memory)} ({share:.2f}%)"
    counts = map(str, (arm.placed, arm.refused, len(arm.evictions)))
    return (*counts, f"{arm.allocation:.2f}%", amount(arm.booked_memory), fragmented)


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
