"""Keeps the ledger in step with the cluster's pods."""

from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from extender.devices.hami.booking import early_choice
from extender.devices.lock import EXPIRY_SECONDS
from extender.devices.reading import resolve_request
from extender.engine.bind.hand_overs import HandOvers
from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import Act, Decision, warning
from extender.engine.eviction.proposals import Proposals
from extender.engine.expiring import Expiring
from extender.engine.groups.registry import Groups
from extender.engine.queue.queue import Queue
from extender.engine.reservations.nominations import Nominations
from extender.engine.reservations.store import Reservations
from extender.engine.work import failure
from extender.ledger.allocation import Allocation, Kind, after_update, is_unlimited, recorded_allocation
from extender.ledger.holds import Transition
from extender.model import kube
from extender.model.errors import InputError
from extender.model.pod import why_unschedulable
from extender.model.record import has_record

# A late read or call may still show a pod that has ended. It is remembered for longer than kube-scheduler's
# view can be behind; or once there are many, for far longer than a read can take.
_ENDED_SECONDS = 600
_MANY_ENDED, _MANY_ENDED_SECONDS = 10_000, 60
_UNWATCHED_SECONDS = 600
_TIDY_SECONDS = 10


@dataclass
class Pods(Part):
    """The watch is ordered and is believed. Calls and live reads may only add what it has yet to show."""

    _hand_overs: HandOvers
    _groups: Groups
    _reservations: Reservations
    _nominations: Nominations
    _proposals: Proposals
    _queue: Queue
    # By UID: what HAMi has chosen for an unbound pod, and when we first saw that.
    _early_choices: dict[str, tuple[tuple[str, str], float]] = field(default_factory=dict)
    _tidied: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._ended = Expiring[str](self._ledger)

    def uids(self) -> set[str]:
        """Every pod of which something is kept. One that a new list lacks has ended."""
        waiting = *self._pending.by_uid, *self._early_choices, *self._cache.claims.uids()
        return {*self._ledger.allocations, *self._groups.by_uid, *waiting}

    def see(self, pod: kube.Pod, now: float) -> None:
        try:
            self._see(self._cache.claims.see_pod(pod, now), now)
        except Exception as error:
            self._see(kube.unreadable(pod, str(failure(f"pod {pod.metadata.name}", error))), now)

    def end(self, uid: str, now: float, last_seen: kube.Pod | None = None) -> None:
        self._ended[uid] = now + (_ENDED_SECONDS if len(self._ended) < _MANY_ENDED else _MANY_ENDED_SECONDS)
        self._forget(uid, now, last_seen)

    def is_bound(self, uid: str) -> bool:
        return uid in self._ledger.allocations and uid not in self._ledger.holds

    def note_call(self, pod: kube.Pod, now: float) -> PendingPod:
        """The entry for a pod that a call brings. It is not kept if the pod is bound or has ended."""
        if pod.uid in self._ended or self.is_bound(pod.uid):
            return self._pending.read(pod, now)
        entry = self._pending.note(pod, now, called=True)
        self._groups.see_pending(entry, now)
        return entry

    def note_bound(self, pod: kube.Pod, now: float) -> None:
        """Books the pod if our own Binding or a live read shows it as bound."""
        if pod.spec.node_name and not (pod.finished or pod.uid in self._ended or self.is_bound(pod.uid)):
            self.see(pod, now)

    def tidy(self, now: float) -> None:
        if now - self._tidied > _TIDY_SECONDS:
            self._tidied = now
            self._ended.expire()
            for entry in list(self._pending.by_uid.values()):
                if not entry.watched and now - entry.last_heard > _UNWATCHED_SECONDS:
                    self._forget(entry.uid, now)

    def warn_if_odd(self, allocation: Allocation) -> None:
        """Of a bound pod that counts for more than it seems to."""
        facts = self._ledger.node(allocation.node).facts
        if is_unlimited(allocation):
            reason = "UnlimitedMemory"
            message = "recorded with 0 MiB, so it has no limit and counts as its whole card"
        elif allocation.unreadable is not None and facts is not None and facts.cards_refusal is None:
            reason = "BookingUnreadable"
            message = f"its node takes no GPU pods while it runs: {allocation.unreadable}"
        else:
            return
        self._emit(Decision(Act(message, reason, "Warning"), [allocation.pod], message, allocation.node))

    def _see(self, pod: kube.Pod, now: float) -> None:
        if pod.uid in self._ended:
            del self._ended[pod.uid]
        if pod.finished:
            self.end(pod.uid, now, pod)
            self._groups.see_finished(pod, now)
        elif pod.spec.node_name:
            self._book(pod, now)
        elif not self.is_bound(pod.uid):
            self._see_unbound(pod, now)

    def _forget(self, uid: str, now: float, last_seen: kube.Pod | None = None) -> None:
        allocation = self._holds.end(Transition.END_POD, uid)
        self._hand_overs.leave(uid)
        self._pending.remove(uid)
        self._groups.forget(uid, now)
        self._cache.running.forget(uid)
        self._cache.budgets.forget(uid)
        self._cache.claims.forget(uid, now)
        self._reservations.forget(uid)
        self._nominations.forget(uid)
        self._queue.forget(uid, now)
        self._early_choices.pop(uid, None)
        if allocation is not None:
            self._hand_overs.see_end(allocation, last_seen, now)

    def _recorded(self, pod: kube.Pod, node: str) -> Allocation:
        return recorded_allocation(pod, node, self._settings, self._ledger.node(node).allocator)

    def _book(self, pod: kube.Pod, now: float) -> None:
        held, allocation = self._ledger.allocations.get(pod.uid), self._recorded(pod, pod.spec.node_name)
        allocator = self._ledger.node(allocation.node).allocator
        if allocator.is_predicting and not allocation.grants and held and held.node == allocation.node:
            # The watch has yet to show its claims' devices.
            allocation = msgspec.structs.replace(allocation, grants=held.grants, uses=held.uses)
        if held is not None and held.kind is Kind.BOUND:
            allocation = allocation if allocator.is_predicting else after_update(held, allocation, allocator)
        else:
            if held is not None and (held.node, held.grants) == (allocation.node, allocation.grants):
                allocation = msgspec.structs.replace(allocation, turn=held.turn)
            self._hand_overs.leave(pod.uid)
            self._introduce(pod, allocation, self._pending.remove(pod.uid))
        self._holds.put(Transition.BOOK, allocation)
        self._hand_overs.see_bound(pod, allocation, now)
        self._groups.see_bound(pod, allocation, now)
        # As the ledger has it, with any cards that follow from its request alone.
        self._cache.running.see(pod, self._ledger.allocations[pod.uid], now)
        self._ledger.openings += self._cache.budgets.see_bound(pod, allocation.pod)
        self._nominations.forget(pod.uid)
        self._reservations.see(pod, now)
        self._queue.see_bound(pod.uid, now)

    def _introduce(self, pod: kube.Pod, allocation: Allocation, entry: PendingPod | None) -> None:
        """What is done once for each bound pod."""
        self.warn_if_odd(allocation)
        settings = self._settings
        learns = settings.node_policy == "pack" and (
            allocation.grants or settings.serves(pod.spec.scheduler_name)
        )
        if learns and not (entry and entry.observed):
            with suppress(InputError):
                self._placer.observe(resolve_request(pod, settings))

    def _see_unbound(self, pod: kube.Pod, now: float) -> None:
        if pod.metadata.deletion_timestamp is not None:
            self.end(pod.uid, now)
            return
        served = self._settings.serves(pod.spec.scheduler_name)
        if served or pod.uid in self._pending.by_uid or has_record(pod.metadata.annotations):
            asked = (
                known.request if (known := self._pending.get(pod.uid)) and known.pod.spec.claimed else None
            )
            entry = self._pending.note(pod, now, watched=True)
            if asked not in (None, entry.request):
                self._queue.forget(pod.uid, now)
                self._pending.wake_soon(entry, now)
            self._warn_if_mapped(entry)
            self._shorten_hold(entry, now)
            self._groups.see_pending(entry, now)
            self._reservations.see(pod, now)
            self._proposals.follow(entry, now)
            self._queue.see_pending(entry, now)
        else:
            self._groups.see_foreign(pod, now)
        if not served and pod.spec.scheduler_name in self._settings.hami_scheduler_names:
            self._hold_for_hami(pod, now)

    def _warn_if_mapped(self, entry: PendingPod) -> None:
        """kube-scheduler's own message names neither the resource nor the class."""
        resource, shares = self._settings.resource_names.count, self._settings.shares_scheduler_name
        name = self._cache.owners.inventory.mapping.get(resource)
        if name is not None and "cannot fit resource" in (why_unschedulable(entry.pod) or ""):
            message = (
                f"DeviceClass {name} maps {resource}, so kube-scheduler refuses pods that name GPU memory or "
                f"cores. Give such a pod schedulerName {shares} and no claims, or remove the class's "
                "extendedResourceName"
            )
            self._emit(Decision(warning("DeviceClassRefusesShares"), [entry.facts], message))

    def _shorten_hold(self, entry: PendingPod, now: float) -> None:
        """A new verdict on the pod means that kube-scheduler waits for its volumes no longer."""
        held = self._ledger.holds.get(entry.uid)
        if held and held.expires and entry.pod.status.conditions != entry.held_under:
            self._holds.put(Transition.SCORE, held, min(held.expires, now + self._settings.timeouts.hold))

    def _hold_for_hami(self, pod: kube.Pod, now: float) -> None:
        """HAMi never checks its choice again. Its age counts from when we saw it, as clocks may differ."""
        choice, known = early_choice(pod), self._early_choices.get(pod.uid)
        if choice is not None:
            seen = known[1] if known and known[0] == choice else now
            self._early_choices[pod.uid] = choice, seen
            if now < (expires := seen + EXPIRY_SECONDS):
                self._holds.put(Transition.HAMI_CHOOSES, self._recorded(pod, choice[0]), expires)
                return
        self._holds.end(Transition.HAMI_GIVES_UP, pod.uid)
