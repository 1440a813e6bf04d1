"""`simulate`: a trace whose pods wait."""

import csv
import json
import random

import pytest

from extender.model.errors import InputError
from extender.simulation import trace
from extender.simulation.queueing import figures, history
from extender.simulation.queueing.plain import PlainQueue
from loadtest.packing import TRACES
from tests.simulation.commands import NODE_HEADER, run

HEADER = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,"
    "group,namespace,priority,deadline,movable"
)


def pod(
    name, start, end, cards=1, share=1000, *, group="", namespace="", priority="", deadline="", movable=""
):
    return (
        f"{name},1000,100,{cards},{share},{start},{end},{group},{namespace},{priority},{deadline},{movable}"
    )


def flags(folder, nodes, pods, settings=None):
    files = {
        "nodes": "\n".join(
            [NODE_HEADER, *(f"{name},64000,9000,{cards},T4" for name, cards in nodes.items())]
        ),
        "pods": "\n".join([HEADER, *pods]),
        "config": json.dumps(settings or {}),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return ["simulate", *(f"--{name}={folder / name}" for name in files)]


def simulated(folder, nodes, pods, settings=None, *more):
    """The report, and the timeline's rows."""
    report = json.loads(
        run(*flags(folder, nodes, pods, settings), f"--timeline={folder / 'out'}", "--json", *more)
    )
    header, *rows = csv.reader((folder / "out").read_text().splitlines())
    assert header == ["time", "pod", "event", "node", "cards"]
    return report, [" ".join(row) for row in rows]


def test_a_pod_waits_and_then_runs_for_its_whole_time(tmp_path):
    pods = [pod("first", 10, 110), pod("wide", 20, 70, 2), pod("huge", 30, 31, 3), pod("last", 210, "")]
    report, rows = simulated(tmp_path, {"n": 2}, pods)
    card = rows[0][-1]
    assert rows[:4] == [
        f"10 first start n {card}",
        f"110 first stop n {card}",
        "110 wide start n 0|1",
        "160 wide stop n 0|1",
    ]
    for figure in (report["engine"], report["baseline"]):
        assert figure["allocation"] == pytest.approx(50)
        assert figure["other"] == {"jobs": 4, "neverStarted": 1, "mean": 30, "p50": 0, "p95": 90, "max": 90}


def test_a_group_starts_together_and_counts_once(tmp_path):
    pods = [pod("small", 0, 100), pod("g0", 5, 55, 8, group="g"), pod("g1", 5, 55, 8, group="g")]
    report, rows = simulated(tmp_path, {"a": 8, "b": 8}, pods)
    assert [row.split()[0] for row in rows if " start " in row] == ["0", "100", "100"]
    assert (report["engine"]["large"]["jobs"], report["engine"]["bySize"]["9+"]["p95"]) == (1, 95)


@pytest.mark.parametrize(
    ("fields", "more", "meter"),
    [
        ({"priority": 0}, (), "evictions"),
        ({"priority": -5, "namespace": "y"}, ("--guarantee=x=0", "--guarantee=y=1"), "reclaims"),
    ],
)
def test_an_evicted_pod_comes_back_for_the_time_that_it_had_left(tmp_path, fields, more, meter):
    pods = [pod("low", 0, 1000, priority=-5, namespace="x"), pod("high", 100, 110, **fields)]
    report, rows = simulated(tmp_path, {"n": 1}, pods, None, *more)
    stop = int(rows[1].split()[0])
    assert rows[1:] == [
        f"{stop} low stop n 0",
        f"{stop} high start n 0",
        f"{stop + 10} high stop n 0",
        f"{stop + 30} low start n 0",
        "1030 low stop n 0",
    ]
    assert report["engine"][meter] == 1


def test_a_move_lets_a_pod_start_within_a_minute(tmp_path):
    pods = [
        pod(name, 0, end, share=500, movable="TRUE")
        for name, end in (("a", 9000), ("b", 50), ("c", 9000), ("d", 50))
    ]
    settings = {"queue": {"moves": "evict"}, "cardPolicy": "binpack"}
    report, _ = simulated(tmp_path, {"n": 2}, [*pods, pod("whole", 100, 200)], settings)
    assert (report["engine"]["moves"], report["baseline"]["other"]["max"]) == (1, 8900)
    assert report["engine"]["other"]["max"] < 60


def test_reservations_end_a_large_jobs_starving(tmp_path):
    small = [pod(f"s{at}", 100 * at, 100 * at + 150, deadline=200) for at in range(40)]
    report, _ = simulated(
        tmp_path, {"n": 8}, [*small, pod("large", 1, 11, 8)], {"queue": {"reserveAfter": 300}}
    )
    assert report["baseline"]["large"]["max"] == 4049
    assert 300 <= report["engine"]["large"]["max"] <= 530


def test_the_text_and_the_page_say_it_too(tmp_path):
    text = run(
        *flags(tmp_path, {"n": 8}, [pod("a", 0, 10, 8), pod("b", 5, 10, 8)]), f"--html={tmp_path / 'page'}"
    )
    assert "Large jobs' p95 wait 5 s 5 s" in " ".join(text.split())
    page = (tmp_path / "page").read_text()
    assert (page.count("<svg"), page.count("<polyline"), "<script" in page) == (2, 4, False)


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same(tmp_path):
    arguments = flags(tmp_path, {"n": 1}, [pod("a", 0, 10, movable="true"), pod("b", 5, 10, priority="-1")])
    clean = run(*arguments, "--json")
    saved = "My trace\r\n" + (tmp_path / "pods").read_text().replace(",", ";").replace("\n", "\r\n\r\n")
    (tmp_path / "pods").write_text(saved, encoding="utf-16")
    assert run(*arguments, "--json") == clean


@pytest.mark.parametrize(
    ("row", "more", "cause"),
    [
        (pod("a", 0, 1, movable="maybe"), (), "line 2: movable is"),
        (pod("a", 0, 1, priority="high"), (), "line 2: priority is"),
        (pod("a", 0, 1, deadline="-1"), (), "line 2: deadline is"),
        (pod("a", 0, 10**13), (), "line 2: deletion_time is"),
        (pod("a", 0, 1), ("--guarantee=default",), "write NAMESPACE=CARDS"),
        (pod("a", 0, 1), ("--guarantee=nobody=1",), "no pod's namespace"),
    ],
)
def test_bad_input_is_named(tmp_path, row, more, cause):
    with pytest.raises(InputError, match=cause):
        run(*flags(tmp_path, {"n": 1}, [row]), *more)


@pytest.mark.long
@pytest.mark.skipif(not (TRACES / "busy_nodes.csv").exists(), reason=f"{TRACES} has no busy trace")
def test_the_plain_queue_gives_the_known_figures():
    nodes = trace.parse_nodes((TRACES / "busy_nodes.csv").read_bytes())
    jobs = history.jobs_of(
        trace.parse_pods((TRACES / "busy_pods_1.csv").read_bytes(), timed=True, traits=True)
    )
    measured = figures.measure(PlainQueue(nodes).run(jobs), jobs, 128 * trace.MILLI)
    assert (measured.large.p95, round(measured.allocation, 1)) == (38191, 80.3)


def test_teams_that_always_have_work_waiting_get_card_hours_by_their_weights(tmp_path):
    chance, weights = random.Random(0), {"a": 1, "b": 1, "c": 2}
    # The first team floods the queue before the others come.
    pods = [
        pod(
            f"{name}{at}",
            start,
            start + chance.randrange(300, 2700),
            chance.choice([1, 1, 2]),
            namespace=name,
        )
        for start, (name, weight) in enumerate(weights.items())
        for at in range(36 * weight)
    ]
    teams = {name: {"namespaces": [name], "weight": weight} for name, weight in weights.items()}
    report, _ = simulated(tmp_path, {"n": 7}, pods, {"teams": teams})
    shares = {name: each["contendedShare"] for name, each in report["engine"]["teams"].items()}
    assert shares == pytest.approx({"a": 25, "b": 25, "c": 50}, rel=0.05)
    assert report["baseline"]["teams"]["a"]["contendedShare"] > 35
