"""Room that is kept for a waiting job from the moment that it frees until kube-scheduler brings the job."""

from dataclasses import dataclass, field

from extender.engine.bind.hand_overs import HandOvers
from extender.engine.cache.pending import PendingPod
from extender.engine.expiring import Expiring
from extender.engine.job import Job
from extender.engine.queue.order import Order
from extender.engine.reservations.store import Purpose
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.reservation import Reservation
from extender.model.back_off import BackOff

# Longer than kube-scheduler's longest back-off.
_OFFER_SECONDS = 15
# A call that comes this soon may have been on its way before the room freed.
_CROSSING_SECONDS = 2
_REST = BackOff(1, 600, 4)
_BARRED_SECONDS = 600
_NO_GUESS_SECONDS = 60


@dataclass
class Offers(Purpose[Reservation]):
    """By the job's key. They are short, so they are not recorded."""

    _order: Order
    _hand_overs: HandOvers
    # Jobs that did not come for an offer, and when they may have another.
    resting: dict[Job, float] = field(default_factory=dict)
    kind = Kind.OFFERED

    def __post_init__(self) -> None:
        super().__post_init__()
        # Nodes that stood idle for a job which never came. They go only where kube-scheduler offered them.
        self._no_guess = Expiring[str](self._ledger)

    def make(self, job: Job, allocations: list[Allocation], now: float) -> None:
        """A member that does not exist yet gets its hold from its group's own plan."""
        allocations = [each for each in allocations if each.pod.uid in self._pending.by_uid]
        if any(each.node in self._no_guess and not self._was_offered(each) for each in allocations):
            return
        owners, until = {each.pod.uid for each in allocations}, now + _OFFER_SECONDS
        self._store.make(
            Reservation(
                kind=self.kind, key=job.key, allocations=allocations, owners=owners, since=now, until=until
            )
        )
        for each in allocations:
            self.wake(self._pending.by_uid[each.pod.uid], now)
        if job.group is not None:
            job.group.settle(now)

    def wake(self, entry: PendingPod, now: float) -> None:
        """One that queues for a node's lock is woken when its turn there is near."""
        if self._hand_overs.queue_of(entry.uid) is None:
            self._pending.put_to_sleep(entry, now)
            self._pending.wake_soon(entry, now)

    def see_refusal(self, job: Job, entry: PendingPod, now: float) -> None:
        if job.barred and entry.candidates:
            for name in [name for name in job.barred if entry.candidates.has(self._ledger, name)]:
                del job.barred[name]
        offer, held = self.by_key.get(job.key), self._ledger.holds.get(entry.uid)
        if offer is None or held is None or held.kind is not Kind.OFFERED:
            return
        if self._was_offered(held):
            if job.group is None or (job.group.lacks_room and all(map(self._was_offered, self._open(offer)))):
                self._lapse(job, [], now)
        elif now < (settled := offer.since + _CROSSING_SECONDS):
            self._pending.wake_at(entry, settled)
        else:
            self._lapse(job, [held], now)

    def review(self, reservation: Reservation, now: float) -> None:
        if not self._open(reservation):
            self._store.release(reservation)

    def expire(self, reservation: Reservation, now: float) -> None:
        held, job = self._open(reservation), self._order.jobs.get(reservation.key)
        if not held or job is None:
            self._store.release(reservation)
        elif not (self._role.stale or any(self._hand_overs.queue_of(each.pod.uid) for each in held)):
            guessed = (each.node for each in held if not self._was_offered(each))
            self._no_guess.update(dict.fromkeys(guessed, now + _NO_GUESS_SECONDS))
            self._lapse(job, held if job.lapses else [], now)

    def rested(self, now: float) -> list[Job]:
        """The jobs whose rest has just ended."""
        jobs = [job for job, until in self.resting.items() if until <= now]
        for job in jobs:
            del self.resting[job]
        return jobs

    def withdraw(self, job: Job) -> None:
        if (offer := self.by_key.get(job.key)) is not None:
            self._store.release(offer)

    def _lapse(self, job: Job, useless: list[Allocation], now: float) -> None:
        self.withdraw(job)
        job.barred, job.lapses = job.barred or Expiring(self._ledger), job.lapses + 1
        job.barred.update({each.node: now + _BARRED_SECONDS for each in useless})
        self.resting[job] = now + _REST.after(job.lapses)

    def _open(self, offer: Reservation) -> list[Allocation]:
        """The part that its pods have not come for."""
        holds = (self._ledger.holds.get(each.pod.uid) for each in offer.held)
        return [each for each in holds if each is not None and each.kind is Kind.OFFERED]

    def _was_offered(self, allocation: Allocation) -> bool:
        offered = self._pending.by_uid[allocation.pod.uid].candidates
        return offered is not None and offered.has(self._ledger, allocation.node)
