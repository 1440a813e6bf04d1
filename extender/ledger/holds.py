"""The one owner of allocations: a pod's allocation changes only by a transition in this table."""

import enum

import msgspec

from extender.ledger.allocation import Allocation, Kind
from extender.ledger.ledger import Ledger

_UNBOUND = (None, *(kind for kind in Kind if kind not in (Kind.BOUND, Kind.CLAIM) and not kind.is_stand_in))


@enum.unique
class Transition(enum.Enum):
    """The kinds that it applies to, and the kind that it leaves. None is a pod with no allocation."""

    SCORE = (None, Kind.SINGLE, Kind.OFFERED), Kind.SINGLE
    PLAN = (None, Kind.SINGLE, Kind.GROUP, Kind.NOMINATED, Kind.HAMI, Kind.OFFERED), Kind.GROUP
    HAMI_CHOOSES = (None, Kind.HAMI), Kind.HAMI
    START_BIND = _UNBOUND, Kind.BINDING
    BOOK = (*_UNBOUND, Kind.BOUND), Kind.BOUND
    FILTER_AGAIN = (Kind.SINGLE, Kind.GROUP, Kind.HAMI), None
    EXPIRE = (Kind.SINGLE, Kind.HAMI), None
    REVOKE = (Kind.SINGLE, Kind.GROUP), None
    DROP_PLAN = (Kind.GROUP,), None
    HAMI_GIVES_UP = (Kind.HAMI,), None
    FAIL_BIND = (Kind.SINGLE, Kind.BINDING), None
    END_POD = (*_UNBOUND, Kind.BOUND), None

    def __init__(self, sources: tuple[Kind | None, ...], target: Kind | None) -> None:
        self.sources, self.target = sources, target


class Holds:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # By UID: the group's hold or the reservation to which a failed bind goes back.
        self._before_bind: dict[str, Allocation] = {}

    def allows(self, transition: Transition, uid: str) -> bool:
        held = self._ledger.allocations.get(uid)
        return (held.kind if held else None) in transition.sources

    def put(self, transition: Transition, allocation: Allocation, expires: float | None = None) -> None:
        """Does nothing if the transition does not apply to the allocation that the pod has."""
        ledger, uid, turn = self._ledger, allocation.pod.uid, allocation.turn
        if not self.allows(transition, uid):
            return
        if transition is Transition.BOOK:
            self._before_bind.pop(uid, None)
            ledger.put(allocation)
            return
        held = ledger.holds.get(uid)
        if transition is Transition.START_BIND and held and held.kind in (Kind.GROUP, Kind.NOMINATED):
            self._before_bind[uid] = held
        if turn is None and transition is not Transition.HAMI_CHOOSES:
            turn = ledger.next_turn()
        ledger.put(msgspec.structs.replace(allocation, kind=transition.target, expires=expires, turn=turn))

    def end(self, transition: Transition, uid: str) -> Allocation | None:
        """Returns the allocation that has ended, if the transition applied to it."""
        before = self._before_bind.pop(uid, None) if transition is Transition.FAIL_BIND else None
        ended = self._end(transition.sources, uid)
        if before is not None:
            self._ledger.put(before)
        return ended

    def reserve(self, kind: Kind, allocation: Allocation) -> Allocation:
        """Books it for a reservation, unless its pod has another kind of allocation."""
        turn = self._ledger.next_turn() if allocation.turn is None else allocation.turn
        held = self._ledger.allocations.get(uid := allocation.pod.uid)
        if held is None or held.kind is kind:
            self._ledger.put(msgspec.structs.replace(allocation, kind=kind, expires=None, turn=turn))
        return self._ledger.allocations[uid]

    def release(self, kind: Kind, uid: str) -> None:
        """Ends what `reserve` booked, unless the pod has taken it up since."""
        self._end((kind,), uid)

    def _end(self, kinds: tuple[Kind | None, ...], uid: str) -> Allocation | None:
        if uid in self._before_bind and self._before_bind[uid].kind in kinds:
            del self._before_bind[uid]
        held = self._ledger.allocations.get(uid)
        return self._ledger.drop(uid) if held is not None and held.kind in kinds else None

    def expire(self, now: float) -> None:
        for uid in [uid for uid, hold in self._ledger.holds.items() if hold.expires and hold.expires <= now]:
            self.end(Transition.EXPIRE, uid)
