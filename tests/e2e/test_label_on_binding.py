"""From Kubernetes 1.35, the API server copies a Binding's labels to the pod, which saves a write."""

import asyncio

import pytest

from dev.binaries import KUBERNETES
from dev.control_plane import ControlPlane
from dev.fault_proxy import NODE_WRITE, POD_WRITE, FaultProxy
from dev.objects import ASSIGNED_NODE, gpu_pod, node
from dev.service import Service


@pytest.mark.skipif(KUBERNETES < "1.33", reason="the feature gate came with 1.33")
async def test_the_binding_labels_the_pod_and_no_patch_follows(tmp_path):
    with ControlPlane(tmp_path, apiserver_flags=["--feature-gates=PodTopologyLabelsAdmission=true"]) as plane:
        async with plane.api() as api, FaultProxy(plane) as proxy:
            await api.create(node("n1", 16000))
            pod = await api.create(gpu_pod("p", 4000))
            service = Service(tmp_path, proxy.kubeconfig)
            try:
                await service.start()
                assert await service.bind(pod, "n1") == ""
                await asyncio.sleep(1)
            finally:
                service.kill()
            assert (await api.get("Pod", "p"))["metadata"]["labels"][ASSIGNED_NODE] == "n1"
            assert proxy.landed(POD_WRITE) == []
            assert proxy.landed(NODE_WRITE)
