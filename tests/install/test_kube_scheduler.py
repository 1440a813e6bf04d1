"""The image and flags that the chart gives each version of kube-scheduler."""

import pytest

from dev.chart.helm import flags_of, render
from dev.chart.release import Release, running, until_routed, users_gpu_pod
from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.objects import GPU, manifest, node
from dev.polling import eventually

RETRY = {"--pod-max-in-unschedulable-pods-duration": "30s"}
GATE_OFF = {"--feature-gates": "DRAExtendedResource=false"}
GATE_ON = "--feature-gates=DRAExtendedResource=true"


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("v1.33.4-eks-abc123", "v1.33.4"),
        ("v1.33.4+k3s1", "v1.33.4"),
        ("1.33.4-gke.1200", "v1.33.4"),
        ("1.33", "v1.33.0"),
        ("v1.33", "v1.33.0"),
    ],
)
def test_tag_is_the_clusters_version_without_the_vendors_suffix(version, tag):
    image = render(None, f"--kube-version={version}").containers["kube-scheduler"]["image"]
    assert image == f"registry.k8s.io/kube-scheduler:{tag}"


@pytest.mark.parametrize(
    ("cluster", "tag", "expected"),
    [
        ("1.30", "", RETRY),
        ("1.35.2", "", RETRY),
        ("1.36.3-eks-abc123", "", RETRY | GATE_OFF),
        ("1.37.0", "", RETRY | GATE_OFF | {"--emulated-version": "1.36"}),
        ("1.38.0", "", {}),
        ("1.37.0", "v1.36.3", RETRY | GATE_OFF),
        ("1.36.3", "mine", RETRY | GATE_OFF),
    ],
)
def test_each_version_gets_the_flags_that_it_needs_and_takes(cluster, tag, expected):
    manifests = render({"kubeScheduler": {"image": {"tag": tag}}}, f"--kube-version={cluster}")
    flags = flags_of(manifests.containers["kube-scheduler"])
    assert {flag: flags[flag] for flag in flags.keys() - {"--config", "--secure-port"}} == expected


async def test_a_device_class_for_the_gpu_resource_does_not_stop_shares(api, tmp_path):
    """The gate is on by default from 1.36. Here a flag turns it on, ahead of the chart's for 1.36."""
    if int((await api.request("GET", "/version"))["minor"]) < 34:
        pytest.skip("DRAExtendedResource came with Kubernetes 1.34")
    as_1_36 = {"image": {"tag": "v1.36.0"}}
    with ControlPlane(tmp_path / "plane", apiserver_flags=[GATE_ON]) as plane:
        async with plane.api() as admin, Kubelet(admin):
            nvidia = manifest("resource.k8s.io/v1", "DeviceClass", "gpu", spec={"extendedResourceName": GPU})
            await admin.request("POST", "/apis/resource.k8s.io/v1/deviceclasses", nvidia)
            await admin.create(node("n1", 16000))
            release = Release(plane, admin, tmp_path)

            async def is_refused() -> bool:
                return "cannot fit resource" in str((await admin.get("Pod", "share"))["status"])

            try:
                await release.roll_out({"kubeScheduler": {**as_1_36, "extraArgs": [GATE_ON]}})
                await until_routed(admin, "cardledger")
                share = await admin.create(users_gpu_pod("share"))
                await eventually(is_refused, "the gate to refuse the share")

                release.pods[0].processes["kube-scheduler"].terminate()
                release.pods[0].kill()
                await release.install({"kubeScheduler": as_1_36})
                release.manifests.containers["kube-scheduler"]["command"].insert(1, GATE_ON)
                await release.run()
                await running(admin, share)
            finally:
                await release.uninstall()
