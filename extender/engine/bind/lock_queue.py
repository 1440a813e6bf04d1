"""One node's hand-over: its lock, the pods that await admission, and the queue of pods behind them."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from extender.devices.lock import Holder, Lock, parse_lock
from extender.model.back_off import BackOff
from extender.model.pod import PodFacts

# What one hand-over is taken to cost, until the node has shown its own pace.
_FIRST_PACE_SECONDS = 0.25
_PACE_WEIGHT = 0.25
# A longer hand-over is a stall, which says nothing of the next one.
_SLOWEST_PACE_SECONDS = 10
PAUSE = BackOff(5, 60)
# Most locks are gone by then, so they cost no read.
_FIRST_LOOK_SECONDS = 0.5
_MOST_UNVERIFIED = 16
_gaps = itertools.count()


@dataclass(slots=True)
class HeldLock:
    lock: Lock
    # Its age counts from here, since its writer's clock may differ from ours.
    seen: float
    # When to ask the API server whether the lock is still needed.
    examine_at: float
    examined: bool = False
    outlasted_pause: bool = False
    # When its pod was first found admitted.
    served: float | None = None


@dataclass(slots=True)
class Ticket:
    """A pod's place in the queue."""

    pod: PodFacts
    # When its bind call must end. None while the pod waits outside the call.
    deadline: float | None = None
    # For a pod outside whose turn is near: when it loses its place, unless it comes back.
    expires: float | None = None


@dataclass(frozen=True, slots=True)
class Pause:
    cause: str
    until: float


class LockQueue:
    def __init__(self, node: str) -> None:
        self.node = node
        # None while the node does not exist.
        self.version: str | None = None
        self.held: HeldLock | None = None
        # A version that a write of ours has used up. The watch will bring a newer one.
        self._spent: str | None = None
        # Why the ledger may lack a pod of this node. A string is the node version at which a lock
        # appeared; a number is a stretch of the node's history that we did not see.
        self.unverified: set[str | int] = set()
        # By UID, in order of arrival.
        self.tickets: dict[str, Ticket] = {}
        # By UID: the bound GPU pods on which the kubelet has yet to report, and since when.
        self.admitting: dict[str, tuple[Holder, float]] = {}
        # By UID: the MIG pods that are being deleted. The plugin cannot destroy an instance that is in use,
        # and fails any pod for which it is called meanwhile.
        self.terminating: dict[str, PodFacts] = {}
        # A bind of ours is between its lock and its Binding.
        self.writing = False
        self.after_mishap: Pause | None = None
        self.after_card_failure: Pause | None = None
        self.last_seen = 0.0
        self._pace = _FIRST_PACE_SECONDS
        self._busy_since: float | None = None
        self._mishaps = 0
        self._own_locks: set[str] = set()
        # The texts of a lock that a bind of ours has given up. Nobody need wait for its writer.
        self.abandoned: list[str] = []

    @property
    def holder(self) -> Holder | None:
        return self.held.lock.holder if self.held else None

    @property
    def binds(self) -> int:
        """How many pods wait inside their bind call."""
        return sum(ticket.deadline is not None for ticket in self.tickets.values())

    @property
    def head(self) -> str | None:
        """The UID whose turn is next. A pod outside its bind call holds nobody up."""
        return next((uid for uid, ticket in self.tickets.items() if ticket.deadline is not None), None)

    def pause(self, now: float) -> Pause | None:
        current = (each for each in (self.after_mishap, self.after_card_failure) if each and now < each.until)
        pause = max(current, key=lambda each: each.until, default=None)
        if pause is None and self.terminating:
            leaving = next(iter(self.terminating.values()))
            return Pause(f"pod {leaving} is terminating, and still has its MIG instances", now)
        return pause

    def is_free(self, now: float) -> bool:
        busy = self.held or self.admitting or self.writing or self.version in (None, self._spent)
        return not busy and self.pause(now) is None

    def wait_behind(self, ahead: int, now: float) -> float:
        """How long a pod with that many before it can expect to wait. A stall counts for its age."""
        if (pause := self.pause(now)) is not None:
            return ahead * self._pace + pause.until - now
        return ahead * self._pace + (0 if self._busy_since is None else now - self._busy_since)

    def ahead_of(self, pod: PodFacts) -> int:
        """Of the pods outside their bind calls, it passes those of lower priority."""
        earlier = itertools.takewhile(lambda ticket: ticket.pod.uid != pod.uid, self.tickets.values())
        return sum(each.deadline is not None or each.pod.priority >= pod.priority for each in earlier)

    def places(self) -> Iterator[tuple[Ticket, int]]:
        """Every ticket with its `ahead_of`, in one pass."""
        inside, outside = 0, dict[int, int]()
        for ticket in list(self.tickets.values()):
            priority = ticket.pod.priority
            if ticket.deadline is not None:
                yield ticket, inside
                inside += 1
            else:
                yield ticket, inside + sum(count for each, count in outside.items() if each >= priority)
                outside[priority] = outside.get(priority, 0) + 1

    def see(self, version: str | None, lock_text: str | None, now: float) -> None:
        if lock_text != (self.held and self.held.lock.text):
            self.held = None
            self._time_hand_over(now)
            if lock_text is not None and version is not None:
                self.held = HeldLock(parse_lock(lock_text), now, now + _FIRST_LOOK_SECONDS)
                self._distrust(version)
        self.version, self.last_seen = version, now
        if version is None:
            self.after_mishap = self.after_card_failure = None
            self._pace, self._mishaps = _FIRST_PACE_SECONDS, 0
        self._time_hand_over(now)

    def begin_admission(self, pod: PodFacts, now: float) -> None:
        self.admitting.setdefault(pod.uid, (Holder(pod.namespace, pod.name), now))
        self._time_hand_over(now)

    def end_admission(self, uid: str, now: float, *, admitted: bool) -> None:
        del self.admitting[uid]
        if admitted:
            self._mishaps = 0
        self._time_hand_over(now)

    def pause_after_mishap(self, cause: str, now: float) -> bool:
        """False if the node is gone, or pauses for a mishap already."""
        if self.version is None or (self.after_mishap and now < self.after_mishap.until):
            return False
        self._mishaps += 1
        self.after_mishap, self._busy_since = Pause(cause, now + PAUSE.after(self._mishaps)), None
        return True

    @contextmanager
    def write(self) -> Iterator[str]:
        """Around a bind's lock and Binding. Gives the version of the node to lock."""
        assert self.version is not None
        self.writing = True
        try:
            yield self.version
        finally:
            self.writing = False

    def spend(self, version: str) -> None:
        self._spent = version

    def abandon(self, texts: list[str]) -> None:
        self.abandoned = texts
        if self.held is not None:
            self.held.examine_at = self.held.seen

    def mark_gap(self) -> None:
        self.unverified = {next(_gaps)}
        self._own_locks.clear()

    def verified(self, locks: set[str | int]) -> None:
        """The node's pods were listed, after these locks had been freed."""
        self.unverified -= locks

    def vouch(self, versions: list[str]) -> None:
        """These locks were ours and their pod is in the ledger. The watch may show them before or after."""
        for version in versions:
            if version in self.unverified:
                self.unverified.remove(version)
            else:
                self._own_locks.add(version)

    def _distrust(self, version: str) -> None:
        if version in self._own_locks:
            self._own_locks.remove(version)
        elif len(self.unverified) >= _MOST_UNVERIFIED:
            self.mark_gap()
        else:
            self.unverified.add(version)

    def _time_hand_over(self, now: float) -> None:
        if self.held is None and not self.admitting:
            if self._busy_since is not None:
                took = min(now - self._busy_since, _SLOWEST_PACE_SECONDS)
                self._pace += _PACE_WEIGHT * (took - self._pace)
            self._busy_since = None
        elif self._busy_since is None and self.pause(now) is None:
            self._busy_since = now
