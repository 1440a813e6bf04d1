"""A team: the namespaces that share a weight, guarantees and caps."""

from collections.abc import Iterator, Mapping

import msgspec

from extender.model import names
from extender.model.quota import Charge, Limit
from extender.model.selectors import selects
from extender.model.settings import TeamSettings
from extender.model.shares import CARD, in_cards, matches

# Kubernetes keeps priorities from here up for its own classes, which no guarantee holds against.
SYSTEM_PRIORITY = 2_000_000_000


class Team(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """One of the settings, or else a namespace by itself. `Charge.under` tells what a limit's key counts."""

    name: str
    weight: float = 1
    guarantees: tuple[Limit, ...] = ()
    caps: tuple[Limit, ...] = ()

    def guarantees_covering(self, charge: Charge) -> Iterator[Limit]:
        """Those under which all of its cards count."""
        for each in self.guarantees:
            if charge.under(each.key) and all(covers(each, model) for model, _ in charge.shares):
                yield each


def covers(limit: Limit, model: str) -> bool:
    return limit.key == names.GUARANTEE or matches(limit.key, model)


def read_team(name: str, given: TeamSettings) -> Team:
    guarantees = (
        Limit(key, round(each.guarantee * CARD)) for key, each in given.cards.items() if each.guarantee
    )
    caps = (Limit(key, round(each.cap * CARD)) for key, each in given.cards.items() if each.cap is not None)
    return Team(name, given.weight, tuple(guarantees), tuple(caps))


def teams_claiming(
    teams: Mapping[str, TeamSettings], namespace: str, labels: Mapping[str, str] | None
) -> list[str]:
    """It belongs to the first: the one that lists it, or else the first by name that selects it."""
    listing = [name for name, each in teams.items() if namespace in each.namespaces]
    selecting = (
        name
        for name, each in teams.items()
        if labels is not None and selects(each.namespace_selector, labels) and name not in listing
    )
    return [*listing, *sorted(selecting)]


def written(limit: Limit, amount: int | None = None) -> str:
    """An amount in the limit's unit, or else the limit itself."""
    amount = limit.amount if amount is None else amount
    return f"{amount} MiB" if limit.key == names.GUARANTEE else f"{in_cards(amount):g} of {limit.key}"
