"""The fit rule: whether a pod fits a node, and on which cards. Every other answer derives from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.ledger.units import counted_grants
from extender.model.grants import Grants, peak_use
from extender.model.refusal import Reason, Refusal
from extender.model.request import ContainerRole, Request
from extender.placement.card_rule import ask_refusal, card_refusal
from extender.placement.card_search import CardSearch, grants_for, loads_beside, picks_for
from extender.placement.units.instances import InstanceSearch, named_instances

# Picks one of the ways in which the pod fits. There is always a first: the card policy's choice.
Chooser = Callable[[NodeState, Request, Iterator[Grants]], Grants]
_CARDS_CHANGED = Reason.TOO_FEW_PASSED.because("the cards held for the pod have changed")


@dataclass(slots=True)
class Effort:
    """What searches have cost: one for each card of the node, at each step."""

    spent: int = 0


def fit(
    node: NodeState, request: Request, choose: Chooser | None = None, effort: Effort | None = None
) -> Grants | Refusal:
    """The pod's cards on the node, or the refusal."""
    if (refusal := _node_refusal(node, request)) is not None:
        return refusal
    if not request.asks:
        return _host_refusal(node, request) or ()
    if (refusal := _host_refusal(node, request)) is not None:
        return _lone_ask_refusal(node, request) or refusal
    if (len(request.asks) > 1 or node.in_units) and (refusal := _lone_ask_refusal(node, request)) is not None:
        return refusal
    if node.is_stock:
        grants = counted_grants(node.cards, request.host)
        return _quota_refusal(request, grants) or grants
    search = InstanceSearch(node, request) if node.in_units else CardSearch(node, request)
    outcome = _first_within_quota(search, node, request, choose)
    if effort is not None:
        effort.spent += (len(request.asks) + search.steps) * len(node.cards)
    return outcome


def _first_within_quota(
    search: CardSearch | InstanceSearch, node: NodeState, request: Request, choose: Chooser | None
) -> Grants | Refusal:
    options, over_quota = iter(search), None
    for grants in options:
        if (refusal := _quota_refusal(request, grants)) is None:
            if choose is None:
                return grants
            others = (option for option in options if _quota_refusal(request, option) is None)
            return choose(node, request, chain((grants,), others))
        over_quota = over_quota or refusal
    return over_quota or search.dead_end or Refusal(Reason.TOO_FEW_PASSED)


def fits(node: NodeState, request: Request, effort: Effort | None = None) -> bool:
    """Whether `fit` gives cards. Where counting tells, that spares the search and the refusal."""
    if request.asks and node.cards and not node.in_units:
        if effort is not None:
            effort.spent += len(node.cards)
        if _is_short_of_cards(node, request):
            return False
        if len(request.asks) == 1 and request.allowance is None and not request.numa_bind:
            return (_node_refusal(node, request) or _host_refusal(node, request)) is None
    return not isinstance(fit(node, request, effort=effort), Refusal)


def memory_lacking(node: NodeState, request: Request) -> int:
    """The MiB, over all of its shared cards, that the node must free before the pod can fit."""
    if node.in_units or not node.cards:
        return 0
    free = sum([max(0, card.memory - load.memory) for card, load in zip(node.cards, node.loads, strict=True)])
    return total_asked(request, min([card.memory for card in node.cards]))[0] - free


def _is_short_of_cards(node: NodeState, request: Request) -> bool:
    cards, loads = node.cards, node.loads
    return (len(request.asks) > 1 and memory_lacking(node, request) > 0) or any(
        list(map(card_refusal, cards, loads, repeat(ask), repeat(request))).count(None) < ask.count
        for ask in request.asks
    )


def allocation_refusal(node: NodeState, request: Request, allocation: Allocation) -> Refusal | None:
    """The same rule for cards that are already chosen. `node` must not count the allocation itself."""
    if (refusal := _node_refusal(node, request) or _host_refusal(node, request)) is not None:
        return refusal
    if node.in_units and request.asks:
        return _units_refusal(node, request, allocation.grants) or _quota_refusal(request, allocation.grants)
    picks = picks_for(node, request, card_names(allocation.grants))
    if picks is None or grants_for(node, request, picks) != allocation.grants:
        return _CARDS_CHANGED
    for done, (ask, chosen) in enumerate(zip(request.asks, picks, strict=True)):
        loads = loads_beside(node, request, picks[:done])
        if request.numa_bind and len({node.cards[position].numa for position in chosen}) > 1:
            return _CARDS_CHANGED
        for position in chosen:
            card, load = node.cards[position], loads[position]
            reason = card_refusal(card, load, ask, request)
            if (
                reason is Reason.CARD_COMPUTE
                and load.cores - _cores_since(node, allocation, card.uuid) < card.cores
            ):
                continue
            if reason is not None:
                return Refusal.of_cards({reason: 1}, len(node.cards))
    return _quota_refusal(request, allocation.grants)


def card_names(grants: Grants) -> tuple[tuple[str, ...], ...]:
    """For each container, text from which `named_grants` finds its cards or instances again."""
    return tuple([tuple([use.name for use in grant.cards]) for grant in grants])


def named_grants(node: NodeState, request: Request, names: Sequence[Sequence[str]]) -> Grants | None:
    """None if they cannot be the pod's. The amounts are the request's own, and may not be free."""
    if node.is_stock:
        return counted_grants(node.cards, request.host)
    if node.in_units:
        return named_instances(node, request, names)
    picks = picks_for(node, request, names)
    return None if picks is None else grants_for(node, request, picks)


def _units_refusal(node: NodeState, request: Request, grants: Grants) -> Refusal | None:
    if named_grants(node, request, card_names(grants)) != grants:
        return _CARDS_CHANGED
    if node.is_stock:
        return _lone_ask_refusal(node, request)
    asks = {ask.position: ask for ask in request.asks}
    for grant in grants:
        for use in grant.cards:
            card, load = node.cards[at := node.positions[use.uuid]], node.loads[at]
            overlap = Reason.CARD_MIG_PLACEMENT if use.instances[0].slices & load.slices else None
            if (reason := card_refusal(card, load, asks[grant.position], request) or overlap) is not None:
                return Refusal.of_cards({reason: 1}, len(node.cards))
    return None


def _cores_since(node: NodeState, allocation: Allocation, uuid: str) -> int:
    """Cores of allocations made after this one. They were let in beside it, so they cannot shut it out."""
    if allocation.turn is None:
        return 0
    later = (
        other
        for other in node.allocations.values()
        if other.turn is not None and other.turn > allocation.turn
    )
    return sum(use.cores for other in later for use in other.uses if use.uuid == uuid)


def total_asked(request: Request, card_memory: int) -> tuple[int, int]:
    """The least MiB and cores that the pod books in all, on cards of that size."""
    lasting = [ask for ask in request.asks if ask.role is not ContainerRole.INIT]
    moments = [lasting, *([ask] for ask in request.asks if ask.role is ContainerRole.INIT)]
    return (
        max(sum(ask.count * ask.memory.on(card_memory) for ask in moment) for moment in moments),
        max(sum(ask.count * ask.cores for ask in moment) for moment in moments),
    )


def _node_refusal(node: NodeState, request: Request) -> Refusal | None:
    if node.facts is None:
        return Refusal(Reason.NODE_UNREGISTERED)
    if not node.free("pods"):
        return Refusal(Reason.NODE_NO_POD_SLOT)
    if not request.asks:
        return None
    if (refusal := node.cards_refusal()) is not None or node.in_units:
        return refusal
    for ask in request.asks:
        if ask.count > len(node.cards):
            return Reason.NODE_TOO_FEW_CARDS.because(
                "{} cards asked, the node has {}", ask.count, len(node.cards)
            )
    if request.allowance is not None:
        return request.allowance.refusal(*total_asked(request, min(card.memory for card in node.cards)))
    return None


def _host_refusal(node: NodeState, request: Request) -> Refusal | None:
    short = [name for name, value in request.host if value > node.free(name)]
    return Reason.NODE_RESOURCE.because(", ".join(short)) if short else None


def _lone_ask_refusal(node: NodeState, request: Request) -> Refusal | None:
    """The refusal of the first container that would not fit even alone."""
    refusals = (ask_refusal(node.cards, node.loads, ask, request) for ask in request.asks)
    return next(filter(None, refusals), None)


def _quota_refusal(request: Request, grants: Grants) -> Refusal | None:
    if request.allowance is None:
        return None
    uses = peak_use(grants)
    return request.allowance.refusal(sum(use.memory or 0 for use in uses), sum(use.cores for use in uses))
