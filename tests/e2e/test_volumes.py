"""kube-scheduler binds a pod's volumes between its choice of node and the bind call."""

import asyncio

from dev.objects import gpu_pod, manifest, node
from dev.polling import eventually

HOLD_SECONDS = 1
STORAGE = {"accessModes": ["ReadWriteOnce"], "storageClassName": "slow"}


async def test_a_hold_lasts_while_a_volume_is_provisioned(start, api):
    cluster = await start(node("n1", 16000), settings={"timeouts": {"hold": HOLD_SECONDS}})
    waits = {"provisioner": "example.com/slow", "volumeBindingMode": "WaitForFirstConsumer"}
    await api.ensure(manifest("storage.k8s.io/v1", "StorageClass", "slow", **waits))
    asked = {**STORAGE, "resources": {"requests": {"storage": "1Gi"}}}
    await api.ensure(manifest("v1", "PersistentVolumeClaim", "data", "default", spec=asked))
    await cluster.submit(
        gpu_pod("first", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    )

    async def provisioning():
        claim = await api.get("PersistentVolumeClaim", "data")
        return "volume.kubernetes.io/selected-node" in claim["metadata"].get("annotations", {}) and claim

    claim = await eventually(provisioning, "kube-scheduler to ask for the volume")
    await asyncio.sleep(2 * HOLD_SECONDS)
    await cluster.submit(gpu_pod("second"))
    await cluster.refused("second", "CardInsufficientMemory")

    owner = {key: claim["metadata"][key] for key in ("name", "namespace", "uid")}
    volume = {**STORAGE, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}, "claimRef": owner}
    await api.ensure(manifest("v1", "PersistentVolume", "made", spec=volume))
    bound = {
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": "made"},
    }
    await api.patch("PersistentVolumeClaim", "data", bound)
    await cluster.running("first")
    assert cluster.placements == {"first": "n1"}
