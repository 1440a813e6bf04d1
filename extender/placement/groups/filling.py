"""Gives several members their cards on one node, each by the fit rule and beside those before it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from extender.devices.hami.shares.rule import copies_on_card
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.node_state import NodeState
from extender.model.grants import Grants
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.placement.fit import fit
from extender.placement.groups.gang import Member

Fit = Callable[[NodeState, Request], Grants | Refusal]

_MOST_OPTIONS = 128
_MOST_BACKTRACKING = 200
# Also keeps the recursion shallow.
_LONGEST_SEARCH = 32


class Filler:
    def __init__(self, by_policy: Fit) -> None:
        self._by_policy = by_policy
        # How often the fit rule has been asked, by which the planner bounds its work.
        self.work = 0
        # A search comes back to the same members on the same node again and again.
        self._known: dict[tuple[int, tuple[Request, ...]], tuple[list[Grants], int]] = {}

    def fill(self, node: NodeState, members: Sequence[Member]) -> list[Allocation]:
        """Allocations for the members, or for as many of the first as fit."""
        key, before = (node.generation, tuple([member.request for member in members])), self.work
        if key not in self._known:
            allocations = self._fill(node, members)
            self._known[key] = [each.grants for each in allocations], self.work - before
            return allocations
        grants, work = self._known[key]
        self.work += work
        return [_allocation(node, member, each) for member, each in zip(members, grants, strict=False)]

    def _fill(self, node: NodeState, members: Sequence[Member]) -> list[Allocation]:
        best = self._in_turn(node, members, self._by_policy)
        if not best or not _might_be_bettered(best, node, members):
            return best
        # The policy's choice for one pod can leave the next no way, as when it drains two of three cards.
        best = max(best, self._in_turn(node, members, _evenly), key=len)
        if len(members) <= _LONGEST_SEARCH and _might_be_bettered(best, node, members):
            best = max(best, self._search(node, members, self.work + _MOST_BACKTRACKING), key=len)
        return best

    def _in_turn(self, node: NodeState, members: Sequence[Member], choose: Fit) -> list[Allocation]:
        allocations: list[Allocation] = []
        for member in members:
            if allocations:
                node = node if len(allocations) > 1 else node.copy()
                node.add(allocations[-1])
            self.work += 1
            grants = choose(node, member.request)
            if isinstance(grants, Refusal):
                break
            allocations.append(_allocation(node, member, grants))
        return allocations

    def _search(self, node: NodeState, members: Sequence[Member], give_up: int) -> list[Allocation]:
        best: list[Allocation] = []
        self.work += 1
        for grants in _options(node, members[0].request):
            allocations = [_allocation(node, members[0], grants)]
            if len(members) > 1:
                fuller = node.copy()
                fuller.add(allocations[0])
                allocations += self._search(fuller, members[1:], give_up)
            best = max(best, allocations, key=len)
            if len(best) == len(members) or self.work > give_up:
                break
        return best


def _might_be_bettered(allocations: list[Allocation], node: NodeState, members: Sequence[Member]) -> bool:
    """False where bare numbers show that one more member cannot be on the node."""
    if len(allocations) == len(members):
        return False
    requests = [member.request for member in members[: len(allocations) + 1]]
    host = Counter({"pods": len(requests)})
    for request in requests:
        host.update(dict(request.host))
    has_room = all(value <= node.free(name) for name, value in host.items())
    return has_room and not (node.cards and node.allocator.rules_out(node, requests))


def _allocation(node: NodeState, member: Member, grants: Grants) -> Allocation:
    return granted_allocation(member.pod, node.name, Kind.GROUP, member.request, grants)


def _options(node: NodeState, request: Request) -> list[Grants]:
    options: list[Grants] = []

    def collect(_node: NodeState, _request: Request, found: Iterator[Grants]) -> Grants:
        options.extend(islice(found, _MOST_OPTIONS))
        return options[0]

    return [] if isinstance(fit(node, request, collect), Refusal) else options or [()]


def _evenly(node: NodeState, request: Request) -> Grants | Refusal:
    """The cards with room for the most further copies."""

    def copies_left(grants: Grants) -> int:
        uses = ((node.positions[use.uuid], use) for grant in grants for use in grant.cards)
        return sum(
            copies_on_card(node.cards[at], node.loads[at], node.memory_of(use), use.cores) for at, use in uses
        )

    return fit(
        node, request, lambda _node, _request, found: max(islice(found, _MOST_OPTIONS), key=copies_left)
    )
