"""What became of one pod, in a form that can be compared, printed and stored."""

from typing import Literal

import msgspec

from extender.model.allocation import Grants

Difference = Literal["same", "node", "cards", "amounts", "onlyFirst", "onlySecond"]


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

    def __str__(self) -> str:
        if self.node is None:
            return f"refused: {self.refusal}"
        shares = (f"{s.card} {s.memory or 'unlimited'} MiB, {s.cores} cores" for s in self.cards)
        return f"{self.node}: {'; '.join(shares)}" if self.cards else self.node


def placed(node: str, grants: Grants) -> Outcome:
    shares = (Share(use.uuid, use.memory, use.cores) for grant in grants for use in grant.cards)
    return Outcome(node, tuple(shares))


def difference(first: Outcome, second: Outcome) -> Difference:
    """The weightiest way in which two outcomes differ. Two refusals agree, whatever their reasons."""
    if first.node is None:
        return "same" if second.node is None else "onlySecond"
    if second.node is None:
        return "onlyFirst"
    if _amounts(first) != _amounts(second):
        return "amounts"
    if first.node != second.node:
        return "node"
    return "same" if _cards(first) == _cards(second) else "cards"


def _amounts(outcome: Outcome) -> list[tuple[int, int]]:
    return sorted((share.memory or 0, share.cores) for share in outcome.cards)


def _cards(outcome: Outcome) -> list[str]:
    return sorted(share.card for share in outcome.cards)
