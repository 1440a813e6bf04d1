"""What people are told is true: every figure, promise and remedy is tried on the engine."""

import re

import pytest

from dev.fleet import mig_node, with_instance
from dev.objects import RACK, card, container, gpu_pod, in_group, node, pod, with_metadata
from extender.engine.work import finish
from extender.explain.capacity.plan import make_plan
from extender.explain.explain import explain
from extender.explain.overview import summarise
from extender.model.kube import format_time
from tests.unit.ledgers import quota, running
from tests.unit.queueing import CARD, Busy, cards, job, on

NOW = {"reserveAfter": 0}
LATER = {"reserveAfter": 3600}


def by_name(busy, name):
    return finish(explain(busy.engine, "default", name, busy.now), busy.now)


def summary(busy):
    return finish(summarise(busy.engine, None), busy.now)


def said(told):
    return " ".join([told.summary, *told.remedies, *told.notes])


def large(name, **fields):
    return node(name, *[card(81920, model="NVIDIA H100")] * 8, **fields)


def eight_cards(name, **fields):
    return gpu_pod(name, gpus=8, **fields)


@pytest.mark.parametrize(
    ("other", "wish"),
    [
        (node("l4", 23028, 23028), {}),
        (node("l4", *[23028] * 8, cpu=4), {"cpu": 8}),
        (node("l4", *[23028] * 8), {"nodeSelector": {"pool": "large"}}),
        (node("l4", *[23028] * 8), {"annotations": {"nvidia.com/use-gputype": "H100"}}),
    ],
    ids=["too few cards", "too few CPUs", "a selector", "a model"],
)
@pytest.mark.parametrize(("pods", "asked"), [(1, 655360), (2, 1310720)])
def test_a_quota_must_hold_what_is_booked_on_the_nodes_that_could_take_the_job(other, wish, pods, asked):
    members = [eight_cards(f"w{at}", **wish) for at in range(pods)]
    nodes = [large(name, labels={"pool": "large"}) for name in ("a", "b")]
    busy = Busy(*nodes, other, quota(memory=40000), *(in_group(members, "train") if pods > 1 else members))
    told = busy.explain("w0")
    assert str(asked) in told.summary
    assert f"from 40000 to {asked}" in told.remedies[0]
    (unhelped,) = finish(make_plan(busy.engine, busy.now), busy.now).unhelped
    assert str(asked) in unhelped.cause
    busy.add(quota(memory=asked), wait=10)
    assert busy.node_of("w0")


def test_a_quota_must_hold_the_mig_profile_and_not_the_request():
    members = in_group([gpu_pod(f"w{at}", 6000) for at in range(2)], "train")
    assert "19712" in Busy(mig_node("mig"), quota(memory=5000), *members).explain("w0").summary


def behind_a_reservation(*more):
    """Three of n1's cards are idle, and all four are reserved until its last pod's deadline."""
    objects = cards("n1", 4, rack="r1"), on("n1", 0, "last", deadline=3600), job("wide", gpus=4)
    busy = Busy(*objects, queue=NOW)
    busy.run(5)
    busy.add(*more, wait=5)
    return busy


def test_a_pod_behind_a_reservation_is_told_of_that_first_and_can_borrow():
    busy = behind_a_reservation(job("small", 12000))
    told = busy.explain("small")
    assert told.summary == "It would fit on n1, but the idle cards there are reserved for pod default/wide."
    assert [each.reason for each in told.refusals] == ["NodeReserved"]
    (remedy,) = told.remedies
    assert f"a deadline that ends it by {busy.explain('wide').turn.expected_start}" in remedy
    busy.add(job("short", 12000, deadline=3000))
    assert busy.node_of("short") == "n1"


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([quota(namespace="poor", memory=100), job("small", 12000, namespace="poor")], "over quota"),
        ([job("small", 12000, nodeSelector={RACK: "r2"})], "nodeSelector"),
        ([job("small", CARD + 1)], "needs 16001 MiB"),
    ],
)
def test_no_loan_is_offered_that_would_not_work(objects, cause):
    told = behind_a_reservation(*objects).explain("small")
    assert cause in told.summary
    assert "deadline" not in said(told)


def test_a_group_is_told_of_the_rack_that_could_take_it():
    small = [node(f"small{at}", 81920, 81920, rack="pairs") for at in range(10)]
    wide = [large(name, rack="wide") for name in ("a", "b")]
    tenants = [running("t0", "a", 100), running("t1", "a", 100, card=1), running("t2", "b", 100)]
    members = in_group([eight_cards("w0"), eight_cards("w1")], "train", required=RACK)
    told = Busy(*small, *wide, *tenants, *members, queue=LATER).explain("w0")
    assert f"in {RACK} wide, the roomiest" in told.summary
    assert "too few cards" not in told.summary.partition("Even alone")[0]
    assert any({"t0", "t1", "t2"} == set(re.findall(r"default/(t\d)", each)) for each in told.remedies)


@pytest.mark.parametrize("order", [1, -1])
def test_a_group_is_explained_by_the_members_that_do_not_fit(order):
    members = [pod("head", container(cpu=1)), job("w0", 90000), job("w1", 90000)]
    told = by_name(Busy(cards("n1", 2), *in_group(members[::order], "train")), "train")
    assert told.pod in ("w0", "w1")
    assert "90000 MiB" in told.asks[0]
    assert [each.reason for each in told.refusals] == ["CardInsufficientMemory"]


@pytest.mark.parametrize("key", ["unreachable", "not-ready"])
def test_an_unreachable_node_is_marked_and_not_idle(key):
    taint = {"key": f"node.kubernetes.io/{key}", "effect": "NoSchedule"}
    told = summary(Busy(cards("lost", 4, taints=[taint]), cards("well", 2)))
    assert (told.usage.cards, told.usage.idle_cards, told.faults) == (6, 2, {"NodeUnreachable": 1})


@pytest.mark.parametrize(("instances", "used"), [(7, (40960, 100)), (6, (29184, 90))])
async def test_a_mig_card_with_no_place_left_is_full(serve, instances, used):
    pods = [with_instance(gpu_pod(f"p{at}", 4000), "mig", "1g.5gb", at) for at in range(instances)]
    site = await serve(mig_node("mig"), *pods)
    (shown,), total = (await site.get("nodes/mig"))["cards"], (await site.get("summary"))["usage"]
    for each in (shown, total):
        assert (each["usedMemory"], each["usedCores"], each["strandedMemory"]) == (*used, 0)


@pytest.mark.parametrize(("size", "state"), [(1000, "bound"), (90000, "waiting")])
@pytest.mark.parametrize("label", ["batch.kubernetes.io/job-name", "training.kubeflow.org/job-name"])
def test_a_workload_of_one_pod_is_explained_by_that_pod(label, size, state):
    busy = Busy(cards("n1", 1), with_metadata(job("solo-x7k2p", size), labels={label: "solo"}))
    busy.run(10)
    told = by_name(busy, "solo")
    assert (told.pod, told.state) == ("solo-x7k2p", state)
    assert by_name(busy, "other") is None


@pytest.mark.parametrize("queue", [LATER, {"reserveAfter": "never"}])
@pytest.mark.parametrize(
    ("objects", "is_promised"),
    [
        ([job("p", gpus=2)], True),
        ([job("p", gpus=3)], False),
        ([job("p", CARD + 1, gpus=2)], False),
        ([job("p", gpus=2, cpu=1000)], False),
        ([quota(memory=CARD), job("p", gpus=2)], False),
        (in_group([job("p", gpus=2), job("q", gpus=2)], "train"), False),
    ],
)
def test_a_reservation_is_promised_only_where_one_would_help(objects, is_promised, queue):
    notes = Busy(cards("n1", 2), on("n1", 0, "tenant"), *objects, queue=queue).notes("p")
    assert "in the queue" in notes
    assert ("reserve" in notes) == is_promised


def test_a_job_behind_deadlines_is_told_its_latest_start_before_it_has_a_reservation():
    tenants = [on("n1", 0, "soon", deadline=100), on("n1", 1, "later", deadline=600), on("n1", 2, "endless")]
    busy = Busy(cards("n1", 3), *tenants, job("first", gpus=2), queue=LATER)
    busy.add(job("second", gpus=2), job("widest", gpus=3))
    end = format_time(busy.engine.end_of(busy.engine.ledger.allocations[busy.pod("later").uid], busy.now))
    first, second, widest = map(busy.explain, ("first", "second", "widest"))
    assert (first.turn.reserved_on, first.turn.expected_start) == ([], end)
    assert second.turn.expected_start is None
    assert f"ended by {end}. Jobs ahead of it may take that room." in said(second)
    assert "must have ended" not in said(widest)
    busy.end("soon", "later")
    assert busy.node_of("first") == "n1"


@pytest.mark.parametrize(
    ("waiting", "fragmented"),
    [
        (job("p", 12000, annotations={"nvidia.com/use-gputype": "L4"}), 16000),
        (job("p", 12000, nodeSelector={"pool": "l4"}), 16000),
        (job("p", 16000, gpus=2, nodeSelector={"pool": "l4"}), 0),
        (job("p", 90000), 0),
    ],
    ids=["a model", "a selector", "too little in all", "too large for any card"],
)
def test_fragmented_memory_is_what_a_waiting_pod_could_use_if_it_were_gathered(waiting, fragmented):
    idle = node("idle", *[card(40000, model="NVIDIA A100")] * 22)
    tenants = [on("l4", at, f"t{at}", 8000) for at in range(2)]
    busy = Busy(idle, cards("l4", 2, labels={"pool": "l4"}), *tenants, waiting, queue=LATER)
    assert summary(busy).fragmented_memory == fragmented


class Denying(Busy):
    def denies(self, pod):
        return pod.metadata.name == "denied"


def test_a_pod_whose_binding_was_denied_is_told_so_and_that_it_evicts_nobody():
    busy = Denying(cards("n1", 1), job("denied", priority=100))
    busy.add(job("low"))
    busy.run(600)
    assert (busy.node_of("low"), busy.evicted) == ("n1", [])
    told = busy.explain("denied").summary
    assert told.startswith("Its Binding was denied: the API server will not bind pod default/denied")
    assert "no pod is evicted for it" in told
