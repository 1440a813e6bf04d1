"""The places that are kept for moved pods, until their controllers' next pods have taken them."""

from collections import deque
from dataclasses import dataclass, field

from extender.engine.cache.pending import PendingPod
from extender.engine.expiring import Expiring
from extender.engine.reservations.nominations import EVICTION_SECONDS
from extender.engine.reservations.store import Purpose
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.reservation import Reservation
from extender.model.kube import Pod, parse_time
from extender.model.pod import PodFacts, controller_of
from extender.model.record import Moved, Recorded, marks
from extender.model.request import Request

# For this long, a pod that a move has placed is not moved and has nobody moved for it.
_SETTLING_SECONDS = 600
_HOUR = 3600


@dataclass(slots=True, eq=False, kw_only=True)
class Destination(Reservation):
    """It is recorded on the pod for which the move was made, if any. The replacement becomes its owner."""

    kind: Kind = Kind.DESTINATION
    moved: Moved
    # None after a restart, when only the amounts are known.
    request: Request | None

    def suits(self, entry: PendingPod, owner: str) -> bool:
        asked, moved = entry.request, self.moved
        return (
            not self.owners
            and isinstance(asked, Request)
            and owner == moved.owner
            and (asked == self.request if self.request else asked.host == moved.host)
        )


@dataclass
class Destinations(Purpose[Destination]):
    """By the moved pod's UID."""

    _times: deque[float] = field(default_factory=deque)
    kind = Kind.DESTINATION
    refusal = "its room is held for a pod that is being moved"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settling = Expiring[str](self._ledger)

    def is_within_rate(self, count: int, now: float) -> bool:
        """The first plan of an hour is allowed whatever its size."""
        while self._times and self._times[0] <= now - _HOUR:
            self._times.popleft()
        return not self._times or len(self._times) + count <= self._settings.queue.moves_per_hour

    def hold(self, places: list[Allocation], beneficiaries: list[PodFacts], now: float) -> None:
        """The `Evict` that follows writes their record."""
        for place in places:
            pod, movable = place.pod, self._cache.running.movable[place.pod.uid]
            about = pod.uid, *_marks(movable.pod), pod.priority
            until = now + self._cache.running.time_to_leave([pod.uid])
            moved = Moved(*about, place.uses, place.host, place.exclusive)
            self._hold(moved, place.node, beneficiaries[:1], movable.request, now, until)
            self._times.append(now)
        self.settling.update({pod.uid: now + _SETTLING_SECONDS for pod in beneficiaries})

    def see_pending(self, entry: PendingPod, now: float) -> bool:
        """Returns whether the pod has just been given a place."""
        places = self.by_key.values()
        if not places or any(entry.uid in each.owners for each in places):
            return False
        owner, name = _marks(entry.pod)
        # A StatefulSet's pod comes back under its name, and perhaps with its volume.
        suited = (each for each in places if each.suits(entry, owner))
        if (place := min(suited, key=lambda each: each.moved.name != name, default=None)) is None:
            return False
        place.owners.add(entry.uid)
        self.settling[entry.uid] = now + _SETTLING_SECONDS
        return True

    def forget(self, uid: str, *, bound: bool) -> None:
        for place in [each for each in self.by_key.values() if uid in each.owners]:
            place.owners.clear()
            if bound:
                self._store.release(place)

    def review(self, reservation: Destination, now: float) -> None:
        moved = self._ledger.allocations.get(reservation.moved.uid)
        if moved is None or moved.pod.terminating or now <= reservation.since + EVICTION_SECONDS:
            return
        is_for_a_job = any(pod.uid in self._ledger.nominations for pod in reservation.recorded_on)
        if not (is_for_a_job or moved.node in self._store.purposes[Kind.EMPTYING].by_key):
            self._store.release(reservation)

    def recorded(self, reservation: Destination, uid: str) -> Recorded:
        node, since, until = reservation.allocations[0].node, reservation.since, reservation.until
        return Recorded(kind=self.kind, node=node, since=since, until=until, moved=reservation.moved)

    def restore(self, uid: str, recorded: Recorded, now: float) -> None:
        """Leaves out one that has run out, and one whose replacement runs already."""
        moved, entry, bound = recorded.moved, self._pending.get(uid), self._ledger.allocations.get(uid)
        beneficiary = entry.facts if entry else bound.pod if bound else None
        if moved is None or beneficiary is None:
            return
        until = recorded.until or recorded.since + self._settings.timeouts.room
        if now >= (until := min(until, now + self._cache.running.time_to_leave([moved.uid]))):
            return
        replacements = [
            (movable.pod.spec.node_name != recorded.node, other)
            for other, movable in self._cache.running.movable.items()
            if int(recorded.since) <= (parse_time(movable.pod.metadata.creation_timestamp) or 0)
            if _marks(movable.pod)[0] == moved.owner and other != moved.uid and other not in self.settling
        ]
        if replacements:
            self.settling[min(replacements)[1]] = now + _SETTLING_SECONDS
        elif self._ledger.node(recorded.node).facts is not None:
            self._hold(moved, recorded.node, [beneficiary], None, recorded.since, until)
            for waiting in self._pending.by_uid.values():
                self.see_pending(waiting, now)

    def _hold(
        self,
        moved: Moved,
        node: str,
        recorded_on: list[PodFacts],
        request: Request | None,
        since: float,
        until: float,
    ) -> None:
        running = self._ledger.allocations.get(moved.uid)
        pod = running.pod if running else PodFacts(moved.uid, "", "(moved pod)", moved.priority)
        place = Destination(
            key=moved.uid,
            allocations=[Allocation(pod, node, self.kind, moved.host, (), moved.uses, moved.exclusive)],
            owners=set(),
            since=since,
            until=until,
            recorded_on=recorded_on,
            moved=moved,
            request=request,
        )
        self._store.make(place, write=False)


def _marks(pod: Pod) -> tuple[str, str]:
    return marks(pod.metadata.namespace, controller_of(pod), pod.metadata.name)
