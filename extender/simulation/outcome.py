"""What became of one pod, in a form that can be compared, printed and stored."""

from collections import Counter
from typing import Literal

import msgspec

from extender.ledger.allocation import Allocation
from extender.ledger.ledger import Ledger
from extender.placement.placer import Verdict
from extender.placement.refusals import tally

Difference = Literal["onlyA", "onlyB", "amounts", "node", "cards"]
_BARRED = "kept away by a taint, node selector or node affinity"


class Share(msgspec.Struct, frozen=True, gc=False):
    """One container's part of one card."""

    card: str
    # MiB. None where the container runs with no limit.
    memory: int | None
    cores: int


class Outcome(msgspec.Struct, frozen=True, gc=False):
    """A node and the cards there, or the reason for having none."""

    node: str | None = None
    cards: tuple[Share, ...] = ()
    refusal: str | None = None


class Eviction(msgspec.Struct, frozen=True):
    pod: str
    node: str
    # For a group, its first member.
    preemptor: str


def refused(verdict: Verdict, ledger: Ledger) -> Outcome:
    """The reasons, commonest first, each with the number of nodes that give it."""
    refusals, known = tally(verdict.refused), int(ledger.columns.known.sum())
    counts = Counter({_BARRED: known - refusals.total()})
    for refusal, nodes in refusals.items():
        if verdict.unresolvable or refusal.reason.name.startswith("GROUP_"):
            return Outcome(refusal=str(refusal))
        counts.update(dict.fromkeys((reason.value for reason in refusal.reasons), nodes))
    parts = [f"{reason} ({nodes}/{known} nodes)" for reason, nodes in counts.most_common() if nodes]
    return Outcome(refusal=", ".join(parts) or "there are no nodes")


def placed(allocation: Allocation) -> Outcome:
    shares = (Share(use.uuid, use.memory, use.cores) for grant in allocation.grants for use in grant.cards)
    return Outcome(allocation.node, tuple(shares))


def difference(a: Outcome, b: Outcome) -> Difference | None:
    """The weightiest way in which two outcomes differ. Two refusals agree, whatever their reasons."""
    if a.node is None:
        return None if b.node is None else "onlyB"
    if b.node is None:
        return "onlyA"
    if _amounts(a) != _amounts(b):
        return "amounts"
    if a.node != b.node:
        return "node"
    return None if _cards(a) == _cards(b) else "cards"


def _amounts(outcome: Outcome) -> list[tuple[int, int]]:
    return sorted((share.memory or 0, share.cores) for share in outcome.cards)


def _cards(outcome: Outcome) -> list[str]:
    return sorted(share.card for share in outcome.cards)
