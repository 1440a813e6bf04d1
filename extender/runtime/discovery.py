"""Asks the API server for its version, and whether it serves Kueue's API. Any user may."""

import asyncio
import logging
import re
from dataclasses import dataclass, field

import msgspec

from extender.cluster.api import KUEUE_GROUP, VERSION, ApiError, Cluster
from extender.engine.events import Discovered
from extender.model import kube
from extender.model.errors import InputError
from extender.runtime.driver import Driver

log = logging.getLogger(__name__)

_EVERY_SECONDS = 30


class _Version(kube.Object, frozen=True):
    # Such as "34+".
    minor: str = ""


@dataclass
class Discovery:
    _cluster: Cluster
    _driver: Driver
    _known: Discovered = field(default_factory=Discovered)

    async def ask(self) -> None:
        """With no clear answer, the last one stands."""
        known = self._known
        try:
            known = msgspec.structs.replace(known, has_kueue=await self._has_kueue())
            minor = re.match("[0-9]{1,4}", kube.decode(await self._cluster.discover(VERSION), _Version).minor)
            known = msgspec.structs.replace(known, minor_version=int(minor[0]) if minor else None)
        except (ApiError, InputError) as error:
            log.info("the API server did not say what it serves", extra={"cause": str(error)})
        if known != self._known:
            self._known = known
            self._driver.see(known)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            await self.ask()

    async def _has_kueue(self) -> bool:
        try:
            await self._cluster.discover(KUEUE_GROUP)
        except ApiError as error:
            if not error.is_missing:
                raise
            return False
        return True
