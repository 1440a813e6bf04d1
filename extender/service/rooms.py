"""The room that is kept for preemptors, from their victims' eviction until they bind."""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from extender.cluster.api import ApiError
from extender.ledger.claim import Claim, Kind, granted_claim
from extender.ledger.node_state import NodeState
from extender.model import kube, names
from extender.model.room import Room, format_room, parse_room
from extender.placement.card_search import grants_for, picks_for
from extender.placement.fit import claim_refusal
from extender.placement.victims import vacated
from extender.service.pending import Pending
from extender.service.state import State

log = logging.getLogger(__name__)

# By then a victim that is not terminating was never evicted.
_EVICTION_SECONDS = 5
# By then kube-scheduler, too, has seen the victims go.
_OFFER_SECONDS = 10


@dataclass(slots=True)
class _Kept:
    entry: Pending
    room: Room
    since: float
    # This process chose the victims, so they are known to be on their way out.
    trusted: bool
    evicting: bool = False
    vacated: float | None = None


class Rooms:
    def __init__(self, state: State) -> None:
        self._state = state
        self._kept: dict[str, _Kept] = {}

    def keeps(self, entry: Pending) -> bool:
        return entry.uid in self._kept and entry.uid in self._state.ledger.holds

    def leaving(self, priority: int, spared: Collection[str] = ()) -> list[Claim]:
        """The bound pods whose end a pod of this priority may count on."""
        ledger = self._state.ledger
        leaving = {uid: claim for uid, claim in ledger.terminating.items() if claim.pod.priority < priority}
        for kept in self._kept.values():
            known = ledger.claims if kept.trusted else ledger.terminating
            leaving |= {uid: known[uid] for uid in kept.room.victims if uid in known}
        return [claim for uid, claim in leaving.items() if uid not in spared]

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
        state, text = self._state, pod.metadata.annotations.get(names.ROOM)
        # While we are its author, a change to the annotation is our own echo or a user's edit.
        is_ours = state.loaded and state.active and state.settings.serves(pod.spec.scheduler_name)
        if not is_ours and text != entry.preempting.annotation:
            entry.preempting.annotation = text
            self._restore(entry, parse_room(text) if text else None, now)
        self._follow_nomination(entry, now)

    def tend(self, now: float) -> None:
        state = self._state
        for kept in list(self._kept.values()):
            entry, held = kept.entry, state.ledger.holds.get(kept.entry.uid)
            if self._kept.get(entry.uid) is not kept or kept.evicting:
                continue
            if state.pending.get(entry.uid) is not entry:
                del self._kept[entry.uid]
            elif held is not None and held.kind is Kind.GROUP:
                self._end(entry)
            elif (held is None or held.kind is Kind.ROOM) and (cause := self._why_void(kept, held, now)):
                log.info("a preemptor's room ends", extra={"pod": str(entry.facts), "cause": cause})
                entry.preempting.note = f"the room kept on node {kept.room.node} has ended: {cause}"
                self.release(entry, now)

    def _why_void(self, kept: _Kept, held: Claim | None, now: float) -> str | None:
        ledger, entry = self._state.ledger, kept.entry
        remaining = [ledger.claims[uid] for uid in kept.room.victims if uid in ledger.claims]
        staying = [claim for claim in remaining if not claim.pod.terminating]
        if now >= kept.room.until:
            again = now + self._state.settings.timeouts.room
            entry.preempting.spared |= {claim.pod.uid: again for claim in remaining}
            return "it timed out"
        if held is None or isinstance(entry.request, str):
            return "the pod cannot use it"
        if staying and now > kept.since + _EVICTION_SECONDS:
            return f"pod {staying[0].pod} was not evicted"
        if remaining:
            return None
        kept.vacated = kept.vacated or now
        offered = entry.offer is not None and entry.offer.mask(ledger)[ledger.rows[held.node]]
        if not offered and now > kept.vacated + _OFFER_SECONDS:
            return "kube-scheduler does not offer the node"
        request = self._state.placer.under_quota(entry.facts, entry.request)
        return claim_refusal(self._node_for(entry, held.node, [held]), request, held)

    def _node_for(self, entry: Pending, name: str, lifted: list[Claim]) -> NodeState:
        """The node as it will be for this pod, once those that are leaving have left."""
        priority = entry.facts.priority
        gone = [*lifted, *self.leaving(priority), *self._state.placer.outranked_rooms(priority)]
        return vacated(self._state.ledger.node(name), gone)

    def _book(self, kept: _Kept, claim: Claim) -> None:
        ledger = self._state.ledger
        self._kept[kept.entry.uid] = kept
        kept.entry.preempting.room = kept.room
        ledger.put(msgspec.structs.replace(claim, kind=Kind.ROOM, expires=None, turn=ledger.next_turn()))

    def _restore(self, entry: Pending, room: Room | None, now: float) -> None:
        """The annotation only says where: the amounts are the pod's own, and the time is capped."""
        state, request = self._state, entry.request
        held = state.ledger.holds.get(entry.uid)
        if held is not None and held.kind is not Kind.ROOM:
            return
        state.ledger.drop(entry.uid)
        self._kept.pop(entry.uid, None)
        if room is None or isinstance(request, str) or not room.until > now:
            return
        node = state.ledger.node(room.node)
        if node.facts is not None and (picks := picks_for(node, request, room.cards)) is not None:
            room = msgspec.structs.replace(room, until=min(room.until, now + state.settings.timeouts.room))
            claim = granted_claim(
                entry.facts, room.node, Kind.ROOM, request, grants_for(node, request, picks)
            )
            self._book(_Kept(entry, room, now, trusted=False), claim)

    def _follow_nomination(self, entry: Pending, now: float) -> None:
        """kube-scheduler keeps a nominated pod's CPU for it, but knows nothing of the cards."""
        state, dealings, name = self._state, entry.preempting, entry.pod.status.nominated_node_name
        if not name or name == dealings.nomination or isinstance(entry.request, str) or not state.loaded:
            return
        dealings.nomination = name
        node = state.ledger.node(name)
        proposed = [node.claims[uid] for uid in dealings.proposed.get(name, ()) if uid in node.claims]
        if entry.uid in state.ledger.holds or not entry.request.asks or state.shadow:
            return
        request = state.placer.under_quota(entry.facts, entry.request)
        grants = state.placer.fit(self._node_for(entry, name, proposed), request)
        if not isinstance(grants, str):
            leaving = [claim for claim in self.leaving(entry.facts.priority) if claim.node == name]
            victims = {claim.pod.uid for claim in (*proposed, *leaving)}
            self.keep(
                entry, granted_claim(entry.facts, name, Kind.ROOM, request, grants), sorted(victims), now
            )
            self.evictions_done(entry, now)
            if state.active:
                state.spawn(self._record_quietly(entry))

    async def _record_quietly(self, entry: Pending) -> None:
        with suppress(ApiError):
            await self.record(entry)

    def _end(self, entry: Pending) -> None:
        state = self._state
        self._kept.pop(entry.uid, None)
        if entry.uid in state.ledger.rooms:
            state.ledger.drop(entry.uid)
        is_ours = entry.called or state.settings.serves(entry.pod.spec.scheduler_name)
        if entry.preempting.annotation is not None and state.active and is_ours:
            entry.preempting.annotation = None
            state.spawn(self._erase(entry))

    async def _erase(self, entry: Pending) -> None:
        # An annotation that stays behind runs out by itself.
        with suppress(ApiError):
            await self._state.patch_pod(entry.facts, {"annotations": {names.ROOM: None}})
            await self.record(entry)
