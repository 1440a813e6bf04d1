"""The record keeps a reservation through a restart or a change of leader, and no longer than it lasts."""

import json

import pytest
from msgspec.structs import replace

from dev.objects import RECORD, annotations_of, card_id, node, with_metadata
from extender.model.record import parse_record
from tests.unit.engine.eviction.test_move import EVICT, HALF, scattered
from tests.unit.queueing import CARD, START, Busy, cards, job, movable, on
from tests.unit.scheduling import told

USE = {"uuid": card_id("n", 0), "memory": 8000, "cores": 0}
MOVE = {"uid": "u", "name": "web", "namespace": "default", "priority": 0, "controller": "c", "node": "n"}
MOVE |= {"uses": [USE], "host": [["cpu", 1000]], "exclusive": False, "since": START}


def moves(**changes):
    return {RECORD: json.dumps({"version": 1, "reserved": None, "moves": [MOVE | changes]})}


@pytest.mark.parametrize(
    "change",
    [
        *(
            {"uses": [USE | {key: value}]}
            for key in ("memory", "cores", "slots")
            for value in (-16000, 2**31)
        ),
        {"uses": [USE | {"memory": 0}]},
        {"uses": [USE | {"instances": [{"start": 0, "size": 2**40, "profile": "1g"}]}]},
        {"host": [["cpu", -1]]},
        {"host": [["cpu", 2**63]]},
        {"since": -1},
        {"since": 1e300},
        {"priority": 2**40},
        {"uses": "none"},
    ],
)
def test_a_figure_out_of_range_keeps_nothing(change):
    assert len(parse_record(moves())) == 1
    assert parse_record(moves(**change)) == ()
    cluster = Busy(cards("n", 1), with_metadata(on("n", 0, "full"), annotations=moves(**change)))
    cluster.restart()
    assert (cluster.engine.ledger.node("n").loads[0].memory, cluster.holds("move")) == (CARD, {})


def test_a_move_that_has_ended_leaves_no_record_to_bring_its_hold_back():
    cluster = scattered()
    cluster.add(job("whole"), wait=60)
    assert cluster.node_of("mover") == "b"
    assert RECORD not in cluster.pod("whole").metadata.annotations
    cluster.end("mover")
    cluster.restart()
    cluster.add(job("next", HALF))
    assert cluster.node_of("next") == "b"


@told
async def test_the_service_erases_it_from_the_bound_pod_once_the_replacement_is_bound(story):
    mover = movable(on("a", 0, "mover", HALF))
    queue = replace(story.settings.queue, **EVICT)
    await story.start(node("a", CARD), node("b", CARD), mover, on("b", 0, "fixed", HALF), queue=queue)
    await story.add(job("whole"), wait=30)
    assert story.placements["whole"] == "a"
    assert '"kind":"move"' in annotations_of(story.pods["whole"])[RECORD]
    await story.add(
        job("again", HALF) | {"metadata": mover["metadata"] | {"name": "again", "annotations": {}}}
    )
    assert story.placements["again"] == "b"
    assert RECORD not in annotations_of(story.pods["whole"])


def test_it_names_no_pod_of_another_namespace():
    cluster = scattered(movable(on("a", 0, "mover", HALF, namespace="theirs")))
    cluster.termination_seconds = 100
    cluster.add(job("whole"), wait=10)
    text = cluster.pod("whole").metadata.annotations[RECORD]
    assert ('"kind":"move"' in text, "mover" in text, "theirs" in text) == (True, False, False)


def test_each_term_starts_from_what_the_last_leader_wrote():
    running = on("a", 0, "a0"), on("b", 0, "b0")
    cluster = Busy(cards("a", 2), cards("b", 2), *running, job("wide", gpus=2), queue={"reserveAfter": 60})
    cluster.run(100)
    assert cluster.holds("reserved") == {"wide": "a"}
    cluster.engine.role.active = False
    cluster.run(1)
    assert cluster.holds("reserved") == {}
    pod = cluster.pod("wide")
    theirs = pod.metadata.annotations[RECORD].replace('"a"', '"b"').replace("GPU-a", "GPU-b")
    cluster.put(replace(pod, metadata=replace(pod.metadata, annotations={RECORD: theirs})))
    cluster.engine.role.active = True
    cluster.run(10)
    assert cluster.holds("reserved") == {"wide": "b"}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("kind", ["room", "move"])
def test_cards_are_kept_for_as_long_as_a_victim_may_take_to_end(kind, restart):
    cluster = scattered(movable(on("a", 0, "mover", HALF, terminationGracePeriodSeconds=3600)))
    if kind == "room":
        cluster.add(on("b", 0, "important", HALF, priority=9))
    cluster.termination_seconds = cluster.replacement_seconds = 3600
    cluster.add(job("whole", priority=int(kind == "room")), wait=1000)
    if restart:
        cluster.restart()
    cluster.run(2500)
    assert (cluster.evicted, len(cluster.holds(kind))) == (["mover"], 1)
