"""Follows kinds that a cluster may lack: workloads, and DRA's. No trouble with one holds anything else up."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from extender.cluster.api import ApiError, Cluster
from extender.model.kube import Resource
from extender.runtime.follower import Follower, Mirror
from extender.workloads.catalog import Outage, Trouble

log = logging.getLogger(__name__)

_RETRY_SECONDS = 20
_LEAST_PAUSE_SECONDS = 1
# A removed CRD, or a right taken away, shows when the watch is next renewed: after a third of this.
_STALE_SECONDS = 30
_OUTAGES: dict[int | None, Outage] = {
    HTTPStatus.NOT_FOUND: Outage.NOT_SERVED,
    HTTPStatus.FORBIDDEN: Outage.FORBIDDEN,
}


@dataclass
class OptionalKind:
    _cluster: Cluster
    _kind: str
    # Its versions, the preferred one first.
    _resources: tuple[Resource, ...]
    _mirror: Mirror
    # Is told why the kind cannot be listed, and None once it can.
    _report: Callable[[Trouble | None], None]
    # Set once the first attempt to list it has ended, either way.
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    # Set this to have the next attempt made early.
    wanted: asyncio.Event = field(default_factory=asyncio.Event)
    _trouble: Trouble | None = None

    async def follow(self) -> None:
        while True:
            trouble = await self._follow_any_version()
            if trouble.outage is not Outage.FAILING:
                self._mirror.begin_list()
                self._mirror.end_list()
            self._note(trouble)
            await asyncio.sleep(_LEAST_PAUSE_SECONDS)
            is_passing = trouble.outage is Outage.FAILING
            with suppress(TimeoutError):
                async with asyncio.timeout(_LEAST_PAUSE_SECONDS if is_passing else _RETRY_SECONDS):
                    await self.wanted.wait()
            self.wanted.clear()

    async def _follow_any_version(self) -> Trouble:
        """Returns only when there is none to follow."""
        resources = list(self._resources)
        untried = resources.copy()
        while untried:
            follower = Follower(self._cluster, untried.pop(0), self._mirror, _STALE_SECONDS)
            try:
                await follower.list_once()
                self._note(None)
                # Should this version go, an upgrade may have brought another.
                untried = [each for each in resources if each != follower.resource]
                await follower.follow(ends_on=_OUTAGES)
            except ApiError as error:
                if not error.is_missing:
                    cause = f"cannot list {_name(follower.resource)}: {error}"
                    return Trouble(_OUTAGES.get(error.status, Outage.FAILING), cause)
        cause = f"the cluster has no {' or '.join(map(_name, resources))}, and no other version is read"
        return Trouble(Outage.NOT_SERVED, cause)

    def _note(self, trouble: Trouble | None) -> None:
        about = {"kind": self._kind}
        if trouble is None:
            log.info("following a kind of object", extra=about)
        elif trouble != self._trouble and (self.tried.is_set() or trouble.outage is not Outage.NOT_SERVED):
            log.warning("cannot follow a kind of object", extra={**about, "cause": trouble.cause})
        self._trouble = trouble
        self._report(trouble)
        self.tried.set()


def _name(resource: Resource) -> str:
    return f"{resource.plural} in {resource.api.removeprefix('apis/')}"
