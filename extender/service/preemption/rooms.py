"""The room that is kept for preemptors, from their victims' eviction until they bind."""

import logging
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from extender.cluster.api import ApiError
from extender.ledger.claim import Claim, Kind, granted_claim
from extender.ledger.draft import vacated
from extender.ledger.node_state import NodeState
from extender.model import kube, names
from extender.model.refusal import Refusal
from extender.model.room import Room, format_room, parse_room
from extender.placement.card_search import grants_for, picks_for
from extender.placement.fit import claim_refusal
from extender.service.eligibility import suits
from extender.service.pacing import paced
from extender.service.pending import Pending
from extender.service.state import State

log = logging.getLogger(__name__)

# By then a victim that is not terminating was never evicted.
_EVICTION_SECONDS = 5
# By then kube-scheduler, too, has seen the victims go, and the pod's longest back-off is over.
_OFFER_SECONDS = 15


@dataclass(slots=True)
class _Kept:
    entry: Pending
    room: Room
    since: float
    # This process saw the victims chosen, so they are known to be on their way out.
    trusted: bool
    evicting: bool = False
    vacated: float | None = None


class Rooms:
    def __init__(self, state: State) -> None:
        self._state = state
        self._kept: dict[str, _Kept] = {}
        # Pods whose eviction the API server has accepted. The watch may not show it yet.
        self._evicted: set[str] = set()

    def has_victims(self, entry: Pending) -> bool:
        """Whether room is kept for the pod, or pods evicted for it are still where it could go."""
        ledger = self._state.ledger
        if entry.uid in self._kept and entry.uid in ledger.holds:
            return True
        victims = (ledger.claims[uid] for uid in entry.preempting.victims if uid in ledger.claims)
        return any(self._is_going(each) and suits(ledger.node(each.node), entry.pod) for each in victims)

    def leaving(self, node: NodeState, priority: int, spared: Collection[str] = ()) -> list[Claim]:
        """The node's bound pods whose end a pod of this priority may count on."""
        claims = node.claims
        uids = {uid for uid, each in claims.items() if each.pod.priority < priority and self._is_going(each)}
        for kept in filter(None, map(self._kept.get, claims)):
            victims = (claims[uid] for uid in kept.room.victims if uid in claims)
            uids.update(each.pod.uid for each in victims if kept.trusted or self._is_going(each))
        return [claims[uid] for uid in sorted(uids) if uid not in spared and claims[uid].kind is Kind.BOUND]

    def nodes_being_left(self) -> set[str]:
        """Every node for which `leaving` may name a pod."""
        ledger = self._state.ledger
        evicted = (ledger.claims[uid] for uid in self._evicted if uid in ledger.claims)
        return {claim.node for claim in (*ledger.terminating.values(), *ledger.rooms.values(), *evicted)}

    def future_node(
        self, entry: Pending, name: str, gone: Iterable[Claim] = (), spared: Collection[str] = ()
    ) -> NodeState:
        """The node as it will be for this pod, once the `gone` and those that are leaving have left."""
        node, priority = self._state.ledger.node(name), entry.facts.priority
        yielding = (
            claim
            for uid, claim in node.claims.items()
            if uid == entry.uid or (claim.kind is Kind.ROOM and claim.pod.priority < priority)
        )
        return vacated(node, [*gone, *yielding, *self.leaving(node, priority, spared)])

    def keep(self, entry: Pending, claim: Claim, victims: Iterable[str], now: float) -> None:
        """Books the room in memory. `record` must follow, before any eviction."""
        cards = tuple(tuple(use.uuid for use in grant.cards) for grant in claim.grants)
        until = now + self._state.settings.timeouts.room
        room = Room(node=claim.node, cards=cards, victims=tuple(victims), until=round(until, 3))
        self._book(_Kept(entry, room, now, trusted=True, evicting=True), claim)

    async def record(self, entry: Pending) -> None:
        if (kept := self._kept.get(entry.uid)) is not None:
            text = entry.preempting.annotation = format_room(kept.room)
            await self._state.patch_pod(entry.facts, {"annotations": {names.ROOM: text}})

    def note_eviction(self, victim: Claim) -> None:
        self._evicted.add(victim.pod.uid)

    def evictions_done(self, entry: Pending, now: float) -> None:
        if (kept := self._kept.get(entry.uid)) is not None:
            kept.evicting, kept.since = False, now

    def release(self, entry: Pending, now: float) -> None:
        """A group's rooms are of use only together, so they end together."""
        group = entry.facts.group
        mates = [kept.entry for kept in self._kept.values() if group and kept.entry.facts.group == group]
        for each in mates or [entry]:
            self._end(each)
            self._state.pending.wake_soon(each, now)

    def see(self, entry: Pending, pod: kube.Pod, now: float) -> None:
        text = pod.metadata.annotations.get(names.ROOM)
        # While we are its author, a change to the annotation is our own echo or a user's edit.
        if not self._is_ours(entry) and text != entry.preempting.annotation:
            entry.preempting.annotation = text
            self._restore(entry, parse_room(text) if text else None, now)
        self._follow_nomination(entry, now)

    async def tend(self) -> None:
        ledger = self._state.ledger
        self._evicted = {uid for uid in self._evicted if uid in ledger.claims}
        # A failed bind puts its room back, though the room may have ended meanwhile.
        for uid in ledger.rooms.keys() - self._kept.keys():
            ledger.drop(uid)
        async for kept in paced(list(self._kept.values())):
            if self._kept.get(kept.entry.uid) is kept and not kept.evicting:
                self._review(kept, time.time())

    def _review(self, kept: _Kept, now: float) -> None:
        entry, held = kept.entry, self._state.ledger.holds.get(kept.entry.uid)
        if self._state.pending.get(entry.uid) is not entry:
            del self._kept[entry.uid]
        elif held is not None and held.kind is Kind.GROUP:
            self._end(entry)
        elif (held is None or held.kind is Kind.ROOM) and (cause := self._why_void(kept, held, now)):
            log.info("a preemptor's room ends", extra={"pod": str(entry.facts), "cause": cause})
            entry.preempting.note = f"the room kept on node {kept.room.node} has ended: {cause}"
            self.release(entry, now)

    def _why_void(self, kept: _Kept, held: Claim | None, now: float) -> str | None:
        state, entry = self._state, kept.entry
        remaining = [state.ledger.claims[uid] for uid in kept.room.victims if uid in state.ledger.claims]
        if now >= kept.room.until:
            again = now + state.settings.timeouts.room
            entry.preempting.spared |= {claim.pod.uid: again for claim in remaining}
            return "it timed out"
        if held is None or isinstance(entry.request, Refusal):
            return "the pod cannot use it"
        if not state.active:
            # The leader may still be evicting, and erases the annotation if it gives up.
            kept.since = now
        staying = [claim for claim in remaining if not self._is_going(claim)]
        if staying and now > kept.since + _EVICTION_SECONDS:
            return f"pod {staying[0].pod} was not evicted"
        if remaining:
            return None
        if entry.called and not (
            entry.candidates and entry.candidates.mask(state.ledger)[state.ledger.rows[held.node]]
        ):
            kept.vacated = kept.vacated or now
            if now > kept.vacated + _OFFER_SECONDS:
                return "kube-scheduler does not offer the node"
        request = state.placer.under_quota(entry.facts, entry.request)
        refusal = claim_refusal(self.future_node(entry, held.node), request, held)
        return str(refusal) if refusal else None

    def _is_going(self, claim: Claim) -> bool:
        return claim.pod.terminating or claim.pod.uid in self._evicted

    def _is_ours(self, entry: Pending) -> bool:
        state = self._state
        is_served = entry.called or state.settings.serves(entry.pod.spec.scheduler_name)
        return state.loaded and state.active and is_served

    def _book(self, kept: _Kept, claim: Claim) -> None:
        ledger = self._state.ledger
        self._kept[kept.entry.uid] = kept
        ledger.put(msgspec.structs.replace(claim, kind=Kind.ROOM, expires=None, turn=ledger.next_turn()))

    def _restore(self, entry: Pending, room: Room | None, now: float) -> None:
        """The annotation only says where: the amounts are the pod's own, and the time is capped."""
        state, request = self._state, entry.request
        held = state.ledger.holds.get(entry.uid)
        if held is not None and held.kind is not Kind.ROOM:
            return
        state.ledger.drop(entry.uid)
        self._kept.pop(entry.uid, None)
        if room is None or isinstance(request, Refusal):
            return
        entry.preempting.victims = room.victims
        node = state.ledger.node(room.node)
        if room.until > now and node.facts and (picks := picks_for(node, request, room.cards)) is not None:
            room = msgspec.structs.replace(room, until=min(room.until, now + state.settings.timeouts.room))
            grants = grants_for(node, request, picks)
            claim = granted_claim(entry.facts, room.node, Kind.ROOM, request, grants)
            self._book(_Kept(entry, room, now, trusted=False), claim)

    def _follow_nomination(self, entry: Pending, now: float) -> None:
        """kube-scheduler keeps a nominated pod's CPU for it, but knows nothing of the cards or the group."""
        state, dealings, name = self._state, entry.preempting, entry.pod.status.nominated_node_name
        if name == dealings.nomination or not state.loaded:
            return
        dealings.nomination = name
        if not name or entry.uid in state.ledger.holds or state.shadow:
            return
        claims = state.ledger.node(name).claims
        victims = [claims[uid] for uid in dealings.proposed.get(name, ()) if uid in claims]
        dealings.victims = tuple(claim.pod.uid for claim in victims)
        for seat in dealings.group_seats.get(name) or self._own_seat(entry, name, victims):
            self._keep_if_free(seat, victims, now)

    def _own_seat(self, entry: Pending, name: str, victims: list[Claim]) -> list[Claim]:
        placer = self._state.placer
        if isinstance(entry.request, Refusal) or not entry.request.asks:
            return []
        request = placer.under_quota(entry.facts, entry.request)
        grants = placer.fit(self.future_node(entry, name, victims), request)
        if isinstance(grants, Refusal):
            return []
        return [granted_claim(entry.facts, name, Kind.ROOM, request, grants)]

    def _keep_if_free(self, seat: Claim, victims: list[Claim], now: float) -> None:
        state = self._state
        entry = state.pending.get(seat.pod.uid)
        if entry is None or entry.uid in state.ledger.holds or isinstance(entry.request, Refusal):
            return
        request = state.placer.under_quota(entry.facts, entry.request)
        if claim_refusal(self.future_node(entry, seat.node, victims), request, seat) is None:
            gone = (*victims, *self.leaving(state.ledger.node(seat.node), entry.facts.priority))
            self.keep(entry, seat, sorted({each.pod.uid for each in gone if each.node == seat.node}), now)
            self.evictions_done(entry, now)
            if self._is_ours(entry):
                state.spawn(self._record_quietly(entry))

    async def _record_quietly(self, entry: Pending) -> None:
        with suppress(ApiError):
            await self.record(entry)

    def _end(self, entry: Pending) -> None:
        state = self._state
        self._kept.pop(entry.uid, None)
        if entry.uid in state.ledger.rooms:
            state.ledger.drop(entry.uid)
        if entry.preempting.annotation is not None and self._is_ours(entry):
            entry.preempting.annotation = None
            state.spawn(self._erase(entry))

    async def _erase(self, entry: Pending) -> None:
        # An annotation that stays behind runs out by itself.
        with suppress(ApiError):
            await self._state.patch_pod(entry.facts, {"annotations": {names.ROOM: None}})
            await self.record(entry)
