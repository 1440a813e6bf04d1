"""The benchmarks' own workings. Their figures are for people to read."""

import pytest

from loadtest.bench.calls import refusing
from loadtest.bench.large_group import large_group
from loadtest.bench.planning import planning
from loadtest.bench.rows import Bench, Row, Target
from loadtest.workload import read_mix


@pytest.mark.parametrize(
    ("row", "ending"),
    [
        (Row("m", "ms", 6, 2, Target(3)), "| 6.00 ms | 2.00 ms | 3.00 | ≤ 3 | met |"),
        (Row("m", "/s", 40, 100, Target(0.5, at_least=True)), "| 40.0 /s | 100 /s | 0.40 | ≥ 0.5 | missed |"),
        (Row("m", "MiB", 501, target=Target(500)), "| 501 MiB |  |  | ≤ 500 | missed |"),
        (Row("m", "s", 9), "| 9.00 s |  |  |  |  |"),
    ],
)
def test_a_row_says_whether_its_target_is_met(row, ending):
    assert str(row) == f"| m {ending}"


@pytest.mark.parametrize(
    ("benchmark", "nodes", "rows"), [(refusing, 600, 2), (planning, 40, 3), (large_group, 40, 1)]
)
def test_a_small_run_gets_right_answers(tmp_path, benchmark, nodes, rows):
    bench = Bench(tmp_path, read_mix(tmp_path), ("pack",), nodes=nodes, samples=10)
    assert len(list(benchmark(bench))) == rows
