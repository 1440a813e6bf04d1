"""The chart's placeholders, with the real API server's admission and its garbage collector."""

from dev.autoscalers.interface import INSTANCE_TYPE
from dev.chart.helm import render
from dev.chart.release import until_routed, users_gpu_pod
from dev.polling import eventually
from tests.install.test_rights import RecordingProxy

SHAPE = {"cards": 2, "model": "NVIDIA L4", "cardMemory": 23034, "cpu": 48, "memory": "192Gi"}
VALUES = {
    "settings": {"nodePools": [{"selector": {INSTANCE_TYPE: "l4"}, "shape": SHAPE}]},
    "admissionPolicy": {"enabled": True},
}


async def test_they_need_just_the_charts_rights_and_go_with_the_release(api, control_plane, release):
    async def unschedulable(count):
        found = await api.items("Pod", labelSelector="cardledger.io/placeholder")
        return len(found) == count and all(each["status"].get("conditions") for each in found)

    await release.install(VALUES)
    strict = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await api.patch("Namespace", release.namespace, strict)
    async with RecordingProxy(control_plane) as proxy:
        replica = await release.new_pod(extender_server=proxy.url)
        replica.start("extender")
        replica.start("kube-scheduler")
        await replica.until_ready()
        await until_routed(api, "cardledger")
        await api.create_all(users_gpu_pod(f"p{at}", 11000) for at in range(9))
        await eventually(lambda: unschedulable(3))
        await api.delete("Pod", "p8")
        await eventually(lambda: unschedulable(2))
        await release.stop()
    added = release.manifests.rights - render(namespace=release.namespace).rights
    assert len(added) == 4
    assert added <= proxy.needed
    collector = control_plane.controller_manager(["garbagecollector"]).start()
    try:
        await release.uninstall()
        await eventually(lambda: unschedulable(0), timeout=60)
    finally:
        collector.kill()
