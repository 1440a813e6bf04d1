"""The queue as the rest of the engine meets it: told of pods, and asked to hand out room before a call."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from extender.engine.effects import Emit, Record, Waited
from extender.engine.eligibility import has_hidden_needs
from extender.engine.groups.registry import Groups
from extender.engine.hand_over.queues import HandOvers
from extender.engine.pending import PendingPod, PendingPods
from extender.engine.queue.demand import Demands
from extender.engine.queue.destinations import Destinations
from extender.engine.queue.displacer import Displacer
from extender.engine.queue.drains import Drains
from extender.engine.queue.guarantees import Guarantees
from extender.engine.queue.offers import Offers
from extender.engine.queue.openings import Openings
from extender.engine.queue.order import Job, Order, Shape
from extender.engine.queue.reserver import Reserver
from extender.engine.queue.running import Running
from extender.engine.role import Role
from extender.engine.work import Work
from extender.ledger.ledger import Ledger
from extender.model import kube, names
from extender.model.queue_record import QueueRecord, ReservedCards, format_record, parse_record
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.model.rules import node_rules
from extender.model.settings import Settings
from extender.placement.rules import is_concerned

# How kube-scheduler says that a node lacks something which it counts.
_LACKS_ROOM = ("Insufficient", "Too many pods")
_POD_RULES = (Reason.POD_ANTI_AFFINITY, Reason.POD_AFFINITY, Reason.POD_SPREAD)


@dataclass
class Queue:
    _settings: Settings
    _role: Role
    _emit: Emit
    _ledger: Ledger
    _pending: PendingPods
    _hand_overs: HandOvers
    _groups: Groups
    guarantees: Guarantees
    order: Order
    running: Running
    _demands: Demands
    _offers: Offers
    drains: Drains
    reserver: Reserver
    destinations: Destinations
    _openings: Openings
    _displacer: Displacer
    # The pods' records by UID, until this process takes the queue over. From then on it is their author.
    _records: dict[str, str] | None = field(default_factory=dict)

    def see_pending(self, entry: PendingPod, now: float) -> None:
        """A pod that kube-scheduler refuses by itself is never brought to us, but waits all the same."""
        self._note_record(entry.pod)
        self._give_destination(entry, now)
        is_known = entry.uid in self.order.by_uid or entry.uid in self._ledger.holds
        if is_known or not entry.pod.status.conditions or self._hand_overs.queue_of(entry.uid):
            return
        if _lacks_room(entry.pod) and (job := self._join(entry, now)):
            self._openings.try_everywhere(job)

    def see_refusal(self, entry: PendingPod, refusals: Iterable[Refusal], now: float) -> None:
        is_new = entry.uid not in self.order.by_uid
        if (job := self._join(entry, now)) is None:
            return
        self._offers.see_refusal(job, entry, now)
        # A rule that a hold breaks closes other nodes than the hold's own, and kube-scheduler cannot know.
        is_ruled = any(each.reason in _POD_RULES for each in refusals)
        self._openings.watch_all_nodes(
            job, is_ruled or (job.group is not None and is_concerned(self._ledger, entry.facts))
        )
        if is_new and self.drains.behind(job):
            self._openings.try_everywhere(job)

    def see_bound(self, pod: kube.Pod, now: float) -> None:
        self._note_record(pod)
        self.running.see(pod, now)
        self.destinations.forget(pod.uid, bound=True)
        if (job := self.order.by_uid.get(pod.uid)) is not None:
            if len(job.pods) == 1 and self._role.active:
                size = job.group.members.live if job.group else 1
                self._emit(Waited(size * sum(ask.count for ask in job.shape.request.asks), now - job.since))
            self.drains.release(job, erase=False)
            self._leave(job, pod.uid, now)

    def forget(self, uid: str, now: float) -> None:
        self.running.forget(uid)
        self.destinations.forget(uid, bound=False)
        if self._records:
            self._records.pop(uid, None)
        if (job := self.order.by_uid.get(uid)) is not None:
            self._offers.withdraw(job)
            self._leave(job, uid, now)
            self.drains.release(job)

    def before_filter(self, entry: PendingPod, now: float) -> None:
        self.hand_out(now)
        self._give_destination(entry, now)

    def hand_out(self, now: float) -> None:
        """Runs before any pod is placed, so that none takes what is due to another."""
        if not (self._role.active and self._role.loaded):
            return
        if self._records is not None:
            self._take_over(self._records, now)
        if self.drains.by_job and self.drains.follow(now):
            self.reserver.review_at(now)
        self._openings.hand_out(now)

    def tend(self, now: float) -> None:
        if not self._role.active or self._role.stale:
            return
        for job in self._offers.expire(now):
            self._openings.try_everywhere(job)
        self.destinations.tend(now)
        self.hand_out(now)

    def make_room(self, now: float) -> Work[None]:
        """Reserves, moves and reclaims. That can take long, so it is no part of a tick."""
        if not (self.order.jobs and self._role.active) or self._role.stale:
            return
        if self.reserver.is_due(now):
            self.hand_out(now)
            yield from self.reserver.review(now)
            self.hand_out(now := (yield None))
        if self._displacer.is_due(now):
            self.hand_out(now)
            yield from self._displacer.tend(now)

    def annotation(self, uid: str) -> str | None:
        return format_record(
            QueueRecord(reserved=self.drains.record_of(uid), moves=self.destinations.moves_for(uid))
        )

    def _join(self, entry: PendingPod, now: float) -> Job | None:
        request, pod = entry.request, entry.pod
        if not isinstance(request, Request) or self._pending.get(entry.uid) is not entry:
            return None
        before, group = self.order.by_uid.get(entry.uid), self._groups.group_of(entry, now)
        if before is not None and before.group is not group:
            self._leave(before, entry.uid, now)
        withheld = None
        if has_hidden_needs(pod):
            withheld = self._demands.withheld(entry, request, before.withheld if before else None)
        facts = entry.facts
        neighbourly = (facts.rules, *facts.labels.items()) if is_concerned(self._ledger, facts) else None
        rules = (
            node_rules(pod.spec),
            neighbourly,
            withheld,
            facts.scope,
            facts.time_limit is None,
            pod.spec.preemption_policy,
        )
        jobs = len(self.order.jobs)
        job = self.order.join(entry, group, Shape(request, facts.namespace, facts.priority, rules), now)
        job.withheld = withheld if group is None else withheld or job.withheld
        if len(self.order.jobs) > jobs:
            self._displacer.note_arrival(job, now)
            self.reserver.review_at(max(now, self.reserver.eligible_at(job)))
        return job

    def _leave(self, job: Job, uid: str, now: float) -> None:
        self.order.leave(uid)
        if not job.pods:
            self._offers.forget(job)
            self._openings.forget(job)
            self.drains.release(job)
            if self.reserver.eligible_at(job) <= now:
                self.reserver.review_at(now)

    def _give_destination(self, entry: PendingPod, now: float) -> None:
        if self.destinations.see_pending(entry, now) and (job := self.order.by_uid.get(entry.uid)):
            self._openings.try_everywhere(job)

    def _note_record(self, pod: kube.Pod) -> None:
        if self._records is not None:
            self._records.pop(pod.uid, None)
            if names.QUEUE in pod.metadata.annotations:
                self._records[pod.uid] = pod.metadata.annotations[names.QUEUE]

    def _take_over(self, records: dict[str, str], now: float) -> None:
        self._records = None
        reserved: dict[Job, dict[str, ReservedCards]] = {}
        for uid, text in records.items():
            record, entry = parse_record(text), self._pending.get(uid)
            self.destinations.restore(record.moves, uid, now)
            if entry is None or not self._settings.serves(entry.pod.spec.scheduler_name):
                continue
            if record.reserved and (job := self._join(entry, now)) and self.reserver.eligible_at(job) <= now:
                reserved.setdefault(job, {})[uid] = record.reserved
            elif not record.moves:
                self._emit(Record(entry.facts))
        for job in sorted(reserved, key=self.order.rank):
            self.reserver.restore(job, reserved[job], now)
        for entry in self._pending.by_uid.values() if self.destinations.by_controller else ():
            self._give_destination(entry, now)


def _lacks_room(pod: kube.Pod) -> bool:
    """Whether kube-scheduler has refused the pod, and for all that we can tell only for want of room."""
    return any(
        each.reason == "Unschedulable"
        and (not has_hidden_needs(pod) or any(words in each.message for words in _LACKS_ROOM))
        for each in pod.status.conditions
    )
