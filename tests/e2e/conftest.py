"""Every test that calls `start` is audited: an over-booking, swapped cards or a logged error fails it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence

import pytest

from dev.api import Api
from dev.auditor import Auditor
from dev.cluster import Cluster
from dev.control_plane import ControlPlane
from dev.fault_proxy import FaultProxy
from dev.kubelet import Kubelet
from dev.objects import BLOCK, RACK, Json, manifest
from dev.service import CARDLEDGER, logged_errors
from tests.e2e.installation import Installation, ProfileEdit

# Common to most tests, so that they can share one running service.
SETTINGS = {"topologyLevels": [BLOCK, RACK]}


@pytest.fixture(scope="package")
def installation(control_plane: ControlPlane) -> Iterator[Installation]:
    shared = Installation(control_plane)
    yield shared
    shared.close()


@pytest.fixture
async def proxy(control_plane: ControlPlane) -> AsyncIterator[FaultProxy]:
    async with FaultProxy(control_plane) as running:
        yield running


@pytest.fixture
async def start(
    api: Api, control_plane: ControlPlane, installation: Installation
) -> AsyncIterator[Callable[..., Awaitable[Cluster]]]:
    """`await start(*nodes)` gives a cluster of those nodes, behind the real kube-scheduler."""
    proxied = []
    logged_before = logged_errors(control_plane.folder)

    async def start_cluster(
        *nodes: Json,
        settings: Json | None = None,
        through: FaultProxy | None = None,
        edit_profile: ProfileEdit | None = None,
        command: Sequence[str] = CARDLEDGER,
    ) -> Cluster:
        auditor.settings = {**SETTINGS, **(settings or {})}
        kubeconfig = (through or control_plane).kubeconfig
        service = await installation.provide(auditor.settings, kubeconfig, edit_profile, command)
        if through:
            proxied.append(service)
        cluster = Cluster(api, kubelet, auditor, service)
        await cluster.add_nodes(*nodes)
        await cluster.until_ledger_agrees()
        return cluster

    async with Kubelet(api) as kubelet:
        auditor = Auditor(kubelet)
        yield start_cluster
    for service in proxied:
        service.kill()
    await api.clear()
    await installation.until_empty()
    assert not auditor.complaints
    assert not logged_errors(control_plane.folder) - logged_before


@pytest.fixture
async def priorities(api: Api) -> None:
    classes = {"lowest": 1, "low": 10, "middle": 100, "high": 1000, "highest": 10000}
    for name, value in classes.items():
        await api.ensure(manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value))
    patient = manifest(
        "scheduling.k8s.io/v1", "PriorityClass", "patient", value=1000, preemptionPolicy="Never"
    )
    await api.ensure(patient)
