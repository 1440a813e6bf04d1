"""The hand-over on every node: who may take the lock next, who waits outside, and when a node pauses."""

from dataclasses import dataclass, field

from extender.devices.lock import LOCK, Holder
from extender.engine.bind.lock_queue import PAUSE, LockQueue, Pause, Ticket
from extender.engine.cache.cache import Part
from extender.engine.decisions import NODE_PAUSED, Decision
from extender.engine.effects import Resume
from extender.ledger.allocation import Allocation
from extender.ledger.node_state import Flow
from extender.model import kube
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts, awaits_admission, was_rejected
from extender.model.refusal import Reason, Refusal
from extender.model.selectors import has_labels
from extender.placement.placer import Verdict

# Each step of this much expected wait ranks a node below all those with a shorter one.
_CROWDED_SECONDS = 6
# A pod enters its bind call when its turn is expected within this share of `timeouts.bind`.
_REACH_SHARE = 0.7
# Longer than any Binding can be on its way to a node that was deleted under its lock.
_REMEMBER_DELETED_SECONDS = 600
_BUSY = Reason.NODE_BUSY.because("the node takes one GPU pod at a time, and this one waits its turn")


@dataclass
class HandOvers(Part):
    by_node: dict[str, LockQueue] = field(default_factory=dict)
    # The queues that need looking after: locked, paused or waited for, now or lately.
    busy: dict[str, LockQueue] = field(default_factory=dict)
    _queue_of: dict[str, LockQueue] = field(default_factory=dict)

    def of(self, node: str) -> LockQueue:
        if node not in self.by_node:
            self.by_node[node] = self.busy[node] = LockQueue(node)
        return self.by_node[node]

    def queue_of(self, uid: str) -> LockQueue | None:
        return self._queue_of.get(uid)

    def is_ours(self, node: str) -> bool:
        """Whether we book the node's cards. Any other's lock is somebody else's business."""
        state = self._ledger.node(node)
        facts = state.facts if state.cards and state.allocator.needs_lock else None
        return facts is not None and has_labels(facts.labels, self._settings.node_selector)

    def see_node(self, name: str, node: kube.Node | None, now: float, *, relisted: bool) -> None:
        queue = self.of(name)
        version = node.metadata.resource_version if node else None
        if (relisted and version != queue.version) or (node is None and queue.held):
            queue.mark_gap()
        queue.see(version, node.metadata.annotations.get(LOCK) if node else None, now)
        if queue.held or node is None:
            self.busy[name] = queue
        self._moved(queue)

    def see_cards(self, old: NodeFacts | None, new: NodeFacts, now: float) -> None:
        """The kubelet counts a failed card out half a minute before the register names it."""
        queue, resource = self.of(new.name), self._ledger.node(new.name).count_resource
        offered = new.allocatable.get(resource, 0)
        if offered >= sum(card.slots for card in new.cards if card.closed is not Reason.CARD_UNHEALTHY):
            queue.after_card_failure = None
        elif old is not None and self.is_ours(new.name) and offered < old.allocatable.get(resource, 0):
            cause = f"allocatable {resource} fell, and the register does not yet say which card failed"
            queue.after_card_failure = Pause(cause, now + PAUSE.longest)
            self._paused(queue, cause, now)

    def see_bound(self, pod: kube.Pod, allocation: Allocation, now: float) -> None:
        queue = self.by_node.get(allocation.node)
        has_cards = allocation.grants or allocation.unreadable is not None
        if (
            has_cards
            and allocation.pod.terminating
            and self._ledger.node(allocation.node).allocator.is_easily_disturbed
        ):
            queue = self.busy[allocation.node] = self.of(allocation.node)
            queue.terminating[pod.uid] = allocation.pod
            self._steer(queue, now)
        if has_cards and awaits_admission(pod) and self._ledger.node(allocation.node).allocator.needs_lock:
            queue = self.busy[allocation.node] = self.of(allocation.node)
            queue.begin_admission(allocation.pod, now)
        elif queue is not None and pod.uid in queue.admitting:
            queue.end_admission(pod.uid, now, admitted=True)
            self._moved(queue)

    def see_end(self, allocation: Allocation, last_seen: kube.Pod | None, now: float) -> None:
        if (queue := self.by_node.get(allocation.node)) is None:
            return
        if queue.terminating.pop(allocation.pod.uid, None) is not None:
            self._steer(queue, now)
            self._moved(queue)
        if queue.held and queue.holder == Holder(allocation.pod.namespace, allocation.pod.name):
            queue.held.examine_at = queue.held.seen
        if allocation.pod.uid in queue.admitting:
            if last_seen is None or not last_seen.finished:
                self.pause_for(queue, allocation.pod, now, deleted=True)
            elif was_rejected(last_seen, self._ledger.node(allocation.node).count_resource):
                self.pause_for(queue, allocation.pod, now, deleted=False)
            queue.end_admission(allocation.pod.uid, now, admitted=False)
            self._moved(queue)

    def pause_for(self, queue: LockQueue, pod: Holder | PodFacts, now: float, *, deleted: bool) -> None:
        """The kubelet may yet allocate for a deleted pod, and fails every pod while the plugin is down."""
        cause = f"pod {pod} {'was deleted during' if deleted else 'failed'} its admission"
        if self.is_ours(queue.node) and queue.pause_after_mishap(cause, now):
            self._paused(queue, cause, now)

    def admit(self, pod: PodFacts, verdict: Verdict, now: float) -> Verdict:
        """Refuses the nodes that a bind would not reach in time. If none is left, the pod joins a queue."""
        fewer = min(verdict.passed, self.busy, key=len)
        far = {
            queue.node: _pause_refusal(queue, now) or _BUSY
            for queue in filter(None, map(self.busy.get, fewer))
            if queue.pause(now) or not self._is_in_reach(queue, queue.ahead_of(pod), now)
            if queue.node in verdict.passed
        }
        if not far:
            return verdict
        passed = [name for name in verdict.passed if name not in far]
        if not passed and pod.uid in self._pending.by_uid:
            own = self._queue_of.get(pod.uid)
            self._ticket(pod, own if own and own.node in far else self.of(verdict.passed[0]))
        return Verdict(passed, {**verdict.refused, **far})

    def join(self, pod: PodFacts, node: str, deadline: float, now: float) -> LockQueue:
        """For a bind call. A pod that waited outside keeps its place."""
        queue = self.of(node)
        ticket = self._ticket(pod, queue)
        ticket.deadline, ticket.expires = deadline, None
        self._steer(queue, now)
        return queue

    def leave(self, uid: str) -> None:
        if (queue := self._queue_of.pop(uid, None)) is not None:
            del queue.tickets[uid]
            self._emit(Resume(uid))
            self._moved(queue)

    def _moved(self, queue: LockQueue) -> None:
        if (head := queue.head) is not None:
            self._emit(Resume(head))

    def tend(self, now: float) -> None:
        for queue in list(self.busy.values()):
            self._steer(queue, now)
            for ticket, ahead in queue.places():
                self._review(queue, ticket, ahead, now)
            self._moved(queue)
            if queue.held or queue.tickets or queue.admitting or queue.pause(now):
                continue
            if queue.version is not None:
                del self.busy[queue.node]
            elif not queue.unverified or now - queue.last_seen > _REMEMBER_DELETED_SECONDS:
                del self.busy[queue.node], self.by_node[queue.node]

    def _ticket(self, pod: PodFacts, queue: LockQueue) -> Ticket:
        if self._queue_of.get(pod.uid) is not queue:
            self.leave(pod.uid)
            self._queue_of[pod.uid], queue.tickets[pod.uid] = queue, Ticket(pod)
        self.busy[queue.node] = queue
        return queue.tickets[pod.uid]

    def _review(self, queue: LockQueue, ticket: Ticket, ahead: int, now: float) -> None:
        uid = ticket.pod.uid
        if ticket.deadline is not None:
            is_writing = queue.writing and not ahead
            if not is_writing and now + queue.wait_behind(ahead, now) > ticket.deadline:
                ticket.deadline = None
                self._emit(Resume(uid))
        elif queue.version is not None and (queue.pause(now) or not self._is_in_reach(queue, ahead, now)):
            ticket.expires = None
        elif ticket.expires is None or now < ticket.expires:
            ticket.expires = ticket.expires or now + self._settings.timeouts.bind
            self._pending.wake_soon(self._pending.by_uid[uid], now)
        else:
            self.leave(uid)

    def _is_in_reach(self, queue: LockQueue, ahead: int, now: float) -> bool:
        return queue.wait_behind(ahead, now) <= self._settings.timeouts.bind * _REACH_SHARE

    def _paused(self, queue: LockQueue, cause: str, now: float) -> None:
        self._emit(Decision(NODE_PAUSED, message=cause, node=queue.node))
        self.busy[queue.node] = queue
        self._steer(queue, now)

    def _steer(self, queue: LockQueue, now: float) -> None:
        """Tells the ledger how the hand-over stands, so that placement goes round a slow node."""
        pause = _pause_refusal(queue, now)
        if pause and queue.held:
            queue.held.outlasted_pause = True
        step = min(_CROWDED_SECONDS, self._settings.timeouts.bind / 4)
        wait = queue.wait_behind(len(queue.tickets), now) + (self._settings.timeouts.bind if pause else 0)
        stuck = None if pause else self._why_stuck(queue, now)
        self._ledger.set_flow(queue.node, Flow(stuck, pause, int(wait // step)))
        for uid in queue.tickets if stuck else ():
            self._emit(Resume(uid))
            if queue.tickets[uid].deadline is None:
                self._pending.wake_soon(self._pending.by_uid[uid], now)

    def _why_stuck(self, queue: LockQueue, now: float) -> Refusal | None:
        held, overdue = queue.held, now - self._settings.timeouts.stuck_lock
        if held and held.seen <= overdue and (held.examined or queue.admitting):
            holder = f"pod {held.lock.holder}" if held.lock.holder else "a writer that names no pod"
            return Reason.NODE_LOCK_STUCK.because(f"{LOCK} is still held by {holder}")
        for pod, since in queue.admitting.values():
            if since <= overdue:
                return Reason.NODE_ADMISSION_STUCK.because(f"the kubelet has not reported on pod {pod}")
        return None


def _pause_refusal(queue: LockQueue, now: float) -> Refusal | None:
    pause = queue.pause(now)
    return Reason.NODE_PAUSED.because(pause.cause) if pause else None
