"""What a bind decides: the final check, and when its turn at the node's lock has come."""

from dataclasses import dataclass

from msgspec.structs import replace

from extender.devices.lock import Holder
from extender.engine.bind.hand_overs import HandOvers
from extender.engine.bind.lock_queue import LockQueue
from extender.engine.bind.locks import Locks
from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import BIND_FAILED, BOUND, Decision
from extender.engine.groups.calls import MemberCalls
from extender.engine.pods import Pods
from extender.engine.upkeep import Upkeep
from extender.ledger.allocation import Allocation
from extender.ledger.holds import Transition
from extender.ledger.views import as_seen_by
from extender.model.kube import Pod
from extender.model.refusal import Reason, Refusal
from extender.model.selectors import untolerated
from extender.placement.rules import Rules, is_concerned


class BindError(Exception):
    """The pod was not bound. The message goes to kube-scheduler, which will try again."""


class DeniedError(BindError):
    """The API server has rejected the Binding for a cause that trying again will not change."""


class OutOfReachError(BindError):
    """The pod keeps its place in the node's queue, and is woken when its turn is near."""


@dataclass
class Binds(Part):
    """A bind is `check`ed, waits for its turn, is `check`ed again just before its writes, and `end`s."""

    _hand_overs: HandOvers
    _members: MemberCalls
    _locks: Locks
    _upkeep: Upkeep
    _pods: Pods

    def begin(self, pod: Pod, now: float) -> PendingPod:
        """For a pod that is not known to wait, as it was just read."""
        self._pods.note_bound(pod, now)
        return self._pods.note_call(pod, now)

    def join(self, entry: PendingPod, node: str, deadline: float, now: float) -> LockQueue:
        """The line for the node's lock. A pod that waited outside its bind call keeps its place."""
        return self._hand_overs.join(entry.facts, node, deadline, now)

    def check(self, entry: PendingPod, node: str, now: float, *, last: bool) -> Allocation:
        """Holds the pod's cards on the node, or raises `BindError`."""
        self._require_pending(entry)
        outcome = entry.request
        if isinstance(outcome, Refusal):
            raise BindError(outcome)
        refusal = self._members.bind_refusal(entry, node, now, last=last) or self._rule_refusal(entry, node)
        if isinstance(allocation := refusal or self._placer.allocate(entry.facts, outcome, node), Refusal):
            raise BindError(allocation)
        held = self._ledger.holds.get(entry.uid)
        self._holds.put(Transition.START_BIND, replace(allocation, firm=last or bool(held and held.firm)))
        return allocation

    def has_turn(self, entry: PendingPod, queue: LockQueue, now: float) -> bool:
        """For a pod that has joined the queue. Raises `BindError` if it is to wait no longer."""
        self._require_pending(entry)
        is_holder = queue.holder == Holder(entry.facts.namespace, entry.facts.name)
        if queue.version is None:
            raise BindError(f"node {queue.node} no longer exists")
        if (tainted := self._taint_refusal(entry, queue.node)) is not None:
            raise BindError(tainted)
        if not is_holder and (stuck := self._ledger.node(queue.node).flow.stuck) is not None:
            raise BindError(stuck)
        if entry.uid not in queue.tickets or queue.tickets[entry.uid].deadline is None:
            raise OutOfReachError(f"pod {entry.facts} waits its turn for node {queue.node}")
        if is_holder:
            self._locks.examine(queue, now, for_holder=True)
        return queue.head == entry.uid and queue.is_free(now)

    def binding_annotations(self, pod: Pod, allocation: Allocation, now: float) -> dict[str, str]:
        allocator, grants = self._ledger.node(allocation.node).allocator, allocation.grants
        return allocator.binding_annotations(pod, allocation.node, grants, now) if grants else {}

    def end(self, entry: PendingPod, node: str, now: float, error: Exception | None = None) -> None:
        """With no `error`, the pod is bound and has been booked."""
        if error is not None:
            self._holds.end(Transition.FAIL_BIND, entry.uid)
            self._members.bind_failed(entry, now)
            if isinstance(error, OutOfReachError):
                return
            self._hand_overs.leave(entry.uid)
            if isinstance(error, DeniedError):
                self._upkeep.deny(entry, str(error), now)
            self._emit(Decision(BIND_FAILED, [entry.facts], f"not bound to {node}: {error}", node))
        elif (allocation := self._ledger.allocations.get(entry.uid)) is not None:
            cards = ", ".join(f"{use.name} ({use.memory} MiB, {use.cores} cores)" for use in allocation.uses)
            self._emit(Decision(BOUND, [entry.facts], f"bound to {node}{cards and ': '}{cards}", node))

    def _rule_refusal(self, entry: PendingPod, node: str) -> Refusal | None:
        """What may have come since kube-scheduler chose. Affinity and spread are as of that moment."""
        ledger, pod = self._ledger, entry.facts
        refusal = self._taint_refusal(entry, node)
        if refusal is None and node in ledger.rows and is_concerned(ledger, pod):
            rules = Rules(as_seen_by(ledger, [pod]), pod)
            refusal = None if rules.unknown else rules.refusal(ledger.rows[node], repulsion_only=True)
        return refusal

    def _taint_refusal(self, entry: PendingPod, node: str) -> Refusal | None:
        facts = self._ledger.node(node).facts
        is_tainted = facts is not None and untolerated(facts.taints, entry.pod.spec.tolerations, soft=False)
        return Refusal(Reason.NODE_TAINTED) if is_tainted else None

    def _require_pending(self, entry: PendingPod) -> None:
        if self._pending.get(entry.uid) is not entry:
            raise BindError(f"pod {entry.facts} no longer waits to be bound")
