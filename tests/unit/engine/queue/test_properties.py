"""Seeded streams of jobs, with restarts, on which the queue's promises are checked."""

import os
import random
from functools import partial

import pytest

from dev.objects import GROUP_NAME, RACK, guarantee, in_group
from tests.unit.queueing import CARD, Busy, cards, job, movable, owned

SEEDS = range(int(os.environ.get("PROMISE_SEEDS", "4")))
NODES = ("a1", "a2", "b1", "b2")
LONGEST_RUN = 300


class Flood(Busy):
    """Small pods never stop coming, so a large job starts only if it is given its turn."""

    def __init__(self, seed, queue):
        self.rng, self.serial, self.large = random.Random(seed), 0, []
        super().__init__(*(cards(name, 4, rack=name[0], cpu=32) for name in NODES), queue=queue)
        self.bind_seconds, self.termination_seconds = self.rng.choice((0, 2)), self.rng.choice((0, 20))

    def new(self, gpumem=CARD, **fields):
        self.serial += 1
        deadline = self.rng.choice((None, LONGEST_RUN // 3, LONGEST_RUN))
        return job(f"p{self.serial}", gpumem, deadline=deadline, **fields)

    def add_large(self):
        size = self.rng.choice((1, 1, 2, 4))
        pods = [self.new(gpus=4, cpu=20) for _ in range(size)]
        self.large += [each["metadata"]["name"] for each in pods]
        self.add(
            *(in_group(pods, f"g{self.serial}", required=RACK if size == 2 else None) if size > 1 else pods)
        )

    def flood(self, seconds):
        for _ in range(seconds // 30):
            small = [each for each in self.waiting.values() if each.metadata.name not in self.large]
            for _ in range(4 - len(small)):
                pod = self.new(
                    self.rng.choice((CARD, CARD, 10000, 6000)), cpu=1, namespace=self.rng.choice("xy")
                )
                self.add(self.rng.choice((movable, owned))(pod), wait=0)
            if self.rng.random() < 0.03:
                self.restart()
            self.run(30)
            if self.large and self.started.keys() >= set(self.large):
                return

    def on_bound(self, allocation):
        super().on_bound(allocation)
        pod = self.pods[allocation.pod.uid]
        longest = pod.spec.active_deadline_seconds or LONGEST_RUN
        seconds = 60 if GROUP_NAME in pod.metadata.labels else self.rng.uniform(longest / 2, longest)
        self.after(seconds, partial(self.delete, pod.uid))


def flooded(seed, queue):
    cluster = Flood(seed, queue)
    if seed % 4 == 3:
        cluster.add(guarantee("x", 2 * CARD), guarantee("y", 0))
    cluster.flood(300)
    for _ in range(4):
        cluster.add_large()
    cluster.flood(4 * (LONGEST_RUN + 400))
    return cluster


@pytest.mark.parametrize("seed", SEEDS)
def test_with_reservations_every_job_that_fits_an_empty_cluster_starts(seed):
    queue = {
        "reserveAfter": 60,
        "reserveShare": (0, 25, 100)[seed % 3],
        "moves": ("never", "evict")[seed % 2],
    }
    cluster = flooded(seed, queue)
    assert cluster.started.keys() >= set(cluster.large)
    cluster.run(10 * LONGEST_RUN)
    assert not cluster.waiting
    assert not cluster.engine.ledger.allocations
    assert not cluster.engine.jobs


def test_without_them_the_same_stream_starves_a_job():
    cluster = flooded(0, {"reserveAfter": "never", "moves": "never"})
    assert set(cluster.large) - cluster.started.keys()


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_the_short_cuts_for_a_long_queue_change_no_start(seed, monkeypatch):
    queue = {"reserveAfter": 60, "moves": "never"}
    plain = flooded(seed, queue).started
    monkeypatch.setattr("extender.engine.queue.room._MANY_SHAPES", -1)
    assert flooded(seed, queue).started == plain
