"""The load test's own count of the cards. It shares no code with the ledger."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from dev.objects import Json
from loadtest.workload import Demand

# By card, the percentages of one pod's containers on it.
Seating = dict[str, tuple[int, ...]]


class WrongAnswerError(Exception):
    """The first argument names the kind of mistake, and a second gives the case."""


class Share(NamedTuple):
    memory: int
    cores: int
    slots: int = 1


class Card:
    def __init__(self, report: Json) -> None:
        self.size = Share(report["memory"], report["cores"], report["slots"])
        self.is_open = report["closed"] is None
        self.keep(_shares_in(report))

    def keep(self, shares: dict[str, Share]) -> None:
        self.shares = shares
        self.used = Share(*map(sum, zip(Share(0, 0, 0), *shares.values(), strict=True)))

    def due(self, percents: Sequence[int]) -> Share:
        """What containers of those percentages book on it."""
        memory = sum(max(1, self.size.memory * each // 100) for each in percents)
        return Share(memory, sum(percents), len(percents))

    def takes(self, percents: Sequence[int]) -> bool:
        amounts = zip(self.used, self.due(percents), self.size, strict=True)
        return self.is_open and all(used + more <= size for used, more, size in amounts)


class Books:
    """Starts from `/api/v1/nodes`, then follows the run's own pods.

    A pod is entered after its bind and struck out before its deletion, so the books never show too much.
    They are exact for a node that has no change under way.
    """

    def __init__(self, reports: list[Json]) -> None:
        self.nodes = {node["name"]: {card["uuid"]: Card(card) for card in node["cards"]} for node in reports}
        self._clock = itertools.count(1)
        self._under_way: Counter[str] = Counter()
        self._last_change: Counter[str] = Counter()

    def now(self) -> int:
        return next(self._clock)

    @contextmanager
    def changing(self, node: str) -> Iterator[None]:
        self._under_way[node] += 1
        try:
            yield
        finally:
            self._under_way[node] -= 1
            self._last_change[node] = self.now()

    def is_exact(self, node: str, since: int) -> bool:
        return not self._under_way[node] and self._last_change[node] < since

    def has_cards_for(self, node: str, demand: Demand) -> bool:
        return next(_seatings(self.nodes[node], demand, Card.takes), None) is not None

    def most_idle_cards(self) -> int:
        """On any one node."""
        return max(sum(c.is_open and not c.shares for c in cards.values()) for cards in self.nodes.values())

    def enter(self, uid: str, demand: Demand, report: Json) -> None:
        """Takes from the node's report only which cards the pod got. The amounts are worked out here."""
        cards = self.nodes[report["name"]]
        given = {card["uuid"]: shares[uid] for card in report["cards"] if uid in (shares := _shares_in(card))}
        seatings = _seatings({uuid: cards[uuid] for uuid in given}, demand, lambda *_: True)
        ways = [each for each in seatings if each.keys() == given.keys()]
        if not ways:
            raise WrongAnswerError("a bound pod has the wrong number of cards", f"{demand} has {given}")
        right = [way for way in ways if given == {uuid: cards[uuid].due(way[uuid]) for uuid in way}]
        way = (right or ways)[0]
        full = [uuid for uuid in given if not cards[uuid].takes(way[uuid])]
        for uuid in given:
            cards[uuid].keep(cards[uuid].shares | {uid: cards[uuid].due(way[uuid])})
        if full:
            raise WrongAnswerError("a pod was bound to a card that has no room", f"{demand} on {full}")
        if not right:
            raise WrongAnswerError("a bound pod has other than it asked for", f"{demand} has {given}")

    def strike(self, uid: str, node: str) -> None:
        for card in self.nodes[node].values():
            card.keep({other: share for other, share in card.shares.items() if other != uid})

    def differences(self, reports: list[Json]) -> list[str]:
        """The recount, once nothing is under way."""
        shown = {card["uuid"]: card for node in reports for card in node["cards"]}
        complaints = [f"{node['name']} is still locked" for node in reports if node["lock"]]
        for uuid, card in (each for cards in self.nodes.values() for each in cards.items()):
            if uuid not in shown:
                complaints.append(f"{uuid} is gone")
            elif (_used_in(shown[uuid]), _shares_in(shown[uuid])) != (card.used, card.shares):
                complaints.append(f"{uuid}: the service has {_used_in(shown[uuid])}, the recount {card.used}")
        return complaints


def _seatings(
    cards: dict[str, Card], demand: Demand, takes: Callable[[Card, Sequence[int]], bool]
) -> Iterator[Seating]:
    """Every way to put the pod's containers on the cards."""

    def extend(seating: Seating, asks: list[tuple[int, int]]) -> Iterator[Seating]:
        if not asks:
            yield seating
            return
        count, percent = asks[0]
        fuller = {uuid: (*seating.get(uuid, ()), percent) for uuid in cards}
        roomy = [uuid for uuid, card in cards.items() if takes(card, fuller[uuid])]
        for chosen in itertools.combinations(roomy, count):
            yield from extend(seating | {uuid: fuller[uuid] for uuid in chosen}, asks[1:])

    asks = [(demand.cards, demand.percent), *((1, percent) for percent in demand.more)]
    return extend({}, sorted(asks, key=lambda ask: -ask[1]))


def over_bookings(reports: list[Json]) -> list[str]:
    """Adds up each card's bound pods. Holds are left out, since a preemptor's overlaps its victims."""
    complaints = []
    for report in (card for node in reports for card in node["cards"]):
        card = Card(report | {"bookings": [each for each in report["bookings"] if each["state"] == "bound"]})
        if any(used > size for used, size in zip(card.used, card.size, strict=True)):
            complaints.append(f"{report['uuid']} is over-booked: {card.used} of {card.size}")
    return complaints


def _shares_in(card: Json) -> dict[str, Share]:
    return {each["uid"]: Share(each["memory"], each["cores"], each["slots"]) for each in card["bookings"]}


def _used_in(card: Json) -> Share:
    return Share(card["usedMemory"], card["usedCores"], card["usedSlots"])
