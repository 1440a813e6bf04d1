"""Writes node locks, and clears those that the engine finds void."""

import logging
import uuid

from extender.cluster.api import NODES, ApiError, Cluster, fetch_pod, patch_pod
from extender.devices.lock import LOCK
from extender.engine.effects import Examine
from extender.engine.engine import Engine
from extender.model import kube, names
from extender.runtime.driver import Driver
from extender.workloads.kinds import read_pod

log = logging.getLogger(__name__)


async def set_lock(cluster: Cluster, node: str, version: str, text: str | None) -> str:
    """Writes the lock if the node is still at `version`, and returns its new version."""
    patch = {"metadata": {"resourceVersion": version, "annotations": {LOCK: text}}}
    written = await cluster.patch(NODES, None, node, patch)
    return kube.decode(written, kube.Identified).metadata.resource_version


async def examine(asked: Examine, cluster: Cluster, driver: Driver, engine: Engine) -> None:
    """The node's version predates the fence, so a lock that its writer confirms meanwhile survives."""
    holder, cleared, failed = asked.lock.holder, None, False
    try:
        pod = await fetch_pod(cluster, holder.namespace, holder.name) if holder else None
        with driver.step() as now:
            cause = engine.locks.judge(asked, pod, now)
        if cause is not None:
            if pod is not None and not (pod.spec.node_name or pod.finished):
                # A Binding that is still on its way carries an older version, and now gets 409.
                version, fence = pod.metadata.resource_version, {names.FENCE: uuid.uuid4().hex}
                await patch_pod(cluster, read_pod(pod), {"resourceVersion": version, "annotations": fence})
            await set_lock(cluster, asked.node, asked.version, None)
            cleared = cause
    except ApiError as error:
        if failed := not (error.is_conflict or error.is_missing):
            log.warning("a lock was not examined", extra={"node": asked.node, "cause": str(error)})
    finally:
        with driver.step():
            engine.locks.done(asked, cleared=cleared, failed=failed)
