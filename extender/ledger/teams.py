"""Which team each namespace is in, what each team has booked, and what it used before."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from extender.model import kube, names
from extender.model.errors import InputError
from extender.model.quantity import mebibytes
from extender.model.quota import Charge, Limit
from extender.model.settings import Settings
from extender.model.shares import CARD
from extender.model.team import Team, read_team, teams_claiming

# In a team's standing, what it has now counts as if it went on for this long. Without that, one team would
# get every freed card until its past had caught up.
_PRESENT_SECONDS = 3600


class _Account(NamedTuple):
    booked: Charge = Charge()
    # Card-seconds up to the time `at`, faded by their age.
    past: float = 0
    at: float = 0

    @property
    def cards(self) -> float:
        return sum([amount for _, amount in self.booked.shares]) / CARD


_NEW = _Account()


class Teams:
    """What is booked includes holds, so a burst can neither pass a cap nor take every turn."""

    def __init__(self, settings: Settings) -> None:
        self._given = settings.teams
        self._lifetime = settings.queue.half_life / math.log(2)
        self.configured = {name: read_team(name, each) for name, each in settings.teams.items()}
        # By namespace: the teams that claim it, and its quotas' guarantees in MiB or why they are unreadable.
        self.claims: dict[str, tuple[str, ...]] = {
            space: (name,) for name, each in settings.teams.items() for space in each.namespaces
        }
        self.stated: dict[str, dict[str, int | InputError]] = {}
        # The namespaces in no team that have a guarantee.
        self._own: dict[str, Team] = {}
        self._accounts: dict[str, _Account] = {}
        self._any_guarantee = any(each.guarantees for each in self.configured.values())

    @property
    def has_guarantees(self) -> bool:
        return self._any_guarantee or bool(self._own)

    def of(self, namespace: str) -> Team:
        if namespace in self.claims:
            return self.configured[self.claims[namespace][0]]
        return self._own.get(namespace) or Team(self.name_of(namespace))

    def name_of(self, namespace: str) -> str:
        if namespace in self.claims:
            return self.claims[namespace][0]
        return f"{namespace} (namespace)" if namespace in self.configured else namespace

    def guaranteed(self) -> list[Team]:
        return [each for each in (*self.configured.values(), *self._own.values()) if each.guarantees]

    def see_labels(
        self, namespace: str, labels: Mapping[str, str] | None, booked: Charge, now: float
    ) -> None:
        """What the namespace has `booked` moves with it. Its past stays with the team that it was in."""
        before = self.name_of(namespace)
        if labels is None and any(booked):
            # A namespace is gone only after its pods, whose end we have yet to see.
            return
        self.claims.pop(namespace, None)
        if labels is None and before not in self.configured:
            # It was a team by itself, and its past would take months to fade.
            self._accounts.pop(before, None)
        if claims := teams_claiming(self._given, namespace, labels):
            self.claims[namespace] = tuple(claims)
        self._settle_guarantee(namespace)
        if (after := self.name_of(namespace)) != before and any(booked):
            self._count(before, booked.times(-1), now)
            self._count(after, booked, now)

    def see_quota(self, namespace: str, name: str, quota: kube.ResourceQuota | InputError | None) -> None:
        """A guarantee that cannot be read is none, so that a slip of the pen evicts nobody."""
        stated = self.stated.pop(namespace, {})
        stated.pop(name, None)
        if isinstance(quota, kube.ResourceQuota) and names.GUARANTEE in quota.metadata.annotations:
            try:
                stated[name] = mebibytes(names.GUARANTEE, quota.metadata.annotations[names.GUARANTEE])
            except InputError as error:
                stated[name] = error
        if stated:
            self.stated[namespace] = stated
        self._settle_guarantee(namespace)

    def ignored_guarantees(self, namespace: str) -> dict[str, str]:
        """By quota, why its annotation has no effect."""
        stated = self.stated.get(namespace, {}).items()
        if namespace in self.claims:
            cause = f"the namespace is in team {self.name_of(namespace)}, whose settings give its guarantees"
            return {name: cause for name, _ in stated}
        return {name: str(each) for name, each in stated if isinstance(each, InputError)}

    def count(self, namespace: str, charge: Charge, now: float) -> None:
        self._count(self.name_of(namespace), charge, now)

    def booked(self, team: Team) -> Charge:
        return self._accounts.get(team.name, _NEW).booked

    def unused(self, team: Team, guarantee: Limit) -> int:
        """Negative where it has borrowed."""
        return guarantee.amount - self.booked(team).under(guarantee.key)

    def is_owed(self, team: Team, charge: Charge) -> bool:
        """Whether it could book that much more within a guarantee."""
        covering = team.guarantees_covering(charge)
        return any(charge.under(each.key) <= self.unused(team, each) for each in covering)

    def protects(self, team: Team, charge: Charge) -> bool:
        """Whether that much of what it has booked lies within a guarantee."""
        return any(self.unused(team, each) >= 0 for each in team.guarantees_covering(charge))

    def standing(self, team: Team, now: float) -> float:
        """Its use for its weight. The lowest has the next turn."""
        account = self._accounts.get(team.name, _NEW)
        return (self._past(account, now) + account.cards * _PRESENT_SECONDS) / team.weight

    def past_use(self, now: float) -> dict[str, float]:
        """By team, its faded card-seconds."""
        past = ((name, self._past(each, now)) for name, each in self._accounts.items())
        return {name: seconds for name, seconds in past if seconds >= 1}

    def restore(self, past: Mapping[str, float], at: float) -> None:
        """From a record of `past_use`. What is booked now is taken to have run since."""
        kept = {name: each.booked for name, each in self._accounts.items() if any(each.booked)}
        self._accounts = {
            name: _Account(kept.get(name, Charge()), past.get(name, 0), at) for name in (*kept, *past)
        }

    def _past(self, account: _Account, now: float) -> float:
        if now <= account.at or not self._lifetime:
            return account.past if self._lifetime else 0
        faded = -math.expm1((account.at - now) / self._lifetime)
        return account.past + faded * (account.cards * self._lifetime - account.past)

    def _count(self, name: str, charge: Charge, now: float) -> None:
        account = self._accounts.get(name, _NEW)
        self._accounts[name] = _Account(account.booked.plus(charge), self._past(account, now), now)

    def _settle_guarantee(self, namespace: str) -> None:
        """Of several quotas, the largest counts."""
        self._own.pop(namespace, None)
        amounts = (each for each in self.stated.get(namespace, {}).values() if isinstance(each, int))
        if namespace not in self.claims and (memory := max(amounts, default=0)):
            self._own[namespace] = Team(self.name_of(namespace), guarantees=(Limit(names.GUARANTEE, memory),))
