"""Where a node's uses stand on its devices.

A claim's devices are fixed. A hold only predicts its own, and the allocator, which knows of no promise, may
give them to another pod. So a hold whose device is taken moves to a spare, where first fit will find it too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from extender.devices.accounts import Accounts
from extender.devices.dra.cards import DraCard, DraLoad, DraUse
from extender.devices.dra.rule import COMPUTE, MEMORY, Taken, amounts, with_one_more
from extender.model.dra import Consumed, Device, Layout
from extender.model.grants import CardUse
from extender.model.node import Load
from extender.model.quantity import MEBIBYTE
from extender.model.request import WHOLE_CARD_CORES

Uses = Sequence[CardUse]
# A card's position on the node, and a device's index in its layout.
Seat = tuple[int, int]

_EMPTY = Load()


@dataclass(slots=True)
class Seating:
    node: Accounts[DraCard]
    taken: list[Taken]
    seats: list[tuple[CardUse, Seat]] = field(default_factory=list)
    # The position of each use that has found no room, and overlaps others.
    overlaps: list[int] = field(default_factory=list)

    def copy(self) -> "Seating":
        return Seating(self.node, self.taken.copy(), self.seats.copy(), self.overlaps.copy())

    def seat(self, pods: Iterable[Uses]) -> "Seating":
        """Each use gets the device that it names if that has room. Only then do the others look around."""
        displaced = []
        for uses in pods:
            own: set[Seat] = set()
            for use in uses:
                if (named := self._named(use)) is not None and not self._take(use, *named, own):
                    displaced.append((use, named, own))
        for use, named, own in displaced:
            spares = (seat for seat in self._spares(use) if seat not in own)
            if not any(self._take(use, seat, named[1], own) for seat in spares):
                self._take(use, *named, own, force=True)
                self.overlaps.append(named[0][0])
        return self

    def _named(self, use: CardUse) -> tuple[Seat, Consumed] | None:
        if (position := self.node.positions.get(use.uuid)) is None:
            return None
        devices = self.node.cards[position].layout.devices
        if not isinstance(use, DraUse):
            # From a record, which has only the amounts.
            index = next((at for at, each in enumerate(devices) if each.memory == use.memory), 0)
            return (position, index), _consumed_by(use, devices[index])
        return ((position, use.device), use.consumed) if use.device < len(devices) else None

    def _spares(self, use: CardUse) -> Iterable[Seat]:
        spares = use.spares if isinstance(use, DraUse) else 0
        for position, card in enumerate(self.node.cards if spares else ()):
            yield from (
                (position, at) for at, each in enumerate(card.layout.devices) if spares >> each.order & 1
            )

    def _take(
        self, use: CardUse, seat: Seat, consumed: Consumed, own: set[Seat], *, force: bool = False
    ) -> bool:
        position, index = seat
        taken, reason = with_one_more(self.node.cards[position].layout, self.taken[position], index, consumed)
        if reason is not None and not force:
            return False
        self.taken[position] = taken
        self.seats.append((use, seat))
        own.add(seat)
        return True


def _consumed_by(use: CardUse, device: Device) -> Consumed:
    if not device.is_shared or use.memory is None:
        return ()
    compute = (each for each in device.capacity if each.name in COMPUTE)
    known = {each.name: each.value * use.cores // WHOLE_CARD_CORES for each in compute}
    return tuple((known | {MEMORY: use.memory * MEBIBYTE}).get(each.name, 0) for each in device.capacity)


def as_allocated(node: Accounts[DraCard]) -> tuple[Seating, list[Uses]]:
    """The node as the allocator sees it; and the promises, of which it knows nothing, the newest first."""
    fixed, predicted, promises = dict[str, CardUse](), [], []
    for uses, turn in node.takings():
        if turn is not None:
            promises.append((turn, uses))
        elif isinstance(uses[0], DraUse) and uses[0].key:
            fixed |= {
                use.key: use
                for use in uses
                if isinstance(use, DraUse) and (use.slots or use.key not in fixed)
            }
        else:
            predicted.append(uses)
    seating = Seating(node, [()] * len(node.cards)).seat([list(fixed.values())]).seat(predicted)
    return seating, [uses for _, uses in sorted(promises, key=lambda each: -each[0])]


def loads_of(node: Accounts[DraCard]) -> list[Load]:
    seating, promises = as_allocated(node)
    allocated, loads = len(seating.seats), [_EMPTY] * len(node.cards)
    slots, promised = [0] * len(loads), dict[int, list[tuple[int, Consumed, int]]]()
    for number, (use, (position, index)) in enumerate(seating.seat(promises).seats):
        slots[position] += 1
        if number >= allocated:
            about = (use.consumed, use.spares) if isinstance(use, DraUse) else ((), 0)
            promised.setdefault(position, []).append((index, *about))
    for position, taken in enumerate(seating.taken):
        if taken:
            layout, memory, cores = node.cards[position].layout, 0, 0
            for index, consumed in taken:
                more = amounts(layout.devices[index], consumed)
                memory, cores = memory + more[0], cores + more[1]
            kept = tuple(promised.get(position, ()))
            loads[position] = DraLoad(
                memory, cores, slots[position], 0, 0, taken, _outline(layout, taken), kept
            )
    return loads


def _outline(layout: Layout, taken: Taken) -> Taken:
    if len(layout.devices) > 1 or not (consumed := taken[0][1]):
        return taken
    pairs = zip(layout.devices[0].capacity, consumed, strict=True)
    return ((0, tuple(min(n, 1) if each.name in (MEMORY, *COMPUTE[:2]) else n for each, n in pairs)),)
