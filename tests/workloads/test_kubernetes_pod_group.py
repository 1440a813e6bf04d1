"""Kubernetes' own PodGroup: on a CRD of its shape, and on an API server that has the kind."""

import pytest

from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.objects import RACK
from dev.service import Service, kube_scheduler, logged_errors
from dev.workloads.examples import example
from dev.workloads.pod_group_api import hide_field, restoring_proxy, served_version
from tests.e2e.racks import rack
from tests.workloads.site import Site

# The built-in group would answer in the CRD's place, even for a version that it does not have.
WITHOUT_THE_GROUP = ["--runtime-config=scheduling.k8s.io/v1=false", "--disable-admission-plugins=Priority"]
needs_the_kind = pytest.mark.skipif("not served_version()", reason="needs a kube-apiserver from 1.36 on")


def served(name):
    group, job = example("podgroup-kubernetes", name)
    return [group | {"apiVersion": served_version()}, job]


@needs_the_kind
async def test_of_two_jobs_with_room_for_one_one_runs_whole_and_then_the_other(site):
    await site.add_nodes(*rack("a", 6, 16000))
    async with site.stand_in(), site.run_in_turn(served("left"), served("right"), 4):
        pass


@needs_the_kind
async def test_its_topology_constraint_is_kept_and_its_cpu_pods_are_planned_too(site):
    (group, job), (_, launcher) = served("llama"), served("llama")
    group["spec"] = {
        "schedulingPolicy": {"gang": {"minCount": 5}},
        "schedulingConstraints": {"topology": [{"key": RACK}]},
    }
    launcher["metadata"]["name"], launcher["spec"]["parallelism"] = "llama-launcher", 1
    del launcher["spec"]["template"]["spec"]["containers"][0]["resources"]
    await site.add_nodes(*rack("a", 3, 16000), *rack("b", 3, 16000))
    async with site.stand_in():
        await site.submit(group, job)
        await site.until_told("llama", "PodGroup llama: 4 of 5 pods exist")
        await site.submit(launcher)
        await site.until_told("llama", "GroupNotFit")
        await site.add_nodes(*rack("c", 4, 16000))
        await site.until_running("llama", 5)
        assert {node[0] for node in site.nodes_of("llama")} == {"c"}
        await site.end("llama")


@pytest.fixture
async def older_site(tmp_path):
    """With no webhook. The service is shown the pods' field that the API server cannot keep."""
    with ControlPlane(tmp_path / "plane", apiserver_flags=WITHOUT_THE_GROUP) as plane:
        async with (
            plane.api() as api,
            Kubelet(api) as kubelet,
            restoring_proxy(plane.url, plane.ca_file) as url,
        ):
            service = Service(tmp_path, plane.write_kubeconfig("restored", server=url))
            async with restoring_proxy(service.url) as called:
                scheduler = kube_scheduler(
                    service,
                    plane.kubeconfig,
                    edit=lambda profile: profile["extenders"][0].update(urlPrefix=called),
                )
                try:
                    scheduler.start()
                    await service.start()
                    yield (site := Site(plane, api, kubelet, tmp_path))
                finally:
                    scheduler.kill()
                    service.kill()
    assert not site.auditor.complaints
    assert not logged_errors(tmp_path)


@pytest.mark.skipif("served_version()", reason="this kube-apiserver has the real kind")
async def test_on_a_crd_of_its_shape_one_job_runs_whole_and_then_the_other(older_site):
    left, right = (example("podgroup-kubernetes", name) for name in ("left", "right"))
    for _, job in (left, right):
        hide_field(pod_spec := job["spec"]["template"]["spec"])
        pod_spec["schedulerName"] = "cardledger"
    await older_site.add_nodes(*rack("a", 6, 16000))
    async with older_site.stand_in(left[0]), older_site.run_in_turn(left, right, 4):
        pass
