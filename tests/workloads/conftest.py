"""The chart, installed once with its webhook and its own rights. No other scheduler runs."""

import asyncio

import pytest

from dev.chart.release import Release, until_routed
from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.objects import BLOCK, RACK
from dev.workloads import pod_group_api
from tests.workloads.site import Site


@pytest.fixture(scope="package")
def control_plane(tmp_path_factory):
    """Its own, since real controllers leave things behind."""
    folder = tmp_path_factory.mktemp("control-plane")
    with ControlPlane(folder, apiserver_flags=pod_group_api.apiserver_flags()) as plane:

        async def install_chart():
            async with plane.api() as api:
                release = Release(plane, api, folder)
                await release.install({"settings": {"topologyLevels": [BLOCK, RACK]}})
                await release.run()
                await until_routed(api, "cardledger")
                return release

        release = asyncio.run(install_chart())
        yield plane
        for replica in release.pods:
            replica.kill()


@pytest.fixture
async def site(control_plane, api, tmp_path):
    async with Kubelet(api) as kubelet:
        yield (made := Site(control_plane, api, kubelet, tmp_path))
    assert not made.auditor.complaints
