"""A namespace lends what it does not use, and takes it back from those that borrowed."""

import pytest

from dev.objects import guarantee, in_group, manifest
from tests.unit.queueing import CARD, Busy, cards, job, on, owned

LABELS = {"app": "batch"}


def lent(*more, owed=2 * CARD, theirs=CARD, priority=0, **settings):
    """The namespace `borrower` has all three cards."""
    running = [
        owned(on("n", at, f"b{at}", namespace="borrower", priority=priority, labels=LABELS))
        for at in range(3)
    ]
    quotas = [
        guarantee(name, amount)
        for name, amount in (("owner", owed), ("borrower", theirs))
        if amount is not None
    ]
    return Busy(cards("n", 3), *running, *quotas, *more, **settings)


def owners(count, **fields):
    return [owned(job(f"o{at}", namespace="owner", **fields)) for at in range(count)]


@pytest.mark.parametrize(
    ("owed", "theirs", "taken"),
    [
        (2 * CARD, CARD, 2),
        ("32Gi", 0, 2),
        (3 * CARD, 2 * CARD, 1),
        (3 * CARD, 2 * CARD + 1, 1),
        (3 * CARD, 3 * CARD, 0),
        (CARD, None, 1),
        (CARD, "lots", 1),
        (CARD - 1, 0, 0),
    ],
)
def test_it_takes_back_up_to_its_own_guarantee_and_down_to_theirs_and_then_all_is_quiet(owed, theirs, taken):
    cluster = lent(owed=owed, theirs=theirs)
    cluster.termination_seconds = 45
    cluster.add(*owners(3), wait=20)
    cluster.restart()
    cluster.run(3600)
    assert len(cluster.evicted) == taken
    assert cluster.started.keys() == {f"o{at}" for at in range(taken)}
    assert [reason for _, reason in cluster.events].count("Reclaimed") == taken


BUDGET = manifest(
    "policy/v1", "PodDisruptionBudget", "b", "borrower", spec={"selector": {"matchLabels": LABELS}}
)


@pytest.mark.parametrize(
    ("cluster", "fields"),
    [
        (lambda: lent(owed=None), {}),
        (lambda: lent(priority=2_000_000_000), {}),
        (lambda: lent(BUDGET), {}),
        (lambda: lent(preemptionExempt={"namespaces": ["borrower"]}), {}),
        (lambda: lent(queue={"minRuntime": 1000}), {}),
        (lambda: lent(preemption="never"), {}),
        (lambda: lent(preemption="report"), {}),
        (lent, {"preemptionPolicy": "Never"}),
    ],
)
def test_nobody_loses_a_pod_that_is_protected(cluster, fields):
    cluster = cluster()
    cluster.add(*owners(1, **fields), wait=600)
    assert not cluster.evicted


def test_explain_tells_of_a_reported_reclaim_and_of_a_guarantee_that_cannot_be_read():
    cluster = lent(preemption="report")
    cluster.add(*owners(1), wait=10)
    assert "would evict borrower/b" in cluster.notes("o0")
    cluster.add(guarantee("owner", "lots"))
    assert "guaranteed-gpumem is ignored" in cluster.notes("o0")


def test_a_group_reclaims_only_if_all_of_it_can_start():
    for theirs, taken in ((CARD, 2), (2 * CARD, 0)):
        cluster = lent(theirs=theirs)
        cluster.add(*in_group(owners(2), "g"), wait=600)
        assert (len(cluster.evicted), len(cluster.started)) == (taken, taken)


def test_a_borrowing_group_goes_whole_or_not_at_all():
    members = in_group([on("n", at, f"b{at}", namespace="borrower") for at in range(2)], "g")
    for theirs, evicted in ((0, {"b0", "b1"}), (CARD, {"b0", "b1"}), (2 * CARD, set())):
        cluster = Busy(cards("n", 2), *members, guarantee("owner", CARD), guarantee("borrower", theirs))
        cluster.add(*owners(1), wait=60)
        assert set(cluster.evicted) == evicted
