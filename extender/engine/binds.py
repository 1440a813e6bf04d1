"""What a bind decides: the final check, and when its turn at the node's lock has come."""

import logging
from dataclasses import dataclass

from msgspec.structs import replace

from extender.devices.lock import Holder
from extender.engine.effects import Count, Emit, Inform, Warn
from extender.engine.groups.calls import MemberCalls
from extender.engine.hand_over.locks import Locks
from extender.engine.hand_over.queue import LockQueue
from extender.engine.hand_over.queues import HandOvers
from extender.engine.pending import PendingPod, PendingPods
from extender.engine.upkeep import Upkeep
from extender.ledger.allocation import Allocation
from extender.ledger.holds import Holds, Transition
from extender.ledger.ledger import Ledger
from extender.ledger.views import as_seen_by
from extender.model.refusal import Reason, Refusal
from extender.model.selectors import untolerated
from extender.placement.placer import Placer
from extender.placement.rules import Rules, is_concerned

log = logging.getLogger(__name__)


class BindError(Exception):
    """The pod was not bound. The message goes to kube-scheduler, which will try again."""


class DeniedError(BindError):
    """The API server has rejected the Binding for a cause that trying again will not change."""


class OutOfReachError(BindError):
    """The pod keeps its place in the node's queue, and is woken when its turn is near."""


@dataclass
class Binds:
    """A bind is `check`ed, waits for its turn, is `check`ed again just before its writes, and `end`s."""

    _emit: Emit
    _ledger: Ledger
    _placer: Placer
    _holds: Holds
    _pending: PendingPods
    _hand_overs: HandOvers
    _members: MemberCalls
    _locks: Locks
    _upkeep: Upkeep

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

    def end(self, entry: PendingPod, node: str, now: float, error: Exception | None = None) -> None:
        """With no `error`, the pod is bound and has been booked."""
        where = {"pod": str(entry.facts), "node": node}
        if error is not None:
            self._holds.end(Transition.FAIL_BIND, entry.uid)
            self._members.bind_failed(entry, now)
            if isinstance(error, OutOfReachError):
                return
            self._hand_overs.leave(entry.uid)
            if isinstance(error, DeniedError):
                self._upkeep.deny(entry, str(error), now)
            log.info("a bind failed", extra={**where, "cause": str(error)})
            self._emit(Count("binds", ("failed",)))
            self._emit(Warn(entry.facts, "BindingFailed", f"not bound to {node}: {error}"))
        elif (allocation := self._ledger.allocations.get(entry.uid)) is not None:
            cards = ", ".join(f"{use.name} ({use.memory} MiB, {use.cores} cores)" for use in allocation.uses)
            log.info("bound a pod", extra={**where, "cards": cards})
            self._emit(Count("binds", ("bound",)))
            self._emit(Inform(entry.facts, "BindingSucceed", f"bound to {node}{cards and ': '}{cards}"))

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
