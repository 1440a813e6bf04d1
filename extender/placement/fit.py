"""The fit rule: whether a pod fits a node, and on which cards. Every other answer derives from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from extender.devices.allocator import (
    CARDS_CHANGED,
    Names,
    Search,
    card_refusals,
    devices_for,
    lone_ask_refusal,
)
from extender.ledger.allocation import Allocation
from extender.ledger.node_state import NodeState
from extender.ledger.usage import charge_of
from extender.model.grants import Grants, peak_use
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request

# Picks one of the ways in which the pod fits. There is always a first: the card policy's choice.
Chooser = Callable[[NodeState, Request, Iterator[Grants]], Grants]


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
        return lone_ask_refusal(node, request) or refusal
    if len(request.asks) > 1 and (refusal := lone_ask_refusal(node, request)) is not None:
        return refusal
    search = node.allocator.search(node, request)
    outcome = _first_within_quota(search, node, request, choose)
    if effort is not None:
        effort.spent += (len(request.asks) + search.steps) * len(node.cards)
    return outcome


def _first_within_quota(
    search: Search, node: NodeState, request: Request, choose: Chooser | None
) -> Grants | Refusal:
    options, over_quota = iter(search), None
    for grants in options:
        if (refusal := _quota_refusal(node, request, grants)) is None:
            if choose is None:
                return grants
            others = (option for option in options if _quota_refusal(node, request, option) is None)
            return choose(node, request, chain((grants,), others))
        over_quota = over_quota or refusal
    return over_quota or search.dead_end or Refusal(Reason.TOO_FEW_PASSED)


def fits(node: NodeState, request: Request, effort: Effort | None = None) -> bool:
    """Whether `fit` gives cards. Where counting tells, that spares the search and the refusal."""
    if request.asks and node.cards:
        if effort is not None:
            effort.spent += len(node.cards)
        if _is_short_of_cards(node, request):
            return False
        is_plain = request.allowance is None and not (request.numa_bind or request.is_predicted)
        if len(request.asks) == 1 and is_plain:
            return (_node_refusal(node, request) or _host_refusal(node, request)) is None
    return not isinstance(fit(node, request, effort=effort), Refusal)


def _is_short_of_cards(node: NodeState, request: Request) -> bool:
    if len(request.asks) > 1 and node.allocator.memory_lacking(node, request) > 0:
        return True
    for ask in request.asks:
        passed = card_refusals(node, node.loads, ask, request).count(None)
        if passed < ask.count and (not passed or devices_for(node, ask, request) < ask.count):
            return True
    return False


def allocation_refusal(node: NodeState, request: Request, allocation: Allocation) -> Refusal | None:
    """The same rule for cards that are already chosen. `node` must not count the allocation itself."""
    grants = allocation.grants
    if (refusal := _node_refusal(node, request) or _host_refusal(node, request)) is not None:
        return refusal
    if named_grants(node, request, card_names(grants)) != grants:
        return CARDS_CHANGED
    later_cores = partial(_cores_since, node, allocation)
    return node.allocator.held_refusal(node, request, grants, later_cores) or _quota_refusal(
        node, request, grants
    )


def card_names(grants: Grants) -> tuple[tuple[str, ...], ...]:
    """For each container, text from which `named_grants` finds its cards or instances again."""
    return tuple([tuple([use.name for use in grant.cards]) for grant in grants])


def named_grants(node: NodeState, request: Request, names: Names) -> Grants | None:
    return node.allocator.named_grants(node, request, names)


def _cores_since(node: NodeState, allocation: Allocation, uuid: str) -> int:
    """Cores of allocations made after this one."""
    if allocation.turn is None:
        return 0
    later = (
        other
        for other in node.allocations.values()
        if other.turn is not None and other.turn > allocation.turn
    )
    return sum(use.cores for other in later for use in other.uses if use.uuid == uuid)


def _node_refusal(node: NodeState, request: Request) -> Refusal | None:
    if node.facts is None:
        return Refusal(Reason.NODE_UNREGISTERED)
    if not node.free("pods"):
        return Refusal(Reason.NODE_NO_POD_SLOT)
    return (node.cards_refusal() or node.allocator.node_refusal(node, request)) if request.asks else None


def _host_refusal(node: NodeState, request: Request) -> Refusal | None:
    short = [name for name, value in request.host if value > node.free(name)]
    return Reason.NODE_RESOURCE.because(", ".join(short)) if short else None


def _quota_refusal(node: NodeState, request: Request, grants: Grants) -> Refusal | None:
    if request.allowance is None:
        return None
    return request.allowance.refusal(charge_of(peak_use(grants), node))
