"""`replay` at a terminal."""

import json
import random
import subprocess
from collections import Counter

import pytest

from dev.service import CARDLEDGER
from extender.cli import long_runs
from extender.model.errors import InputError
from extender.simulation.policies import ReplayPolicy
from extender.simulation.steps import by_protocol
from extender.simulation.trace import Shape, TracePod, trace_node
from tests.simulation.commands import placements, run, trace_flags

ONE_CARD = ["n1,8000,8000,1,T4"]
UNPLACED = ("", "")


@pytest.mark.parametrize("policy", ReplayPolicy)
def test_shares_are_exact_and_slots_are_no_limit(tmp_path, policy):
    shares = [333, 333, *[2] * 167, 1]
    pods = [f"p{number},0,0,1,{share}" for number, share in enumerate(shares)]
    *placed, last = placements(tmp_path, ONE_CARD, pods, f"--policy={policy}").values()
    assert (set(placed), last) == ({("n1", "0")}, UNPLACED)


def test_cpu_host_memory_and_models_count(tmp_path):
    nodes = ["big,4000,4000,2,A100", "small,1000,1000,1,A10", "plain,9000,500,0,"]
    pods = {
        "cpu,4001,0,1,100": UNPLACED,
        "memory,0,4001,1,100": UNPLACED,
        "no-such-model,0,0,1,100,A1": UNPLACED,
        "a10,0,0,1,1000,V100|A10": ("small", "0"),
        "a10-again,0,0,1,100,A10": UNPLACED,
        "both-cards,4000,4000,2,1000": ("big", "0|1"),
        "no-gpu,9000,500,0,0": ("plain", ""),
    }
    assert list(placements(tmp_path, nodes, pods).values()) == list(pods.values())


@pytest.mark.parametrize("policy", ReplayPolicy)
def test_a_recount_finds_nothing_over_booked_and_no_room_missed(tmp_path, policy):
    rng = random.Random(1)
    cards = {f"n{number}": rng.choice((0, 1, 2, 8)) for number in range(12)}
    shapes = [(0, 0), (1, 110), (1, 470), (1, 810), (1, 1000), (2, 300), (4, 1000)]
    pods = {f"p{number}": (rng.choice((1, 2, 4)), *rng.choice(shapes)) for number in range(150)}
    nodes = [f"{name},20,1,{count},T4" for name, count in cards.items()]
    rows = [f"{name},{cpu},0,{count},{share}" for name, (cpu, count, share) in pods.items()]
    used = Counter()
    for name, (node, indexes) in placements(tmp_path, nodes, rows, f"--policy={policy}").items():
        cpu, count, share = pods[name]
        room = {each: {at for at in range(cards[each]) if used[each, at] + share <= 1000} for each in cards}
        fitting = [each for each in cards if used[each] + cpu <= 20 and len(room[each]) >= count]
        assert node in (fitting or [""])
        chosen = {int(at) for at in indexes.split("|") if at}
        assert not node or (len(chosen) == count and chosen <= room[node])
        used.update({node: cpu, **{(node, at): share for at in chosen}})


def test_timed_pods_come_and_go(tmp_path):
    pods = {
        "heir,0,0,1,1000,,20,": ("n1", "0"),
        "first,0,0,1,1000,,0,10": ("n1", "0"),
        "too-early,0,0,1,1000,,9,30": UNPLACED,
        "instant,0,0,1,1000,,10,10": ("n1", "0"),
        "too-late,0,0,1,1,,99,100": UNPLACED,
    }
    assert list(placements(tmp_path, ONE_CARD, pods, "--timed").values()) == list(pods.values())


def test_the_summary_gives_the_last_and_the_peak_allocation(tmp_path):
    flags = trace_flags(tmp_path, ONE_CARD, ["a,0,0,1,900,,0,5", "b,0,0,1,200,,1,9", "c,0,0,1,250,,6,9"])
    figures = {"pods": 3, "placed": 2, "arrived": 135, "allocation": 25, "peakAllocation": 90}
    assert json.loads(run("replay", *flags, "--timed", "--json")) == {"policy": "pack", **figures}
    assert "25.00% after the last pod, 90.00% at most" in run("replay", *flags, "--timed")


@pytest.mark.parametrize("count", [10, 1000], ids=["grown", "thinned"])
def test_the_protocol_offers_130_percent_in_an_order_that_the_seed_alone_decides(count):
    nodes = [trace_node(f"n{number}", 1, 1, 8, "T4") for number in range(5)]
    pods = [TracePod(f"p{number}", Shape(0, 0, 1, 100 * (1 + number % 5))) for number in range(count)]
    steps = by_protocol(nodes, pods, 42)
    offered = steps[len(nodes) :]
    assert 52_000 - 500 < sum(pod.shape.gpu for pod in offered) <= 52_000
    assert len({pod.name for pod in offered}) == len(offered)
    assert steps == by_protocol(nodes, pods[::-1], 42) != by_protocol(nodes, pods, 43)


def test_seeds_report_each_run_and_the_mean(tmp_path):
    flags = trace_flags(tmp_path, ["n1,1,1,8,T4", "n2,1,1,2,T4"], ["a,0,0,1,300"])
    report = json.loads(run("replay", *flags, "--seeds=2", "--json"))
    assert [each["seed"] for each in report["seeds"]] == [42, 43]
    assert report["allocationAt130"] == pytest.approx(90)
    assert run("replay", *flags, "--seeds=2").splitlines()[-2].split() == ["Mean", "90.00%", "90.00%"]


def test_a_long_run_shows_progress_apart_from_its_result(monkeypatch, capsys):
    monkeypatch.setattr(long_runs, "_LOG_SECONDS", 0)
    assert list(long_runs.Progress()("ab", "Seed 1 of 2")) == ["a", "b"]
    assert capsys.readouterr() == ("", "Seed 1 of 2: 0%\nSeed 1 of 2: 50%\n")


@pytest.mark.parametrize(
    ("pod", "flags", "message"),
    [
        ("a,x,0,1,1", ["--placements={}/old.csv"], r"pods\.csv: line 2: cpu_milli is 'x'"),
        ("a,0,0,1,1", ["--placements={}/pods.csv"], "it is one of the inputs"),
        ("a,0,0,1,1", ["--placements={}/missing/out.csv"], "there is no folder"),
        ("a,0,0,1,1", ["--placements={}"], "it is a folder"),
        ("a,0,0,1,1", ["--seeds=2", "--timed"], "takes neither --timed nor --placements"),
        ("a,1,1,0,0", ["--seeds=2"], "no pod asks for a GPU"),
    ],
)
def test_a_failure_changes_no_file(tmp_path, pod, flags, message):
    trace = trace_flags(tmp_path, ONE_CARD, [pod])
    (tmp_path / "old.csv").write_text("an earlier run")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        run("replay", *trace, *(flag.format(tmp_path) for flag in flags))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_placements_can_go_to_redirected_output(tmp_path):
    command = [
        *CARDLEDGER,
        "replay",
        *trace_flags(tmp_path, ONE_CARD, ["a,0,0,1,1"]),
        "--placements=/dev/stdout",
    ]
    with (tmp_path / "out").open("w") as out:
        subprocess.run(command, stdout=out, check=True)
    assert (tmp_path / "out").read_text().startswith("pod,node,cards\na,n1,0\nPolicy")
