"""Each scene runs once for each autoscaler, behind the real kube-apiserver and kube-scheduler."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from dev.autoscalers.cluster_autoscaler import ClusterAutoscaler
from dev.autoscalers.interface import Autoscaler
from dev.autoscalers.karpenter import Karpenter
from dev.autoscalers.machines import Machines
from tests.autoscalers.scene import Scene, pool_setting
from tests.e2e.conftest import start  # noqa: F401
from tests.e2e.installation import Installation

AUTOSCALERS: dict[str, Autoscaler] = {
    "cluster-autoscaler-stand-in": ClusterAutoscaler,
    "karpenter-stand-in": Karpenter,
}


@pytest.fixture
def installation(control_plane):
    """With the chart's flag, and anew for each scene, as the service remembers how its pools have done."""
    made = Installation(control_plane, ["--pod-max-in-unschedulable-pods-duration=30s"])
    yield made
    made.close()


@pytest.fixture(params=AUTOSCALERS)
async def stage(request, start):  # noqa: F811
    """`await stage(*pools, **settings)` gives a scene in which cardledger knows those pools."""
    async with AsyncExitStack() as stack:

        async def set_up(*pools, **settings):
            cluster = await start(settings={"nodePools": list(map(pool_setting, pools)), **settings})
            machines = Machines(cluster, pools)
            booting = asyncio.create_task(machines.run())
            stack.callback(lambda: booting.result() if booting.done() else booting.cancel())
            pace = await stack.enter_async_context(AUTOSCALERS[request.param](cluster.api, pools))
            return Scene(cluster, machines, pace)

        yield set_up
