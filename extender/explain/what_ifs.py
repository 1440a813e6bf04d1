"""Single changes, to the pod or to a node, after which the fit rule would pass the pod."""

from msgspec.structs import replace

from extender.devices import hami
from extender.ledger.node_state import Flow, NodeState
from extender.ledger.views import vacated
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.model.words import listed
from extender.placement.fit import fit, fits

_MENDABLE = {Reason.CARD_UNHEALTHY: "healthy", Reason.CARD_CORDONED: "uncordoned"}
_SIZED = {Reason.CARD_NOT_SHARED, Reason.CARD_NOT_WHOLE}


class WhatIfs:
    """Keeps, for each kind of change, the first node on which it works."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._untried = _relaxations(request)
        self.found: dict[str, str] = {}

    def consider(self, node: NodeState, refusal: Refusal) -> None:
        """`node` refuses the pod as it is."""
        for change, relaxed in self._untried.items():
            if change not in self.found and fits(node, relaxed):
                self.found[change] = f"{change}: it would then fit on {node.name}."
        if "whole" not in self.found and not _SIZED.isdisjoint(refusal.reasons):
            self._try_whole(node)
        if node.flow.stuck is not None and "lock" not in self.found:
            self._try_unlocked(node, node.flow.stuck)
        if node.facts is not None and node.facts.cards_refusal and "plugin" not in self.found:
            self._try_with_plugin(node)
        if node.unreadable and "unreadable" not in self.found:
            self._try_without_unreadable(node)
        if "cards" not in self.found and any(card.closed in _MENDABLE for card in node.cards):
            self._try_mended(node)

    def _try_whole(self, node: NodeState) -> None:
        """A card that has less memory than the pod asks for is no remedy."""
        largest = max((card.memory for card in node.cards), default=0)
        is_enough = all(ask.memory.on(largest) <= largest for ask in self._request.asks)
        if is_enough and fits(node, _unsized(self._request)):
            self.found["whole"] = (
                f"Ask for a count alone, with no memory or cores: it would then fit on {node.name}."
            )

    def _try_unlocked(self, node: NodeState, stuck: Refusal) -> None:
        unlocked = node.copy()
        unlocked.flow = Flow()
        if fits(unlocked, self._request):
            self.found["lock"] = (
                f"It would fit on {node.name}, but {stuck.detail}. Check that node's "
                "device plugin and kubelet, or delete that pod."
            )

    def _try_with_plugin(self, node: NodeState) -> None:
        facts = node.facts
        if facts and facts.cards_refusal and facts.cards_refusal.reason is Reason.NODE_NO_PLUGIN:
            slots = {node.count_resource: sum(card.slots for card in facts.cards)}
            served = node.copy()
            served.facts = replace(facts, cards_refusal=None, allocatable=facts.allocatable | slots)
            if fits(served, self._request):
                self.found["plugin"] = f"Start the device plugin on {node.name}: it would then fit there."

    def _try_without_unreadable(self, node: NodeState) -> None:
        allocations = [node.allocations[uid] for uid in sorted(node.unreadable)]
        if fits(vacated(node, allocations), self._request):
            pods = listed(each.pod for each in allocations)
            self.found["unreadable"] = (
                f"End {pods}, whose cards are unknown: it would then fit on {node.name}."
            )

    def _try_mended(self, node: NodeState) -> None:
        mended = node.copy()
        mended.cards = tuple(replace(c, closed=None) if c.closed in _MENDABLE else c for c in node.cards)
        grants = fit(mended, self._request)
        if not isinstance(grants, Refusal):
            used = {use.uuid for grant in grants for use in grant.cards}
            changes = [
                f"card {card.index} were {_MENDABLE[card.closed]}"
                for card in node.cards
                if card.uuid in used and card.closed is not None
            ]
            self.found["cards"] = f"It would fit on {node.name} if {listed(changes)}."


def _unsized(request: Request) -> Request:
    return replace(request, asks=tuple(replace(ask, count_only=True) for ask in request.asks))


def _relaxations(request: Request) -> dict[str, Request]:
    relaxed = {}
    if request.card_filter is not None:
        relaxed["Accept any card model, UUID and mode"] = replace(request, card_filter=None)
    if request.numa_bind:
        relaxed[f"Drop {hami.NUMA_BIND}"] = replace(request, numa_bind=False)
    if request.card_policy.exclusive:
        sharing = replace(request.card_policy, exclusive=False)
        relaxed[f"Drop mutex from {hami.CARD_POLICY}"] = replace(request, card_policy=sharing)
    return relaxed
