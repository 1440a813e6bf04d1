"""Each scene runs once for each autoscaler, behind the real kube-apiserver and kube-scheduler."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

import pytest

from dev.autoscalers import real
from dev.autoscalers.cluster_autoscaler import ClusterAutoscaler
from dev.autoscalers.interface import Autoscaler
from dev.autoscalers.karpenter import Karpenter
from dev.autoscalers.machines import Machines
from tests.autoscalers.scene import Scene, pool_setting
from tests.e2e.conftest import start  # noqa: F401
from tests.e2e.installation import Installation

STAND_INS = {"cluster-autoscaler": ClusterAutoscaler, "karpenter": Karpenter}
REAL = {
    "cluster-autoscaler": (real.CLUSTER_AUTOSCALER, real.cluster_autoscaler),
    "karpenter": (real.KARPENTER, real.karpenter),
}


@pytest.fixture(
    params=STAND_INS, ids=lambda name: f"{name}-{'real' if REAL[name][0].is_given else 'stand-in'}"
)
def autoscaler(request, control_plane) -> Autoscaler:
    """The real program where one is named, else its stand-in."""
    program, run = REAL[request.param]
    return partial(run, control_plane) if program.is_given else STAND_INS[request.param]


@pytest.fixture
def installation(control_plane):
    """With the chart's flag, and anew for each scene, as the service remembers how its pools have done."""
    made = Installation(control_plane, ["--pod-max-in-unschedulable-pods-duration=30s"])
    yield made
    made.close()


@pytest.fixture
async def stage(autoscaler, start):  # noqa: F811
    """`await stage(*pools, **settings)` gives a scene in which cardledger knows those pools."""
    async with AsyncExitStack() as stack:

        async def set_up(*pools, **settings):
            cluster = await start(settings={"nodePools": list(map(pool_setting, pools)), **settings})
            machines = Machines(cluster, pools)
            booting = asyncio.create_task(machines.run())
            stack.callback(lambda: booting.result() if booting.done() else booting.cancel())
            pace = await stack.enter_async_context(autoscaler(cluster.api, pools))
            return Scene(cluster, machines, pace)

        yield set_up
