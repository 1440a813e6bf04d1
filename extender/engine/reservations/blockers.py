"""A quick look at which pods stand in a job's way on each node, to choose the nodes worth a close one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from extender.engine.work import Work
from extender.ledger.allocation import Allocation
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.model.node import Load
from extender.model.request import Request
from extender.placement.groups.gang import Gang

T = TypeVar("T")
# Lower is better.
Cost = tuple[float, ...]
# The nodes that are looked at closely are twice the job's pods and this many more.
_SPARE_NODES = (2, 64)
_MOST_DOMAINS = 4
# Enough nodes to choose from, beyond four for each pod, unless they must share a domain.
_RANKED_NODES = 128


def blockers(
    node: NodeState,
    request: Request,
    staying: Collection[Allocation],
    going: Sequence[Allocation],
    cost: Callable[[list[Allocation]], Cost],
) -> list[Allocation] | None:
    """Those of the `going`, which are spared in the order given, that are on the cheapest cards.

    Only the container of the most cards counts, and CPU does not. None if too few cards would do.
    Where loads do not add up, all count.
    """
    if not request.asks or not node.allocator.is_additive:
        return list(going)
    ask = max(request.asks, key=lambda each: each.count)
    loads, in_the_way = [Load()] * len(node.cards), list[list[Allocation] | None]([] for _ in node.cards)
    for at, allocation in enumerate((*staying, *going)):
        for use in allocation.uses:
            if (position := node.positions.get(use.uuid)) is None or (found := in_the_way[position]) is None:
                continue
            load = loads[position]
            load = Load(
                load.memory + node.memory_of(use),
                load.cores + use.cores,
                load.slots + use.slots,
                load.exclusive_pods + allocation.exclusive,
            )
            if node.allocator.card_refusal(node.cards[position], load, ask, request) is None:
                loads[position] = load
            elif at < len(staying):
                in_the_way[position] = None
            else:
                found.append(allocation)
    usable = [
        found
        for card, found in zip(node.cards, in_the_way, strict=True)
        if found is not None and node.allocator.card_refusal(card, Load(), ask, request) is None
    ]
    if len(usable) < ask.count:
        return None
    chosen = usable if len(usable) == ask.count else sorted(usable, key=cost)[: ask.count]
    return list({each.pod.uid: each for found in chosen for each in found}.values())


def rank_nodes(
    ledger: Ledger, gang: Gang, cost: Callable[[NodeState], Cost | None], first: Iterable[str] = ()
) -> Work[list[list[str]]]:
    """The sets of nodes to try in turn, each cheapest first. The `first` are looked at, then the emptiest."""
    domains, size, nodes = gang.domains(ledger), len(gang.members), ledger.nodes.copy()
    free = ledger.columns.free_memory.sum(axis=0, dtype=np.float64)
    free[[ledger.rows[name] for name in first]] = np.inf
    rows = np.flatnonzero(gang.largest.candidates.mask(ledger))
    ranked = []
    for row in rows[np.argsort(-free[rows], kind="stable")].tolist():
        if (price := cost(nodes[row])) is not None:
            ranked.append((price, row, nodes[row].name))
        if domains is None and len(ranked) == 4 * size + _RANKED_NODES:
            break
        yield None
    ranked.sort()
    pools = [ranked]
    if domains is not None:
        by_domain: dict[int, list[tuple[Cost, int, str]]] = {}
        for each in ranked:
            by_domain.setdefault(int(domains[each[1]]), []).append(each)
        pools = sorted(by_domain.values(), key=lambda pool: (len(pool) < size, pool[:size][-1]))[
            :_MOST_DOMAINS
        ]
    return [[name for _, _, name in part] for pool in pools for part in _widening(pool, size)]


def _widening(pool: list[T], size: int) -> Iterator[list[T]]:
    for spare in _SPARE_NODES if pool else ():
        yield pool[: 2 * size + spare]
        if len(pool) <= 2 * size + spare:
            return
