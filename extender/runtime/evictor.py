"""Carries evictions out: tries them in a dry run, records the reservations, and then evicts."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from extender.cluster.api import ApiError, Cluster, annotate_waiting_pod
from extender.engine.effects import Evict
from extender.engine.events import BindingDenied, Evicted, EvictionsEnded
from extender.engine.view import EngineView
from extender.engine.work import failure
from extender.ledger.allocation import Allocation
from extender.model.pod import PodFacts
from extender.placement.victims import allocations_of
from extender.runtime.driver import Driver

log = logging.getLogger(__name__)

# The seconds between the tries of one eviction; and of one that must follow, as its group is broken already.
_PAUSES = (0.5, 0.5, 1, 2)
_PAUSES_IN_A_GROUP = (*_PAUSES, *[4] * 14)


class _CalledOffError(Exception):
    def __init__(self, cause: str, refused: Allocation | None = None) -> None:
        super().__init__(cause)
        self.refused = refused


@dataclass
class Evictor:
    _engine: EngineView
    _driver: Driver
    _cluster: Cluster

    async def carry_out(self, plan: Evict) -> None:
        try:
            await self._carry_out(plan)
        except Exception as error:
            is_expected = isinstance(error, ApiError | _CalledOffError)
            cause = error if is_expected else failure(plan.message, error)
            self._driver.see(EvictionsEnded(plan, str(cause), getattr(error, "refused", None)))
        else:
            self._driver.see(EvictionsEnded(plan))

    async def record_quietly(self, pod: PodFacts) -> None:
        # An annotation that stays behind runs out by itself.
        with suppress(ApiError):
            await self._record(pod)

    async def _record(self, pod: PodFacts) -> None:
        """Two writes for one pod may land in either order, so each looks again afterwards."""
        records = self._engine.records(pod.uid)
        await annotate_waiting_pod(self._cluster, pod, records)
        if self._engine.records(pod.uid) != records:
            await self._record(pod)

    async def _carry_out(self, plan: Evict) -> None:
        """Nominations are recorded first, so that a crash cannot leave victims whose cards nobody keeps."""
        holds = self._engine.ledger.holds
        nodes = {pod.uid: holds[pod.uid].node for pod in plan.preemptors if pod.uid in holds}
        for pod in plan.preemptors:
            if plan.victims and pod.uid in nodes:
                await self._rehearse_binding(pod, nodes[pod.uid])
        await self._rehearse(allocations_of(plan.victims))
        for pod in plan.preemptors:
            await self._record(pod)
        needed = set(nodes.values())
        for victim in plan.victims:
            if not self._engine.is_needed(plan):
                raise _CalledOffError("the room is no longer needed")
            # The members in the way go last, so that after a crash the group is chosen again and goes whole.
            members = sorted(victim.allocations, key=lambda allocation: allocation.node in needed)
            await self._evict_whole(plan, members)

    async def _rehearse_binding(self, pod: PodFacts, node: str) -> None:
        try:
            await self._cluster.bind(pod.namespace, pod.name, node, {"uid": pod.uid}, dry_run=True)
        # Any other failure says nothing about the real Binding.
        except ApiError as error:
            if error.is_denial:
                self._driver.see(BindingDenied(pod.uid, str(error)))
                raise

    async def _rehearse(self, allocations: Sequence[Allocation]) -> None:
        """A budget that refuses the last victim must not cost the first its life."""
        for allocation in allocations if len(allocations) > 1 else ():
            await self._evict(allocation, _PAUSES, dry_run=True)

    async def _evict_whole(self, plan: Evict, members: Sequence[Allocation]) -> None:
        """Once the first is gone, one that is refused keeps no other from following."""
        refusal = None
        for done, allocation in enumerate(members):
            try:
                if await self._evict(allocation, _PAUSES_IN_A_GROUP if done else _PAUSES, dry_run=False):
                    self._driver.see(Evicted(plan, allocation))
            except _CalledOffError as error:
                if not done:
                    raise
                refusal = error
        if refusal is not None:
            raise refusal

    async def _evict(self, victim: Allocation, pauses: Sequence[float], *, dry_run: bool) -> bool:
        """False if the victim had gone by itself."""
        pod, may_have_landed = victim.pod, False
        for pause in (*pauses, None):
            try:
                await self._cluster.evict(pod.namespace, pod.name, pod.uid, dry_run=dry_run)
                return True
            except ApiError as error:
                # With no answer the eviction may have landed, and choosing again would cost a second victim.
                may_have_landed |= error.status is None
                if error.is_missing or pod.uid not in self._engine.ledger.allocations:
                    break
                if error.is_denial or _is_from_a_budget(error) or pause is None:
                    raise _CalledOffError(f"pod {pod} cannot be evicted: {error}", victim) from None
                await asyncio.sleep(pause)
        return may_have_landed


def _is_from_a_budget(error: ApiError) -> bool:
    """The API server also answers 429 when it is merely busy."""
    return error.status == HTTPStatus.TOO_MANY_REQUESTS and "disruption budget" in str(error)
