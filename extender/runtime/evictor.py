"""Carries preemption out: records the reservations, and then evicts."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from extender.cluster.api import ApiError, Cluster, patch_pod
from extender.engine.effects import Evict
from extender.engine.engine import Engine
from extender.engine.work import failure
from extender.ledger.claim import Claim
from extender.model import names
from extender.model.pod import PodFacts
from extender.placement.victims import claims_of
from extender.runtime.driver import Driver

_EVICTION_TRIES = 3


class _CalledOffError(Exception):
    def __init__(self, cause: str, refused: Claim | None = None) -> None:
        super().__init__(cause)
        self.refused = refused


@dataclass
class Evictor:
    _engine: Engine
    _driver: Driver
    _cluster: Cluster

    async def carry_out(self, plan: Evict) -> None:
        try:
            await self._carry_out(plan)
        except Exception as error:
            is_expected = isinstance(error, ApiError | _CalledOffError)
            cause = error if is_expected else failure(f"pod {plan.preemptors[0]}", error)
            with self._driver.step() as now:
                self._engine.evictions.call_off(plan, str(cause), now, getattr(error, "refused", None))
        else:
            with self._driver.step() as now:
                self._engine.evictions.finish(plan, now)

    async def record_quietly(self, pod: PodFacts) -> None:
        # An annotation that stays behind runs out by itself.
        with suppress(ApiError):
            await self._record(pod)

    async def _record(self, pod: PodFacts) -> None:
        """Two writes for one pod may land in either order, so each looks again afterwards."""
        text = self._engine.reservations.annotation(pod.uid)
        await patch_pod(self._cluster, pod, {"annotations": {names.RESERVATION: text}})
        if self._engine.reservations.annotation(pod.uid) != text:
            await self._record(pod)

    async def _carry_out(self, plan: Evict) -> None:
        """Reservations are recorded first, so that a crash cannot leave victims whose cards nobody keeps."""
        evictions, claims = self._engine.evictions, claims_of(plan.victims)
        # A budget that refuses the last victim must not cost the first its life.
        for claim in claims if len(claims) > 1 else ():
            await self._evict(claim, dry_run=True)
        for pod in plan.preemptors:
            await self._record(pod)
        for victim in plan.victims:
            if not evictions.is_needed(plan):
                raise _CalledOffError("the room is no longer needed")
            for claim in victim.claims:
                if await self._evict(claim, dry_run=False):
                    with self._driver.step():
                        evictions.evicted(plan, claim)

    async def _evict(self, victim: Claim, *, dry_run: bool) -> bool:
        """False if the victim had gone by itself."""
        pod, may_have_landed = victim.pod, False
        for tries_left in reversed(range(_EVICTION_TRIES)):
            try:
                await self._cluster.evict(pod.namespace, pod.name, pod.uid, dry_run=dry_run)
                return True
            except ApiError as error:
                may_have_landed |= error.status is None
                if error.is_missing or pod.uid not in self._engine.ledger.claims:
                    break
                # With no answer the eviction may have landed, and choosing again would cost a second victim.
                if error.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.FORBIDDEN) or not tries_left:
                    raise _CalledOffError(f"pod {pod} cannot be evicted: {error}", victim) from None
                await asyncio.sleep(0.5)
        return may_have_landed
