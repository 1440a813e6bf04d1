"""The cards that are reserved for preemptors, from their victims' eviction until they bind."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import msgspec

from extender.engine.effects import Emit, Record
from extender.engine.eligibility import can_make_room
from extender.engine.pending import PendingPod, PendingPods
from extender.engine.preemption.searches import Searches
from extender.engine.role import Role
from extender.engine.work import Work, failure
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.holds import Holds, Transition
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.ledger.views import as_seen_by
from extender.model import kube, names
from extender.model.refusal import Refusal
from extender.model.reservation import Reservation, format_reservation, parse_reservation
from extender.model.settings import Settings
from extender.placement.fit import allocation_refusal, card_names, named_grants
from extender.placement.node_eviction import RulesAt
from extender.placement.placer import Placer
from extender.placement.rules import Rules, is_concerned

log = logging.getLogger(__name__)

# By then a victim that is not terminating was never evicted.
_EVICTION_SECONDS = 5
# By then kube-scheduler, too, has seen the victims go, and the pod's longest back-off is over.
_OFFER_SECONDS = 15
_RULES_SECONDS = 2


@dataclass(slots=True)
class _Kept:
    entry: PendingPod
    reservation: Reservation
    since: float
    # This process saw the victims chosen, so they are known to be on their way out.
    trusted: bool
    evicting: bool = False
    vacated: float | None = None
    rules_due: float = 0


@dataclass
class Reservations:
    _settings: Settings
    _role: Role
    _emit: Emit
    _ledger: Ledger
    _placer: Placer
    _holds: Holds
    _pending: PendingPods
    _searches: Searches
    _kept: dict[str, _Kept] = field(default_factory=dict)
    # Pods whose eviction the API server has accepted. The watch may not show it yet.
    _evicted: set[str] = field(default_factory=set)
    # Each pod's annotation, as we last wrote or read it.
    _annotations: WeakKeyDictionary[PendingPod, str | None] = field(default_factory=WeakKeyDictionary)
    # The UIDs of the pods last evicted for each. They must be gone before others are chosen.
    _victims: WeakKeyDictionary[PendingPod, tuple[str, ...]] = field(default_factory=WeakKeyDictionary)

    @property
    def evicted(self) -> Collection[str]:
        return self._evicted

    def annotation(self, uid: str) -> str | None:
        return format_reservation(self._kept[uid].reservation) if uid in self._kept else None

    def has_victims(self, entry: PendingPod) -> bool:
        """Whether cards are reserved for the pod, or pods evicted for it are still where it could go."""
        ledger = self._ledger
        if entry.uid in self._kept and entry.uid in ledger.holds:
            return True
        victims = (
            ledger.allocations[uid] for uid in self._victims.get(entry, ()) if uid in ledger.allocations
        )
        names = {each.node for each in victims if self._is_going(each)}
        return any(
            can_make_room(ledger.node(name), entry.pod) and not self._rule_refusal(entry, name)
            for name in names
        )

    def leaving(self, name: str, priority: int, spared: Collection[str] = ()) -> list[Allocation]:
        """The node's bound pods whose end a pod of this priority may count on."""
        allocations = self._ledger.node(name).allocations
        uids = {
            uid for uid, each in allocations.items() if each.pod.priority < priority and self._is_going(each)
        }
        for kept in filter(None, map(self._kept.get, allocations)):
            victims = (allocations[uid] for uid in kept.reservation.victims if uid in allocations)
            uids.update(each.pod.uid for each in victims if kept.trusted or self._is_going(each))
        return [
            allocations[uid]
            for uid in sorted(uids)
            if uid not in spared and allocations[uid].kind is Kind.BOUND
        ]

    def nodes_being_left(self) -> set[str]:
        """Every node for which `leaving` may name a pod."""
        ledger = self._ledger
        evicted = (ledger.allocations[uid] for uid in self._evicted if uid in ledger.allocations)
        return {each.node for each in (*ledger.terminating.values(), *ledger.reservations.values(), *evicted)}

    def future_node(
        self, entry: PendingPod, name: str, gone: Iterable[Allocation] = (), spared: Collection[str] = ()
    ) -> NodeState:
        """The node as it will be for this pod, once the `gone` and those that are leaving have left."""
        gone = [*gone, *self.leaving(name, entry.facts.priority, spared)]
        return as_seen_by(self._ledger, [entry.facts], gone, node=name).node(name)

    def future_rules(
        self, entry: PendingPod, name: str, gone: Iterable[Allocation] = (), spared: Collection[str] = ()
    ) -> RulesAt | None:
        """The pod's rules at that same time. None if no rule concerns it."""
        ledger, pod = self._ledger, entry.facts
        if not is_concerned(ledger, pod):
            return None
        leaving = (
            each for node in self.nodes_being_left() for each in self.leaving(node, pod.priority, spared)
        )
        uids = {each.pod.uid for each in (*gone, *leaving)}
        rules = Rules(
            as_seen_by(ledger, [pod]), pod, lambda allocation: allocation.pod.uid not in uids, lasting=True
        )
        return RulesAt(rules, ledger.rows[name])

    def reserve(
        self, entry: PendingPod, allocation: Allocation, victims: Iterable[str], now: float, *, evicting: bool
    ) -> None:
        """If we are `evicting`, the `Evict` records it, before any victim goes."""
        cards = card_names(allocation.grants)
        until = round(now + self._settings.timeouts.room, 3)
        reservation = Reservation(node=allocation.node, cards=cards, victims=tuple(victims), until=until)
        self._kept[entry.uid] = _Kept(entry, reservation, now, trusted=True, evicting=evicting)
        self._holds.put(Transition.RESERVE, allocation)
        if self._is_ours(entry):
            self._annotations[entry] = self.annotation(entry.uid)
            if not evicting:
                self._emit(Record(entry.facts))

    def note_victims(self, entry: PendingPod, victims: Iterable[Allocation]) -> None:
        self._victims[entry] = tuple(allocation.pod.uid for allocation in victims)

    def note_eviction(self, victim: Allocation) -> None:
        self._evicted.add(victim.pod.uid)

    def evictions_done(self, entry: PendingPod, now: float) -> None:
        if (kept := self._kept.get(entry.uid)) is not None:
            kept.evicting, kept.since = False, now

    def release(self, entry: PendingPod, now: float) -> None:
        """A group's reservations are of use only together, so they end together."""
        group = entry.facts.group
        members = [kept.entry for kept in self._kept.values() if group and kept.entry.facts.group == group]
        for each in members or [entry]:
            self._end(each)
            self._pending.wake_soon(each, now)

    def see(self, entry: PendingPod, pod: kube.Pod, now: float) -> None:
        text = pod.metadata.annotations.get(names.RESERVATION)
        # While we are its author, a change to the annotation is our own echo or a user's edit.
        if text != self._annotations.get(entry) and not self._is_ours(entry):
            self._annotations[entry] = text
            self._restore(entry, parse_reservation(text) if text else None, now)

    def tend(self, now: float) -> Work[None]:
        self._evicted = {uid for uid in self._evicted if uid in self._ledger.allocations}
        for kept in list(self._kept.values()):
            if self._kept.get(kept.entry.uid) is kept and not kept.evicting:
                self._review(kept, now)
            now = yield None

    def _review(self, kept: _Kept, now: float) -> None:
        entry, held = kept.entry, self._ledger.holds.get(kept.entry.uid)
        if self._pending.get(entry.uid) is not entry:
            del self._kept[entry.uid]
        elif held is not None and held.kind is Kind.GROUP:
            self._end(entry)
        elif held is None or held.kind is Kind.NOMINATED:
            try:
                cause = self._why_void(kept, held, now)
            except Exception as error:
                cause = failure(f"pod {entry.facts}", error)
            if cause is not None:
                log.info("a preemptor's room ends", extra={"pod": str(entry.facts), "cause": str(cause)})
                self._searches.set_note(
                    [entry], f"the room kept on node {kept.reservation.node} has ended: {cause}"
                )
                self.release(entry, now)

    def _why_void(self, kept: _Kept, held: Allocation | None, now: float) -> Refusal | str | None:
        ledger, entry = self._ledger, kept.entry
        remaining = [ledger.allocations[uid] for uid in kept.reservation.victims if uid in ledger.allocations]
        if now >= kept.reservation.until:
            self._searches.spare(
                entry, (each.pod.uid for each in remaining), now + self._settings.timeouts.room
            )
            return "it timed out"
        if held is None or isinstance(entry.request, Refusal):
            return "the pod cannot use it"
        if not can_make_room(ledger.node(held.node), entry.pod):
            return "the node is lost, or no longer suits the pod"
        if not self._role.active:
            # The leader may still be evicting, and erases the annotation if it gives up.
            kept.since = now
        staying = [allocation for allocation in remaining if not self._is_going(allocation)]
        if staying and now > kept.since + _EVICTION_SECONDS:
            return f"pod {staying[0].pod} was not evicted"
        if now >= kept.rules_due:
            kept.rules_due = now + _RULES_SECONDS
            if (refusal := self._rule_refusal(entry, held.node, remaining)) is not None:
                return refusal
        if remaining:
            return None
        if entry.called and not (entry.candidates and entry.candidates.mask(ledger)[ledger.rows[held.node]]):
            kept.vacated = kept.vacated or now
            if now > kept.vacated + _OFFER_SECONDS:
                return "kube-scheduler does not offer the node"
        request = self._placer.under_quota(entry.facts, entry.request)
        return allocation_refusal(self.future_node(entry, held.node), request, held)

    def _rule_refusal(self, entry: PendingPod, name: str, gone: Iterable[Allocation] = ()) -> Refusal | None:
        """A member's affinity and spread hold at its turn in the plan, and need not once all are placed."""
        at = self.future_rules(entry, name, gone)
        return at.rules.refusal(at.row, repulsion_only=entry.facts.group is not None) if at else None

    def _is_going(self, allocation: Allocation) -> bool:
        return allocation.pod.terminating or allocation.pod.uid in self._evicted

    def _is_ours(self, entry: PendingPod) -> bool:
        is_served = entry.called or self._settings.serves(entry.pod.spec.scheduler_name)
        return self._role.loaded and self._role.active and is_served

    def _restore(self, entry: PendingPod, reservation: Reservation | None, now: float) -> None:
        """The annotation only says where: the amounts are the pod's own, and the time is capped."""
        if not self._holds.allows(Transition.RESERVE, entry.uid):
            return
        self._end(entry)
        if reservation is None or isinstance(request := entry.request, Refusal):
            return
        self._victims[entry] = reservation.victims
        node, until = (
            self._ledger.node(reservation.node),
            min(reservation.until, now + self._settings.timeouts.room),
        )
        if (
            until > now
            and node.facts
            and (grants := named_grants(node, request, reservation.cards)) is not None
        ):
            self._kept[entry.uid] = _Kept(
                entry, msgspec.structs.replace(reservation, until=until), now, trusted=False
            )
            allocation = granted_allocation(entry.facts, node.name, Kind.NOMINATED, request, grants)
            self._holds.put(Transition.RESERVE, allocation)

    def _end(self, entry: PendingPod) -> None:
        self._kept.pop(entry.uid, None)
        self._holds.end(Transition.END_RESERVATION, entry.uid)
        if self._is_ours(entry) and self._annotations.pop(entry, None) is not None:
            self._emit(Record(entry.facts))
