"""Cards drain for a job that has waited too long, and are lent to pods that must end in time."""

import pytest

from dev.objects import RACK, in_group, manifest, with_metadata
from dev.pod_rules import one_per_node
from extender.model import kube
from extender.model.settings import Settings
from extender.workloads.job import JobObject
from tests.unit.ledgers import decoded, quota
from tests.unit.queueing import CARD, START, Busy, cards, job, on, owned

SOON = {"reserveAfter": 60}
KUEUE_LIMIT = "kueue.x-k8s.io/max-exec-time-seconds"
HOUR = 3600


def draining(deadline=1000, **settings):
    """One card of two is idle, and both are reserved for `wide`."""
    cluster = Busy(
        cards("n", 2), on("n", 0, "last", deadline=deadline), job("wide", gpus=2), queue=SOON, **settings
    )
    cluster.run(100)
    assert cluster.holds("reserved") == {"wide": "n"}
    return cluster


def test_nothing_is_reserved_before_the_time_or_if_that_is_never():
    for queue, note in ((SOON, "cards may be reserved"), ({"reserveAfter": "never"}, "queue.reserveAfter")):
        cluster = Busy(cards("n", 2), on("n", 0, "last"), job("wide", gpus=2), queue=queue)
        cluster.run(50 if queue is SOON else HOUR)
        assert not cluster.holds("reserved")
        assert note in cluster.notes("wide")


@pytest.mark.parametrize("restart", [False, True])
def test_the_cards_drain_for_the_job(restart):
    cluster = draining(deadline=None)
    if restart:
        cluster.restart()
    small = decoded(job("small"))
    assert str(cluster.engine.filter(small, ["n"], cluster.now).refused["n"]).startswith("NodeReserved")
    cluster.add(job("small"))
    assert "reserved for pod default/wide" in cluster.explain("small").summary
    cluster.end("last")
    assert cluster.started.keys() == {"wide"}
    assert not cluster.engine.ledger.holds


def test_by_default_cards_are_reserved():
    cluster = Busy(cards("n", 2), on("n", 0, "last"), job("wide", gpus=2))
    cluster.run(Settings().queue.reserve_after + 60)
    assert cluster.holds("reserved") == {"wide": "n"}


def test_the_cards_that_are_free_soonest_are_chosen():
    running = on("a", 0, "a0", deadline=5000), on("b", 0, "b0", deadline=900), on("b", 1, "b1", deadline=800)
    cluster = Busy(
        *(cards(name, 2) for name in "abc"), *running, on("c", 0, "c0"), job("wide", gpus=2), queue=SOON
    )
    cluster.run(100)
    turn = cluster.explain("wide").turn
    assert (turn.reserved_on, turn.expected_start) == (["b"], kube.format_time(START + 900))


def test_room_that_opens_elsewhere_is_taken():
    cluster = draining()
    cluster.add(job("small"))
    cluster.add(cards("new", 2))
    assert (cluster.node_of("wide"), cluster.node_of("small")) == ("new", "n")


def test_a_deleted_job_gives_its_cards_back():
    cluster = draining()
    cluster.add(job("small"))
    cluster.end("wide")
    assert cluster.node_of("small") == "n"


@pytest.mark.parametrize(("share", "reserved"), [(0, 1), (25, 1), (50, 2), (100, 3)])
def test_reservations_keep_within_the_share_and_the_first_is_free(share, reserved):
    nodes, running = [cards(name, 2) for name in "abcd"], [on(name, 0, f"{name}0") for name in "abcd"]
    cluster = Busy(*nodes, *running, queue=SOON | {"reserveShare": share})
    for at in range(3):
        cluster.add(job(f"wide-{at}", gpus=2))
    cluster.run(100)
    assert cluster.holds("reserved").keys() == {f"wide-{at}" for at in range(reserved)}
    assert len(set(cluster.holds("reserved").values())) == reserved


@pytest.mark.parametrize(
    "hopeless", [job("odd", gpus=3), job("odd", nodeSelector={"no": "such"}), job("odd", namespace="capped")]
)
def test_a_job_that_could_never_start_gets_none_and_keeps_nobody_from_one(hopeless):
    cluster = Busy(
        cards("n", 2), on("n", 0, "last"), quota(namespace="capped", memory=1), hopeless, queue=SOON
    )
    cluster.add(job("wide", gpus=2), wait=100)
    assert cluster.holds("reserved") == {"wide": "n"}


def test_a_stalled_reservation_moves_on_and_is_then_let_go_with_the_cause():
    cluster = Busy(
        cards("a", 2), cards("b", 2), on("a", 0, "a0"), on("b", 0, "b0"), job("wide", gpus=2), queue=SOON
    )
    cluster.run(3 * HOUR)
    first = cluster.holds("reserved")["wide"]
    cluster.restart()
    cluster.run(3 * HOUR - 100)
    assert cluster.holds("reserved") == {"wide": first}
    cluster.run(600)
    assert cluster.holds("reserved")["wide"] != first
    cluster.add(cards(first, 2, taints=[{"key": "down", "effect": "NoSchedule"}]), wait=6 * HOUR + 600)
    assert not cluster.holds("reserved")
    assert "six hours" in cluster.notes("wide")
    assert ("wide", "ReservationEnded") in cluster.events
    assert "cardledger.io/queue" not in cluster.pod("wide").metadata.annotations


def test_one_with_a_deadline_to_wait_for_does_not_stall():
    cluster = draining(deadline=10 * HOUR)
    cluster.run(9 * HOUR)
    assert cluster.holds("reserved") == {"wide": "n"}


def test_a_reservation_leaves_a_node_that_is_tainted():
    cluster = draining()
    cluster.add(
        cards("m", 2),
        on("m", 0, "other"),
        cards("n", 2, taints=[{"key": "x", "effect": "NoSchedule"}]),
        wait=150,
    )
    assert cluster.holds("reserved") == {"wide": "m"}


@pytest.mark.parametrize("restart", [False, True])
def test_a_group_gets_its_cards_in_one_rack_under_its_own_rules(restart):
    nodes = [cards(name, 2, rack=name[0]) for name in ("a1", "a2", "b1", "b2")]
    ends = {"a1": 100, "a2": 9000, "b1": 2000, "b2": 3000}
    running = [on(name, at, f"{name}-{at}", deadline=end) for name, end in ends.items() for at in range(2)]
    members = in_group(one_per_node([job("g0"), job("g1")], "g", "anti-affinity"), "g", required=RACK)
    cluster = Busy(*nodes, *running, *members, queue=SOON)
    cluster.run(90)
    if restart:
        cluster.restart()
    assert set(cluster.holds("reserved").values()) == {"b1", "b2"}
    cluster.add(job("small-1"), job("small-2"))
    cluster.end("b1-0", "b1-1")
    cluster.end("b2-0", "b2-1")
    assert {cluster.node_of("g0"), cluster.node_of("g1")} == {"b1", "b2"}


def test_a_higher_priority_takes_reserved_cards_and_evicts_nobody():
    cluster = draining()
    cluster.add(job("urgent", priority=5))
    assert (cluster.node_of("urgent"), cluster.evicted) == ("n", [])


@pytest.mark.parametrize(
    ("fields", "borrows"),
    [
        ({"deadline": 800}, True),
        ({"deadline": 950}, False),
        ({}, False),
        ({"deadline": 800, "terminationGracePeriodSeconds": 200}, False),
        ({"labels": {KUEUE_LIMIT: "800"}}, True),
        ({"labels": {KUEUE_LIMIT: "soon"}}, False),
    ],
)
def test_only_a_pod_that_must_end_in_time_borrows(fields, borrows):
    cluster = draining()
    cluster.add(job("small", **fields))
    assert bool(cluster.node_of("small")) == borrows
    assert cluster.explain("wide").turn.expected_start == kube.format_time(START + 1000)


@pytest.mark.parametrize("by_label", [False, True])
@pytest.mark.parametrize(("seconds", "borrows"), [(900, True), (1100, False)])
def test_a_jobs_deadline_counts_from_the_jobs_start(seconds, borrows, by_label):
    cluster = draining()
    spec = {} if by_label else {"activeDeadlineSeconds": seconds}
    batch = manifest(
        "batch/v1", "Job", "batch", "default", spec=spec, status={"startTime": kube.format_time(START)}
    )
    batch = with_metadata(batch, labels={KUEUE_LIMIT: str(seconds)} if by_label else {})
    cluster.put(decoded(batch | {"metadata": batch["metadata"] | {"uid": "owner-batch"}}, JobObject))
    cluster.add(owned(job("small"), "Job", "batch"))
    assert bool(cluster.node_of("small")) == borrows


@pytest.mark.parametrize("deadline", [None, 10])
def test_nothing_is_lent_while_the_start_is_unknown_or_overdue(deadline):
    cluster = draining(deadline)
    cluster.add(job("small", deadline=1))
    assert cluster.node_of("small") is None


def test_a_card_that_frees_is_lent_to_the_oldest_pod_that_is_short_enough():
    cluster = draining()
    cluster.add(job("first", deadline=100))
    for each in (
        job("endless"),
        job("long", deadline=5000),
        job("short", deadline=200),
        job("shorter", deadline=50),
    ):
        cluster.add(each)
    cluster.end("first")
    assert cluster.started.keys() == {"first", "short"}


def test_a_pod_with_no_deadline_uses_only_what_the_reservation_leaves():
    cluster = Busy(
        cards("n", 1, cpu=8), on("n", 0, "last", CARD // 2, cpu=1), job("large", 10000, cpu=4), queue=SOON
    )
    cluster.run(100)
    cluster.add(job("small", 7000), job("hungry", 1, cpu=5))
    cluster.end("last")
    assert cluster.started.keys() == {"large"}


def test_hundreds_of_older_jobs_that_can_never_start_do_not_use_up_the_reviews():
    cluster = Busy(
        cards("n", 2),
        on("n", 0, "last"),
        *(job(f"odd-{at}", 1 + at % 150, gpus=3) for at in range(400)),
        queue=SOON,
    )
    cluster.add(job("wide", gpus=2), wait=200)
    assert cluster.holds("reserved") == {"wide": "n"}


@pytest.mark.parametrize("restart", [False, True])
def test_a_borrower_that_outstays_its_deadline_is_evicted_once_that_lets_the_job_start(restart):
    cluster = draining()
    cluster.add(job("borrower", labels={KUEUE_LIMIT: "500"}))
    assert cluster.node_of("borrower") == "n"
    if restart:
        cluster.restart()
    cluster.run(800)
    assert not cluster.evicted
    cluster.end("last", wait=35)
    assert (cluster.evicted, cluster.node_of("wide")) == (["borrower"], "n")
    assert ("borrower", "Reclaimed") in cluster.events


def test_an_overdue_pod_that_borrowed_nothing_stays():
    cluster = draining(deadline=200)
    cluster.run(HOUR)
    assert not cluster.evicted
