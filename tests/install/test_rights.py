"""The chart's own roles grant each call that the extender makes, and nothing else.

The pod's token also has kube-scheduler's wide role, so a run that merely works would prove neither.
"""

import re
from functools import partial

from aiohttp import web

from dev.chart.helm import Right
from dev.chart.release import running, until_routed, users_gpu_pod
from dev.fault_proxy import BINDING, FaultProxy
from dev.objects import manifest, node
from dev.polling import eventually
from extender.runtime.usage_record import ARCHIVES

CALL = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/v\d\w*(?:/namespaces/[^/]+)?/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?P<part>/.+)?)?"
)
# These hold the cluster's workloads. Any other object must be granted by name.
ANY_NAME = ("nodes", "pods")
# kube-scheduler's own role covers only the default scheduler's Lease.
# Each is written in its month, as the other records are. tests/explain/test_usage.py goes through them all.
FOR_ARCHIVES = {
    (verb, "", "configmaps", f"cardledger.usage-{at}")
    for verb in ("get", "create", "patch")
    for at in range(ARCHIVES)
}
FOR_KUBE_SCHEDULER = {("update", "coordination.k8s.io", "leases", "cardledger")}


class RecordingProxy(FaultProxy):
    def __init__(self, plane) -> None:
        super().__init__(plane)
        self.needed: set[Right] = set()

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        call = CALL.fullmatch(request.path)
        reading = "get" if call["name"] else "watch" if "watch" in request.query else "list"
        verb = {"GET": reading, "POST": "create"}.get(request.method, request.method.lower())
        name = None if call["plural"] in ANY_NAME else call["name"]
        self.needed.add((verb, call["group"] or "", call["plural"] + (call["part"] or ""), name))
        if request.content_type == "application/apply-patch+yaml":
            self.needed.add(("create", call["group"] or "", call["plural"], name))
        return await super()._serve(request)


async def test_the_extender_needs_exactly_the_rights_of_the_charts_own_roles(
    api, control_plane, kubelet, release
):
    await api.create(node("n1", 16000))
    await api.ensure(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000))
    await release.install()
    async with RecordingProxy(control_plane) as proxy:
        replica = await release.new_pod(extender_server=proxy.url)
        replica.start("extender")
        await replica.until_ready()
        await eventually(lambda: api.find("Lease", "cardledger.standby", release.namespace))
        assert await replica.metric("cardledger_leader") == 0
        replica.start("kube-scheduler")
        await eventually(lambda: replica.metric("cardledger_leader"))
        await until_routed(api, "cardledger")

        # A failed Binding makes the extender read the pod.
        proxy.fail(BINDING, 500)
        await running(api, await api.create(users_gpu_pod("victim", 12000)))
        await running(api, await api.create(users_gpu_pod("urgent", 12000, priorityClassName="high")))
        assert await api.find("Pod", "victim") is None

        async def has_written(record: str) -> bool:
            return "binaryData" in (
                await api.find("ConfigMap", f"cardledger.{record}", release.namespace) or {}
            )

        async def has_reported() -> bool:
            selector = "reason=Preempting,source=cardledger"
            return bool(await api.items("Event", fieldSelector=selector))

        await eventually(has_reported)
        for record in "history", "usage":
            await eventually(partial(has_written, record))
        await replica.scrape(control_plane.token)
        await release.stop()
    # None of the optional kinds is installed here, so each is listed in vain and never watched.
    watches = {("watch", *rest) for verb, *rest in proxy.needed if verb == "list"}
    assert proxy.needed | watches | FOR_ARCHIVES | FOR_KUBE_SCHEDULER == release.manifests.rights
