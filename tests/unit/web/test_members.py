"""Which pods that ask for no GPU the webhook gives to us."""

import asyncio
import base64
import json

import pytest

from dev.objects import GPU, gpu_pod, node, pod, with_metadata
from dev.workloads.stand_ins import pods_due
from extender.model.names import PLACE_TOGETHER
from tests.explain.served import served
from tests.unit.workloads.builders import job_set, lws, role, template, workload

IN_POD_GROUP = {"scheduling.x-k8s.io/pod-group": "llama"}


async def is_taken(site, new):
    async with site.client.post("/webhook", json={"request": {"uid": "u", "object": new}}) as response:
        reply = (await response.json())["response"]
    assert reply["allowed"]
    edits = json.loads(base64.b64decode(reply.get("patch", "W10=")))
    assert edits in ([], [{"op": "add", "path": "/spec/schedulerName", "value": "cardledger"}])
    return bool(edits)


def for_another_scheduler():
    built = job_set(role("driver", 1, gpus=0), role("worker", 1))
    built["spec"]["replicatedJobs"][1]["template"]["spec"]["template"]["spec"]["schedulerName"] = "volcano"
    return built


@pytest.mark.parametrize(
    ("built", "ignored", "taken"),
    [
        (workload("jobset"), [], True),
        (workload("raycluster"), [], True),
        (lws(2, leader=template(None)), [], True),
        (lws(2, worker=template(None)), [], False),
        (job_set(role("driver", 1, gpus=None), role("worker", 2, gpus=0)), [], False),
        (with_metadata(workload("raycluster"), annotations={PLACE_TOGETHER: "false"}), [], False),
        (workload("raycluster"), ["RayCluster"], False),
        (for_another_scheduler(), [], False),
    ],
)
async def test_a_workloads_first_pod(built, ignored, taken):
    async with served(node("n", 16000), built, settings={"ignoredWorkloads": ignored}) as site:
        assert await is_taken(site, pods_due(built, {})[0]) is taken


async def test_a_pod_that_comes_before_its_object_and_its_crd():
    built = workload("raycluster")
    async with served(node("n", 16000)) as site:
        asyncio.get_running_loop().call_later(0.05, site.cluster.put, built)
        assert await is_taken(site, pods_due(built, {})[0])


@pytest.mark.parametrize(
    ("spec", "others", "taken"),
    [
        ({"minResources": {GPU: "4"}}, [], True),
        ({}, [gpu_pod("worker", labels=IN_POD_GROUP)], True),
        ({"minResources": {"cpu": "4"}}, [pod("worker", labels=IN_POD_GROUP)], False),
    ],
)
async def test_a_pod_groups_launcher(spec, others, taken):
    async with served(node("n", 16000), workload("podgroup-coscheduling", **spec), *others) as site:
        launcher = pod("launcher", labels=IN_POD_GROUP, schedulerName="default-scheduler")
        assert await is_taken(site, launcher) is taken
