"""One control plane with DRA's gates on, as from Kubernetes 1.36, and the real claim controller."""

import pytest

from dev import dra
from dev.auditor import Auditor
from dev.binaries import KUBERNETES
from dev.cluster import Cluster
from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.objects import BLOCK, GPU, RACK, manifest
from dev.polling import eventually
from dev.service import logged_errors
from tests.e2e.installation import Installation

SETTINGS = {
    "topologyLevels": [BLOCK, RACK],
    "queue": {"reserveAfter": 1, "reserveShare": 100, "moves": "evict"},
}
CLASSES = [
    dra.device_class(dra.NVIDIA, extendedResourceName=GPU),
    *map(dra.device_class, (dra.MIG, dra.HAMI, dra.AMD, dra.INTEL, "nic.example.com")),
]


@pytest.fixture(scope="package")
def dra_plane(tmp_path_factory):
    if int(KUBERNETES.split(".")[1]) < 34:
        pytest.skip("resource.k8s.io/v1 came with Kubernetes 1.34")
    with ControlPlane(tmp_path_factory.mktemp("dra"), apiserver_flags=dra.APISERVER_FLAGS) as plane:
        plane.start_controllers([dra.CONTROLLER, "garbagecollector", "replicaset", "job"])
        installation = Installation(plane, [dra.GATES])
        yield plane, installation
        installation.close()


@pytest.fixture
async def start(dra_plane):
    """`await start(*objects)` gives a cluster of those nodes, slices, templates and claims."""
    plane, installation = dra_plane

    async def start_cluster(*objects):
        service = await installation.provide(SETTINGS, plane.kubeconfig)
        cluster = Cluster(api, kubelet, auditor, service)
        await cluster.add_nodes(*(each for each in objects if each["kind"] == "Node"))
        await api.create_all(each for each in objects if each["kind"] != "Node")
        specs = [each["spec"] for each in objects if each["kind"] == "ResourceSlice"]
        with_cards = {each["nodeName"] for each in specs if each["driver"] != "nic.example.com"}

        async def is_known():
            nodes = await service.nodes()
            return all(nodes.get(name, {}).get("cards") for name in with_cards)

        await eventually(is_known, "the service to know the slices")
        return cluster

    async with plane.api() as api, Kubelet(api) as kubelet:
        auditor = Auditor(kubelet, SETTINGS)
        for each in (*CLASSES, manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000)):
            await api.ensure(each)
        yield start_cluster
        await api.clear()
        await api.clear_claims()
    await installation.until_empty()
    assert not auditor.complaints
    assert not logged_errors(plane.folder)
