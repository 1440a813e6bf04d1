"""What can go wrong on a node while pods are in line, each struck at its worst moment."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence

from dev import records
from dev.objects import Json, name_of
from tests.node.stage import Stage

Fault = Callable[[Stage], Awaitable[None]]

PLUGIN_DOWN_SECONDS = 5


async def force_delete(stage: Stage) -> None:
    """The lock's holder vanishes after the kubelet has queued it, and before the plugin reads the lock."""
    holder = await stage.next_pod_that(records.node_of)
    stage.node.plugin.pause()
    await asyncio.sleep(0.5)
    await stage.api.delete("Pod", name_of(holder), grace=0)
    await asyncio.sleep(0.5)
    stage.node.plugin.resume()


async def kubelet_restart(stage: Stage) -> None:
    """The plugin has used up a pod's entry, and the kubelet dies before it hears the answer."""
    await stage.next_pod_that(lambda pod: records.occupies_node(pod) and not records.awaits_allocate(pod))
    await stage.node.kubelet.kill()
    await stage.node.kubelet.start()


async def plugin_restart(stage: Stage) -> None:
    await stage.next_pod_that(records.node_of)
    await stage.node.plugin.kill()
    await asyncio.sleep(PLUGIN_DOWN_SECONDS)
    await stage.node.plugin.start()


async def service_kill(stage: Stage) -> None:
    """The service's successor starts while a pod is with the plugin."""
    await stage.next_pod_that(records.node_of)
    await stage.service.restart()


FAULTS: dict[str, Fault] = {
    each.__name__: each for each in (force_delete, kubelet_restart, plugin_restart, service_kill)
}


async def burst(stage: Stage, pods: Sequence[Json], faults: Sequence[Fault] = ()) -> list[int]:
    """Submits the pods at once and spreads the faults over their line. Returns how many failed after each."""
    await stage.submit(pods)
    failed_before = []
    for number, fault in enumerate(faults):
        # Two pods use up the burst of the plugin's rate limit, and its calls then lie furthest apart.
        turn = 2 + number * (len(pods) - 2) // len(faults)
        await stage.until(lambda turn=turn: stage.admitted >= turn)
        failed_before.append(len(stage.failed) if number else 0)
        await fault(stage)
    await stage.until(lambda: not stage.unsettled)
    totals = [*failed_before, len(stage.failed)]
    return [after - before for before, after in itertools.pairwise(totals)]
