"""Carries a choice of victims out: keeps the room, records it, and then evicts."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from http import HTTPStatus

from extender.cluster.api import ApiError
from extender.ledger.claim import Claim
from extender.placement.victims import Victim, claims_of
from extender.service import clock
from extender.service.pending import Pending
from extender.service.preemption.rooms import Rooms
from extender.service.preemption.victim_search import Choice
from extender.service.state import State

log = logging.getLogger(__name__)

_SPARED_SECONDS = 20
_EVICTION_TRIES = 3
_NAMED_VICTIMS = 10


class _RefusedError(Exception):
    """A victim cannot be evicted."""


class _NeedlessError(Exception):
    """The preemptor has bound elsewhere, is gone, or has lost its room."""


class Evictor:
    def __init__(self, state: State, rooms: Rooms, choose_again: Callable[[Pending], None]) -> None:
        self._state = state
        self._rooms = rooms
        self._choose_again = choose_again
        # The UIDs and disruption budgets of the victims whose eviction is under way.
        self._busy: set[str] = set()

    def must_wait(self, choice: Choice) -> bool:
        """Whether the choice rests on the outcome of evictions that are under way."""
        relied_on = _stakes(choice.victims) | {claim.pod.uid for claim in choice.leaving}
        return not self._busy.isdisjoint(relied_on)

    def start(self, choice: Choice, now: float) -> None:
        victims = claims_of(choice.victims)
        by_node: dict[str, list[str]] = {}
        for claim in (*victims, *choice.leaving):
            by_node.setdefault(claim.node, []).append(claim.pod.uid)
        deed = f"evicted {listed(victims)}" if victims else "evicted nobody, since enough pods are leaving"
        entries = [self._state.pending.by_uid[claim.pod.uid] for claim in choice.claims]
        for entry, claim in zip(entries, choice.claims, strict=True):
            self._rooms.keep(entry, claim, by_node.get(claim.node, ()), now)
            entry.preempting.note = f"{deed}; room is kept on node {claim.node}"
        entries[0].preempting.victims = tuple(claim.pod.uid for claim in victims)
        self._busy |= _stakes(choice.victims)
        self._state.spawn(self._see_through(entries, choice.victims))

    async def _see_through(self, entries: list[Pending], victims: list[Victim]) -> None:
        try:
            await self._carry_out(entries, victims)
        except (ApiError, _RefusedError, _NeedlessError) as error:
            log.info("preemption was called off", extra={"pod": str(entries[0].facts), "cause": str(error)})
            for entry in entries:
                entry.preempting.note = f"preemption was called off: {error}"
            self._rooms.release(entries[0], clock.now())
            if isinstance(error, _RefusedError):
                self._choose_again(entries[0])
        finally:
            self._busy -= _stakes(victims)
            for entry in entries:
                self._rooms.evictions_done(entry, clock.now())

    async def _carry_out(self, entries: list[Pending], victims: list[Victim]) -> None:
        """The room is recorded first, so that a crash cannot leave victims whose room nobody keeps."""
        state, first, claims = self._state, entries[0], claims_of(victims)
        # A budget that refuses the last victim must not cost the first its life.
        for claim in claims if len(claims) > 1 else ():
            await self._evict(first, claim, dry_run=True)
        for entry in entries:
            await self._rooms.record(entry)
        whom = f"pod {first.facts}" + (f" and the rest of {first.facts.group}" if len(entries) > 1 else "")
        for victim in victims:
            if not (state.active and all(entry.uid in state.ledger.rooms for entry in entries)):
                raise _NeedlessError("the room is no longer needed")
            # Once one member of a group is gone, the rest follow whatever becomes of the preemptor.
            for claim in victim.claims:
                if await self._evict(first, claim, dry_run=False):
                    self._rooms.note_eviction(claim)
                    state.meters.evicted("evicted")
                    log.info("evicted a pod", extra={"pod": str(claim.pod), "preemptor": str(first.facts)})
                    state.events.warning(claim.pod, "Preempted", f"evicted to make room for {whom}")
        for entry in entries if victims else ():
            state.events.normal(entry.facts, "Preempting", entry.preempting.note or "")

    async def _evict(self, preemptor: Pending, victim: Claim, *, dry_run: bool) -> bool:
        """False if the victim had gone by itself."""
        pod, may_have_landed = victim.pod, False
        for tries_left in reversed(range(_EVICTION_TRIES)):
            try:
                await self._state.cluster.evict(pod.namespace, pod.name, pod.uid, dry_run=dry_run)
                return True
            except ApiError as error:
                may_have_landed |= error.status is None
                if error.is_missing or pod.uid not in self._state.ledger.claims:
                    break
                # With no answer the eviction may have landed, and choosing again would cost a second victim.
                if error.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.FORBIDDEN) or not tries_left:
                    preemptor.preempting.spared[pod.uid] = clock.now() + _SPARED_SECONDS
                    self._state.meters.evicted("refused")
                    raise _RefusedError(f"pod {pod} cannot be evicted: {error}") from None
                await asyncio.sleep(0.5)
        return may_have_landed


def listed(victims: Sequence[Claim]) -> str:
    named = ", ".join(f"{claim.pod} on {claim.node}" for claim in victims[:_NAMED_VICTIMS])
    return named + (f" and {len(victims) - _NAMED_VICTIMS} more" if len(victims) > _NAMED_VICTIMS else "")


def _stakes(victims: list[Victim]) -> set[str]:
    budgets = {f"budget {key}" for victim in victims for key in victim.budgets}
    return budgets | {claim.pod.uid for claim in claims_of(victims)}
