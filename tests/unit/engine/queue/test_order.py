"""Freed room goes to the waiting jobs in order, whoever kube-scheduler asks about first."""

from unittest.mock import patch

import pytest
from msgspec.structs import replace

from dev.objects import HOSTNAME, guarantee, in_group
from extender.engine.queue import room
from extender.model import kube
from tests.unit.ledgers import decoded, quota
from tests.unit.queueing import CARD, Busy, cards, job, on


def test_room_goes_by_priority_then_guarantee_then_age():
    cluster = Busy(cards("n", 1), on("n", 0, "first"), guarantee("owed", CARD), preemption="never")
    for each in (job("old"), job("young"), job("owed", namespace="owed"), job("urgent", priority=5)):
        cluster.add(each)
    order = ["urgent", "owed", "old", "young"]
    assert [cluster.explain(name).turn.place for name in order] == [1, 2, 3, 4]
    for ending, due in zip(["first", *order], order, strict=False):
        cluster.delete(cluster.pod(ending).uid)
        for name in reversed(order[order.index(due) :]):
            cluster.schedule(cluster.pod(name))
        assert cluster.node_of(due) == "n"


def test_a_new_pod_does_not_take_what_has_just_freed():
    cluster = Busy(cards("n", 1), on("n", 0, "first"), job("old"))
    cluster.delete(cluster.pod("first").uid)
    cluster.schedule(decoded(job("new")))
    cluster.run(1)
    assert cluster.node_of("old") == "n"


def test_a_younger_pod_passes_one_that_does_not_fit():
    cluster = Busy(cards("n", 2), on("n", 0, "a"), on("n", 1, "b"), job("wide", gpus=2))
    cluster.add(job("narrow"))
    cluster.end("a")
    assert (cluster.node_of("wide"), cluster.node_of("narrow")) == (None, "n")


def test_an_older_group_goes_before_a_younger_pod():
    cluster = Busy(cards("n", 2), on("n", 0, "a"), on("n", 1, "b"), *in_group([job("g0"), job("g1")], "g"))
    cluster.add(job("young"))
    for name in "ab":
        cluster.delete(cluster.pod(name).uid)
    cluster.schedule(cluster.pod("young"))
    cluster.run(1)
    assert cluster.started.keys() == {"g0", "g1"}


def test_the_order_is_by_creation_after_a_restart():
    cluster = Busy(cards("n", 1), on("n", 0, "first"), job("old"))
    cluster.add(job("young"))
    cluster.pods = dict(reversed(cluster.pods.items()))
    cluster.restart()
    cluster.run(5)
    cluster.end("first")
    assert cluster.started.keys() == {"old"}


def test_a_namespace_is_first_only_until_it_has_its_guarantee():
    running = on("n", 0, "a"), on("n", 1, "b")
    cluster = Busy(cards("n", 2), *running, guarantee("owed", CARD), job("old"), preemption="never")
    cluster.add(job("owed-1", namespace="owed"), job("owed-2", namespace="owed"))
    cluster.end("a", "b")
    assert cluster.started.keys() == {"owed-1", "old"}


def test_quota_that_frees_on_one_node_is_used_on_another():
    elsewhere = job("next", nodeSelector={"kubernetes.io/hostname": "m"})
    cluster = Busy(cards("n", 1), cards("m", 1), quota(memory=CARD), on("n", 0, "first"), elsewhere)
    assert cluster.node_of("next") is None
    cluster.end("first")
    assert cluster.node_of("next") == "m"


class Withholding(Busy):
    """Its kube-scheduler refuses every node to the pods named `stuck`, and never calls about them."""

    def schedule(self, pod):
        if not pod.metadata.name.startswith("stuck"):
            super().schedule(pod)
        elif not pod.status.conditions:
            refused = kube.Condition("PodScheduled", "False", "Unschedulable", "1 Insufficient cpu")
            self.put(replace(pod, status=kube.PodStatus(conditions=(refused,))))


def test_a_pod_that_only_kube_scheduler_refused_has_its_turn_and_cannot_stall_the_rest():
    cluster = Withholding(cards("n", 1), on("n", 0, "first"), *(job(f"stuck-{at}") for at in range(50)))
    cluster.add(job("young"))
    cluster.end("first")
    assert cluster.holds("offered") == {"stuck-0": "n"}
    cluster.run(35)
    assert cluster.node_of("young") == "n"


@pytest.mark.parametrize("priority", [0, 1])
@pytest.mark.parametrize(("requests", "looks"), [(10, 10), (100, 0)])
def test_an_end_costs_at_most_a_look_at_one_node_for_each_request(priority, requests, looks):
    """Of many requests, those that are larger than the node's gaps get none."""
    nodes = [cards(f"n{at}", 1) for at in range(20)]
    running = [on(f"n{at}", 0, f"kept-{at}", CARD - 1000, priority=1) for at in range(20)]
    backlog = [job(f"w{at}", 2000 + at % requests, priority=priority) for at in range(200)]
    cluster = Busy(*nodes, *running, on("n3", 0, "ending", 500), on("n3", 0, "staying", 100), *backlog)
    with patch.object(room, "fits", wraps=room.fits) as fits:
        cluster.delete(cluster.pod("ending").uid)
        cluster.engine._parts.queue.hand_out(cluster.now)
    assert [call.args[0].name for call in fits.call_args_list] == ["n3"] * looks * (1 + priority)
    assert not cluster.engine.has_searches


def test_a_round_of_jobs_that_watch_every_node_ends_while_room_keeps_opening():
    running = [on(f"n{at}", 0, f"small-{at}", 100) for at in range(20)]
    cluster = Busy(
        *(cards(f"n{at}", 1) for at in range(20)), *running, *(job(f"w{at}", 2 * CARD) for at in range(40))
    )
    queue = cluster.engine._parts.queue
    for each in cluster.engine.jobs:
        queue._openings.watch_all_nodes(each, True)
    is_unfinished = []
    for at in range(6):
        cluster.delete(cluster.pod(f"small-{at}").uid)
        is_unfinished.append(queue.hand_out(cluster.now))
    assert is_unfinished == [True, True, True, True, False, True]


def test_an_end_on_a_node_that_does_not_suit_the_backlog_costs_no_look():
    backlog = [job(f"w{at}", 2000 + at, nodeSelector={HOSTNAME: "full"}) for at in range(10)]
    cluster = Busy(cards("full", 1), cards("n", 1), on("full", 0, "kept"), on("n", 0, "ending"), *backlog)
    with patch.object(room, "fits", wraps=room.fits) as fits:
        cluster.end("ending")
        assert not fits.called
        cluster.end("kept")
    assert fits.called and cluster.node_of("w0") == "full"
