"""Follows the labels of namespaces, which only a pod rule's `namespaceSelector` needs."""

import asyncio
import logging

from extender.cluster.api import NAMESPACES, Cluster
from extender.engine.engine import Engine
from extender.model import kube
from extender.model.errors import InputError
from extender.runtime.follower import Follower
from extender.runtime.mirror import NamedMirror

log = logging.getLogger(__name__)

_RETRY_SECONDS = 300


async def follow_namespaces(cluster: Cluster, engine: Engine) -> None:
    """A role that was written without this right must still start the service."""
    mirror = NamedMirror(kube.Namespace, lambda _, name, seen: engine.nodes.see_namespace(name, seen))
    follower = Follower(cluster, NAMESPACES, mirror, engine.settings.timeouts.stale)
    while True:
        try:
            await follower.load()
            await follower.follow()
        except InputError as error:
            log.warning("a namespaceSelector cannot be judged", extra={"cause": str(error)})
            await asyncio.sleep(_RETRY_SECONDS)
