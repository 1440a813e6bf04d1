"""Decides when a refused pod may preempt, and carries the choice out."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import numpy as np

from extender.cluster.api import ApiError
from extender.ledger.claim import Claim
from extender.model.group import GroupKey
from extender.placement.victims import claims_of
from extender.service.groups import Groups
from extender.service.pending import Pending
from extender.service.protections import Protections
from extender.service.rooms import Rooms
from extender.service.state import State
from extender.service.victim_search import Choice, VictimSearch

log = logging.getLogger(__name__)

# A pod that finds no victims takes at most a tenth of the time, and looks again within seconds.
_REST_PER_WORK = 10
_LONGEST_REST_SECONDS = 5
_SPARED_SECONDS = 20
_EVICTION_TRIES = 3
_NAMED_VICTIMS = 10


@dataclass(slots=True)
class _Wish:
    entry: Pending
    # Victims are evicted only on the strength of an offer that kube-scheduler has just made.
    just_offered: bool
    decided: asyncio.Event


class _EvictionRefusedError(Exception):
    pass


class Preemption:
    def __init__(self, state: State, groups: Groups, rooms: Rooms, protections: Protections) -> None:
        self._state = state
        self._groups = groups
        self._rooms = rooms
        self.search = VictimSearch(state, groups.group_plans, rooms, protections)
        # One wish stands for all of a group's members.
        self._wishes: dict[GroupKey | str, _Wish] = {}
        self._current: _Wish | None = None
        self._wished = asyncio.Event()

    def consider(self, entry: Pending, *, just_offered: bool) -> None:
        state = self._state
        if (
            state.active
            and state.settings.preemption != "never"
            and not isinstance(entry.request, str)
            and (entry.request.asks or entry.preempting.reachable or entry.facts.group)
            and entry.facts.priority > state.ledger.columns.lowest_priority.min()
        ):
            wish = self._wishes.setdefault(self._key(entry), _Wish(entry, just_offered, asyncio.Event()))
            wish.entry, wish.just_offered = entry, wish.just_offered or just_offered
            self._wished.set()

    async def has_decided(self, entry: Pending, seconds: float) -> bool:
        """Waits for any search on the pod's behalf to end."""
        current = (
            self._current if self._current and self._key(self._current.entry) == self._key(entry) else None
        )
        wishes = [wish for wish in (current, self._wishes.get(self._key(entry))) if wish is not None]
        entry.preempting.not_before = 0
        self._wished.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for wish in wishes:
                    await wish.decided.wait()
        return all(wish.decided.is_set() for wish in wishes)

    def has_victims(self, entry: Pending, now: float) -> bool:
        """Whether we keep room for the pod or its group, or pods that we evicted for it are still there."""
        party, terminating = self._party(entry), self._state.ledger.terminating.keys()
        rooms = (each.preempting.room for each in party)
        return any(map(self._rooms.keeps, party)) or any(
            room is not None and now < room.until and not terminating.isdisjoint(room.victims)
            for room in rooms
        )

    async def run(self) -> None:
        while True:
            now = time.time()
            due = [each for each in self._wishes.items() if each[1].entry.preempting.not_before <= now]
            if not due:
                self._wished.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wished.wait(), 0.1 if self._wishes else None)
            for key, _ in sorted(due, key=lambda each: -each[1].entry.facts.priority):
                wish = self._current = self._wishes.pop(key)
                try:
                    await self._decide(wish)
                # One pod that trips the search must not end preemption for all.
                except Exception:
                    log.exception("a search for victims failed", extra={"pod": str(wish.entry.facts)})
                wish.decided.set()
                await asyncio.sleep(0)

    def _key(self, entry: Pending) -> GroupKey | str:
        group = self._groups.group_of(entry)
        return group.roster.key if group else entry.uid

    def _party(self, entry: Pending) -> list[Pending]:
        group = self._groups.group_of(entry)
        return list(group.roster.waiting.values()) if group else [entry]

    def _may_preempt(self, entry: Pending, now: float) -> bool:
        state = self._state
        if state.pending.get(entry.uid) is not entry or not state.active or state.why_not_ready():
            return False
        return not self.has_victims(entry, now) and not any(
            each.pod.spec.preemption_policy == "Never"
            or each.uid in state.ledger.holds
            or now < each.preempting.left_to_scheduler
            or self._awaits_nominated_node(each)
            for each in self._party(entry)
        )

    def _awaits_nominated_node(self, entry: Pending) -> bool:
        name = entry.pod.status.nominated_node_name
        claims = self._state.ledger.node(name).claims.values() if name else ()
        return any(claim.pod.terminating and claim.pod.priority < entry.facts.priority for claim in claims)

    async def _decide(self, wish: _Wish) -> None:
        entry, started = wish.entry, time.time()
        if not self._may_preempt(entry, started):
            return
        group, party = self._groups.group_of(entry), self._party(entry)
        spared = {uid for each in party for uid, until in each.preempting.spared.items() if until > started}
        choice = await (self.search.for_group(group, spared) if group else self.search.for_pod(entry, spared))
        now = time.time()
        for each in party:
            each.preempting.not_before = now + min(_REST_PER_WORK * (now - started), _LONGEST_REST_SECONDS)
        if not self._may_preempt(entry, now):
            return
        if choice is None:
            entry.preempting.note = "evicting the pods that may be evicted would not make room"
            if spared:
                self._state.pending.wake_at(entry, now + _SPARED_SECONDS)
        elif not (choice.victims or choice.leaving) or (group is None and self._fits_now(entry)):
            if not wish.just_offered or group is None:
                self._state.pending.wake_soon(entry, now)
        elif self._state.settings.preemption == "report":
            self._report(party, choice)
        elif wish.just_offered:
            self._commit(choice, now)
        else:
            self._state.pending.wake_soon(entry, now)

    def _fits_now(self, entry: Pending) -> bool:
        ledger, placer = self._state.ledger, self._state.placer
        if entry.offer is None or isinstance(entry.request, str):
            return False
        request = placer.under_quota(entry.facts, entry.request)
        return bool(len(placer.passing(ledger, request, np.flatnonzero(entry.offer.mask(ledger)))))

    def _report(self, party: list[Pending], choice: Choice) -> None:
        if choice.victims:
            note = f"would evict {_listed(claims_of(choice.victims))}, but preemption is set to report"
            if party[0].preempting.note != note:
                self._state.meters.evicted("reported", len(claims_of(choice.victims)))
                log.info("preemption reported", extra={"pod": str(party[0].facts), "detail": note})
            for entry in party:
                entry.preempting.note = note
                self._state.events.normal(entry.facts, "PreemptionReported", note)

    def _commit(self, choice: Choice, now: float) -> None:
        victims = claims_of(choice.victims)
        by_node: dict[str, list[str]] = {}
        for claim in (*victims, *choice.leaving):
            by_node.setdefault(claim.node, []).append(claim.pod.uid)
        entries = [self._state.pending.by_uid[claim.pod.uid] for claim in choice.claims]
        for entry, claim in zip(entries, choice.claims, strict=True):
            self._rooms.keep(entry, claim, by_node.get(claim.node, ()), now)
            makers = (
                f"evicted {_listed(victims)}" if victims else "evicted nobody, since enough pods are leaving"
            )
            entry.preempting.note = f"{makers}; room is kept on node {claim.node}"
        self._state.spawn(self._carry_out(entries, victims))

    async def _carry_out(self, entries: list[Pending], victims: list[Claim]) -> None:
        """The room is recorded first, so that a crash cannot leave victims whose room nobody keeps."""
        state, first = self._state, entries[0]
        group = self._groups.group_of(first)
        try:
            # A budget that refuses the last victim must not cost the first its life.
            for victim in victims if len(victims) > 1 else ():
                await self._evict(first, victim, dry_run=True)
            for entry in entries:
                await self._rooms.record(entry)
            for victim in victims:
                if not all(
                    state.pending.get(entry.uid) and entry.uid in state.ledger.rooms for entry in entries
                ):
                    raise _EvictionRefusedError("the room is no longer needed")
                await self._evict(first, victim, dry_run=False)
                state.meters.evicted("evicted")
                log.info("evicted a pod", extra={"pod": str(victim.pod), "preemptor": str(first.facts)})
                whom = f"pod {first.facts}" + (f" and the rest of {group}" if group else "")
                state.events.warning(victim.pod, "Preempted", f"evicted to make room for {whom}")
            for entry in entries if victims else ():
                state.events.normal(entry.facts, "Preempting", entry.preempting.note or "")
        except (ApiError, _EvictionRefusedError) as error:
            log.info("preemption was called off", extra={"pod": str(first.facts), "cause": str(error)})
            for entry in entries:
                entry.preempting.note = f"preemption was called off: {error}"
            if first.uid in state.ledger.rooms:
                self._rooms.release(first, time.time())
        finally:
            for entry in entries:
                self._rooms.evictions_done(entry, time.time())

    async def _evict(self, preemptor: Pending, victim: Claim, *, dry_run: bool) -> None:
        pod = victim.pod
        for tries_left in reversed(range(_EVICTION_TRIES)):
            try:
                return await self._state.cluster.evict(pod.namespace, pod.name, pod.uid, dry_run=dry_run)
            except ApiError as error:
                if error.is_missing or pod.uid not in self._state.ledger.claims:
                    return None
                # With no answer the eviction may have landed, and choosing again would cost a second victim.
                if error.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.FORBIDDEN) or not tries_left:
                    preemptor.preempting.spared[pod.uid] = time.time() + _SPARED_SECONDS
                    self._state.meters.evicted("refused")
                    raise _EvictionRefusedError(f"pod {pod} cannot be evicted: {error}") from None
                await asyncio.sleep(0.5)
        return None


def _listed(victims: Sequence[Claim]) -> str:
    named = ", ".join(f"{claim.pod} on {claim.node}" for claim in victims[:_NAMED_VICTIMS])
    return named + (f" and {len(victims) - _NAMED_VICTIMS} more" if len(victims) > _NAMED_VICTIMS else "")
