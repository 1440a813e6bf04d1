"""Order, reservations, backfill, moves and guarantees, each with a restart part-way."""

from dev.objects import already_bound, annotations_of, gpu_pod, guarantee, manifest, node
from dev.polling import eventually
from dev.records import uid_of
from tests.unit.queueing import CARD, movable

# Common to all, so that they share one service.
QUEUE = {"queue": {"reserveAfter": 0, "moves": "evict"}}
# An ordinary manifest's rule, which keeps no pod here from a node.
APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "train"}}}
        ]
    }
}


def resident(name, node_name, card, gpumem=CARD, **fields):
    return already_bound(gpu_pod(name, gpumem, **fields), node_name, (card, gpumem, 0))


async def turn_of(cluster, name, namespace="default"):
    async def queued():
        return (await cluster.service.get(f"/api/v1/explain/{namespace}/{name}?brief=true"))["turn"]

    return await eventually(queued, f"{name} to be in the queue")


async def test_freed_room_goes_to_the_oldest_pod(start):
    cluster = await start(node("n1", CARD, cpu=8))
    await cluster.run_already(resident("first", "n1", 0, cpu=6))
    # kube-scheduler refuses the older pod by itself, for CPU, and so never brings it to us.
    await cluster.submit(gpu_pod("a-old", CARD, cpu=4))
    await cluster.refused("a-old", "Insufficient cpu")
    await cluster.submit(*(gpu_pod(f"b-young-{at}", CARD) for at in range(5)))
    await cluster.service.restart()
    assert (await turn_of(cluster, "a-old"))["place"] == 1
    for at in range(5):
        await turn_of(cluster, f"b-young-{at}")
    await cluster.delete("first")
    await cluster.running("a-old")
    assert cluster.placements == {"a-old": "n1"}


async def test_cards_drain_for_a_large_pod_and_are_lent_meanwhile(start):
    cluster = await start(node("n1", CARD, CARD, cpu=8), settings=QUEUE)
    await cluster.run_already(resident("last", "n1", 0, cpu=2, activeDeadlineSeconds=3600))
    await cluster.submit(gpu_pod("a-wide", CARD, gpus=2, cpu=7, labels={"app": "train"}, affinity=APART))
    await eventually(lambda: "cardledger.io/queue" in annotations_of(cluster.pod("a-wide")), "its record")
    await cluster.service.restart()
    await cluster.submit(gpu_pod("endless", CARD), gpu_pod("long", CARD, activeDeadlineSeconds=7200))
    for name in ("endless", "long"):
        await cluster.refused(name, "NodeReserved")
    turn = await turn_of(cluster, "a-wide")
    assert (turn["reservedOn"], bool(turn["expectedStart"])) == (["n1"], True)
    await cluster.run(gpu_pod("short", CARD, activeDeadlineSeconds=600))
    await cluster.delete("short", "last")
    await cluster.running("a-wide")
    assert cluster.placements == {"a-wide": "n1"}


async def test_a_moved_pods_place_waits_for_its_replacement(start):
    cluster = await start(node("n1", CARD), node("n2", CARD), settings=QUEUE)
    half = CARD // 2
    await cluster.run_already(movable(resident("mover", "n1", 0, half)), resident("fixed", "n2", 0, half))
    owners = cluster.pod("mover")["metadata"]["ownerReferences"]
    await cluster.run(gpu_pod("whole", CARD))
    assert cluster.removed == {"mover"}
    await cluster.service.restart()
    await cluster.submit(gpu_pod("thief", half))
    await cluster.refused("thief", "NodeReserved")
    again = gpu_pod("mover-2", half)
    await cluster.run(again | {"metadata": again["metadata"] | {"ownerReferences": owners}})
    assert cluster.placements == {"whole": "n1", "fixed": "n2", "mover-2": "n2"}


async def test_a_namespace_takes_back_its_guarantee_and_no_more(start, api):
    cluster = await start(node("n1", CARD, CARD), settings=QUEUE)
    await api.ensure(manifest("v1", "Namespace", "owner"))
    await api.create_all([guarantee("owner", CARD), guarantee("default", 0)])
    await cluster.run_already(resident("b0", "n1", 0), resident("b1", "n1", 1))
    cluster.kubelet.keep_terminating("b0", "b1")
    before = {name: cluster.pod(name) for name in ("b0", "b1")}
    (owed,) = await cluster.submit(gpu_pod("owed", CARD, namespace="owner"))
    (victim,) = await eventually(lambda: cluster.removed, "a reclaim")
    assert (await cluster.event(before[victim], "Reclaimed"))["message"].endswith("another team's pod")
    await cluster.service.restart()
    await cluster.submit(gpu_pod("more", CARD, namespace="owner"))
    cluster.kubelet.let_go(victim)
    (running,) = await cluster.running("owed")
    await cluster.still_refused("more", "CardInsufficientMemory")
    cluster.kubelet.let_go("b0", "b1")
    assert (uid_of(running), cluster.removed) == (uid_of(owed), {victim})
