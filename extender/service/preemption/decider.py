"""Decides when a refused pod may preempt, one pod or group at a time."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from extender.model.group import GroupKey
from extender.model.refusal import Refusal
from extender.placement.candidates import Candidates
from extender.placement.victims import claims_of
from extender.service.eligibility import lacks_totals, suits, withdraw
from extender.service.groups.registry import Groups
from extender.service.pending import Pending
from extender.service.preemption.evictor import Evictor, listed
from extender.service.preemption.protections import Protections
from extender.service.preemption.rooms import Rooms
from extender.service.preemption.victim_search import Choice, VictimSearch
from extender.service.state import State
from extender.service.throttle import Throttle

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# Time for the preempt call that may follow a refusal.
_CALL_SECONDS = 0.5


@dataclass(slots=True)
class _Wish:
    entry: Pending
    throttle: Throttle
    # Victims are evicted only on the strength of an offer that kube-scheduler has just made.
    just_offered: bool = False
    not_before: float = 0
    decided: asyncio.Event = field(default_factory=asyncio.Event)

    def is_due(self, now: float) -> bool:
        return now >= self.not_before and self.throttle.allows(now)


class Preemption:
    def __init__(self, state: State, groups: Groups, rooms: Rooms, protections: Protections) -> None:
        self._state = state
        self._groups = groups
        self._rooms = rooms
        self.search = VictimSearch(state, groups.group_plans, rooms, protections)
        self._evictor = Evictor(state, rooms, self._wish_again)
        # One wish stands for all of a group's members.
        self._wishes: dict[GroupKey | str, _Wish] = {}
        self._current: dict[GroupKey | str, _Wish] = {}
        self._wished = asyncio.Event()

    def consider(self, entry: Pending, *, just_offered: bool) -> None:
        """For a pod that our filter has refused."""
        if just_offered:
            # What still holds of it comes with the preempt call that follows.
            entry.preempting.reachable, entry.preempting.blockers = None, {}
        awaits_call = just_offered and self.took_over_mates(entry)
        self._wish(
            entry, just_offered=just_offered, not_before=time.time() + _CALL_SECONDS if awaits_call else 0
        )

    def took_over_mates(self, entry: Pending) -> bool:
        """If so, a search that knew their further nodes and not this member's would evict too many."""
        return any(each.preempting.reachable for each in self._party(entry) if each is not entry)

    def take_over(self, entry: Pending, proposed: dict[str, list[str]]) -> None:
        """For a pod that kube-scheduler would preempt for, with its victims' UIDs by node."""
        ledger, dealings, request = self._state.ledger, entry.preempting, entry.request
        names = list(proposed)
        if not self._groups.plans(entry):
            dealings.blockers = proposed
        elif not isinstance(request, Refusal):
            # A group's victims are ours to choose, which will not do if the cause is, say, a host port.
            names = [name for name in names if lacks_totals(ledger.node(name), request)]
        dealings.reachable = Candidates(names, ledger).keep()
        self._wish(entry, just_offered=True)

    def throttle_of(self, entry: Pending) -> Throttle:
        group = self._groups.group_of(entry)
        return group.victim_searches if group else entry.preempting.searches

    async def has_decided(self, entry: Pending, seconds: float) -> bool:
        """Waits for any search on the pod's behalf to end."""
        key = self._key(entry)
        wishes = [wish for wish in (self._current.get(key), self._wishes.get(key)) if wish is not None]
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for wish in wishes:
                    await wish.decided.wait()
        return all(wish.decided.is_set() for wish in wishes)

    def is_served(self, entry: Pending, now: float) -> bool:
        """Whether the pod or its group has room or victims, apart from kube-scheduler's for this very pod."""
        return any(
            self._rooms.has_victims(each) or (each is not entry and self._is_left_to_scheduler(each, now))
            for each in self._party(entry)
        )

    async def run(self) -> None:
        while True:
            now = time.time()
            due = [(key, wish) for key, wish in self._wishes.items() if wish.is_due(now)]
            if not due:
                self._wished.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wished.wait(), _POLL_SECONDS if self._wishes else None)
            for key, wish in sorted(due, key=lambda each: -each[1].entry.facts.priority):
                self._current = {key: self._wishes.pop(key)}
                try:
                    with wish.throttle.working():
                        await self._decide(wish)
                # One pod that trips the search must not end preemption for all.
                except Exception:
                    log.exception("a search for victims failed", extra={"pod": str(wish.entry.facts)})
                wish.decided.set()
                await asyncio.sleep(0)

    def _wish(self, entry: Pending, *, just_offered: bool, not_before: float = 0) -> None:
        state = self._state
        if (
            state.active
            and state.settings.preemption != "never"
            and not isinstance(entry.request, Refusal)
            and (entry.request.asks or entry.preempting.reachable or entry.facts.group)
            and entry.facts.priority > state.ledger.columns.lowest_priority.min()
        ):
            wish = self._wishes.setdefault(self._key(entry), _Wish(entry, self.throttle_of(entry)))
            # A stream of calls must not put it off for ever.
            wish.entry, wish.not_before = entry, min(wish.not_before or not_before, not_before)
            wish.just_offered |= just_offered
            self._wished.set()

    def _wish_again(self, entry: Pending) -> None:
        """The offer is still fresh, and a pod that only kube-scheduler refused could not be woken."""
        self._wish(entry, just_offered=True, not_before=time.time() + _POLL_SECONDS)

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
        if now < entry.preempting.left_to_scheduler:
            # In case kube-scheduler nominates no node after all.
            state.pending.wake_at(entry, entry.preempting.left_to_scheduler)
        return not any(
            each.pod.spec.preemption_policy == "Never"
            or each.uid in state.ledger.holds
            or self._rooms.has_victims(each)
            or self._is_left_to_scheduler(each, now)
            for each in self._party(entry)
        )

    def _is_left_to_scheduler(self, entry: Pending, now: float) -> bool:
        """Whether kube-scheduler is about to evict for the pod, or its nominated node is being vacated."""
        name = entry.pod.status.nominated_node_name
        claims = self._state.ledger.node(name).claims.values() if name else ()
        return now < entry.preempting.left_to_scheduler or any(
            claim.pod.terminating and claim.pod.priority < entry.facts.priority for claim in claims
        )

    async def _decide(self, wish: _Wish) -> None:
        entry, now = wish.entry, time.time()
        if not self._may_preempt(entry, now):
            return
        group = self._groups.group_of(entry)
        respites = {
            uid: until
            for each in self._party(entry)
            for uid, until in each.preempting.spared.items()
            if until > now
        }
        spared = {*respites, *(claim.pod.uid for claim in self._groups.placed_members(entry.uid))}
        choice = await (self.search.for_group(group, spared) if group else self.search.for_pod(entry, spared))
        now = time.time()
        if not self._may_preempt(entry, now):
            return
        if choice is not None:
            self._act(wish, choice, now)
            return
        entry.preempting.note = "evicting the pods that may be evicted would not make room"
        if respites:
            self._state.pending.wake_at(entry, min(respites.values()))

    def _act(self, wish: _Wish, choice: Choice, now: float) -> None:
        state, entry = self._state, wish.entry
        needs_nobody = not (choice.victims or choice.leaving)
        if self._fits_now(entry, now) or needs_nobody:
            # A group that was just offered is woken by its plan.
            if not (wish.just_offered and self._groups.plans(entry)):
                state.pending.wake_soon(entry, now)
        elif state.settings.preemption == "report":
            self._report(self._party(entry), choice)
        elif not wish.just_offered:
            state.pending.wake_soon(entry, now)
        elif self._withdraw_unsuited(choice) or self._evictor.must_wait(choice):
            self._wish_again(entry)
        else:
            self._evictor.start(choice, now)

    def _fits_now(self, entry: Pending, now: float) -> bool:
        """Room may have appeared where the search does not look: on nodes that have no victims."""
        ledger, placer = self._state.ledger, self._state.placer
        if (group := self._groups.group_of(entry)) is not None:
            if group.has_news(now):
                group.settle(now)
            return any(uid in ledger.holds for uid in group.roster.waiting)
        if entry.candidates is None or isinstance(entry.request, Refusal):
            return False
        request = placer.under_quota(entry.facts, entry.request)
        return bool(len(placer.passing(ledger, request, np.flatnonzero(entry.candidates.mask(ledger)))))

    def _withdraw_unsuited(self, choice: Choice) -> bool:
        """Whether a chosen node was tainted or relabelled after kube-scheduler named it."""
        ledger, pending = self._state.ledger, self._state.pending.by_uid
        unsuited = [c for c in choice.claims if not suits(ledger.node(c.node), pending[c.pod.uid].pod)]
        for claim in unsuited:
            withdraw(pending[claim.pod.uid], ledger.rows[claim.node])
        return bool(unsuited)

    def _report(self, party: list[Pending], choice: Choice) -> None:
        if victims := claims_of(choice.victims):
            note = f"would evict {listed(victims)}, but preemption is set to report"
            if party[0].preempting.note != note:
                self._state.meters.evicted("reported", len(victims))
                log.info("preemption reported", extra={"pod": str(party[0].facts), "detail": note})
            for entry in party:
                entry.preempting.note = note
                self._state.events.normal(entry.facts, "PreemptionReported", note)
