"""How near a node comes to holding a pod. It only ranks the nodes that the fit rule has refused."""

from dataclasses import dataclass

from extender.explain.wording import host_amount, meaning
from extender.ledger.node_state import NodeState
from extender.model.node import Card, Load
from extender.model.refusal import Reason, Refusal
from extender.model.request import Ask, FixedMemory, Request
from extender.model.words import counted

_EMPTY = Load()
# What an empty card may lack and still be worth a mention.
_SIZE_REASONS = (Reason.CARD_MEMORY, Reason.CARD_CORES)
# Gaps are shares of what is asked, so this is more than any card that exists can lack.
_MISSING_CARD = 4.0


@dataclass(frozen=True, slots=True)
class Miss:
    gap: float
    # The container that lacks most, and the positions of its nearest cards, best first.
    ask: Ask | None = None
    positions: tuple[int, ...] = ()


def measure(node: NodeState, request: Request, *, when_emptied: bool = False) -> Miss | None:
    """None if no card is of any use. `when_emptied` counts only cards that are large enough."""
    host_gap = (not node.free("pods")) + sum(
        max(0, value - node.free(name)) / value for name, value in request.host
    )
    if not request.asks:
        return Miss(host_gap)
    misses = []
    for ask in request.asks:
        gaps = sorted(
            (gap, position)
            for position, (card, load) in enumerate(zip(node.cards, node.loads, strict=True))
            if (flaw := node.allocator.card_refusal(card, _EMPTY, ask, request)) is None
            or (flaw in _SIZE_REASONS and not when_emptied)
            for gap in _gaps(node, card, load, ask, request)
        )[: ask.count]
        if len(gaps) < (ask.count if when_emptied else 1):
            return None
        gap = sum(gap for gap, _ in gaps) + _MISSING_CARD * (ask.count - len(gaps))
        misses.append(Miss(gap + host_gap, ask, tuple(position for _, position in gaps)))
    return max(misses, key=lambda miss: miss.gap)


def _gaps(node: NodeState, card: Card, load: Load, ask: Ask, request: Request) -> list[float]:
    """One for each of the container's devices that the card could give if it were empty."""
    reason, free_devices = node.allocator.card_refusal(card, load, ask, request), node.allocator.free_devices
    free = 0 if reason else min(ask.count, free_devices(card, load, ask))
    most = max(1, min(ask.count, free_devices(card, _EMPTY, ask)))
    need = ask.memory.on(card.memory)
    gap = max(0, need - max(0, card.memory - load.memory)) / need + (reason not in _SIZE_REASONS)
    if ask.cores:
        gap += max(0, ask.cores - max(0, card.cores - load.cores)) / ask.cores
    return [0.0] * free + [gap] * (most - free)


def most_free_memory(node: NodeState, request: Request) -> int:
    """The most free MiB on one card of a kind that the pod accepts."""
    return max(
        (
            card.memory - load.memory
            for card, load in zip(node.cards, node.loads, strict=True)
            if node.allocator.card_refusal(card, _EMPTY, request.asks[0], request) in (None, *_SIZE_REASONS)
        ),
        default=0,
    )


def describe_miss(node: NodeState, request: Request, miss: Miss, refusal: Refusal, most_free: int) -> str:
    """What the pod needs, beside what the node has. `most_free` is the most on any card that it could use."""
    parts = _card_shortfalls(node, request, miss.ask, miss.positions, most_free) if miss.ask else []
    parts += [
        f"needs {host_amount(name, value)}; {node.name} has {host_amount(name, node.free(name))} free"
        for name, value in request.host
        if value > node.free(name) and not (parts and "/" in name)
    ]
    if not node.free("pods"):
        parts.append(
            f"needs a pod slot; {node.name} runs {counted(len(node.allocations), 'pod')}, all that it may"
        )
    if not parts and request.numa_bind and Reason.CARD_NUMA in refusal.reasons:
        parts.append(f"needs its cards on one NUMA node; those with room on {node.name} are not")
    return ", and ".join(parts) or f"needs room for its containers together; {node.name} has {refusal}"


def _card_shortfalls(
    node: NodeState, request: Request, ask: Ask, positions: tuple[int, ...], most_free: int
) -> list[str]:
    if (lacks := node.reporter.lack(node.cards[positions[-1]], ask, request)) is not None:
        return lacks
    if len(positions) < ask.count:
        return [f"needs {ask.count} cards on one node; {node.name} has {len(positions)} that it could use"]
    reasons = [node.allocator.card_refusal(node.cards[at], node.loads[at], ask, request) for at in positions]
    if reasons[-1] is None:
        return []
    card, load = node.cards[positions[-1]], node.loads[positions[-1]]
    lacks = _lacks(node, card, load, ask, most_free)
    lacks = lacks or [f"cannot join card {card.index} of {node.name}: {meaning(reasons[-1])}"]
    if ask.count > 1:
        having = f"needs {ask.count} cards; {node.name} has room on {reasons.count(None) or 'none'}"
        return [f"{having}. On each it {', and '.join(lacks)}"]
    return lacks


def _lacks(node: NodeState, card: Card, load: Load, ask: Ask, most_free: int) -> list[str]:
    where, need = f"card {card.index} of {node.name}", ask.memory.on(card.memory)
    memory, cores = max(0, card.memory - load.memory), max(0, card.cores - load.cores)
    lacks = []
    if need > memory:
        share = "" if isinstance(ask.memory, FixedMemory) else f" ({ask.memory.percent}% of the card)"
        has = f"{where} has {memory} free"
        if ask.count == 1 and memory >= most_free:
            has = f"the most free on one card is {memory}, on {node.name}"
        lacks.append(f"needs {need} MiB{share}; {has}")
    if ask.cores > cores:
        lacks.append(f"needs {counted(ask.cores, 'core')}; {where} has {cores} free")
    if load.slots >= card.slots:
        lacks.append(f"needs a slot; {where} has none left of {card.slots}")
    return lacks
