"""An idle pod goes only when a waiting job would then run."""

import pytest

from dev.objects import guarantee, in_group
from extender.engine.events import IdleSeen
from tests.unit.queueing import CARD, Busy, cards, job, on, owned


def with_idle(names, *objects, action="evict", believed=600, **settings):
    idle = {"prometheusUrl": "http://127.0.0.1:9090", "action": action}
    cluster = Busy(cards("n", 2), *objects, idle=idle, **settings)
    since = {cluster.pod(name).uid: cluster.now - 3600 for name in names}
    cluster.engine.see(IdleSeen(since, cluster.now + believed), cluster.now)
    cluster.run(60)
    assert not cluster.evicted
    return cluster


def test_it_goes_for_a_job_that_then_runs_and_for_no_other():
    cluster = with_idle("a", on("n", 0, "a"), on("n", 1, "b"))
    cluster.add(job("wide", gpus=2), wait=60)
    assert not cluster.evicted
    cluster.add(job("narrow"), wait=60)
    assert (cluster.evicted, list(cluster.started)) == (["a"], ["narrow"])
    assert ("a", "IdleEvicted") in cluster.events


def test_a_group_goes_whole():
    cluster = with_idle("ab", *in_group([on("n", 0, "a"), on("n", 1, "b")], "g"))
    cluster.add(job("narrow"), wait=60)
    assert sorted(cluster.evicted) == ["a", "b"]


@pytest.mark.parametrize(
    ("pod", "options"),
    [
        (on("n", 0, "a"), {"believed": 30}),
        (on("n", 0, "a"), {"action": "report"}),
        (on("n", 0, "a"), {"preemptionExempt": {"namespaces": ["default"]}}),
        (on("n", 0, "a", priority=1), {}),
        (owned(on("n", 0, "a", namespace="owed")), {}),
    ],
    ids=["stale", "report", "exempt", "higher priority", "would reclaim"],
)
def test_it_stays(pod, options):
    cluster = with_idle("a", pod, on("n", 1, "b"), guarantee("owed", CARD), **options)
    cluster.add(job("narrow"), wait=60)
    assert not cluster.evicted
    assert ("would evict default/a" in cluster.notes("narrow")) == ("action" in options)


def test_a_guarantee_does_not_keep_one_that_nothing_would_replace():
    cluster = with_idle("a", on("n", 0, "a", namespace="owed"), on("n", 1, "b"), guarantee("owed", CARD))
    cluster.add(job("narrow"), wait=60)
    assert cluster.evicted == ["a"]
