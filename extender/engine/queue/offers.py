"""Room that is held for a waiting job from the moment that it frees until kube-scheduler brings the job."""

from dataclasses import dataclass, field

from extender.engine.hand_over.queues import HandOvers
from extender.engine.pending import PendingPod, PendingPods
from extender.engine.queue.order import Job
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.holds import Holds, Transition
from extender.ledger.ledger import Ledger

# Longer than kube-scheduler's longest back-off.
_OFFER_SECONDS = 15
# A call that comes this soon may have been on its way before the room freed.
_CROSSING_SECONDS = 2
_LONGEST_REST_SECONDS = 600
_BARRED_SECONDS = 600
_NO_GUESS_SECONDS = 60


@dataclass
class Offers:
    _ledger: Ledger
    _holds: Holds
    _pending: PendingPods
    _hand_overs: HandOvers
    # When each was made, oldest first.
    open: dict[Job, float] = field(default_factory=dict)
    # Jobs that did not come for an offer, and when they may have another.
    resting: dict[Job, float] = field(default_factory=dict)
    _lapses: dict[Job, int] = field(default_factory=dict)
    # Nodes that stood idle for a job which never came. For a while they go only where kube-scheduler offered.
    _no_guess: dict[str, float] = field(default_factory=dict)

    def make(self, job: Job, allocations: list[Allocation], now: float) -> None:
        """A member that does not exist yet gets its hold from its group's own plan."""
        allocations = [allocation for allocation in allocations if allocation.pod.uid in self._pending.by_uid]
        entries = [self._pending.by_uid[allocation.pod.uid] for allocation in allocations]
        for entry, allocation in zip(entries, allocations, strict=True):
            if self._no_guess.get(allocation.node, now) > now and not self._was_offered(
                entry, allocation.node
            ):
                return
        for entry, allocation in zip(entries, allocations, strict=True):
            self._holds.put(Transition.OFFER, allocation)
            self.wake(entry, now)
        self.open[job] = now
        if job.group is not None:
            job.group.settle(now)

    def wake(self, entry: PendingPod, now: float) -> None:
        """One that queues for a node's lock is woken when its turn there is near."""
        if self._hand_overs.queue_of(entry.uid) is None:
            self._pending.put_to_sleep(entry, now)
            self._pending.wake_soon(entry, now)

    def see_refusal(self, job: Job, entry: PendingPod, now: float) -> None:
        for name in (
            [name for name in job.barred if self._was_offered(entry, name)] if job in self._lapses else ()
        ):
            del job.barred[name]
        if (
            job not in self.open
            or (held := self._ledger.holds.get(entry.uid)) is None
            or held.kind is not Kind.OFFERED
        ):
            return
        if self._was_offered(entry, held.node):
            if job.group is None or (job.group.lacks_room and self._were_all_offered(job)):
                self._lapse(job, now)
        elif now < (settled := self.open[job] + _CROSSING_SECONDS):
            self._pending.wake_at(entry, settled)
        else:
            job.barred[held.node] = now + _BARRED_SECONDS
            self._lapse(job, now)

    def expire(self, now: float) -> list[Job]:
        """Returns the jobs whose rest is over."""
        for job, made in list(self.open.items()):
            if not (held := self._held(job)):
                del self.open[job]
            elif now >= made + _OFFER_SECONDS and not any(self._hand_overs.queue_of(c.pod.uid) for c in held):
                self._give_up_on(job, held, now)
        self._no_guess = {name: until for name, until in self._no_guess.items() if until > now}
        rested = [job for job, until in self.resting.items() if until <= now]
        for job in rested:
            del self.resting[job]
        return rested

    def withdraw(self, job: Job) -> None:
        if self.open.pop(job, None) is not None:
            for allocation in self._held(job):
                self._holds.end(Transition.WITHDRAW_OFFER, allocation.pod.uid)

    def forget(self, job: Job) -> None:
        self.withdraw(job)
        self.resting.pop(job, None)
        self._lapses.pop(job, None)

    def _give_up_on(self, job: Job, held: list[Allocation], now: float) -> None:
        for allocation in held:
            if not self._was_offered(self._pending.by_uid[allocation.pod.uid], allocation.node):
                self._no_guess[allocation.node] = now + _NO_GUESS_SECONDS
            if job in self._lapses:
                job.barred[allocation.node] = now + _BARRED_SECONDS
        self._lapse(job, now)

    def _lapse(self, job: Job, now: float) -> None:
        self.withdraw(job)
        lapses = self._lapses[job] = self._lapses.get(job, 0) + 1
        self.resting[job] = now + min(_LONGEST_REST_SECONDS, 4 ** min(lapses - 1, 10))

    def _held(self, job: Job) -> list[Allocation]:
        holds = (
            self._ledger.holds.get(uid) for uid in (job.group.members.waiting if job.group else job.pods)
        )
        return [
            allocation for allocation in holds if allocation is not None and allocation.kind is Kind.OFFERED
        ]

    def _were_all_offered(self, job: Job) -> bool:
        return all(
            self._was_offered(self._pending.by_uid[allocation.pod.uid], allocation.node)
            for allocation in self._held(job)
        )

    def _was_offered(self, entry: PendingPod, node: str) -> bool:
        ledger = self._ledger
        return entry.candidates is not None and bool(entry.candidates.mask(ledger)[ledger.rows.get(node, 0)])
