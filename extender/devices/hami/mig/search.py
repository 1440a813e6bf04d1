"""The ways to give all of a pod's containers their MIG instances on one node, best first.

The best placement is the one that costs the least room for large profiles. docs/mig-and-stock.md has
the rule and its figures.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import chain, combinations
from operator import or_
from typing import NamedTuple

from extender.devices.accounts import Accounts
from extender.devices.allocator import Names, Search
from extender.devices.hami.mig.rule import MigCard, Profile, card_refusal, profile_for
from extender.devices.hami.shares.search import preferred_order
from extender.model.grants import CardUse, Grant, Grants
from extender.model.mig import MAX_SLICES, Instance
from extender.model.refusal import Reason, Refusal
from extender.model.request import Ask, ContainerRole, Request

# How far each pass of the search backtracks. Past it the node is refused, never over-booked.
_DETOURS = 100


class _Pick(NamedTuple):
    # Of the container in the request's asks, and of the card on the node.
    ask: int
    position: int
    profile: Profile
    instance: Instance


class InstanceSearch(Search):
    """Each container must fit the node alone. Swapping alike cards is no new choice."""

    def __init__(self, node: Accounts[MigCard], request: Request) -> None:
        self._node = node
        self._request = request
        self._usable = [self._usable_cards(ask) for ask in request.asks]
        # The largest are the hardest to place. Init containers come last, to share what the others have.
        order = sorted(
            range(len(request.asks)),
            key=lambda at: (
                request.asks[at].role is ContainerRole.INIT,
                -max(profile.compute_slices for profile in self._usable[at].values()),
            ),
        )
        self._wanted = [at for at in order for _ in range(request.asks[at].count)]
        self._for_pod_alone = False
        self._steps = 0
        self.dead_end = Refusal.of_cards({Reason.CARD_MIG_PLACEMENT: len(node.cards)}, len(node.cards))

    @property
    def steps(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Grants]:
        if len(self._wanted) > 1 and self._lacks_slices():
            return iter(())
        options = self._search()
        if (first := next(options, None)) is not None:
            return chain([first], options)
        # Keeping room for others' large instances can leave none for the pod's own small ones.
        self._for_pod_alone = True
        return self._search()

    def _lacks_slices(self) -> bool:
        """Spares a search that would only end at its bound."""
        node, free = self._node, 0
        for position in set().union(*self._usable):
            profiles, load = node.cards[position].profiles, node.loads[position]
            every = reduce(or_, (at.slices for each in profiles for at in each.placements))
            free += (every & ~load.slices).bit_count()
        return free < sum(
            ask.count * min(at.size for profile in usable.values() for at in profile.placements)
            for ask, usable in zip(self._request.asks, self._usable, strict=True)
            if ask.role is not ContainerRole.INIT
        )

    def _search(self) -> Iterator[Grants]:
        picks: list[_Pick] = []
        choices, seen = [self._choices(picks)], set[frozenset[_Pick]]()
        while choices and len(seen) < len(self._wanted) + _DETOURS:
            del picks[len(choices) - 1 :]
            if (pick := next(choices[-1], None)) is None:
                choices.pop()
            elif (reached := frozenset((*picks, pick))) not in seen:
                seen.add(reached)
                self._steps += 1
                picks.append(pick)
                if len(picks) == len(self._wanted):
                    yield _grants(self._node, self._request, picks)
                else:
                    choices.append(self._choices(picks))

    def _usable_cards(self, ask: Ask) -> dict[int, Profile]:
        """By position, in the card policy's order, which decides between equally good placements."""
        node, request = self._node, self._request
        passing = [
            position
            for position, (card, load) in enumerate(zip(node.cards, node.loads, strict=True))
            if card_refusal(card, load, ask, request) is None
        ]
        ordered = preferred_order(node, node.loads, passing, ask, request)
        profiles = ((position, profile_for(node.cards[position], ask)) for position in ordered)
        return {position: profile for position, profile in profiles if isinstance(profile, Profile)}

    def _choices(self, picks: list[_Pick]) -> Iterator[_Pick]:
        at, cards = self._wanted[len(picks)], self._node.cards
        own = [pick for pick in picks if pick.ask == at]
        usable = self._usable[at]
        if self._request.numa_bind and own:
            usable = {p: each for p, each in usable.items() if cards[p].numa == cards[own[0].position].numa}
        return iter([*self._shared(at, usable, picks, own), *self._new(at, usable, picks)])

    def _shared(
        self, at: int, usable: dict[int, Profile], picks: list[_Pick], own: list[_Pick]
    ) -> list[_Pick]:
        """An init container's instance lasts as long as its pod, so it takes one that is there anyway."""
        asks, taken = self._request.asks, {(pick.position, pick.instance) for pick in own}
        if asks[at].role is not ContainerRole.INIT:
            return []
        taken |= {(p.position, p.instance) for p in picks if _run_together(asks[at], asks[p.ask])}
        shared = dict.fromkeys(
            pick._replace(ask=at)
            for pick in picks
            if pick.position in usable
            and (pick.position, pick.instance) not in taken
            and _covers(pick.profile, usable[pick.position])
        )
        return sorted(shared, key=lambda pick: pick.profile.memory)

    def _worth_room(self, position: int, at: int, done: int) -> tuple[Profile, ...]:
        """The profiles for which a placement on the card should leave room."""
        if not self._for_pod_alone:
            return self._node.cards[position].profiles
        later = dict.fromkeys(self._usable[other].get(position) for other in set(self._wanted[done:]) - {at})
        return tuple(filter(None, later))

    def _new(self, at: int, usable: dict[int, Profile], picks: list[_Pick]) -> list[_Pick]:
        node = self._node
        taken = {position: node.loads[position].slices for position in usable}
        for pick in picks:
            if pick.position in taken:
                taken[pick.position] |= pick.instance.slices
        distinct: dict[Hashable, int] = {}
        for position in usable:
            distinct.setdefault((node.cards[position].kind, taken[position]), position)
        priced = [
            (cost, _Pick(at, position, usable[position], instance))
            for position in distinct.values()
            for cost, instance in _placements(
                self._worth_room(position, at, len(picks)), usable[position], taken[position]
            )
        ]
        return [pick for _, pick in sorted(priced, key=lambda each: each[0])]


@lru_cache(maxsize=8192)
def _placements(profiles: tuple[Profile, ...], profile: Profile, taken: int) -> list[tuple[int, Instance]]:
    """The free ones, each with the room that it would cost. One large instance outweighs any smaller ones."""

    def room(slices: int) -> int:
        return sum(each.room(slices) << MAX_SLICES * each.compute_slices for each in profiles)

    free = (each for each in profile.placements if not each.slices & taken)
    return [(room(taken) - room(taken | each.slices), each) for each in free]


def _covers(profile: Profile, wanted: Profile) -> bool:
    return profile.memory >= wanted.memory and profile.cores >= wanted.cores


def _run_together(one: Ask, other: Ask) -> bool:
    first = min(one, other, key=lambda ask: ask.position)
    return one is other or first.role is not ContainerRole.INIT


def _grants(node: Accounts[MigCard], request: Request, picks: Sequence[_Pick]) -> Grants:
    uses: list[list[CardUse]] = [[] for _ in request.asks]
    for at, position, profile, instance in picks:
        uses[at].append(CardUse(node.cards[position].uuid, profile.memory, profile.cores, 1, (instance,)))
    grants = (Grant(ask.position, ask.role, tuple(own)) for ask, own in zip(request.asks, uses, strict=True))
    return tuple(sorted(grants, key=lambda grant: grant.position))


def named_instances(node: Accounts[MigCard], request: Request, names: Names) -> Grants | None:
    """From each container's `CardUse.name`s, in the pod's order. None unless the search could give them."""
    known = {
        CardUse(card.uuid, 0, 0, 1, (instance,)).name: (position, profile, instance)
        for position, card in enumerate(node.cards)
        if any(name.startswith(card.uuid) for named in names for name in named)
        for profile in card.profiles
        for instance in profile.placements
    }
    asks = request.asks
    in_order = sorted(range(len(asks)), key=lambda at: asks[at].position)
    counts = [asks[at].count for at in in_order]
    if counts != list(map(len, names)) or not all(name in known for named in names for name in named):
        return None
    picks = [_Pick(at, *known[name]) for at, named in zip(in_order, names, strict=True) for name in named]
    return _grants(node, request, picks) if _are_sound(node, request, picks) else None


def _are_sound(node: Accounts[MigCard], request: Request, picks: list[_Pick]) -> bool:
    asks, cards = request.asks, node.cards
    smallest = [profile_for(cards[pick.position], asks[pick.ask]) for pick in picks]
    needed = {pick[1:] for pick, profile in zip(picks, smallest, strict=True) if pick.profile == profile}
    for pick, profile in zip(picks, smallest, strict=True):
        if isinstance(profile, Reason) or not _covers(pick.profile, profile) or pick[1:] not in needed:
            return False
    for one, other in combinations(picks, 2):
        if (
            request.numa_bind
            and one.ask == other.ask
            and cards[one.position].numa != cards[other.position].numa
        ):
            return False
        overlap = one.position == other.position and one.instance.slices & other.instance.slices
        if overlap and (one.instance != other.instance or _run_together(asks[one.ask], asks[other.ask])):
            return False
    return True
