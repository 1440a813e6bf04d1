"""What a Job says of its group's size."""

import pytest

from extender.model.group import GroupKey
from extender.workloads.job import JobObject
from extender.workloads.workload import GroupSize
from tests.unit.ledgers import decoded


@pytest.mark.parametrize(
    ("spec", "status", "size"),
    [
        ({}, {}, GroupSize(1, 1, 0)),
        ({"parallelism": 4}, {"succeeded": 1}, GroupSize(4, 4, 1)),
        ({"parallelism": 4, "completions": 2}, {}, GroupSize(2, 2, 0)),
        ({"parallelism": 2, "completions": 8}, {"failedIndexes": "1,3-5"}, GroupSize(2, 4, 0)),
    ],
)
def test_sizes(spec, status, size):
    job = {"metadata": {"name": "train", "uid": "u1"}, "spec": spec, "status": status}
    assert decoded(job, JobObject).groups() == {GroupKey("Job", "default", "train", "u1"): size}
