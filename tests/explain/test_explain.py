"""What `explain` says of waiting, held and bound pods."""

import pytest

from dev.objects import BLOCK, CARD_POLICY, RACK, card, container, gpu_pod, in_group, node, pod
from dev.polling import eventually
from tests.explain.served import QUICKLY_STUCK, RACKS, awaiting_plugin
from tests.unit.ledgers import quota, running

TAINT = {"key": "team", "value": "red", "effect": "NoSchedule"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
IN_ZONE = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]}


def counts(told):
    return {each["reason"]: each["nodes"] for each in told["refusals"]}


async def test_names_the_nearest_miss_its_holders_and_the_remedies(serve):
    site = await serve(
        node("node-6", 16000),
        node("node-7", 16000),
        node("node-8", card(16000, healthy=False), 2000),
        node("cpu-1"),
        running("big", "node-6", 15000),
        running("train", "node-7", 11000),
        running("small", "node-7", 1000),
        gpu_pod("wide", 9000, cpu="500m"),
    )
    told = await site.explain("wide")
    assert (
        told["summary"]
        == "No node has room: it needs 9000 MiB; the most free on one card is 4000, on node-7."
    )
    assert told["asks"] == ["container main: 1 card with 9000 MiB and no core limit", "of the node: 0.5 CPU"]
    assert counts(told) == {"CardInsufficientMemory": 3, "CardNotHealth": 1, "node unregistered": 1}
    (nearest,) = told["nearest"]["cards"]
    assert [(each["pod"], each["memory"]) for each in nearest["bookings"]] == [
        ("train", 11000),
        ("small", 1000),
    ]
    assert told["remedies"] == [
        "It would fit on node-8 if card 0 were healthy.",
        "It would fit on node-7 if it asked for nvidia.com/gpumem: 4000.",
        "It would fit on node-7 once default/train ends.",
    ]


async def test_shows_the_defaults_that_were_applied(serve):
    site = await serve(node("n1", 1000), gpu_pod("p"), settings={"defaultMemory": 2000, "defaultCores": 10})
    assert (await site.explain("p"))["asks"] == [
        "container main: 1 card with 2000 MiB (the default) and 10 cores (the default)"
    ]


def annotated(annotations, **fields):
    return gpu_pod("p", 1000, annotations=annotations, **fields)


MISSES = {
    "cores": (
        [node("n1", 8000), running("a", "n1", 1000, 80), gpu_pod("p", 1000, cores=50)],
        "needs 50 cores; card 0 of n1 has 20 free",
        "It would fit on n1 if it asked for nvidia.com/gpucores: 20.",
    ),
    "slots": (
        [node("n1", card(8000, slots=1)), running("a", "n1", 1000), gpu_pod("p", 1000)],
        "needs a slot; card 0 of n1 has none left of 1",
        "It would fit on n1 once default/a ends.",
    ),
    "a share": (
        [node("n1", 8000), running("a", "n1", 5000), gpu_pod("p", percent=50)],
        "needs 4000 MiB (50% of the card); the most free on one card is 3000, on n1",
        "It would fit on n1 if it asked for nvidia.com/gpumem: 3000.",
    ),
    "too few cards": (
        [node("n1", 8000), node("n2", 8000, 8000), gpu_pod("p", 1000, gpus=3)],
        "needs 3 cards on one node; n2 has 2 that it could use",
        "It would fit on n2 if it asked for nvidia.com/gpu: 2.",
    ),
    "too few with room": (
        [node("n1", 8000, 8000), running("a", "n1", 8000, card=1), gpu_pod("p", 1000, gpus=2)],
        "needs 2 cards; n1 has room on 1",
        "It would fit on n1 if it asked for nvidia.com/gpu: 1.",
    ),
    "larger than any card": (
        [node("n1", 8000), gpu_pod("p", 9000)],
        "needs 9000 MiB; the most free on one card is 8000, on n1",
        "Add a node that can hold it: none that is open to it could, even if empty.",
    ),
    "cpu": (
        [node("n1", 8000, cpu=4), running("a", "n1", 1000, cpu=3), gpu_pod("p", 1000, cpu=2)],
        "needs 2 CPU; n1 has 1 CPU free",
        "It would fit on n1 once default/a ends.",
    ),
    "no gpu": (
        [node("n1", cpu=1), pod("p", container(cpu=2))],
        "needs 2 CPU; n1 has 1 CPU free",
        "Add a node that can hold it: none that is open to it could, even if empty.",
    ),
    "pod slots": (
        [node("n1", 8000, pods=1), running("a", "n1", 1000), gpu_pod("p", 1000)],
        "needs a pod slot; n1 runs 1 pod, all that it may",
        "It would fit on n1 once default/a ends.",
    ),
    "containers together": (
        [node("n1", 8000), pod("p", *(container(name, gpus=1, gpumem=5000) for name in "ab"))],
        "needs room for its containers together",
        "Add a node that can hold it: none that is open to it could, even if empty.",
    ),
    "mutex": (
        [node("n1", 8000), running("a", "n1", 1000), annotated({CARD_POLICY: "mutex"})],
        "cannot join card 0 of n1: this pod or another must have a card to itself",
        f"Drop mutex from {CARD_POLICY}: it would then fit on n1.",
    ),
    "numa": (
        [node("n1", card(8000), card(8000, numa=1)), annotated({"nvidia.com/numa-bind": "true"}, gpus=2)],
        "needs its cards on one NUMA node",
        "Drop nvidia.com/numa-bind: it would then fit on n1.",
    ),
    "model": (
        [node("n1", 8000), annotated({"nvidia.com/use-gputype": "H100"})],
        "on 1 node, the pod does not accept a card's model or mode",
        "Accept any card model, UUID and mode: it would then fit on n1.",
    ),
    "taint": (
        [node("n1", 8000, taints=[TAINT]), gpu_pod("p", 1000)],
        "has a taint that the pod does not tolerate",
        "Tolerate the taint team of n1: it has room.",
    ),
    "selector": (
        [node("n1", 8000), gpu_pod("p", 1000, nodeSelector={"zone": "b"})],
        "does not match the pod's nodeSelector",
        "Widen the pod's nodeSelector or node affinity: n1 has room.",
    ),
    "affinity": (
        [node("n1", 8000), gpu_pod("p", 1000, affinity={"nodeAffinity": {REQUIRED: IN_ZONE}})],
        "does not match the pod's nodeSelector or node affinity",
        "Widen the pod's nodeSelector or node affinity: n1 has room.",
    ),
    "unreadable request": (
        [node("n1", 8000), gpu_pod("p", "plenty")],
        "InvalidRequest: container 'main': nvidia.com/gpumem is 'plenty'",
        "Correct the pod, and create it again.",
    ),
}


@pytest.mark.parametrize(("objects", "summary", "remedy"), MISSES.values(), ids=MISSES)
async def test_each_kind_of_miss(serve, objects, summary, remedy):
    told = await (await serve(*objects)).explain("p")
    assert summary in told["summary"]
    assert remedy in told["remedies"]


async def test_a_node_without_its_plugin(serve):
    unserved = node("n1", 8000)
    unserved["status"]["allocatable"]["nvidia.com/gpu"] = "0"
    told = await (await serve(unserved, gpu_pod("p", 1000))).explain("p")
    assert told["remedies"] == ["Start the device plugin on n1: it would then fit there."]


async def test_names_every_quota_that_must_rise(serve):
    quotas = [quota("loose", memory=7000), quota("tight", memory=6000), quota("ample", memory=90000)]
    site = await serve(node("n1", 16000), running("a", "n1", 5000), gpu_pod("p", 3000), *quotas)
    told = await site.explain("p")
    assert "quota tight: used 5000, asked 3000, limit 6000" in told["summary"]
    (remedy,) = told["remedies"]
    assert "quota loose from 7000 to 8000" in remedy
    assert "quota tight from 6000 to 8000" in remedy
    assert "ample" not in remedy


async def test_a_quota_does_not_hide_a_full_card(serve):
    other = running("a", "n1", 7000, namespace="other")
    told = await (await serve(node("n1", 8000), other, gpu_pod("p", 3000), quota(memory=2000))).explain("p")
    assert "over quota" in told["summary"]
    assert "the most free on one card is 1000" in told["nearest"]["text"]
    assert told["remedies"][-1] == (
        "It would fit on n1 once other/a ends, if you also raise "
        "limits.nvidia.com/gpumem of quota team from 2000 to 3000."
    )


async def test_a_stuck_lock_names_its_holder(serve):
    holder, lock = awaiting_plugin("slow", "n1")
    site = await serve(node("n1", 8000, annotations=lock), holder, gpu_pod("p", 1000), settings=QUICKLY_STUCK)
    await site.until_stuck("n1")
    told = await site.explain("p")
    assert counts(told) == {"NodeLockStuck": 1}
    assert (
        "It would fit on n1, but hami.io/mutex.lock is still held by pod default/slow" in told["remedies"][0]
    )
    assert "awaiting the device plugin" in (await site.explain("slow"))["notes"][0]


async def test_keeps_to_the_nodes_that_kube_scheduler_offered(serve):
    waiting = gpu_pod("p", 9000)
    said = {"type": "PodScheduled", "status": "False", "message": "0/2 nodes are available"}
    waiting["status"] = {"conditions": [said]}
    site = await serve(node("small", 8000), node("large", 16000), waiting)
    assert (await site.explain("p"))["summary"].startswith("It fits on 1 of 2 nodes, such as large.")
    assert await site.filter(waiting, "small") == []
    told = await site.explain("p")
    assert counts(told) == {"CardInsufficientMemory": 1, "NodeNotOffered": 1}
    assert "large has room, but was not offered" in told["remedies"][0]
    assert "kube-scheduler last said: 0/2 nodes are available" in told["notes"]


async def test_a_gate_comes_first(serve):
    site = await serve(node("n1", 8000), gpu_pod("p", 1000, schedulingGates=[{"name": "example.com/wait"}]))
    assert "gate example.com/wait" in (await site.explain("p"))["summary"]


async def test_a_group_is_explained_as_a_whole(serve):
    members = in_group([gpu_pod(f"m{rank}", 8000) for rank in range(2)], "pair", required=RACK)
    nodes = [node(f"n{rack}", 8000, block="a", rack=f"r{rack}") for rack in range(2)]
    site = await serve(*nodes, *members, settings=RACKS)
    for member in members:
        assert await site.filter(member, "n0", "n1") == []
    told = await site.explain("m0")
    assert told["summary"].startswith(f"Its group, pair, does not fit: 1 of 2 pods fit in {RACK} a/r0")
    assert "Card" not in told["summary"]
    assert told["summary"].endswith("It needs room for 2 pods of 1 card with 8000 MiB.")
    assert "Apart from its group: It fits on 2 of 2 nodes, such as n0." in told["notes"]
    assert told["remedies"] == [
        f"The group would fit if it required one {BLOCK}.",
        "The group would fit if it had 1 pod.",
        "Add nodes: `cardledger plan` says how many, or why none would help.",
    ]


async def test_an_incomplete_group(serve):
    site = await serve(node("n1", 8000), *in_group([gpu_pod("m0", 1000)], "trio", size=3))
    assert (await site.explain("m0"))["summary"].startswith("Its group, trio, is not ready")


async def test_books_nothing(serve):
    members = in_group([gpu_pod(f"m{rank}", 1000) for rank in range(2)], "pair")
    site = await serve(
        node("n1", 8000), running("a", "n1", 4000), gpu_pod("p", 1000), gpu_pod("q", 8000), *members
    )
    before = (await site.get("nodes"), site.engine.ledger.node("n1").generation)
    for name in ("p", "q", "m0", "m1"):
        assert (await site.explain(name))["state"] == "waiting"
    assert (await site.get("nodes"), site.engine.ledger.node("n1").generation) == before


async def test_follows_a_pod_from_its_hold_to_its_cards(serve):
    site, wanted = await serve(node("n1", 8000, 8000)), gpu_pod("p", 3000, gpus=2, cores=20)
    assert await site.filter(wanted, "n1") == ["n1"]
    assert (await site.explain("p"))["state"] == "held"
    assert await site.bind(wanted, "n1") == ""
    told = await site.explain("p")
    assert (told["state"], told["summary"]) == ("bound", "It is bound to n1.")
    assert told["place"]["text"] == "3000 MiB and 20 cores of card 0, 3000 MiB and 20 cores of card 1"


async def test_repeats_what_preemption_found(serve):
    urgent = gpu_pod("p", 8000, priority=100)
    site = await serve(node("n1", 8000), running("a", "n1", 8000), urgent, settings={"preemption": "report"})
    await site.filter(urgent, "n1")

    async def notes():
        return [note for note in (await site.explain("p"))["notes"] if note.startswith("Preemption: ")]

    assert "default/a" in (await eventually(notes))[0]


async def test_a_bound_pod_whose_cards_are_unknown(serve):
    site = await serve(node("n1", 8000), gpu_pod("bare", 1000, nodeName="n1"), gpu_pod("p", 1000))
    assert "Its cards are unknown" in (await site.explain("bare"))["notes"][0]
    told = await site.explain("p")
    assert counts(told) == {"NodeBookingUnreadable": 1}
    assert "default/bare" in told["remedies"][0]


async def test_a_groups_name_stands_for_its_pods_unless_a_pod_has_it(serve):
    members = in_group([gpu_pod(f"m{rank}", 8000) for rank in range(2)], "train")
    site = await serve(node("n1", 8000), *members)
    assert (await site.explain("train"))["pod"] in ("m0", "m1")
    await site.get("explain/other/train", status=404)
    site = await serve(node("n1", 8000), *members, running("train", "n1", 1000))
    assert (await site.explain("train"))["pod"] == "train"
