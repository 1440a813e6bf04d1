"""`config/kueue` on the real Kueue: its queues in front, our placement behind."""

import yaml

from dev.binaries import REPOSITORY
from dev.objects import (
    GPU,
    GPU_CORES,
    GPU_MEMORY,
    GPU_PERCENT,
    RACK,
    REQUIRED_TOPOLOGY,
    manifest,
    name_of,
)
from dev.polling import eventually
from dev.workloads import operators
from dev.workloads.examples import example
from tests.e2e.racks import rack
from tests.workloads.site import KUEUE_WORKLOADS
from tests.workloads.test_kinds import needs

pytestmark = needs(operators.KUEUE, operators.JOB_SET, operators.LWS)
KUEUE_API = "kueue.x-k8s.io/v1beta2"
MEMORY, CORES = "cardledger.io/gpumem", "cardledger.io/gpucores"
# What a container asks for, and what Kueue counts. The docs have the same table.
COUNTS = [
    ({GPU: 4, GPU_MEMORY: 10000, GPU_CORES: 30}, {GPU: "4", MEMORY: "40k", CORES: "120"}),
    ({GPU: 2, GPU_PERCENT: 50}, {GPU: "2", MEMORY: "16k"}),
    ({GPU: 1}, {GPU: "1"}),
]


def queued(obj, team):
    obj["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": f"team-{team}"}
    return obj


def job_set(name, team):
    (built,) = example("jobset", name)
    workers = built["spec"]["replicatedJobs"][1]["template"]["spec"]["template"]
    workers["metadata"] = {"annotations": {REQUIRED_TOPOLOGY: RACK}}
    return queued(built, team)


def job(name, limits):
    built = example("podgroup-volcano", name)[1]
    built["spec"] |= {"parallelism": 1, "completions": 1}
    del built["spec"]["template"]["metadata"]
    built["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = limits
    return queued(built, "a")


async def workload_of(site, name):
    items = (await site.api.request("GET", KUEUE_WORKLOADS))["items"]
    return next((each for each in items if f"-{name}-" in name_of(each) and each.get("status")), None)


async def borrowing_and_reclaiming(site):
    await site.submit(job_set("own", "a"))
    await site.until_running("own", 5)
    await site.submit(job_set("borrowed", "a"))
    await site.until_running("borrowed", 5)
    await site.submit(job_set("owed", "b"))
    await site.until_running("owed", 5)
    assert site.nodes_of("borrowed") == []
    assert [len({node[0] for node in site.nodes_of(f"{name}-worker")}) for name in ("own", "owed")] == [1, 1]
    for name in ("borrowed", "own", "owed"):
        await site.end(name)


async def counting(site):
    for number, (limits, counted) in enumerate(COUNTS):
        await site.submit(job(name := f"count{number}", limits))
        await site.until_running(name, 1)
        (assignment,) = (await workload_of(site, name))["status"]["admission"]["podSetAssignments"]
        assert assignment["resourceUsage"] == counted
        await site.end(name)
    await site.submit(job("sized", {GPU: 1, GPU_MEMORY: "4Gi"}))

    async def is_refused():
        return f"insufficient quota for {MEMORY}" in str(await workload_of(site, "sized"))

    await eventually(is_refused, "Kueue to refuse it")
    assert "admission" not in (await workload_of(site, "sized"))["status"]
    await site.end("sized")


async def serving(site):
    (replicas,) = example("leaderworkerset", "serve")
    replicas["spec"]["startupPolicy"] = "LeaderCreated"
    await site.submit(queued(replicas, "a"))
    await site.until_running("serve", 4)
    template = replicas["spec"]["leaderWorkerTemplate"]["workerTemplate"] | {
        "metadata": {"labels": {"app": "db"}}
    }
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    await site.submit(queued(manifest("apps/v1", "StatefulSet", "db", "default", spec=spec), "b"))
    await site.until_running("db", 2)
    assert "kueue.x-k8s.io/pod-group-fast-admission" in site.pods()["db-1"]["metadata"]["annotations"]


async def a_flavor_of_one_rack(site):
    """Three of the job's four workers fit there."""
    flavor = manifest(KUEUE_API, "ResourceFlavor", "rack-c", spec={"nodeLabels": {RACK: "c"}})
    quota = {"name": "rack-c", "resources": [{"name": GPU, "nominalQuota": 8}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": [GPU], "flavors": [quota]}]}
    await site.add_nodes(*rack("c", 3, 16000))
    await site.create(flavor)
    await site.create(manifest(KUEUE_API, "ClusterQueue", "team-c", spec=spec))
    await site.create(manifest(KUEUE_API, "LocalQueue", "team-c", "default", spec={"clusterQueue": "team-c"}))
    await site.submit(job_set("racked", "c"))
    await site.until_told("racked", "GroupNotFit")
    assert [each["spec"]["nodeSelector"] for each in site.pods("racked-worker").values()] == [{RACK: "c"}] * 4
    assert site.nodes_of("racked") == []
    await site.end("racked")


async def test_the_recipe(site):
    await site.add_nodes(*rack("a", 1, *[16000] * 4), *rack("b", 2, 16000, 16000))
    async with site.real(operators.JOB_SET, operators.LWS, operators.KUEUE):
        for each in yaml.safe_load_all((REPOSITORY / "config" / "kueue" / "queues.yaml").read_text()):
            await site.create(each)
        await borrowing_and_reclaiming(site)
        await counting(site)
        await a_flavor_of_one_rack(site)
        await serving(site)
        for name in ("serve", "db"):
            await site.end(name)
