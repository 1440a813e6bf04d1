"""Keeps pods off a node while its own are moved away, which would otherwise come straight back."""

from collections import Counter
from dataclasses import dataclass, field

from extender.engine.effects import Evict
from extender.engine.eviction.departures import Departures
from extender.engine.expiring import Expiring
from extender.engine.reservations.destinations import Destinations
from extender.engine.reservations.store import Purpose
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.reservation import Reservation
from extender.model.back_off import BackOff
from extender.model.pod import PodFacts
from extender.model.refusal import Reason
from extender.placement.victims import allocations_of

HIGHEST_PRIORITY = 2**31 - 1
# A node that is still there to be emptied again was needed after all, or its autoscaler will not remove it.
_REST = BackOff(3600, 86_400)


@dataclass(slots=True, eq=False, kw_only=True)
class Emptying(Reservation):
    """Under the node's name. It is short, so it is not recorded."""

    kind: Kind = Kind.EMPTYING
    plan: Evict


@dataclass
class Emptyings(Purpose[Emptying]):
    _departures: Departures
    _destinations: Destinations
    _times: Counter[str] = field(default_factory=Counter)
    kind = Kind.EMPTYING
    refusal = "it is being emptied, so that the autoscaler can remove it"
    is_inherited = False

    def __post_init__(self) -> None:
        super().__post_init__()
        # The nodes that are not to be emptied for now.
        self.resting = Expiring[str](self._ledger)

    def close(self, name: str, plan: Evict, now: float) -> None:
        nobody = PodFacts(f"emptying-{name}", "", "(emptying)", HIGHEST_PRIORITY)
        everything = Allocation(
            nobody, name, self.kind, firm=True, closure=Reason.NODE_RESERVED.because(self.refusal)
        )
        until = now + self._cache.running.time_to_leave(each.pod.uid for each in allocations_of(plan.victims))
        self._store.make(
            Emptying(key=name, allocations=[everything], owners=set(), since=now, until=until, plan=plan)
        )
        self._times = Counter({each: n for each, n in self._times.items() if each in self._ledger.rows})
        self._times[name] += 1
        self.resting[name] = now + _REST.after(self._times[name])

    def review(self, reservation: Emptying, now: float) -> None:
        """It ends once the moved pods have their new places, or one of them turns out to stay."""
        if reservation.plan in self._departures.under_way:
            return
        uids = [each.pod.uid for each in allocations_of(reservation.plan.victims)]
        there = [self._ledger.allocations[uid] for uid in uids if uid in self._ledger.allocations]
        is_moving = there or any(uid in self._destinations.by_key for uid in uids)
        if not (is_moving and all(map(self._departures.is_going, there))):
            self._store.release(reservation)
