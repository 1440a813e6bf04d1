"""What each namespace has booked, and the quotas and the team that cap it."""

from collections.abc import Iterable, Mapping

from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.ledger.teams import Teams
from extender.model.grants import CardUse
from extender.model.node import Card
from extender.model.pod import PodFacts
from extender.model.quota import Allowance, Cap, Charge, Quota, QuotaScope, TeamCap, sum_of
from extender.model.request import WHOLE_CARD_CORES
from extender.model.settings import Settings
from extender.model.shares import CARD, added

# A pod, and by how much to correct what is booked for it.
Correction = tuple[PodFacts, Charge]
_NOTHING = Charge()


def totals(allocation: Allocation, node: NodeState) -> Charge:
    return charge_of(allocation.uses, node)


def charge_of(uses: Iterable[CardUse], node: NodeState) -> Charge:
    """A pod with all of a card's memory and no limit on its cores has all of those too."""
    memory = cores = cards = 0
    shares = []
    for use in uses:
        booked, is_whole = node.memory_of(use), False
        if (at := node.positions.get(use.uuid)) is not None:
            card = node.cards[at]
            is_whole = not use.cores and booked >= card.memory
            shares.append((card.model, _share(card, booked, use.cores)))
        memory, cards = memory + booked, cards + use.slots
        cores += WHOLE_CARD_CORES if is_whole else use.cores
    return Charge(memory, cores, cards, added(shares))


def _share(card: Card, memory: int, cores: int) -> int:
    """The larger of its parts of the card's memory and cores."""
    if not card.is_physical:
        return CARD * cores // WHOLE_CARD_CORES
    return max(card.memory and CARD * memory // card.memory, card.cores and CARD * cores // card.cores)


class NamespaceUsage:
    def __init__(self, settings: Settings | None = None) -> None:
        self.teams = Teams(settings or Settings())
        self.quotas: dict[str, dict[str, Quota]] = {}
        self._booked: dict[str, dict[QuotaScope, Charge]] = {}

    def set_quota(self, namespace: str, name: str, quota: Quota | None) -> bool:
        """None removes the quota. Returns whether anything changed."""
        quotas = self.quotas.setdefault(namespace, {})
        old = quotas.pop(name, None)
        if quota is not None:
            quotas[name] = quota
        if not quotas:
            del self.quotas[namespace]
        return old != quota

    def see_labels(self, namespace: str, labels: Mapping[str, str] | None, now: float) -> None:
        self.teams.see_labels(namespace, labels, self.booked(namespace), now)

    def is_capped(self, namespace: str) -> bool:
        teams = self.teams
        return namespace in self.quotas or (namespace in teams.claims and bool(teams.of(namespace).caps))

    def is_far_from_caps(self, namespace: str, share: int) -> bool:
        """Whether it has no quota, and each of its team's caps has that much left."""
        booked = self.teams.booked(team := self.teams.of(namespace))
        return namespace not in self.quotas and all(
            booked.under(key) + share <= cap for key, cap in team.caps
        )

    def count(self, allocation: Allocation, node: NodeState, sign: int, now: float) -> None:
        if not allocation.uses or allocation.kind.is_stand_in:
            return
        by_scope = self._booked.setdefault(allocation.pod.namespace, {})
        more = totals(allocation, node) if sign > 0 else totals(allocation, node).times(-1)
        self.teams.count(allocation.pod.namespace, more, now)
        booked = by_scope.pop(allocation.pod.scope, _NOTHING).plus(more)
        if any(booked):
            by_scope[allocation.pod.scope] = booked
        if not by_scope:
            del self._booked[allocation.pod.namespace]

    def namespaces(self) -> list[str]:
        """Those that have booked anything."""
        return list(self._booked)

    def booked(self, namespace: str) -> Charge:
        return sum_of(self._booked.get(namespace, {}).values())

    def used(self, quota: Quota, corrections: Iterable[Correction] = ()) -> Charge:
        """What counts against the quota, holds included."""
        parts = [each for scope, each in self._booked.get(quota.namespace, {}).items() if quota.covers(scope)]
        parts += [
            each for pod, each in corrections if pod.namespace == quota.namespace and quota.covers(pod.scope)
        ]
        return sum_of(parts)

    def allowance(self, pod: PodFacts, corrections: Iterable[Correction] = ()) -> Allowance | None:
        """None where nothing caps the pod."""
        if not self.is_capped(pod.namespace):
            return None
        corrections = list(corrections)
        by_figure: list[list[Cap]] = [[] for _ in _NOTHING.figures]
        for quota in self.quotas.get(pod.namespace, {}).values():
            if quota.covers(pod.scope):
                for caps, limit, used in zip(
                    by_figure, quota.limits, self.used(quota, corrections).figures, strict=True
                ):
                    if limit is not None:
                        caps.append(Cap(quota.name, limit.key, used, limit.amount, quota.problem))
        tightest = tuple(min(each, key=lambda cap: (cap.left, cap.quota), default=None) for each in by_figure)
        team_caps = self._team_caps(pod.namespace, corrections)
        return Allowance(tightest, team_caps) if any(by_figure) or team_caps else None

    def _team_caps(self, namespace: str, corrections: list[Correction]) -> tuple[TeamCap, ...]:
        teams, team = self.teams, self.teams.of(namespace)
        if not team.caps:
            return ()
        own = (each for pod, each in corrections if teams.name_of(pod.namespace) == team.name)
        used = sum_of((teams.booked(team), *own))
        return tuple(TeamCap(team.name, cap.key, used.under(cap.key), cap.amount) for cap in team.caps)
