"""The queue as the rest of the engine meets it: told of pods, and asked to hand out room before a call."""

from collections.abc import Iterable
from dataclasses import dataclass

from extender.engine.bind.hand_overs import HandOvers
from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import WAIT_ENDED, Decision
from extender.engine.eviction.decider import Decider
from extender.engine.eviction.policy import Means
from extender.engine.feasible import lacks_devices
from extender.engine.job import Job
from extender.engine.queue.openings import Openings
from extender.engine.queue.order import Order
from extender.engine.queue.reserver import Reserver
from extender.engine.reservations.offers import Offers
from extender.engine.reservations.store import Reservations
from extender.engine.work import Work
from extender.model import kube
from extender.model.pod import has_hidden_needs
from extender.model.refusal import Reason, Refusal
from extender.placement.rules import is_concerned

# How kube-scheduler says that a node lacks something which it counts.
_LACKS_ROOM = ("Insufficient", "Too many pods")
# New openings can keep a long round going, and must not hold up the other chores.
_MOST_STEPS = 64
_POD_RULES = (Reason.POD_ANTI_AFFINITY, Reason.POD_AFFINITY, Reason.POD_SPREAD)


@dataclass
class Queue(Part):
    _hand_overs: HandOvers
    _order: Order
    _store: Reservations
    _means: Means
    _offers: Offers
    _reserver: Reserver
    _openings: Openings
    _decider: Decider

    def see_pending(self, entry: PendingPod, now: float) -> None:
        """A pod that kube-scheduler refuses by itself is never brought to us, but waits all the same."""
        self._give_destination(entry, now)
        is_known = entry.uid in self._order.by_uid or entry.uid in self._ledger.holds
        if is_known or not entry.pod.status.conditions or self._hand_overs.queue_of(entry.uid):
            return
        if lacks_devices(entry):
            # No preempt call follows either, so this is all that we hear of it.
            if (job := self.enter(entry, now)) is not None:
                self._pending.put_to_sleep(entry, now)
                self._means.searches.request(job, now)
        elif _lacks_room(entry.pod):
            self.enter(entry, now)

    def enter(self, entry: PendingPod, now: float) -> Job | None:
        """For a pod that waits though we have not refused it. Room that is free already may be its due."""
        if (job := self._order.by_uid.get(entry.uid)) is not None and self._order.is_current(job, now):
            return job
        if (job := self._join(entry, now)) is not None:
            self._openings.try_everywhere(job)
        return job

    def see_refusal(self, entry: PendingPod, refusals: Iterable[Refusal], now: float) -> None:
        is_new = entry.uid not in self._order.by_uid
        if (job := self._join(entry, now)) is None:
            return
        self._offers.see_refusal(job, entry, now)
        # A rule that a hold breaks closes other nodes than the hold's own, and kube-scheduler cannot know.
        is_ruled = any(each.reason in _POD_RULES for each in refusals)
        is_ruled |= job.group is not None and is_concerned(self._ledger, entry.facts)
        self._openings.watch_all_nodes(job, is_ruled)
        if is_new and self._means.long_waits.behind(job):
            self._openings.try_everywhere(job)
        self._means.searches.after_refusal(job, entry, now)

    def see_bound(self, uid: str, now: float) -> None:
        self._means.destinations.forget(uid, bound=True)
        if (job := self._order.by_uid.get(uid)) is not None:
            if len(job.pods) == 1 and self._role.active:
                booked = map(self._ledger.allocations.get, job.group.members.records if job.group else [uid])
                uses = (use for each in booked if each for grant in each.grants for use in grant.cards)
                self._emit(Decision(WAIT_ENDED, waited=(sum(use.slots for use in uses), now - job.since)))
            self._means.long_waits.release(job, write=False)
            self._leave(job, uid, now)

    def forget(self, uid: str, now: float) -> None:
        self._means.destinations.forget(uid, bound=False)
        if (job := self._order.by_uid.get(uid)) is not None:
            self._offers.withdraw(job)
            self._means.long_waits.release(job)
            self._leave(job, uid, now)

    def before_filter(self, entry: PendingPod, now: float) -> None:
        self.hand_out(now)
        self._give_destination(entry, now)

    def hand_out(self, now: float) -> bool:
        """Runs before any pod is placed, so that none takes what is due to another. True if more is left."""
        self._store.follow_role(now)
        if self._store.in_term:
            self._means.long_waits.follow(now)
        return self._store.in_term and self._openings.hand_out(now)

    def hand_out_all(self, now: float) -> Work[float]:
        """Returns the time at which it ended."""
        for _ in range(_MOST_STEPS):
            if not self.hand_out(now):
                break
            now = yield None
        return (yield None)

    def tend(self, now: float) -> Work[None]:
        if self._role.active and not self._role.stale:
            for job in self._offers.rested(now):
                self._openings.try_everywhere(job)
            yield from self.hand_out_all(now)

    def make_room(self, now: float) -> Work[None]:
        """Reserves, moves and reclaims. That can take long, so it is no part of a tick."""
        if not (self._order.jobs and self._role.active) or self._role.stale:
            return
        if self._reserver.is_due(now):
            yield from self._reserver.review((yield from self.hand_out_all(now)))
            now = yield from self.hand_out_all((yield None))
        if self._decider.is_due(now):
            yield from self._decider.make_room((yield from self.hand_out_all(now)))

    def _join(self, entry: PendingPod, now: float) -> Job | None:
        before = self._order.by_uid.get(entry.uid)
        if before is not None and before.group is not self._order.group_of(entry, now):
            self._leave(before, entry.uid, now)
        count, job = len(self._order.jobs), self._order.join(entry, now)
        if job is not None and len(self._order.jobs) > count:
            self._reserver.review_at(max(now, self._means.long_waits.eligible_at(job)))
        return job

    def _leave(self, job: Job, uid: str, now: float) -> None:
        self._order.leave(uid)
        if not job.pods:
            self._offers.withdraw(job)
            self._offers.resting.pop(job, None)
            self._openings.forget(job)
            self._means.searches.forget(job)
            self._means.long_waits.release(job)
            if self._means.long_waits.eligible_at(job) <= now:
                self._reserver.review_at(now)

    def _give_destination(self, entry: PendingPod, now: float) -> None:
        if self._means.destinations.see_pending(entry, now) and (job := self._order.by_uid.get(entry.uid)):
            self._openings.try_everywhere(job)


def _lacks_room(pod: kube.Pod) -> bool:
    """Whether kube-scheduler has refused the pod, and for all that we can tell only for want of room."""
    return any(
        each.reason == "Unschedulable"
        and (not has_hidden_needs(pod) or any(words in each.message for words in _LACKS_ROOM))
        for each in pod.status.conditions
    )
