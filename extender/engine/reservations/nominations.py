"""The cards that are kept for a job from its victims' eviction until it binds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import NOMINATION_ENDED, Decision
from extender.engine.eviction.departures import Departures
from extender.engine.expiring import Expiring
from extender.engine.feasible import can_make_room
from extender.engine.queue.order import Order
from extender.engine.reservations.store import Purpose
from extender.engine.work import failure
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.reservation import Reservation
from extender.model.pod import PodFacts
from extender.model.record import Recorded
from extender.model.refusal import Refusal
from extender.placement.fit import allocation_refusal, card_names

# By then a victim that is not terminating was never evicted.
EVICTION_SECONDS = 5
# By then kube-scheduler, too, has seen the victims go, and the pod's longest back-off is over.
_OFFER_SECONDS = 15
_RULES_SECONDS = 2


@dataclass(slots=True, eq=False, kw_only=True)
class Nomination(Reservation):
    """For one pod, under its UID."""

    kind: Kind = Kind.NOMINATED
    # The UIDs of the pods whose end makes the room.
    victims: tuple[str, ...]
    # This process saw the victims chosen, so they are known to be on their way out.
    trusted: bool
    evicting: bool = False
    vacated: float | None = None
    rules_due: float = 0


@dataclass
class Nominations(Purpose[Nomination]):
    _order: Order
    _departures: Departures
    kind = Kind.NOMINATED
    is_followed = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._departures.nominations = self.by_key

    def nominate(self, allocation: Allocation, victims: Sequence[str], now: float, *, evicting: bool) -> None:
        """If we are `evicting`, the `Evict` records it, before any victim goes."""
        nomination = self._nomination(
            allocation, victims, now, now + self._cache.running.time_to_leave(victims)
        )
        nomination.trusted, nomination.evicting = True, evicting
        self._store.make(nomination, write=not evicting)

    def has_victims(self, entry: PendingPod) -> bool:
        """Whether cards are kept for the pod, or pods evicted for it are still where it could go."""
        ledger = self._ledger
        if entry.uid in self.by_key and entry.uid in ledger.holds:
            return True
        victims = (ledger.allocations[uid] for uid in entry.victims if uid in ledger.allocations)
        return any(
            can_make_room(ledger.node(name), entry.pod) and not self._rule_refusal(entry, name)
            for name in {each.node for each in victims if self._departures.is_going(each)}
        )

    def evictions_done(self, uid: str, now: float) -> None:
        if (nomination := self.by_key.get(uid)) is not None:
            nomination.evicting, nomination.since = False, now

    def release(self, first: PodFacts, now: float) -> None:
        """A group's nominations are of use only together, so they end together."""
        for each in list(self.by_key.values()):
            pod = each.allocations[0].pod
            if pod.uid == first.uid or (first.group and pod.group == first.group):
                self._store.release(each)
                if (member := self._pending.get(pod.uid)) is not None:
                    self._pending.wake_soon(member, now)

    def forget(self, uid: str) -> None:
        """The pod is bound, or has ended."""
        if (nomination := self.by_key.get(uid)) is not None:
            self._store.release(nomination, write=False)

    def review(self, reservation: Nomination, now: float) -> None:
        uid = reservation.allocations[0].pod.uid
        entry, held = self._pending.get(uid), self._ledger.holds.get(uid)
        if reservation.evicting or (held and held.kind not in (Kind.NOMINATED, Kind.GROUP)):
            return
        if entry is None:
            # A member that is yet to be created keeps its cards for as long as its group wants them.
            if held is None or held.kind is Kind.GROUP or now >= reservation.until:
                self._store.release(reservation)
        elif held is not None and held.kind is Kind.GROUP:
            self._store.release(reservation)
        else:
            try:
                cause = self._why_void(reservation, entry, held, now)
            except Exception as error:
                cause = failure(f"pod {entry.facts}", error)
            if cause is not None:
                node = reservation.allocations[0].node
                self._emit(Decision(NOMINATION_ENDED, [entry.facts], str(cause), node))
                if (job := self._order.by_uid.get(uid)) is not None:
                    job.notes["preemption"] = f"Preemption: the room kept on node {node} has ended: {cause}"
                self.release(entry.facts, now)

    def expire(self, reservation: Nomination, now: float) -> None:
        """Victims that have not left by now are counted on no more."""
        job = self._order.by_uid.get(reservation.allocations[0].pod.uid)
        if job is not None and not reservation.evicting:
            job.spared = job.spared or Expiring(self._ledger)
            job.spared.update(dict.fromkeys(reservation.victims, now + self._settings.timeouts.room))
        self.review(reservation, now)

    def recorded(self, reservation: Nomination, uid: str) -> Recorded:
        (allocation,) = reservation.allocations
        cards, until = card_names(allocation.grants), round(reservation.until, 3)
        return Recorded(
            kind=self.kind, node=allocation.node, cards=cards, until=until, victims=reservation.victims
        )

    def restore(self, uid: str, recorded: Recorded, now: float) -> None:
        if uid in self._ledger.allocations or (entry := self._pending.get(uid)) is None:
            return
        entry.victims = recorded.victims
        until = min(recorded.until, now + self._cache.running.time_to_leave(recorded.victims))
        if until > now and (allocation := self._named(uid, recorded)) is not None:
            self._store.make(self._nomination(allocation, recorded.victims, now, until), write=False)

    def _nomination(self, cards: Allocation, victims: Iterable[str], now: float, until: float) -> Nomination:
        pod = cards.pod
        return Nomination(
            key=pod.uid,
            allocations=[cards],
            owners={pod.uid},
            since=now,
            until=until,
            recorded_on=[pod],
            victims=tuple(victims),
            trusted=False,
        )

    def _why_void(
        self, nomination: Nomination, entry: PendingPod, held: Allocation | None, now: float
    ) -> Refusal | str | None:
        ledger = self._ledger
        remaining = [ledger.allocations[uid] for uid in nomination.victims if uid in ledger.allocations]
        if now >= nomination.until:
            return "it timed out"
        if held is None or isinstance(entry.request, Refusal):
            return "the pod cannot use it"
        if not can_make_room(ledger.node(held.node), entry.pod):
            return "the node is lost, or no longer suits the pod"
        if not self._role.active:
            # The leader may still be evicting, and erases the record if it gives up.
            nomination.since = now
        staying = [each for each in remaining if not self._departures.is_going(each)]
        if staying and now > nomination.since + EVICTION_SECONDS:
            return f"pod {staying[0].pod} was not evicted"
        if now >= nomination.rules_due:
            nomination.rules_due = now + _RULES_SECONDS
            if (refusal := self._rule_refusal(entry, held.node, remaining)) is not None:
                return refusal
        if remaining:
            return None
        if entry.called and not (entry.candidates and entry.candidates.has(ledger, held.node)):
            nomination.vacated = nomination.vacated or now
            if now > nomination.vacated + _OFFER_SECONDS:
                return "kube-scheduler does not offer the node"
        request = self._placer.under_quota(entry.facts, entry.request)
        return allocation_refusal(self._departures.node_after(entry.facts, held.node), request, held)

    def _rule_refusal(self, entry: PendingPod, name: str, gone: Iterable[Allocation] = ()) -> Refusal | None:
        """A member's affinity and spread hold at its turn in the plan, and need not once all are placed."""
        at = self._departures.rules_after(entry.facts, name, gone)
        return at.rules.refusal(at.row, repulsion_only=entry.facts.group is not None) if at else None
