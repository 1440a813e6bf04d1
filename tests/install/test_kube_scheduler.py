"""The image and flags that the chart gives each version of kube-scheduler."""

import pytest

from dev import dra
from dev.chart.helm import flags_of, render
from dev.chart.release import Release, running, until_routed, users_gpu_pod
from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.objects import GPU, node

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
    def flags(**dra_settings):
        values = {"kubeScheduler": {"image": {"tag": tag}}, "settings": {"dra": dra_settings}}
        found = flags_of(render(values, f"--kube-version={cluster}").containers["kube-scheduler"])
        return {flag: found[flag] for flag in found.keys() - {"--config", "--secure-port"}}

    assert flags(extendedResources=False) == expected
    assert flags() == {flag: value for flag, value in expected.items() if flag in RETRY}


async def test_pods_that_claim_cards_come_to_us_and_a_class_for_the_gpu_resource_stops_no_share(
    api, tmp_path
):
    """The gate is on by default from 1.36."""
    if not await dra.is_served(api):
        pytest.skip("DRA came with Kubernetes 1.34")
    with ControlPlane(tmp_path / "plane", apiserver_flags=[GATE_ON]) as plane:
        async with plane.api() as admin, Kubelet(admin) as kubelet:
            kubelet.know(*await admin.create_all([node("hami", 16000), dra.dra_node("dra")]))
            classes = (
                dra.device_class(dra.NVIDIA, extendedResourceName=GPU),
                dra.device_class("nic.example.com"),
            )
            await admin.create_all([*classes, dra.nvidia_slice("dra", 2)])
            release = Release(plane, admin, tmp_path)
            try:
                await release.roll_out({"kubeScheduler": {"extraArgs": [GATE_ON]}})
                await until_routed(admin, "cardledger.shares")
                await admin.create_all(
                    [dra.claim("gpu", dra.request()), dra.claim("nic", dra.request("nic.example.com"))]
                )
                claiming = [
                    dra.claiming(name, dra.by_name(name), schedulerName=None) for name in ("gpu", "nic")
                ]
                gpu, nic, share = await admin.create_all([*claiming, users_gpu_pod("share")])
                names = [each["spec"]["schedulerName"] for each in (gpu, nic, share)]
                assert names == ["cardledger", "default-scheduler", "cardledger.shares"]
                for each in (gpu, share):
                    await running(admin, each)
            finally:
                await release.uninstall()
