"""The one owner of allocations: a pod's allocation changes only by a transition in this table."""

import enum

import msgspec

from extender.ledger.allocation import Allocation, Kind
from extender.ledger.earmark import Earmark
from extender.ledger.ledger import Ledger

_UNBOUND = (None, *(kind for kind in Kind if kind is not Kind.BOUND and not kind.is_earmark))


@enum.unique
class Transition(enum.Enum):
    """The kinds that it applies to, and the kind that it leaves. None is a pod with no allocation."""

    OFFER = (None,), Kind.OFFERED
    SCORE = (None, Kind.SINGLE, Kind.OFFERED), Kind.SINGLE
    PLAN = (None, Kind.SINGLE, Kind.GROUP, Kind.NOMINATED, Kind.HAMI, Kind.OFFERED), Kind.GROUP
    RESERVE = (None, Kind.NOMINATED), Kind.NOMINATED
    HAMI_CHOOSES = (None, Kind.HAMI), Kind.HAMI
    START_BIND = _UNBOUND, Kind.BINDING
    BOOK = (*_UNBOUND, Kind.BOUND), Kind.BOUND
    FILTER_AGAIN = (Kind.SINGLE, Kind.GROUP, Kind.HAMI), None
    EXPIRE = (Kind.SINGLE, Kind.HAMI), None
    REVOKE = (Kind.SINGLE, Kind.GROUP), None
    DROP_PLAN = (Kind.GROUP,), None
    END_RESERVATION = (Kind.NOMINATED,), None
    HAMI_GIVES_UP = (Kind.HAMI,), None
    FAIL_BIND = (Kind.SINGLE, Kind.BINDING), None
    WITHDRAW_OFFER = (Kind.OFFERED,), None
    END_POD = (*_UNBOUND, Kind.BOUND), None
    DRAIN = (None,), Kind.RESERVED
    MOVE = (None,), Kind.DESTINATION
    END_EARMARK = (Kind.RESERVED, Kind.DESTINATION), None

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
        ended = self._ledger.drop(uid) if self.allows(transition, uid) else None
        if (before := self._before_bind.get(uid)) is not None:
            if transition is Transition.FAIL_BIND:
                self._ledger.put(self._before_bind.pop(uid))
            elif before.kind in transition.sources:
                del self._before_bind[uid]
        return ended

    def earmark(self, transition: Transition, earmark: Earmark) -> None:
        for allocation in earmark.allocations:
            self.put(transition, allocation)
        earmark.allocations = [
            self._ledger.allocations[allocation.pod.uid] for allocation in earmark.allocations
        ]
        self._ledger.earmarks[earmark] = None

    def end_earmark(self, earmark: Earmark) -> None:
        del self._ledger.earmarks[earmark]
        for allocation in earmark.allocations:
            self.end(Transition.END_EARMARK, allocation.pod.uid)

    def expire(self, now: float) -> None:
        for uid in [uid for uid, hold in self._ledger.holds.items() if hold.expires and hold.expires <= now]:
            self.end(Transition.EXPIRE, uid)
