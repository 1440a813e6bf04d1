"""The devices that Kubernetes' allocator would choose: the first that fit, in the order of the slices."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from extender.devices.accounts import Accounts
from extender.devices.allocator import Search, lone_ask_refusal
from extender.devices.dra.cards import DraAsk, DraCard, DraUse, taken_of
from extender.devices.dra.rule import Taken, amounts, demand, is_selected, may_repeat, usable, with_one_more
from extender.devices.dra.seating import as_allocated
from extender.model.dra import Attribute, Constraint, Consumed, Device, Layout, Option
from extender.model.grants import Grant, Grants, peak_use
from extender.model.refusal import Reason, Refusal
from extender.model.request import ContainerRole, Request

# The allocator tries every combination, until its time is up.
_MOST_STEPS = 2000
# A claim can have no more than 32, and a pod seldom has several.
_MOST_DEVICES = 128

_NOT_TOGETHER = Reason.TOO_FEW_PASSED.because(
    "no set of its free devices meets the claims and their constraints"
)
_TOO_LONG = Reason.TOO_FEW_PASSED.because(f"no set of devices was found in {_MOST_STEPS} steps")
_BREAKS_PROMISE = Reason.NODE_RESERVED.because(
    "the allocator's first fit is a device that is kept for another pod"
)
_MAY_BREAK_PROMISE = Reason.NODE_RESERVED.because("the pod might be given a device that is kept for another")


class Candidate(NamedTuple):
    order: int
    position: int
    at: int
    consumed: Consumed
    device: Device


# For each ask, the option that is met, and its devices.
Picks = list[tuple[Option, list[Candidate]]]


@lru_cache(maxsize=4096)
def candidates(option: Option, layouts: tuple[Layout, ...]) -> list[Candidate]:
    return sorted(
        Candidate(layout.devices[at].order, position, at, consumed, layout.devices[at])
        for position, layout in enumerate(layouts)
        for at, consumed in usable(option, layout)[0]
    )


@lru_cache(maxsize=1024)
def _by_order(layouts: tuple[Layout, ...]) -> dict[int, tuple[int, int]]:
    return {
        each.order: (position, at)
        for position, layout in enumerate(layouts)
        for at, each in enumerate(layout.devices)
    }


@lru_cache(maxsize=16_384)
def _attribute(device: Device, name: str) -> Attribute | None:
    return dict(device.attributes).get(name)


def count_of(ask: DraAsk, option: Option, request: Request, layouts: tuple[Layout, ...]) -> int | None:
    """How many devices the option takes there. None if it asks for all, and there is none."""
    if ask.want.resource is not None:
        # For an extended resource, an init container has the devices of the others.
        lasting = (each.count for each in request.asks if each.role is not ContainerRole.INIT)
        earlier = (each.count for each in request.asks[: request.asks.index(ask)])
        return (
            max(0, ask.count - max(sum(lasting), *earlier, 0))
            if ask.role is ContainerRole.INIT
            else ask.count
        )
    if option.count is not None:
        return option.count
    devices = (device for layout in layouts for device in layout.devices if is_selected(option, device))
    return sum(not isinstance(demand(option, device), Reason) for device in devices) or None


def grants_for(node: Accounts[DraCard], request: Request, picks: Picks) -> Grants:
    layouts, grants = tuple([card.layout for card in node.cards]), []
    for ask, (option, chosen) in zip(request.asks, picks, strict=True):
        uses = []
        for each in chosen:
            memory, cores = amounts(each.device, each.consumed)
            uuid, spares = node.cards[each.position].uuid, _spares(option, layouts, each.order)
            uses.append(DraUse(uuid, max(1, memory), cores, 1, (), each.at, each.consumed, "", spares))
        grants.append(Grant(ask.position, ask.role, tuple(uses)))
    return tuple(sorted(grants, key=lambda each: each.position))


@lru_cache(maxsize=16_384)
def _spares(option: Option, layouts: tuple[Layout, ...], order: int) -> int:
    """The devices that could take that one's place, whatever else the pod has."""
    found = candidates(option, layouts) if option.count else []
    own = next((each for each in found if each.order == order), None)
    # Any other device is distinct in an attribute in which all are.
    names = [
        each.attribute
        for each in option.constraints
        if not each.is_distinct or len({_attribute(one.device, each.attribute) for one in found}) < len(found)
    ]
    return sum(
        1 << each.order
        for each in found
        if own and (each.consumed, each.device.memory) == (own.consumed, own.device.memory)
        if all(_attribute(each.device, name) == _attribute(own.device, name) for name in names)
    )


class FirstFit(Search):
    """There is one way at most, since the choice is not ours."""

    def __init__(self, node: Accounts[DraCard], request: Request) -> None:
        self._node, self._request, self._steps = node, request, 0
        self._layouts = tuple([card.layout for card in node.cards])
        self._asks = [ask for ask in request.asks if isinstance(ask, DraAsk)]

    @property
    def steps(self) -> int:
        return self._steps // len(self._layouts)

    def __iter__(self) -> Iterator[Grants]:
        node, request = self._node, self._request
        if (picks := self.beside_all()) is None:
            return
        if any(getattr(load, "promised", None) for load in node.loads):
            picks = self._keeping_promises()
        if picks is None:
            self.dead_end = _MAY_BREAK_PROMISE if request.doubt else _BREAKS_PROMISE
            return
        cards = (node.cards[each.position] for _, chosen in picks for each in chosen)
        if (named := request.card_filter) is None or all(
            named.accepts_kind(card.model, card.mode) and named.accepts_uuid(card.uuid) for card in cards
        ):
            yield grants_for(node, request, picks)
        else:
            self.dead_end = Refusal.of_cards({Reason.CARD_TYPE: 1}, len(node.cards))

    def beside_all(self) -> Picks | None:
        """The first fit if every hold were a claim."""
        node, request = self._node, self._request
        picks = (
            self._first([taken_of(load) for load in node.loads])
            if len(self._asks) == len(request.asks)
            else None
        )
        if picks is None:
            self.dead_end = lone_ask_refusal(node, request) or (
                _TOO_LONG if self._steps > _MOST_STEPS else _NOT_TOGETHER
            )
        return picks

    def _keeping_promises(self) -> Picks | None:
        """The allocator's own choice, if every promise that it displaces has another place."""
        allocated, promises = as_allocated(self._node)
        if self._request.doubt or (picks := self._first(allocated.taken.copy())) is None:
            return None
        before = allocated.copy().seat(promises).overlaps
        after = (
            allocated.seat([peak_use(grants_for(self._node, self._request, picks))]).seat(promises).overlaps
        )
        taken = {each.position for _, chosen in picks for each in chosen}
        return picks if len(after) <= len(before) and taken.isdisjoint(after) else None

    def _first(self, taken: list[Taken]) -> Picks | None:
        self._taken, self._picks = taken, Picks()
        # What 1.34's allocator refused and forgot to give back: by constraint and ask, and by order.
        self._left_in: dict[tuple[Constraint, int], Device] = {}
        self._left_taken: set[int] = set()
        if sum(ask.count for ask in self._asks) > _MOST_DEVICES:
            return None
        return self._picks if self._meet(0) else None

    def _meet(self, done: int) -> bool:
        if done == len(self._asks):
            return True
        ask, layouts = self._asks[done], self._layouts
        for option in ask.want.options:
            if (count := count_of(ask, option, self._request, layouts)) is None or count > _MOST_DEVICES:
                continue
            free = [each for each in candidates(option, layouts) if self._with(each) is not None]
            self._picks.append((option, []))
            if self._pick(done, free, count):
                return True
            self._picks.pop()
        return False

    def _pick(self, done: int, free: Sequence[Candidate], count: int) -> bool:
        if not count:
            return self._meet(done + 1)
        option, chosen = self._picks[done]
        repeats = may_repeat(option) and any(each.device.is_shared for each in free)
        if option.minor_version == 34 and free and not repeats:
            # What it leaves behind depends on every order that it tries.
            numbers = range(len(chosen), len(chosen) + count)
            repeats = not all(self._passes_on_1_34(option, free[0].device, each) for each in numbers)
        for at in range(len(free) if repeats else len(free) - count + 1):
            self._steps += 1
            if self._steps > _MOST_STEPS:
                return False
            each = free[at]
            if (after := self._with(each)) is None or not self._is_allowed(option, each.device):
                continue
            if option.minor_version == 34 and not self._passes_on_1_34(option, each.device, len(chosen)):
                self._left_in |= {(one, done): each.device for one in option.constraints}
                self._left_taken |= set() if each.device.is_shared else {each.order}
                continue
            for one in option.constraints:
                if one.is_distinct:
                    self._left_in.pop((one, done), None)
            before, self._taken[each.position] = self._taken[each.position], after
            chosen.append(each)
            rest = free if repeats else free[at + 1 :]
            if option.constraints or each.device.counters:
                rest = [one for one in rest if self._with(one) and self._is_allowed(option, one.device)]
            if self._pick(done, rest, count - 1):
                return True
            chosen.pop()
            self._taken[each.position] = before
        return False

    def _passes_on_1_34(self, option: Option, device: Device, number: int) -> bool:
        """That allocator also checks a request's nth device against the capacity of its slice's nth."""
        if (seat := _by_order(self._layouts).get(device.slice_order + number)) is None:
            return False
        other = self._layouts[seat[0]].devices[seat[1]]
        if isinstance(consumed := demand(option, other), Reason):
            return False
        lack = with_one_more(self._layouts[seat[0]], self._taken[seat[0]], seat[1], consumed)[1]
        return lack in (None, Reason.CARD_TAKEN, Reason.CARD_MIG_PLACEMENT)

    def _with(self, each: Candidate) -> Taken | None:
        taken, reason = with_one_more(
            self._layouts[each.position], self._taken[each.position], each.at, each.consumed
        )
        return None if reason or each.order in self._left_taken else taken

    def _is_allowed(self, option: Option, device: Device) -> bool:
        for constraint in option.constraints:
            value = _attribute(device, constraint.attribute)
            picked = (chosen for other, chosen in self._picks if constraint in other.constraints)
            bound = [each.device for chosen in picked for each in chosen]
            bound += (each for (one, _), each in self._left_in.items() if one == constraint)
            is_equal = (_attribute(each, constraint.attribute) == value for each in bound)
            if constraint.is_distinct and option.minor_version == 34:
                # That allocator compares the values' addresses, which are equal only on one device.
                is_equal = (each.order == device.order for each in bound)
            if value is None or (any(is_equal) if constraint.is_distinct else not all(is_equal)):
                return False
        return True
