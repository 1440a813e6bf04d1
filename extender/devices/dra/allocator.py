"""Counts what claims have, and predicts what they will get. A bind writes nothing of it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from extender.devices.accounts import Accounts
from extender.devices.allocator import Allocator, Names, Search, devices_for
from extender.devices.dra.cards import DraAsk, DraCard, DraLoad, DraUse, taken_of
from extender.devices.dra.rule import may_repeat, usable, with_one_more
from extender.devices.dra.search import FirstFit, Picks, candidates, count_of, grants_for
from extender.devices.dra.seating import as_allocated, loads_of
from extender.devices.reporter import Reporter
from extender.model.dra import Option, Result
from extender.model.grants import CardUse, Grant, Grants, Record
from extender.model.kube import Pod
from extender.model.node import Load
from extender.model.quantity import MEBIBYTE
from extender.model.refusal import Reason, Refusal
from extender.model.request import Ask, ContainerRole, Request
from extender.model.settings import Settings
from extender.model.words import counted

# Stands for "any number", where a device is shared and no capacity limits its users.
MOST_SHARES = 1000


class _Reporter(Reporter[DraCard]):
    def on_cards(self, uses: Sequence[CardUse]) -> Iterator[tuple[int, int, CardUse]]:
        """A hold is shown where it stands now."""
        seating, promises = as_allocated(self.node)
        seats: dict[int, list[int]] = {}
        for use, (position, _) in seating.seat(promises).seats:
            seats.setdefault(id(use), []).append(position)
        for at, named, use in super().on_cards(uses):
            yield at, seats[id(use)].pop(0) if seats.get(id(use)) else named, use

    def gauges(self) -> Counter[tuple[str, ...]]:
        gauges = Counter[tuple[str, ...]]()
        for card, load in zip(self.node.cards, self.node.loads, strict=True):
            about = "dra_memory_bytes", card.layout.devices[0].driver, card.model
            gauges[*about, "booked"] += load.memory * MEBIBYTE
            gauges[*about, "free"] += max(0, card.memory - load.memory) * MEBIBYTE
        return gauges

    def excess(self, card: DraCard, position: int) -> str | None:
        is_overdrawn = position in as_allocated(self.node)[0].overlaps
        return "claims for more than its devices have" if is_overdrawn else None

    def describe(self, card: DraCard, use: CardUse) -> str:
        device = card.layout.devices[use.device if isinstance(use, DraUse) else 0]
        share = (
            f"{use.memory} MiB and {counted(use.cores, 'core')} of " if device.is_shared and use.slots else ""
        )
        return f"{share}device {device.name}" + ("" if use.slots else ", by a claim that it shares")

    def lack(self, card: DraCard, ask: Ask, request: Request) -> list[str] | None:
        if len(card.layout.devices) == 1 and card.layout.devices[0].is_shared:
            return None
        free = devices_for(self.node, ask, request)
        return [f"needs {counted(ask.count, 'device')}; {self.node.name} has {free} free"] * (
            free < ask.count
        )

    def smaller_asks(self, ask: Ask, request: Request) -> list[Ask]:
        return []


class Claims(Allocator[DraCard]):
    name = "claims"
    reporter = _Reporter
    is_predicting = True

    def count(self, node: Accounts[DraCard], uses: Sequence[CardUse], exclusive: bool, sign: int) -> None:
        if uses:
            node.loads = loads_of(node)

    def read_record(self, pod: Pod, settings: Settings) -> Record:
        return Record(grants_of(pod.spec.claimed.results) if pod.spec.claimed else ())

    @staticmethod
    def card_refusal(card: DraCard, load: Load, ask: Ask, request: Request) -> Reason | None:
        named, reason = request.card_filter, Reason.CARD_TYPE
        if not isinstance(ask, DraAsk) or (named and not named.accepts_kind(card.model, card.mode)):
            return reason
        if named and not named.accepts_uuid(card.uuid):
            return Reason.CARD_UUID
        if request.numa_bind and ask.count > 1:
            return Reason.CARD_NUMA
        for option in ask.want.options:
            devices, why_not = usable(option, card.layout)
            for index, consumed in devices:
                if (lack := with_one_more(card.layout, taken_of(load), index, consumed)[1]) is None:
                    return None
                why_not = lack
            reason = why_not if reason is Reason.CARD_TYPE else reason
        return reason

    def free_devices(self, card: DraCard, load: Load, ask: Ask) -> int:
        """At most, since partitions may exclude each other."""
        options = ask.want.options if isinstance(ask, DraAsk) else ()
        return sum(n if may_repeat(each) else 1 for each in options for n in _rooms(each, card, load))

    def free_for_copies(self, card: DraCard, load: Load, ask: Ask) -> int:
        options = ask.want.options if isinstance(ask, DraAsk) else ()
        return sum(sum(_rooms(each, card, load)) for each in options)

    def deciding_load(self, load: Load) -> Load:
        return DraLoad(taken=load.outline) if isinstance(load, DraLoad) else load

    def node_refusal(self, node: Accounts[DraCard], request: Request) -> Refusal | None:
        return None

    def search(self, node: Accounts[DraCard], request: Request) -> Search:
        return FirstFit(node, request)

    def named_grants(self, node: Accounts[DraCard], request: Request, names: Names) -> Grants | None:
        layouts, picks = tuple(card.layout for card in node.cards), Picks()
        by_position = dict(zip(sorted(ask.position for ask in request.asks), names, strict=False))
        for ask in request.asks:
            if not isinstance(ask, DraAsk) or len(names) != len(request.asks):
                return None
            for option in ask.want.options:
                offered = candidates(option, layouts)
                by_name = {DraUse(node.cards[c.position].uuid, 1, 0, device=c.at).name: c for c in offered}
                chosen = [by_name[name] for name in by_position[ask.position] if name in by_name]
                if len(chosen) == len(by_position[ask.position]) == count_of(ask, option, request, layouts):
                    picks.append((option, chosen))
                    break
            else:
                return None
        return grants_for(node, request, picks)

    def held_refusal(
        self, node: Accounts[DraCard], request: Request, grants: Grants, later_cores: Callable[[str], int]
    ) -> Refusal | None:
        """Any devices will do, since the pod gets the first that fit and not those that it holds."""
        search = FirstFit(node, request)
        return search.dead_end if search.beside_all() is None else None


def _rooms(option: Option, card: DraCard, load: Load) -> Iterator[int]:
    """For each device that could meet the request, how many times."""
    layout, taken = card.layout, taken_of(load)
    for index, consumed in usable(option, layout)[0]:
        if with_one_more(layout, taken, index, consumed)[1] is None:
            device, used = layout.devices[index], dict(taken).get(index) or [0] * len(consumed)
            rooms = (
                (c.value - n) // more
                for c, n, more in zip(device.capacity, used, consumed, strict=False)
                if more
            )
            yield min([MOST_SHARES, *rooms]) if device.is_shared else 1


def grants_of(results: Sequence[Result]) -> Grants:
    uses = (DraUse(e.card, e.memory, e.cores, e.slots, (), e.device, e.consumed, e.key) for e in results)
    return (Grant(0, ContainerRole.APP, tuple(uses)),) if results else ()
