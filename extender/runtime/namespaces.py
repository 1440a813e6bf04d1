"""Follows the labels of namespaces, which only a pod rule's `namespaceSelector` needs."""

import asyncio
import logging

from extender.cluster.api import NAMESPACES, Cluster
from extender.model import kube
from extender.model.errors import InputError
from extender.runtime.driver import Driver
from extender.runtime.follower import Follower
from extender.runtime.mirror import NamedMirror

log = logging.getLogger(__name__)

_RETRY_SECONDS = 300


async def follow_namespaces(cluster: Cluster, driver: Driver, stale_seconds: float) -> None:
    """A role that was written without this right must still start the service."""
    mirror = NamedMirror(kube.Namespace, driver.see)
    follower = Follower(cluster, NAMESPACES, mirror, stale_seconds)
    while True:
        try:
            await follower.load()
            await follower.follow()
        except InputError as error:
            log.warning("a namespaceSelector cannot be judged", extra={"cause": str(error)})
            await asyncio.sleep(_RETRY_SECONDS)
