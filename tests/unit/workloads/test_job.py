"""What a Job says of its group's size."""

import pytest

from extender.workloads.job import JobObject
from extender.workloads.workload import Role
from tests.unit.ledgers import decoded


@pytest.mark.parametrize(
    ("spec", "status", "size"),
    [
        ({}, {}, Role(1, completions=1, succeeded=0)),
        ({"parallelism": 4}, {"succeeded": 1}, Role(4, completions=4, succeeded=1)),
        ({"parallelism": 4, "completions": 2}, {}, Role(2, completions=2, succeeded=0)),
        (
            {"parallelism": 2, "completions": 8},
            {"failedIndexes": "1,3-5"},
            Role(2, completions=4, succeeded=0),
        ),
    ],
)
def test_sizes(spec, status, size):
    job = {"metadata": {"name": "train", "uid": "u1"}, "spec": spec, "status": status}
    assert decoded(job, JobObject).layout().roles == {"": size}


def on_exit(action, operator, *values):
    return {"action": action, "onExitCodes": {"operator": operator, "values": values}}


def on_disruption(action, status="True"):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": status}]}


@pytest.mark.parametrize(
    ("rules", "left"),
    [
        ([on_exit("FailJob", "NotIn", 42)], 0),
        ([on_exit("FailJob", "In", 42)], 6),
        ([on_exit("FailIndex", "In", 137)], 0),
        ([on_exit("Ignore", "In", 137, 143)], None),
        ([on_exit("Ignore", "In", 143)], 6),
        ([on_disruption("Ignore"), on_exit("FailJob", "NotIn", 42)], None),
        ([on_exit("FailJob", "NotIn", 42), on_disruption("Ignore")], 0),
        ([on_disruption("Count"), on_exit("FailJob", "NotIn", 42)], 6),
        ([on_disruption("FailJob", "False")], 6),
    ],
)
def test_the_first_rule_that_matches_an_evicted_pod_decides(rules, left):
    job = {"metadata": {"name": "train"}, "spec": {"podFailurePolicy": {"rules": rules}}}
    assert decoded(job, JobObject).retries_left() == left
