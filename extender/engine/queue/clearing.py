"""Finds the fewest pods whose leaving lets a job run, among those that a move or a reclaim may take."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

from extender.engine.queue.blockers import Cost, blockers, rank_nodes
from extender.engine.queue.demand import Demand
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.ledger.usage import totals
from extender.ledger.views import vacated
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.placement.fit import fit, fits
from extender.placement.groups.gang import Member
from extender.placement.victims import Victim, allocations_of, reprieve

# How many smaller sets of victims are tried on a node, once one that works is known.
_MOST_SUBSETS = 100
# A single pod gets this many sets of victims to choose from, and this many nodes are searched for them.
_MOST_OPTIONS = 4
_MOST_NODES = 16

Allowed = Callable[[Sequence[Victim]], bool]


@dataclass
class Clearing:
    _ledger: Ledger
    # Allocations that do not stand in the job's way.
    gone: list[Allocation]
    # A quick test that every victim passes.
    _might_go: Callable[[Allocation], bool]
    _victims_on: Callable[[NodeState], list[Victim]]
    # Whether these may all go together.
    allowed: Allowed

    def options(self, demand: Demand) -> Work[list[list[Victim]]]:
        """Sets of victims, the smallest first. The ledger moves on meanwhile, so each must be checked."""
        request, members = demand.largest.request, demand.members
        options = []
        for names in (yield from rank_nodes(self._ledger, demand, lambda node: self._cost(node, request))):
            if len(members) > 1:
                # Only members that could share a node, and may be forbidden to, need the second way.
                for one_each in (False, True) if any(each.pod.rules for each in members) else (False,):
                    options.append((yield from self._for_group(members, names, one_each=one_each)))
                continue
            for name in names[len(options) : _MOST_NODES]:
                if sum(each is not None for each in options) < _MOST_OPTIONS:
                    options.append(self._on_node(self._node(name), request, []))
                    yield None
        distinct = {
            frozenset(c.pod.uid for c in allocations_of(each)): each for each in options if each is not None
        }
        return sorted(distinct.values(), key=_harm)

    def _node(self, name: str) -> NodeState:
        return vacated(self._ledger.node(name), self.gone)

    def _cost(self, node: NodeState, request: Request) -> Cost | None:
        """Most nodes fail the quick test, and need no look at their pods' protections."""
        gone = {allocation.pod.uid for allocation in self.gone}
        allocations = [allocation for uid, allocation in node.allocations.items() if uid not in gone]
        if self._in_the_way(node, request, allocations, self._might_go) is None:
            return None
        victims = self._victims_on(node)
        going = {allocation.pod.uid: allocation for allocation in allocations_of(victims)}
        optional = {
            allocation.pod.uid for each in victims if each.is_optional for allocation in each.allocations
        }
        found = self._in_the_way(
            node, request, allocations, lambda allocation: allocation.pod.uid in going, optional
        )
        if found is None or not fits(vacated(node, (*self.gone, *going.values())), request):
            return None
        return *_counts(found, optional), sum(totals(allocation, node)[0] for allocation in found)

    def _in_the_way(
        self,
        node: NodeState,
        request: Request,
        allocations: list[Allocation],
        may_go: Callable[[Allocation], bool],
        optional: Collection[str] = (),
    ) -> list[Allocation] | None:
        staying: list[Allocation] = []
        going: list[Allocation] = []
        for allocation in allocations:
            (going if may_go(allocation) else staying).append(allocation)
        going.sort(key=lambda allocation: (allocation.pod.uid in optional, totals(allocation, node)))
        return blockers(node, request, staying, going, lambda found: _counts(found, optional))

    def _for_group(
        self, members: Sequence[Member], names: list[str], *, one_each: bool
    ) -> Work[list[Victim] | None]:
        """Each member shares the last one's node or takes the next, whichever costs less."""
        chosen: list[Victim] = []
        unused, last = names.copy(), None
        for member in sorted(members, key=lambda each: -sum(ask.count for ask in each.request.asks)):
            if not member.request.asks:
                continue
            shared = None if last is None or one_each else self._on_node(last, member.request, chosen)
            fresh = None if shared == [] else self._next_node(unused, member.request, chosen)
            if fresh is not None and (shared is None or _harm(fresh[1]) < _harm(shared)):
                last, shared = fresh
                unused.remove(last.name)
            if last is None or shared is None:
                return None
            chosen += shared
            last = vacated(last, allocations_of(chosen))
            if not isinstance(grants := fit(last, member.request), Refusal):
                last.add(granted_allocation(member.pod, last.name, Kind.GROUP, member.request, grants))
            yield None
        return chosen

    def _next_node(
        self, names: list[str], request: Request, chosen: list[Victim]
    ) -> tuple[NodeState, list[Victim]] | None:
        for name in names[:_MOST_NODES]:
            node = vacated(self._node(name), allocations_of(chosen))
            if (victims := self._on_node(node, request, chosen)) is not None:
                return node, victims
        return None

    def _on_node(self, node: NodeState, request: Request, chosen: list[Victim]) -> list[Victim] | None:
        def frees(victims: Sequence[Victim]) -> bool:
            return fits(vacated(node, allocations_of(victims)), request)

        if frees([]):
            return []
        pool = [each for each in self._victims_on(node) if self.allowed([*chosen, each])]
        if not frees(pool):
            return None
        needed = [each for each in pool if not frees([other for other in pool if other is not each])]
        if frees(needed):
            return needed if self.allowed([*chosen, *needed]) else None
        found = (reprieve(each, frees) for each in _orders(node, pool) if frees(each))
        best = min((each for each in found if self.allowed([*chosen, *each])), key=_harm, default=None)
        others = [each for each in pool if each not in needed]
        subsets = (
            more
            for size in range(1, len(best or pool) - len(needed) + 1)
            for more in combinations(others, size)
        )
        for victims in ([*needed, *more] for more in islice(subsets, _MOST_SUBSETS)):
            if (
                (best is None or _harm(victims) < _harm(best))
                and self.allowed([*chosen, *victims])
                and frees(victims)
            ):
                best = victims
        return best


def _orders(node: NodeState, pool: list[Victim]) -> Iterator[list[Victim]]:
    """Pools in the order in which to spare them: all, with crowded cards first; and each card's own."""
    cards = {each: {use.uuid for allocation in each.allocations for use in allocation.uses} for each in pool}
    crowds = Counter(uuid for uuids in cards.values() for uuid in uuids)
    small_first = sorted(
        pool,
        key=lambda each: (each.is_optional, len(each.allocations) == 1, totals(each.allocations[0], node)),
    )
    yield sorted(small_first, key=lambda each: -max((crowds[uuid] for uuid in cards[each]), default=0))
    for card in node.cards:
        yield [each for each in small_first if card.uuid in cards[each]]


def _counts(allocations: Sequence[Allocation], optional: Collection[str]) -> tuple[int, int]:
    """Pods beyond their group's minimum count only between otherwise equal choices."""
    return sum(allocation.pod.uid not in optional for allocation in allocations), len(allocations)


def _harm(victims: Sequence[Victim]) -> tuple[int, ...]:
    allocations = allocations_of(victims)
    return (
        max((each.harm for each in victims), default=0),
        sum(len(each.allocations) for each in victims if not each.is_optional),
        len(allocations),
        sum(allocation.pod.priority for allocation in allocations),
    )
