"""The places that are held for moved pods, until their controllers' next pods have taken them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from extender.engine.pending import PendingPod
from extender.engine.queue.running import Running
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.earmark import Earmark, stand_in
from extender.ledger.holds import Holds, Transition
from extender.ledger.ledger import Ledger
from extender.model.kube import parse_time
from extender.model.pod import PodFacts, controller_of
from extender.model.queue_record import Move
from extender.model.request import Request
from extender.model.settings import Settings

# For this long, a pod that a move has placed is not moved and has nobody moved for it.
_SETTLING_SECONDS = 600
# By then a pod that is not terminating was never evicted.
_EVICTION_SECONDS = 5


@dataclass(slots=True, eq=False)
class Destination:
    move: Move
    earmark: Earmark
    # The UID of the waiting pod for which it was moved.
    beneficiary: str
    # None after a restart, when only the amounts are known.
    request: Request | None = None

    def suits(self, entry: PendingPod) -> bool:
        asked = entry.request
        return (
            not self.earmark.owners
            and isinstance(asked, Request)
            and entry.facts.namespace == self.move.namespace
            and (asked == self.request if self.request else asked.host == self.move.host)
        )


@dataclass
class Destinations:
    _settings: Settings
    _ledger: Ledger
    _holds: Holds
    _running: Running
    by_controller: dict[str, list[Destination]] = field(default_factory=dict)
    # By the UID of the pod that has taken it.
    taken: dict[str, Destination] = field(default_factory=dict)
    _settling: dict[str, float] = field(default_factory=dict)

    def hold(self, move: Move, beneficiary: str, request: Request | None = None) -> None:
        moved = self._ledger.allocations.get(move.uid)
        pod = moved.pod if moved else PodFacts(move.uid, move.namespace, move.name, move.priority)
        allocation = stand_in(
            Allocation(pod, move.node, Kind.DESTINATION, move.host, (), move.uses, move.exclusive)
        )
        earmark = Earmark([allocation], set())
        self._holds.earmark(Transition.MOVE, earmark)
        self.by_controller.setdefault(move.controller, []).append(
            Destination(move, earmark, beneficiary, request)
        )

    def restore(self, moves: Iterable[Move], beneficiary: str, now: float) -> None:
        """Leaves out those that have run out, and those whose replacements run already."""
        current = [each for each in moves if 0 <= now - each.since < self._settings.timeouts.room]
        for uid, movable in self._running.movable.items() if current else ():
            created = parse_time(movable.pod.metadata.creation_timestamp) or 0
            done = [
                each
                for each in current
                if each.controller == movable.controller and int(each.since) <= created
            ]
            if done and all(each.uid != uid for each in done):
                current.remove(min(done, key=lambda each: each.node != movable.pod.spec.node_name))
                self.settle(uid, now)
        for move in current:
            if self._ledger.node(move.node).facts is not None:
                self.hold(move, beneficiary)

    def see_pending(self, entry: PendingPod, now: float) -> bool:
        """Returns whether the pod has just been given a place."""
        if not self.by_controller or entry.uid in self.taken:
            return False
        open_places = [
            each for each in self.by_controller.get(controller_of(entry.pod) or "", ()) if each.suits(entry)
        ]
        if not open_places:
            return False
        # A StatefulSet's pod comes back under its name, and perhaps with its volume.
        place = self.taken[entry.uid] = min(open_places, key=lambda each: each.move.name != entry.facts.name)
        place.earmark.owners.add(entry.uid)
        self.settle(entry.uid, now)
        return True

    def forget(self, uid: str, *, bound: bool) -> None:
        if (place := self.taken.pop(uid, None)) is not None:
            place.earmark.owners.clear()
            if bound:
                self._release(place)

    def settle(self, uid: str, now: float) -> None:
        self._settling[uid] = now + _SETTLING_SECONDS

    def is_settling(self, uid: str) -> bool:
        return uid in self._settling

    def all(self) -> list[Destination]:
        return [place for places in self.by_controller.values() for place in places]

    def moves_for(self, uid: str) -> tuple[Move, ...]:
        return tuple(place.move for place in self.all() if place.beneficiary == uid)

    def tend(self, now: float) -> None:
        for place in self.all():
            moved, age = self._ledger.allocations.get(place.move.uid), now - place.move.since
            stays = moved is not None and not moved.pod.terminating and age > _EVICTION_SECONDS
            if age >= self._settings.timeouts.room or (
                stays and place.beneficiary not in self._ledger.reservations
            ):
                self._release(place)
        # In the order in which they end.
        while self._settling and self._settling[uid := next(iter(self._settling))] <= now:
            del self._settling[uid]

    def _release(self, place: Destination) -> None:
        for uid in place.earmark.owners:
            del self.taken[uid]
        self._holds.end_earmark(place.earmark)
        self.by_controller[place.move.controller].remove(place)
        if not self.by_controller[place.move.controller]:
            del self.by_controller[place.move.controller]
