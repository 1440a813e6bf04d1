"""Gives out shares of cards, which HAMi's plugin reads from the pod's annotations."""

from collections.abc import Callable, Sequence

from extender.devices import hami
from extender.devices.accounts import Accounts
from extender.devices.allocator import CARDS_CHANGED, Allocator, Names
from extender.devices.hami import booking
from extender.devices.hami.shares import rule
from extender.devices.hami.shares.packing_bound import PackingBound
from extender.devices.hami.shares.search import CardSearch, grants_for, loads_beside, picks_for
from extender.model.grants import Grants
from extender.model.node import Card
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request, least_shares, total_asked


class Shares(Allocator[Card]):
    name = "shares"
    is_additive = True
    needs_lock = True
    node_label = hami.ASSIGNED_NODE

    card_refusal = staticmethod(rule.card_refusal)
    search = staticmethod(CardSearch)
    read_record = staticmethod(booking.read_record)
    binding_annotations = staticmethod(booking.binding_annotations)

    def node_refusal(self, node: Accounts[Card], request: Request) -> Refusal | None:
        for ask in request.asks:
            if ask.count > len(node.cards):
                return Reason.NODE_TOO_FEW_CARDS.because(
                    "{} cards asked, the node has {}", ask.count, len(node.cards)
                )
        if (allowance := request.allowance) is None:
            return None
        kinds = {(card.model, card.memory, card.cores) for card in node.cards if allowance.team_caps}
        least = total_asked(request, min(card.memory for card in node.cards))
        return allowance.refusal(least) or allowance.refusal(least_shares(request, kinds))

    def memory_lacking(self, node: Accounts[Card], request: Request) -> int:
        cards = zip(node.cards, node.loads, strict=True)
        free = sum([max(0, card.memory - load.memory) for card, load in cards])
        return total_asked(request, min([card.memory for card in node.cards]))[0] - free if node.cards else 0

    def rules_out(self, node: Accounts[Card], requests: Sequence[Request]) -> bool:
        # One pod of all the containers, with no wishes about its cards, has every way that they have.
        merged = Request(tuple(ask for request in requests for ask in request.asks), ())
        return PackingBound(node, merged).rules_out(0, node.loads)

    def named_grants(self, node: Accounts[Card], request: Request, names: Names) -> Grants | None:
        picks = picks_for(node, request, names)
        return None if picks is None else grants_for(node, request, picks)

    def held_refusal(
        self, node: Accounts[Card], request: Request, grants: Grants, later_cores: Callable[[str], int]
    ) -> Refusal | None:
        places = {grant.position: [node.positions[use.uuid] for use in grant.cards] for grant in grants}
        picks = tuple([tuple(places[ask.position]) for ask in request.asks])
        for done, (ask, chosen) in enumerate(zip(request.asks, picks, strict=True)):
            loads = loads_beside(node, request, picks[:done])
            if request.numa_bind and len({node.cards[position].numa for position in chosen}) > 1:
                return CARDS_CHANGED
            for position in chosen:
                card, load = node.cards[position], loads[position]
                reason = rule.card_refusal(card, load, ask, request)
                # Later pods were let in beside this one, so they cannot shut it out.
                if reason is Reason.CARD_COMPUTE and load.cores - later_cores(card.uuid) < card.cores:
                    continue
                if reason is not None:
                    return Refusal.of_cards({reason: 1}, len(node.cards))
        return None
