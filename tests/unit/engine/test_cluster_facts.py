"""What quotas, budgets and Kueue's labels mean, and what depends on the API server that serves them."""

import json

import pytest

from dev.objects import GPU, GPU_CORES, HOSTNAME, gpu_pod, in_group, manifest, node, with_metadata
from dev.workloads.stand_ins import LWS
from extender.cluster.api import EVENTS, KUEUE_GROUP, ApiError
from extender.model.settings import Queue
from tests.e2e.racks import rack
from tests.unit.scheduling import resident, told
from tests.unit.workloads.builders import first_pods, lws, template

QUEUED = {"kueue.x-k8s.io/queue-name": "team"}
LIMIT = "kueue.x-k8s.io/max-exec-time-seconds"


def hard(**limits):
    return manifest("v1", "ResourceQuota", "team", "default", spec={"hard": limits})


def serve(story, *, kueue=True, minor="34"):
    async def discover(path):
        if path == KUEUE_GROUP and not kueue:
            raise ApiError(404, "not found")
        return json.dumps({"minor": minor}).encode()

    story.cluster.discover = discover


@pytest.mark.parametrize(
    ("key", "limit", "asks", "bound"),
    [
        (GPU_CORES, "100", {}, 1),
        (GPU_CORES, "100", {"gpumem": 16000}, 1),
        (GPU_CORES, "100", {"percent": 100, "cores": 0}, 1),
        (GPU_CORES, "100", {"cores": 50}, 2),
        (GPU_CORES, "100", {"gpumem": 8000}, 3),
        (GPU, "1", {}, 1),
        (GPU, "2", {"gpumem": 1000}, 2),
        (GPU, "3", {"gpus": 2, "gpumem": 1000}, 1),
    ],
)
@told
async def test_of_three_pods_a_quota_lets_so_many_bind(story, key, limit, asks, bound):
    await story.start(node("n", *[16000] * 4), hard(**{f"limits.{key}": limit}))
    await story.add(*(gpu_pod(f"p{at}", **asks) for at in range(3)), wait=10)
    assert len(story.placements) == bound
    story.restart()
    await story.wait(10)
    assert len(story.placements) == bound


@told
async def test_a_group_over_a_quota_on_cards_is_told_the_limit_that_would_do(story):
    await story.start(node("n", *[16000] * 4), hard(**{f"limits.{GPU}": "2"}))
    await story.add(*in_group([gpu_pod(f"p{at}") for at in range(3)], "team"), wait=10)
    assert story.placements == {}
    assert f"limits.{GPU} of quota team from 2 to 3" in " ".join((await story.replica.explain("p0")).remedies)
    await story.add(hard(**{f"limits.{GPU}": "3"}), wait=10)
    assert len(story.placements) == 3


@told
async def test_a_key_that_is_nearly_ours_gets_an_event_on_its_quota(story):
    await story.start(node("n", 16000), hard(**{"limits.nvidia.com/gpu-mem": "1000", "limits.cpu": "8"}))
    await story.wait(20)
    (event,) = story.cluster.every(EVENTS).values()
    assert (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == ("ResourceQuota", "team")
    assert (
        event["message"] == "'limits.nvidia.com/gpu-mem' caps nothing; did you mean limits.nvidia.com/gpumem?"
    )


@told
async def test_kueues_labels_protect_a_pod_only_while_its_api_is_served(story):
    await story.start(node("n", 16000), with_metadata(resident("queued", 1, "n"), labels=QUEUED))
    await story.add(gpu_pod("urgent", priority=100), wait=40)
    assert story.evicted == set()
    serve(story, kueue=False)
    await story.wait(60)
    assert (story.evicted, story.placements) == ({"queued"}, {"urgent": "n"})


@pytest.mark.parametrize("kueue", [True, False])
@told
async def test_kueues_time_limit_lets_a_pod_borrow_only_where_kueue_would_stop_it(story, kueue):
    serve(story, kueue=kueue)
    last = resident("last", 0, "n")
    last["spec"]["activeDeadlineSeconds"] = 3600
    await story.start(node("n", 16000, 16000), last, queue=Queue(reserve_after=0))
    await story.add(gpu_pod("wide", gpus=2), wait=20)
    await story.add(gpu_pod("short", labels={LIMIT: "60"}), wait=10)
    assert ("short" in story.placements) == kueue


@pytest.mark.parametrize(("minor", "nodes"), [("37", 1), ("38+", 2)])
@told
async def test_a_spread_with_an_empty_selector_counts_the_namespace_from_1_38(story, minor, nodes):
    serve(story, minor=minor)
    spread = {
        "topologyKey": HOSTNAME,
        "whenUnsatisfiable": "DoNotSchedule",
        "maxSkew": 1,
        "labelSelector": {},
    }
    await story.start(*rack("a", 2, 16000, 16000))
    await story.add(*in_group([gpu_pod(name, topologySpreadConstraints=[spread]) for name in "pq"], "team"))
    assert (len(story.placements), len(set(story.placements.values()))) == (2, nodes)


def budget(name="guard", policy="IfHealthyBudget", allowed=0, healthy=0, desired=1):
    spec = {"selector": {"matchLabels": {"app": "guarded"}}, "unhealthyPodEvictionPolicy": policy}
    status = {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": desired}
    return manifest("policy/v1", "PodDisruptionBudget", name, "default", spec=spec, status=status)


def in_state(phase, ready):
    conditions = [{"type": "Ready", "status": str(ready)}]
    return {"phase": phase, "conditions": conditions, "containerStatuses": [{"name": "main"}]}


@pytest.mark.parametrize(
    ("budgets", "status", "is_evicted"),
    [
        ([budget()], in_state("Pending", False), True),
        ([budget()], in_state("Running", False), False),
        ([budget(healthy=1)], in_state("Running", False), True),
        ([budget(policy="AlwaysAllow")], in_state("Running", False), True),
        ([budget(policy="AlwaysAllow", healthy=1)], in_state("Running", True), False),
        ([budget(allowed=1), budget("another", allowed=1)], in_state("Running", True), False),
    ],
)
@told
async def test_a_budget_protects_whom_the_eviction_api_would(story, budgets, status, is_evicted):
    await story.start(
        node("n", 16000), with_metadata(resident("guarded", 1, "n"), labels={"app": "guarded"}), *budgets
    )
    story.cluster.change("guarded", {"status": status})
    await story.add(gpu_pod("urgent", priority=100), wait=20)
    assert ("guarded" in story.evicted) == is_evicted


@told
async def test_a_leader_of_an_older_revision_has_that_ones_workers_held(story):
    old = lws(2, leader=template(0), worker=template(2))
    (leader,) = first_pods(old)
    labels = {
        LWS + key: leader["metadata"]["labels"][LWS + key] for key in ("name", "template-revision-hash")
    }
    revision = manifest("apps/v1", "ControllerRevision", "llama-1-1", "default", data={"spec": old["spec"]})
    new = lws(2, leader=template(0), worker=template(1))
    await story.start(*rack("a", 1, 16000), new, with_metadata(revision, labels=labels))
    await story.add(leader, wait=10)
    assert story.placements == {}
    await story.add(*rack("b", 1, 16000, 16000), wait=10)
    assert story.holds == {"llama-0-1": "b1"}
