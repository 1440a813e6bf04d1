"""How a node gives its cards out: what is free, what a request would take, and what a bind writes."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Generic

from extender.devices.accounts import Accounts, CardT
from extender.devices.reporter import Reporter
from extender.model.grants import CardUse, Grants, Record
from extender.model.kube import Pod
from extender.model.node import Card, Load
from extender.model.refusal import Reason, Refusal
from extender.model.request import Amounts, Ask, Request
from extender.model.settings import Settings

# For each container, in the pod's order, the `CardUse.name` of each of its devices.
Names = Sequence[Sequence[str]]
CARDS_CHANGED = Reason.TOO_FEW_PASSED.because("the cards held for the pod have changed")


class Search(ABC):
    """The ways in which a pod fits one node, best first."""

    # Why the first choice led nowhere.
    dead_end: Refusal | None = None

    @property
    def steps(self) -> int:
        """How much it has searched so far."""
        return 0

    @abstractmethod
    def __iter__(self) -> Iterator[Grants]: ...


class Allocator(ABC, Generic[CardT]):
    """One for each kind of card. It keeps no state.

    A *device* is what a container's count counts: a share of a card, a MIG instance, a replica.
    """

    name: str
    reporter: type[Reporter[CardT]] = Reporter
    # A container books just what it asks for, on distinct cards. That allows shortcuts by arithmetic.
    is_additive = False
    # Whether a node takes one GPU pod at a time, under the node lock.
    needs_lock = False
    # Whether a hand-over fails if its pod is patched meanwhile, if another GPU pod of the node
    # terminates, or if any pod there has a garbled record.
    is_easily_disturbed = False
    # Whether kube-scheduler picks the devices, so that grants are a forecast until the pod's record shows.
    is_predicting = False
    # The label that names a bound pod's node.
    node_label: str | None = None

    # What is free

    def count(self, node: Accounts[CardT], uses: Sequence[CardUse], exclusive: bool, sign: int) -> None:
        """Brings the loads up to date with a pod that has just come (1) or gone (-1)."""
        for use in uses:
            # A use of a card that is not registered now is counted when the card returns.
            if (position := node.positions.get(use.uuid)) is not None:
                load = node.loads[position]
                node.loads[position] = Load(
                    load.memory + sign * (use.memory or node.cards[position].memory),
                    load.cores + sign * use.cores,
                    load.slots + sign * use.slots,
                    load.exclusive_pods + sign * exclusive,
                    load.slices,
                )

    def read_record(self, pod: Pod, settings: Settings) -> Record:
        """Raises `InputError` if the pod may have other cards than it has on record."""
        return Record()

    def implied_grants(self, node: Accounts[CardT], host: Amounts) -> Grants | None:
        """A pod's cards, where they follow from what it requests of the node and need no record."""
        return None

    # What a request would take

    @staticmethod
    @abstractmethod
    def card_refusal(card: CardT, load: Load, ask: Ask, request: Request) -> Reason | None:
        """Why the card has no device for the container."""

    def free_devices(self, card: CardT, load: Load, ask: Ask) -> int:
        """How many a card that passes has for the container."""
        return 1

    def free_for_copies(self, card: CardT, load: Load, ask: Ask) -> int:
        """At most how many it has for several such containers, which may share a device."""
        return self.free_devices(card, load, ask)

    def deciding_load(self, load: Load) -> Load:
        """Without what those two ignore, so that they are asked once for many cards."""
        return load

    def node_refusal(self, node: Accounts[CardT], request: Request) -> Refusal | None:
        """What rules the pod out before any search."""
        return lone_ask_refusal(node, request)

    def memory_lacking(self, node: Accounts[CardT], request: Request) -> int:
        """The node must free at least these MiB before the pod can fit."""
        return 0

    def rules_out(self, node: Accounts[CardT], requests: Sequence[Request]) -> bool:
        """True only where the pods cannot all be on the node."""
        return False

    @abstractmethod
    def search(self, node: Accounts[CardT], request: Request) -> Search: ...

    @abstractmethod
    def named_grants(self, node: Accounts[CardT], request: Request, names: Names) -> Grants | None:
        """None if they cannot be the pod's. The amounts are the request's own, and may not be free."""

    def held_refusal(
        self, node: Accounts[CardT], request: Request, grants: Grants, later_cores: Callable[[str], int]
    ) -> Refusal | None:
        """Why such grants are not free. `later_cores` were booked on a card after they were chosen."""
        return None

    # What a bind writes

    def binding_annotations(self, pod: Pod, node: str, grants: Grants, now: float) -> dict[str, str]:
        return {}


def unsuited(card: Card, ask: Ask, request: Request) -> Reason | None:
    """The first rules of a card that is known by its UUID, in HAMi's order."""
    if card.closed is not None:
        return card.closed
    if request.card_filter is not None:
        if not request.card_filter.accepts_kind(card.model, card.mode):
            return Reason.CARD_TYPE
        if not request.card_filter.accepts_uuid(card.uuid):
            return Reason.CARD_UUID
    return None if ask.resource is None else Reason.CARD_TYPE


def card_refusals(
    node: Accounts[CardT], loads: Sequence[Load], ask: Ask, request: Request
) -> list[Reason | None]:
    return list(map(node.allocator.card_refusal, node.cards, loads, repeat(ask), repeat(request)))


def devices_for(node: Accounts[CardT], ask: Ask, request: Request) -> int:
    """How many the node has free for the container."""
    cards = zip(node.cards, node.loads, card_refusals(node, node.loads, ask, request), strict=True)
    return sum([node.allocator.free_devices(card, load, ask) for card, load, reason in cards if not reason])


def ask_refusal(node: Accounts[CardT], loads: Sequence[Load], ask: Ask, request: Request) -> Refusal | None:
    """Why the cards have too few devices for the container; None if they have enough."""
    reasons = card_refusals(node, loads, ask, request)
    devices, cards = Counter[int](), Counter[int]()
    for card, load, reason in zip(node.cards, loads, reasons, strict=True):
        if reason is None:
            numa = card.numa if request.numa_bind else 0
            devices[numa] += node.allocator.free_devices(card, load, ask)
            cards[numa] += 1
    if max(devices.values(), default=0) >= ask.count:
        return None
    counts, usable = Counter(filter(None, reasons)), max(cards.values(), default=0)
    counts.update({Reason.CARD_NUMA: cards.total() - usable, Reason.TOO_FEW_PASSED: usable})
    return Refusal.of_cards(counts, len(reasons))


def lone_ask_refusal(node: Accounts[CardT], request: Request) -> Refusal | None:
    """The refusal of the first container that would not fit even alone."""
    return next(filter(None, (ask_refusal(node, node.loads, ask, request) for ask in request.asks)), None)
