"""Scattered free memory is gathered by moving the fewest pods, each to a place that is held for it."""

import pytest

from dev.objects import MOVABLE, in_group, manifest, with_metadata
from tests.unit.queueing import CARD, Busy, cards, job, movable, on, owned

EVICT = {"moves": "evict"}
HALF = CARD // 2
APP = {"app": "web"}


def scattered(mover=None, *more, queue=EVICT, **settings):
    """Half of each of two cards is free, and only the pod on `a` could go."""
    mover = mover or movable(on("a", 0, "mover", HALF, labels=APP))
    return Busy(
        cards("a", 1), cards("b", 1), mover, on("b", 0, "fixed", HALF), *more, queue=queue, **settings
    )


def test_by_default_a_move_is_only_reported():
    cluster = scattered(queue={})
    cluster.add(job("whole"), wait=3600)
    assert not cluster.evicted
    assert "would move default/mover to b" in cluster.notes("whole")
    assert cluster.events.count(("whole", "MoveReported")) == 1


@pytest.mark.parametrize("restart", [False, True])
def test_the_new_place_is_held_for_the_owners_next_pod(restart):
    cluster = scattered()
    cluster.termination_seconds, cluster.replacement_seconds = 20, 40
    cluster.add(job("whole"), wait=10)
    assert (cluster.evicted, cluster.holds("move")) == (["mover"], {"mover": "b"})
    for _ in range(2):
        if restart:
            cluster.restart()
        cluster.add(owned(job(f"thief-{cluster.now}", HALF)), wait=20)
    assert cluster.started.keys() == {"whole", "mover"}
    assert (cluster.node_of("whole"), cluster.node_of("mover"), cluster.evicted) == ("a", "b", ["mover"])
    assert ("mover", "Moved") in cluster.events
    cluster.restart()
    assert not cluster.engine.ledger.holds


def test_a_place_that_nobody_comes_for_is_given_up():
    cluster = scattered()
    cluster.replacement_seconds = 10_000
    cluster.add(job("whole"), wait=10)
    cluster.add(job("later", HALF), wait=330)
    assert cluster.node_of("later") == "b"


def test_the_fewest_pods_move():
    many = [movable(on("a", 0, f"small-{at}", 1000)) for at in range(3)]
    nodes = [cards(name, 1) for name in "abc"]
    cluster = Busy(*nodes, *many, movable(on("b", 0, "one", 6000)), on("c", 0, "fixed", 4000), queue=EVICT)
    cluster.add(job("whole"), wait=60)
    assert cluster.evicted == ["one"]
    assert not cluster.waiting


def test_pods_move_for_a_whole_group():
    nodes, movers = (
        [cards(name, 1) for name in "abc"],
        [movable(on(name, 0, f"on-{name}", 4000)) for name in "ab"],
    )
    cluster = Busy(*nodes, *movers, on("c", 0, "fixed", 4000), queue=EVICT)
    cluster.add(*in_group([job("g0"), job("g1")], "g"), wait=60)
    assert not cluster.waiting
    assert {cluster.node_of(name) for name in ("on-a", "on-b")} == {"c"}


BUDGET = manifest(
    "policy/v1", "PodDisruptionBudget", "web", "default", spec={"selector": {"matchLabels": APP}}, status={}
)
PLAIN = on("a", 0, "mover", HALF, labels=APP)
VOLUME = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


@pytest.mark.parametrize(
    "cluster",
    [
        lambda: scattered(owned(PLAIN)),
        lambda: scattered(with_metadata(PLAIN, annotations=MOVABLE)),
        lambda: scattered(owned(movable(PLAIN), "DaemonSet")),
        lambda: scattered(movable(on("a", 0, "mover", HALF, priority=1))),
        lambda: scattered(movable(on("a", 0, "mover", HALF, volumes=VOLUME))),
        lambda: scattered(movable(on("a", 0, "mover", HALF, schedulerName="other"))),
        lambda: scattered(movable(on("a", 0, "mover", HALF, nodeSelector={"kubernetes.io/hostname": "a"}))),
        lambda: scattered(None, BUDGET),
        lambda: scattered(None, on("b", 0, "more", 1)),
        lambda: scattered(preemptionExempt={"podSelectors": [{"matchLabels": APP}]}),
        lambda: scattered(queue=EVICT | {"minRuntime": 1000}),
        lambda: scattered(queue={"moves": "never"}),
    ],
)
def test_a_pod_that_may_not_move_or_has_nowhere_to_go_stays(cluster):
    cluster = cluster()
    cluster.add(job("whole"), wait=600)
    assert not cluster.evicted


def test_a_selector_makes_a_pod_movable_once_it_has_run_long_enough():
    cluster = scattered(
        owned(PLAIN), queue=EVICT | {"movableSelectors": [{"matchLabels": APP}], "minRuntime": 100}
    )
    cluster.add(job("whole"), wait=90)
    assert not cluster.evicted
    cluster.run(70)
    assert cluster.node_of("whole") == "a"


def test_the_rate_is_limited():
    movers = [movable(on(name, 0, f"on-{name}", 4000)) for name in "ab"]
    cluster = Busy(
        *(cards(name, 1) for name in "abc"),
        *movers,
        on("c", 0, "fixed", 4000),
        queue=EVICT | {"movesPerHour": 1},
    )
    cluster.add(job("first"), job("second"), wait=3000)
    assert len(cluster.evicted) == 1
    assert "queue.movesPerHour" in cluster.notes("second")
    cluster.run(700)
    assert not cluster.waiting


def test_a_moved_pod_is_not_moved_straight_back():
    cluster = scattered()
    cluster.add(job("whole"), wait=30)
    cluster.end("whole", "fixed")
    cluster.add(on("a", 0, "fixed", HALF), job("next"), wait=400)
    assert cluster.evicted == ["mover"]
