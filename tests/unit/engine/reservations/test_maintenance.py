"""A node that is due for maintenance takes only the GPU pods that must end before then."""

import pytest

from dev.fleet import STOCK, mig_node, stock_node
from dev.objects import gpu_pod, in_group, with_metadata
from extender.model import kube, names
from tests.unit.queueing import START, Busy, cards, job, on


def due(node, text=kube.format_time(START + 3600)):  # noqa: B008
    return with_metadata(node, annotations={names.MAINTENANCE: text})


@pytest.mark.parametrize(
    "node", [cards("n", 4), stock_node("n", 4), mig_node("n")], ids=["shared", "stock", "mig"]
)
@pytest.mark.parametrize("reserve_after", [0, "never"])
def test_only_pods_that_end_in_time_and_pods_with_no_card_still_come(node, reserve_after):
    cluster = Busy(due(node), stockNodeSelector=STOCK, queue={"reserveAfter": reserve_after})
    cluster.restart()
    cluster.add(gpu_pod("endless", priority=2_000_000_000), gpu_pod("long", activeDeadlineSeconds=3600))
    cluster.add(gpu_pod("short", activeDeadlineSeconds=3000), gpu_pod("cpu", gpus=0), wait=10)
    assert cluster.started.keys() == {"short", "cpu"}
    cluster.end("short")
    cluster.add(node)
    assert "endless" in cluster.started


def test_freed_cards_are_lent_past_older_pods_and_to_a_group_until_the_time_has_come():
    cluster = Busy(due(cards("n", 2)), on("n", 0, "a"), on("n", 1, "b"), job("endless"))
    cluster.add(job("long", deadline=9000), job("short", deadline=60), wait=5)
    cluster.end("a", "b")
    assert cluster.started.keys() == {"short"}
    cluster.end("short")
    cluster.add(*in_group([job(f"g{at}", deadline=60) for at in range(2)], "g"))
    assert cluster.started.keys() == {"short", "g0", "g1"}
    cluster.end("g0", "g1", wait=3600)
    cluster.add(job("late", deadline=1), wait=60)
    assert cluster.node_of("late") is None


def test_nobody_is_evicted_there_for_a_pod_that_would_outstay_and_its_nomination_ends():
    cluster = Busy(due(cards("n", 1)), on("n", 0, "low"), job("urgent", priority=5))
    assert not cluster.evicted
    cluster.termination_seconds = 30
    cluster.add(cards("n", 1), wait=5)
    assert cluster.holds("room") == {"urgent": "n"}
    cluster.add(due(cards("n", 1)), wait=60)
    assert not cluster.started


def test_a_waiting_jobs_reservation_goes_to_another_node():
    nodes = due(cards("n", 2)), cards("m", 2)
    cluster = Busy(*nodes, on("m", 0, "a"), job("wide", gpus=2), queue={"reserveAfter": 0})
    assert cluster.holds("reserved") == {"wide": "m"}


def test_explain_gives_the_time_and_the_remedy():
    told = Busy(due(cards("n", 1)), job("endless")).explain("endless")
    assert f"must end before its maintenance at {kube.format_time(START + 3600)}" in told.summary
    assert [each for each in told.remedies if each.startswith("Give it a deadline")] == told.remedies != []


@pytest.mark.parametrize(
    "text", ["Saturday", "", "2099-01-01", "2099-01-01T00:00:00", "9999-12-31T23:59:59-23:00"]
)
def test_a_time_that_cannot_be_read_closes_the_node_and_says_so(text):
    cluster = Busy(due(cards("n", 1), text), job("short", deadline=60))
    assert "write a time such as" in cluster.explain("short").summary


def test_it_ends_with_its_node():
    cluster = Busy(due(cards("n", 1)))
    cluster.delete((kube.Node, "", "n"))
    assert not (cluster.engine.ledger.rows or cluster.engine.ledger.reservations)
