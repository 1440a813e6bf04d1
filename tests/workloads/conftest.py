"""The chart, installed once with its webhook and its own rights. No other scheduler runs."""

import asyncio
import itertools
from contextlib import asynccontextmanager, suppress

import pytest

from tests.harness import records, recount
from tests.harness.api import ApiError
from tests.harness.auditor import Auditor
from tests.harness.control_plane import ControlPlane
from tests.harness.kubelet import Kubelet
from tests.harness.objects import BLOCK, RACK, name_of
from tests.harness.polling import eventually
from tests.harness.workloads import operators
from tests.harness.workloads.examples import crd_for, install, path_of, uninstall
from tests.harness.workloads.stand_ins import pods_due
from tests.install.release import Release, until_routed

KUEUE_WORKLOADS = "/apis/kueue.x-k8s.io/v1beta2/namespaces/default/workloads"


@pytest.fixture(scope="package")
def control_plane(tmp_path_factory):
    """Its own, since real controllers leave things behind."""
    folder = tmp_path_factory.mktemp("control-plane")
    with ControlPlane(folder) as plane:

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


class Site:
    """Workloads are told apart by the start of their pods' names."""

    def __init__(self, plane, api, kubelet, folder):
        self.api, self.kubelet, self.auditor = api, kubelet, Auditor(kubelet)
        self._plane, self._folder = plane, folder
        self.workloads = []
        self._is_real = False

    def pods(self, prefix=""):
        everyone = self.kubelet.pods.by_uid.values()
        return {name_of(each): each for each in everyone if name_of(each).startswith(prefix)}

    def nodes_of(self, prefix):
        return sorted(filter(None, map(records.node_of, self.pods(prefix).values())))

    def messages(self, prefix):
        return " ".join(str(each["status"].get("conditions")) for each in self.pods(prefix).values())

    async def add_nodes(self, *nodes):
        for each in nodes:
            # The training operator gives an MPI launcher an init container that asks for some.
            each["status"]["allocatable"]["ephemeral-storage"] = "100Gi"
        self.auditor.know(*nodes)
        await self.api.create_all(nodes)

    @asynccontextmanager
    async def real(self, operator):
        self._plane.start_controllers(("job", "statefulset"))
        self._is_real = True
        async with operators.running(operator, self._plane, self.api, self._folder):
            yield

    @asynccontextmanager
    async def controller(self, operator, sample):
        """The real one if it is given, or else a stand-in that takes turns among the workloads."""
        if operator is not None and operator.is_given:
            async with self.real(operator):
                yield
            return
        await install(self.api, crd := crd_for(sample))
        task = asyncio.create_task(self._stand_in())
        try:
            yield
        finally:
            if not task.cancel():
                task.result()
            await uninstall(self.api, crd)

    async def submit(self, *objects):
        for each in objects:
            if each["kind"] == "Job" and not self._is_real:
                self.workloads.append(each | {"metadata": each["metadata"] | {"uid": name_of(each)}})
            else:
                self.workloads.append(await self.create(each))

    async def create(self, obj):
        """A controller's webhook may not answer from the moment that it is ready."""

        async def attempt():
            try:
                return await self.api.create(obj)
            except ApiError as error:
                assert "failed calling webhook" not in str(error), error
                raise

        return await eventually(attempt)

    async def end(self, name):
        """Deletes the workload, and collects its garbage."""
        for each in [each for each in self.workloads if name_of(each) == name]:
            self.workloads.remove(each)
            if each["kind"] != "Job":
                await self.api.request("DELETE", path_of(each), {"propagationPolicy": "Background"})

        async def is_gone():
            for each in await self._kueue_workloads():
                if f"-{name}-" in name_of(each):
                    with suppress(ApiError):
                        await self.api.request("DELETE", path_of(each))
            for kind in ("StatefulSet", "ControllerRevision", "Job", "Service", "ConfigMap", "Secret", "Pod"):
                left = [each for each in await self.api.items(kind) if name_of(each).startswith(name)]
                await asyncio.gather(*(self.api.delete(kind, name_of(each)) for each in left))
            return not left

        await eventually(is_gone, f"the pods of {name} to be gone")

    async def until_running(self, prefix, count):
        def all_run():
            phases = [records.phase_of(each) for each in self.pods(prefix).values()]
            assert phases == ["Running"] * count, (phases, self.messages(prefix))
            return True

        await eventually(all_run, f"the pods of {prefix} to run")
        assert recount.over_bookings(await self.api.items("Node"), self.pods().values()) == []

    async def until_told(self, prefix, text):
        def is_told():
            assert text in self.messages(prefix), self.messages(prefix)
            return True

        await eventually(is_told, f"{prefix} to wait with {text}")

    async def _kueue_workloads(self):
        with suppress(ApiError):
            return (await self.api.request("GET", KUEUE_WORKLOADS))["items"]
        return []

    async def _stand_in(self):
        while True:
            due = [pods_due(each, self.pods()) for each in self.workloads]
            for pod in filter(None, itertools.chain(*itertools.zip_longest(*due))):
                await self.api.ensure(pod)
            await asyncio.sleep(0.1)


@pytest.fixture
async def site(control_plane, api, tmp_path):
    async with Kubelet(api) as kubelet:
        yield (made := Site(control_plane, api, kubelet, tmp_path))
    assert not made.auditor.complaints
