"""What became of one pod, in a form that can be compared, printed and stored."""

from typing import Literal

import msgspec

from extender.model.allocation import Grants

Difference = Literal["onlyA", "onlyB", "amounts", "node", "cards"]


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


def placed(node: str, grants: Grants) -> Outcome:
    shares = (Share(use.uuid, use.memory, use.cores) for grant in grants for use in grant.cards)
    return Outcome(node, tuple(shares))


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
