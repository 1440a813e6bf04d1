"""`explain` leads with the cause, names every one, and its advice for groups holds."""

import random
import re

import pytest

from dev.objects import BLOCK, GPU, RACK, card, gpu_pod, in_group, name_of, node
from dev.pod_rules import apart, near
from tests.explain.served import RACKS, served
from tests.unit.ledgers import quota, running

TAINT = {"key": "team", "value": "red", "effect": "NoSchedule"}
POOL = {"pool": "small"}
OTHERS = [node(f"other-{at}", 8000) for at in range(5)]


def without_plugin(served_node):
    served_node["status"]["allocatable"][GPU] = "0"
    return served_node


@pytest.mark.parametrize(
    ("pool", "reason"),
    [
        (
            node(
                "n1",
                card(8000, healthy=False),
                8000,
                labels=POOL,
                annotations={"hami.io/device-cordon": "GPU-n1-1"},
            ),
            "CardCordoned",
        ),
        (without_plugin(node("n1", 8000, labels=POOL)), "NodePluginUnavailable"),
        (node("n1", labels=POOL), "node unregistered"),
        (node("n1", 8000, labels=POOL, taints=[TAINT]), "NodeTaintNotTolerated"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_the_selected_pools_trouble_leads_and_not_the_selector(serve, pool, reason):
    told = await (await serve(pool, *OTHERS, gpu_pod("p", 1000, nodeSelector=POOL))).explain("p")
    first, *_, last = told["refusals"]
    assert (first["reason"], last["reason"]) == (reason, "NodeSelectorMismatch")
    assert first["meaning"] in told["summary"]
    assert "n1" in told["summary"]


async def test_cpu_nodes_do_not_hide_a_taint_which_is_named(serve):
    nodes = [node("n1", 8000, taints=[TAINT]), *(node(f"cpu-{at}") for at in range(3))]
    told = await (await serve(*nodes, gpu_pod("p", 1000))).explain("p")
    assert told["summary"].endswith("n1 has the taint team=red:NoSchedule.")


async def test_no_remedy_lifts_one_of_two_bars(serve):
    told = await (await serve(node("n1", 8000, taints=[TAINT]), gpu_pod("p", 1, nodeSelector=POOL))).explain(
        "p"
    )
    assert told["summary"].endswith("n1 lacks the label pool=small.")
    assert not any("n1" in remedy for remedy in told["remedies"])


async def test_a_rule_between_pods_is_named_and_no_remedy_breaks_one(serve):
    web = {"app": "web"}
    objects = [node("n1", 8000), running("web", "n1", 6000, labels=web)]
    objects += [gpu_pod("shy", 1000, **apart("web")), gpu_pod("fond", 4000, **near("web"))]
    site = await serve(*objects)
    assert "anti-affinity" in (await site.explain("shy"))["remedies"][0]
    assert (await site.explain("fond"))["remedies"] == [
        "It would fit on n1 if it asked for nvidia.com/gpumem: 2000."
    ]


async def test_an_unbound_volume_claim_leads(serve):
    waiting = gpu_pod("p", 1000, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    said = (
        "0/5 nodes are available: pod has unbound immediate PersistentVolumeClaims. "
        "preemption: 0/5 nodes are available: 5 Preemption is not helpful for scheduling."
    )
    waiting["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", "message": said}]}
    told = await (await serve(*OTHERS, waiting)).explain("p")
    assert (
        told["summary"]
        == "kube-scheduler offers it no node: pod has unbound immediate PersistentVolumeClaims."
    )
    assert (told["fitting"], told["refusals"][0]["reason"]) == (0, "NodeNotOffered")


@pytest.mark.parametrize("size", [{"gpumem": 9000}, {"gpumem": 3000, "gpus": 3}], ids=str)
async def test_a_pod_that_is_over_quota_and_too_large_is_told_both(serve, size):
    told = await (await serve(node("n1", 8000), quota(memory=5000), gpu_pod("p", **size))).explain("p")
    assert re.fullmatch(r"It is over quota: .+\. No node has room: .+", told["summary"])
    assert "of quota team from 5000 to 9000" in told["remedies"][-1]


async def test_a_lack_of_cpu_is_named_beside_a_lack_of_card_memory(serve):
    told = await (await serve(node("n1", 8000, cpu=4), gpu_pod("p", 9000, cpu=8))).explain("p")
    assert "needs 9000 MiB" in told["summary"]
    assert "needs 8 CPU" in told["summary"]


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("has_other_victim", [False, True])
async def test_the_setting_that_protects_kueues_pods_is_named_where_it_is_the_cause(
    serve, members, has_other_victim
):
    admitted = {"labels": {"kueue.x-k8s.io/managed": "true"}, "annotations": {"kueue.x-k8s.io/workload": "w"}}
    urgent = [gpu_pod(f"p{at}", 4000, priority=100) for at in range(members)]
    urgent = in_group(urgent, "pair") if members > 1 else urgent
    other = running("other", "n2", 8000, priority=0 if has_other_victim else 100)
    objects = [node("n1", 8000), node("n2", 8000), running("queued", "n1", 8000, **admitted), other, *urgent]
    site = await serve(*objects, settings={"preemption": "report"})
    for each in urgent:
        await site.filter(each, "n1", "n2")
    notes = " ".join((await site.explain("p0"))["notes"])
    assert ("preemptionExempt.kueue protects default/queued" in notes) != has_other_victim


def random_racks(chance):
    objects = [quota(memory=chance.randrange(10000, 90000))] if chance.random() < 0.4 else []
    for at in range(6):
        objects.append(node(f"n{at}", 16000, block=f"b{at // 4}", rack=f"r{at // 2}"))
        for number in range(chance.randint(0, 2)):
            space = chance.choice(["default", "other"])
            objects.append(
                running(f"r{at}-{number}", f"n{at}", chance.randrange(2000, 8000), namespace=space)
            )
    return objects


async def explained_group(objects, size, memory, **topology):
    """The explanation of a member, once kube-scheduler has brought them all; None if they have a plan."""
    members = in_group([gpu_pod(f"m{rank}", memory) for rank in range(size)], "job", **topology)
    async with served(*objects, *members, settings=RACKS) as site:
        for member in members:
            await site.filter(member, *(f"n{at}" for at in range(6)))
        told = await site.explain("m0")
    return None if told["state"] == "held" else told


async def test_following_a_groups_remedy_gives_it_a_plan():
    chance, followed = random.Random(1), set()
    for _ in range(20):
        objects, size, memory = random_racks(chance), chance.randint(2, 4), chance.choice([7000, 12000])
        topology = chance.choice([{"required": RACK}, {"required": BLOCK}, {}])
        told = await explained_group(objects, size, memory, **topology)
        for remedy in told["remedies"] if told else ():
            if remedy.startswith("Add nodes") or " more end" in remedy:
                continue
            ending = re.findall(r"(?:default|other)/([\w-]+)", remedy)
            changed = [each for each in objects if name_of(each) not in ending]
            changed += [quota(memory=raised) for raised in re.findall(r"from \d+ to (\d+)", remedy)]
            smaller = re.search(r"had (\d+) pod", remedy)
            wider = dict(re.findall(r"if it (required|preferred) one ([\w./]+\w)", remedy))
            assert topology or not wider
            again = await explained_group(
                changed, int(smaller[1]) if smaller else size, memory, **wider or topology
            )
            assert again is None, remedy
            followed.update(re.findall(r"once|had|required|preferred|[Rr]aise", remedy))
    assert followed == {"once", "had", "required", "preferred", "raise", "Raise"}
