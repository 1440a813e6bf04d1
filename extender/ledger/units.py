"""The accounts of cards that are given out in fixed units: MIG instances, and a stock node's devices.

The kubelet picks a stock node's devices and tells nobody. An allocation there names only its pool,
and the cards' loads follow from how much of the pool is taken.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from extender.ledger.allocation import Allocation
from extender.model.grants import Grant, Grants
from extender.model.mig import ALL_SLICES
from extender.model.node import Card, NodeFacts
from extender.model.request import Amounts, ContainerRole

_LEFT_STOCK = "it got its cards while the node was under NVIDIA's stock plugin"


def taken_slices(uuid: str, allocations: Iterable[Allocation]) -> int:
    """A booking that names no instance, as an older HAMi's, may be anywhere on its card."""
    taken = 0
    for allocation in allocations:
        for use in allocation.uses:
            if use.uuid == uuid:
                for slices in [each.slices for each in use.instances] or [ALL_SLICES]:
                    taken |= slices
    return taken


def counted_grants(cards: Sequence[Card], host: Amounts) -> Grants:
    """As kube-scheduler counts them: the most that the pod needs at one time, for all of its life."""
    pools = {card.pool: card for card in reversed(cards)}
    uses = tuple(pools[name].use_of(count) for name, count in host if name in pools)
    return (Grant(0, ContainerRole.APP, uses),) if uses else ()


def spread_over(pool: Sequence[Card], count: int) -> list[int]:
    """How many of the pool's units are on each of its cards: evenly, as the plugin gives replicas out."""
    shares = [0] * len(pool)
    for done, at in enumerate(sorted(range(len(pool)), key=lambda at: (pool[at].slots, -at))):
        shares[at] = min(pool[at].slots, count // (len(pool) - done))
        count -= shares[at]
    return shares


def adopted(allocation: Allocation, facts: NodeFacts | None) -> Allocation:
    """As its node counts it. A pod may be seen before its node, or outlast a change of plugin."""
    if facts is None or not facts.cards:
        return allocation
    if facts.cards[0].pool:
        grants = counted_grants(facts.cards, allocation.host)
        if grants or allocation.counted:
            uses = grants[0].cards if grants else ()
            return replace(allocation, grants=grants, uses=uses, unreadable=None, counted=True)
    elif allocation.counted:
        return replace(allocation, grants=(), uses=(), unreadable=_LEFT_STOCK, counted=False)
    return allocation
