"""A cluster in which workloads are submitted, to real controllers or to stand-ins."""

import asyncio
import itertools
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from dev import records, recount
from dev.api import API_VERSIONS, ApiError
from dev.auditor import Auditor
from dev.objects import name_of
from dev.polling import eventually
from dev.workloads import operators
from dev.workloads.examples import crd_for, install, path_of, remove
from dev.workloads.stand_ins import inner_workload, pods_due

KUEUE_WORKLOADS = "/apis/kueue.x-k8s.io/v1beta2/namespaces/default/workloads"


def is_ours(pod):
    return pod["spec"]["schedulerName"] == "cardledger"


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
    async def real(self, *wanted):
        self._plane.start_controllers(("job", "statefulset"))
        self._is_real = True
        async with AsyncExitStack() as stack:
            for each in wanted:
                await stack.enter_async_context(operators.running(each, self._plane, self.api, self._folder))
            yield

    @asynccontextmanager
    async def stand_in(self, *samples):
        """With a CRD for each sample. It takes turns among the workloads."""
        async with AsyncExitStack() as stack:
            for crd in map(crd_for, samples):
                await install(self.api, crd)
                stack.push_async_callback(remove, self.api, crd)
            task = asyncio.create_task(self._take_turns())
            stack.callback(lambda: task.cancel() or task.result())
            yield

    def controller(self, wanted, sample):
        """The real ones if they are given, or else a stand-in."""
        if wanted and all(each.is_given for each in wanted):
            return self.real(*wanted)
        return self.stand_in(*filter(None, (sample, inner_workload(sample))))

    async def submit(self, *objects):
        for each in objects:
            if each["kind"] == "Job" and not self._is_real:
                self.workloads.append(each | {"metadata": each["metadata"] | {"uid": name_of(each)}})
            else:
                self.workloads.append(await self.create(each))
        for outer in self.workloads[-len(objects) :] if objects and not self._is_real else ():
            if inner := inner_workload(outer):
                self.workloads.append(await self.create(inner))

    async def inner_of(self, outer):
        """What its controller has made of a workload, if that is another workload."""
        if (expected := inner_workload(outer)) is None:
            return []
        listed = await self.api.request("GET", path_of(expected).rpartition("/")[0])
        return [each for each in listed["items"] if name_of(each).startswith(name_of(outer))]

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
        ended = [each for each in self.workloads if name_of(each).startswith(name)]
        self.workloads = [each for each in self.workloads if each not in ended]
        for each in (each for each in ended if each["kind"] != "Job"):
            # No controller runs that would take this protection off a PodGroup.
            if "scheduling.k8s.io/podgroup-protection" in each["metadata"].get("finalizers", ()):
                await self._drop_finalizers(each)
            await remove(self.api, each)
            for inner in await self.inner_of(each) if self._is_real else ():
                await remove(self.api, inner)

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

    async def collect_deleted(self, kind):
        """Plays the garbage collector for owners that are being deleted in the foreground."""
        for owner in await self.api.items(kind):
            if "foregroundDeletion" in owner["metadata"].get("finalizers", ()):
                for name, pod in self.pods().items():
                    if pod["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]:
                        await self.api.delete("Pod", name)
                await self._drop_finalizers(owner | {"kind": kind, "apiVersion": API_VERSIONS[kind]})

    async def _drop_finalizers(self, obj):
        await self.api.request("PATCH", path_of(obj), {"metadata": {"finalizers": None}})

    async def until_running(self, prefix, count):
        def all_run():
            phases = [records.phase_of(each) for each in self.pods(prefix).values() if is_ours(each)]
            assert phases == ["Running"] * count, (phases, self.messages(prefix))
            return True

        await eventually(all_run, f"the pods of {prefix} to run")
        assert recount.over_bookings(await self.api.items("Node"), self.pods().values()) == []

    async def until_told(self, prefix, text):
        def is_told():
            assert text in self.messages(prefix), self.messages(prefix)
            return True

        await eventually(is_told, f"{prefix} to wait with {text}")

    async def first_and_second(self):
        """Of the workloads `left` and `right`, once one has a pod bound."""
        first = await eventually(lambda: next(filter(self.nodes_of, ("left", "right")), None), "a binding")
        return first, "right" if first == "left" else "left"

    @asynccontextmanager
    async def run_in_turn(self, left, right, count):
        """With room for one, it runs whole and the other waits by its own name. Yields the first's name."""
        # A PodGroup comes after the Job that names it.
        await self.submit(*left[1:], *right[1:])
        if left[1:]:
            await self.until_told("right", "PodGroup right has not been seen")
        await self.submit(left[0], right[0])
        first, second = await self.first_and_second()
        await self.until_running(first, count)
        await self.until_told(second, f"GroupNotFit: {left[0]['kind']} {second}")
        assert self.nodes_of(second) == []
        yield first
        await self.end(first)
        await self.until_running(second, count)
        await self.end(second)

    async def _kueue_workloads(self):
        with suppress(ApiError):
            return (await self.api.request("GET", KUEUE_WORKLOADS))["items"]
        return []

    async def _take_turns(self):
        while True:
            due = [pods_due(each, self.pods()) for each in self.workloads]
            for pod in filter(None, itertools.chain(*itertools.zip_longest(*due))):
                await self.api.ensure(pod)
            await asyncio.sleep(0.1)
