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
