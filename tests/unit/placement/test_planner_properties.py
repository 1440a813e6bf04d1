"""The planner against exhaustive search."""

import pytest

from tests.unit.exhaustive import compare

SEEDS = range(400)


@pytest.mark.long
def test_identical_pods_are_planned_exactly_when_they_fit():
    outcomes = compare(SEEDS, mixed=False)
    assert (outcomes["unsound"], outcomes["missed"]) == ([], [])
    assert min(len(outcomes["planned"]), len(outcomes["refused"])) > len(SEEDS) / 5


@pytest.mark.long
def test_mixed_groups_are_never_planned_wrongly_and_seldom_missed():
    outcomes = compare(SEEDS, mixed=True)
    assert outcomes["unsound"] == []
    assert len(outcomes["missed"]) <= len(outcomes["planned"]) / 100
    assert min(len(outcomes["planned"]), len(outcomes["refused"])) > len(SEEDS) / 5
