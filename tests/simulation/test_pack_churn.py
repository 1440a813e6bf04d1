"""`pack` against `binpack` while pods come and go. `make packing-churn` runs every case on more seeds."""

import pytest

from loadtest.churn_packing import gain


@pytest.mark.long
@pytest.mark.parametrize(
    ("cluster", "workload"),
    [("small", "percent"), ("alike", "MiB"), ("four sizes", "cores"), ("MIG", "percent")],
)
def test_a_nearly_empty_cluster_keeps_its_nodes_free(cluster, workload):
    lead = gain(cluster, workload, 0.2, seeds=1)
    assert lead.on_free_nodes > -0.5
    assert lead.allocation > -0.5


@pytest.mark.long
@pytest.mark.parametrize(
    ("cluster", "workload"),
    [
        ("alike", "cores"),
        ("small", "percent"),
        ("four sizes", "MiB"),
        ("four sizes", "wide"),
        ("all kinds", "wide"),
        ("stock", "whole"),
    ],
)
def test_it_serves_more_on_a_full_cluster(cluster, workload):
    assert gain(cluster, workload, 1.2, seeds=1).allocation > 0


@pytest.mark.long
def test_it_serves_as_much_on_full_mig_cards():
    assert gain("MIG", "cores", 1.2, seeds=3).allocation > -0.5
