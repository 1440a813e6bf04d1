"""The printed kube-scheduler profile, and ones that people write themselves."""

import pytest

from dev.objects import (
    GPU,
    GPU_CORES,
    GPU_MEMORY,
    GPU_PERCENT,
    HOSTNAME,
    NODE_POLICY,
    already_bound,
    container,
    gpu_pod,
    manifest,
    node,
    pod,
)
from dev.polling import eventually
from dev.service import kube_scheduler


def preference_for(node_name):
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node_name]}]}
    preferred = [{"weight": 100, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


async def test_binpack_packs_the_pods_of_a_replica_set(start, control_plane):
    control_plane.start_controllers()
    cluster = await start(*(node(f"n{i}", 16000) for i in range(4)))
    template = {"metadata": {"labels": {"app": "web"}}, "spec": gpu_pod("web", 4000, cpu=1)["spec"]}
    spec = {"replicas": 4, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    await cluster.api.create(manifest("apps/v1", "ReplicaSet", "web", "default", spec=spec))
    await eventually(lambda: len(cluster.placements) == 4, "four replicas to be bound")
    assert len(set(cluster.placements.values())) == 1


async def test_a_preferred_affinity_outweighs_the_node_policy(start):
    cluster = await start(node("n1", 16000), node("n2", 16000))
    await cluster.run_already(already_bound(gpu_pod("resident", 8000), "n2", (0, 8000, 0)))
    await cluster.run(gpu_pod("packed", 1000))
    await cluster.run(gpu_pod("spread", 1000, annotations={NODE_POLICY: "spread"}))
    await cluster.run(gpu_pod("choosy", 1000, affinity=preference_for("n1")))
    assert cluster.placements == {"resident": "n2", "packed": "n2", "spread": "n1", "choosy": "n1"}
    await cluster.until_at_rest()


async def test_an_image_at_hand_does_not_outvote_the_node_policy(start):
    image = "example.com/model:1"
    cached = node("cached", 16000)
    cached["status"]["images"] = [{"names": [image], "sizeBytes": 9 * 10**9}]
    cluster = await start(cached, node("other", 16000))
    await cluster.run_already(already_bound(gpu_pod("resident", 2000), "other", (0, 2000, 0)))
    model = {**container(gpus=1, gpumem=1000), "image": image}
    await cluster.run(pod("packed", model))
    await cluster.run_already(already_bound(gpu_pod("large", 8000), "cached", (0, 8000, 0)))
    await cluster.run(pod("spread", model, annotations={NODE_POLICY: "spread"}))
    assert (cluster.placements["packed"], cluster.placements["spread"]) == ("other", "other")


WEB = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME}
PREFERS_WEB = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": WEB}]}


@pytest.mark.parametrize(
    ("affinity", "at"),
    [
        ({"podAffinity": PREFERS_WEB}, "emptier"),
        ({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [WEB]}}, "emptier"),
        ({"podAntiAffinity": PREFERS_WEB}, "fuller"),
    ],
)
async def test_another_pods_affinity_does_not_outvote_the_node_policy(start, affinity, at):
    cluster = await start(node("emptier", 16000), node("fuller", 16000))
    await cluster.run_already(
        already_bound(gpu_pod("resident", 8000), "fuller", (0, 8000, 0)),
        pod("neighbour", container(), affinity=affinity, nodeName=at),
    )
    await cluster.run(gpu_pod("web", 1000, labels={"app": "web"}))
    assert cluster.placements["web"] == "fuller"


async def test_a_pods_own_preference_for_another_pod_outweighs_the_node_policy(start):
    cluster = await start(node("emptier", 16000), node("fuller", 16000))
    await cluster.run_already(
        already_bound(gpu_pod("resident", 8000), "fuller", (0, 8000, 0)),
        pod("web", container(), labels={"app": "web"}, nodeName="emptier"),
    )
    await cluster.run(gpu_pod("follower", 1000, affinity={"podAffinity": PREFERS_WEB}))
    assert cluster.placements["follower"] == "emptier"


async def test_a_shortlist_defeats_neither_a_preference_nor_a_soft_taint(start):
    soft_taint = {"key": "draining", "effect": "PreferNoSchedule"}
    # Each tainted node packs better than the clean one, whose card is larger.
    tainted = [node(f"tainted-{i:03}", 8000, taints=[soft_taint]) for i in range(110)]
    cluster = await start(*tainted, node("untainted", 80000))
    await cluster.run_already(already_bound(gpu_pod("resident", 4000), "tainted-000", (0, 4000, 0)))
    await cluster.run(gpu_pod("plain", 1000))
    tolerant = {"tolerations": [{"operator": "Exists"}], "affinity": preference_for("tainted-109")}
    await cluster.run(gpu_pod("choosy", 1000, **tolerant))
    assert cluster.placements == {"resident": "tainted-000", "plain": "untainted", "choosy": "tainted-109"}


def send_whole_nodes(profile):
    profile["extenders"][0]["nodeCacheCapable"] = False


def write_by_hand(profile):
    """Keeps the addresses alone, and leaves every plugin at its default."""
    managed = [
        {"name": name, "ignoredByScheduler": True} for name in (GPU, GPU_MEMORY, GPU_PERCENT, GPU_CORES)
    ]
    verbs = {"filterVerb": "filter", "prioritizeVerb": "prioritize", "bindVerb": "bind", "weight": 1}
    address = {"urlPrefix": profile["extenders"][0]["urlPrefix"], "httpTimeout": "60s"}
    profile["profiles"] = [{"schedulerName": "cardledger"}]
    profile["extenders"] = [{**address, **verbs, "nodeCacheCapable": True, "managedResources": managed}]


@pytest.mark.parametrize("edit", [send_whole_nodes, write_by_hand])
async def test_other_profiles_book_cards_too(start, edit):
    cluster = await start(node("n1", 16000), node("n2", 16000), node("small", 4000), edit_profile=edit)
    await cluster.run(gpu_pod("a", 12000), gpu_pod("b", 12000), pod("plain", container(cpu=1)))
    assert {cluster.placements["a"], cluster.placements["b"]} == {"n1", "n2"}
    await cluster.submit(gpu_pod("c", 12000))
    await cluster.refused("c", "3 1/1 CardInsufficientMemory")
    await cluster.delete("a")
    await cluster.running("c")
    await cluster.until_at_rest()


async def test_the_printed_profile_runs_as_it_is_and_takes_its_lease(start, control_plane, installation):
    cluster = await start(node("n1", 16000), settings={"schedulerName": "elected"})
    installation.stop_scheduler()
    scheduler = kube_scheduler(cluster.service, control_plane.kubeconfig, leader_elect=True).start()
    try:
        await cluster.run(gpu_pod("web", 1000, schedulerName="elected"))
        lease = await cluster.api.get("Lease", "elected", "kube-system")
        assert lease["spec"]["holderIdentity"]
    finally:
        scheduler.kill()
