"""Whether a new pod comes to us though its containers ask for no GPU."""

import asyncio
import time

from extender.model.kube import Pod
from extender.model.settings import CpuOnlyCluster
from extender.runtime.runtime import Runtime
from extender.web.admission import DEFAULT_SCHEDULER
from extender.workloads.catalog import Outage, opts_out
from extender.workloads.kinds import enabled_workloads

# A controller creates its first pod within milliseconds, which may be before our watch shows the object.
_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.02


async def claims_cards(runtime: Runtime, pod: Pod) -> bool:
    """A claim that is still unknown after a wait is taken to be for cards, if the cluster has such cards."""
    engine, give_up = runtime.engine, time.monotonic() + _PATIENCE_SECONDS
    is_open = pod.spec.scheduler_name in ("", DEFAULT_SCHEDULER) and not pod.spec.node_name
    if not (is_open and pod.spec.resource_claims) or isinstance(engine.gpu_mode, CpuOnlyCluster):
        return False
    while (claimed := engine.inventory.joined(pod).spec.claimed) and claimed.missing and not claimed.wants:
        if time.monotonic() > give_up or not engine.inventory.has_cards:
            return engine.inventory.has_cards
        await asyncio.sleep(_POLL_SECONDS)
    return claimed is not None


async def joins_gpu_workload(runtime: Runtime, pod: Pod) -> bool:
    """False where that cannot be told. The pod then stays with its scheduler, and still counts."""
    engine, catalog = runtime.engine, runtime.engine.catalog
    named = (
        (each, name)
        for each in enabled_workloads(engine.settings)
        if each.kind in runtime.optional_kinds and (name := each.object_name(pod))
    )
    is_open = pod.spec.scheduler_name in ("", DEFAULT_SCHEDULER) and not pod.spec.node_name
    if not is_open or opts_out(pod.metadata) or (found := next(named, None)) is None:
        return False
    workload, name = found
    key, group = (workload.kind, pod.metadata.namespace, name), workload.key(pod)
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while (known := catalog.find(key, group.owner_uid if group else "")) is None:
        trouble = catalog.troubles.get(workload.kind)
        is_in_vain = workload.stands_apart or (trouble is not None and trouble.outage is Outage.FORBIDDEN)
        if is_in_vain or time.monotonic() > give_up:
            break
        if trouble is not None:
            runtime.optional_kinds[workload.kind].wanted.set()
        await asyncio.sleep(_POLL_SECONDS)
    if known is not None and (known.layout is None or known.brings_gpus):
        return known.brings_gpus
    return engine.has_gpu_member(key)
