"""Whether a shared card can take a container, and how many. `placement/card_rule.py` has it for arrays."""

from msgspec.structs import replace

from extender.devices.allocator import unsuited
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.node import Card, Load
from extender.model.refusal import Reason
from extender.model.request import WHOLE_CARD_CORES, Ask, ContainerRole, Request


def card_refusal(card: Card, load: Load, ask: Ask, request: Request) -> Reason | None:
    """The first rule that the card fails, in HAMi's order."""
    # Most cards and pods need none of the first rules, and this is the fit rule's innermost step.
    is_special = card.closed or request.card_filter or ask.resource
    if is_special and (reason := unsuited(card, ask, request)):
        return reason
    if card.memory < ask.least_card:
        return Reason.CARD_PERCENTAGE
    if load.slots >= card.slots:
        return Reason.CARD_SLOTS
    if load.exclusive_pods or (load.slots and request.card_policy.exclusive):
        return Reason.CARD_EXCLUSIVE
    if load.memory + ask.memory.on(card.memory) > card.memory:
        return Reason.CARD_MEMORY
    if not ask.cores:
        # No cores means no compute limit, which a card whose compute is all promised cannot give.
        return Reason.CARD_COMPUTE if load.cores >= card.cores > 0 else None
    if load.cores + ask.cores > card.cores:
        return Reason.CARD_CORES
    if load.slots and ask.cores == card.cores == WHOLE_CARD_CORES:
        return Reason.CARD_EXCLUSIVE
    return None


def copies_on_card(card: Card, load: Load, memory: int, cores: int) -> int:
    """How many containers of that size a card that passes could take."""
    copies = min(card.slots - load.slots, (card.memory - load.memory) // memory)
    return min(copies, (card.cores - load.cores) // cores) if cores else copies


def rivals(request: Request) -> dict[Ask, list[Ask]]:
    """For each size of container that lasts, those that need as much of a card or more, itself included.

    A card takes no more of them than it takes copies of that size.
    """
    lasting = [size_of(ask) for ask in request.asks if ask.role is not ContainerRole.INIT]
    by_size = {size: [ask for ask in lasting if _is_within(size, ask)] for size in dict.fromkeys(lasting)}
    return {size: asks for size, asks in by_size.items() if len(asks) > 1}


def size_of(ask: Ask) -> Ask:
    """Equal for containers that ask for the same."""
    return replace(ask, position=0, role=ContainerRole.APP)


def _is_within(small: Ask, large: Ask) -> bool:
    return (
        type(small.memory) is type(large.memory)
        and small.memory.on(MAX_CARD_AMOUNT) <= large.memory.on(MAX_CARD_AMOUNT)
        and small.least_card <= large.least_card
        and small.cores <= large.cores
    )
