"""Runs the command in the test's process, and writes its input files."""

import csv
import json
from pathlib import Path

from typer.testing import CliRunner

from extender.cli.main import app

EXAMPLE = Path(__file__).parents[2] / "config" / "ab"
NODE_HEADER = "sn,cpu_milli,memory_mib,gpu,model"
POD_HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time"


def run(*arguments):
    """The output. A failure is the `InputError` that `main` prints as one line."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def trace_flags(folder, nodes, pods):
    """Writes a trace from its rows, and returns the flags that name it."""
    for name, rows in {"nodes": [NODE_HEADER, *nodes], "pods": [POD_HEADER, *pods]}.items():
        (folder / f"{name}.csv").write_text("\n".join(rows) + "\n")
    return [f"--nodes={folder / 'nodes.csv'}", f"--pods={folder / 'pods.csv'}"]


def placements(folder, nodes, pods, *flags):
    """By pod, its node and cards as `replay` writes them."""
    out = folder / "placements.csv"
    run("replay", *trace_flags(folder, nodes, pods), f"--placements={out}", *flags)
    with out.open(newline="") as file:
        return {row["pod"]: (row["node"], row["cards"]) for row in csv.DictReader(file)}


def arm_flags(folder, a, b):
    for name, settings in {"a": a, "b": b}.items():
        (folder / f"{name}.yaml").write_text(json.dumps(settings))
    return [f"--a={folder / 'a.yaml'}", f"--b={folder / 'b.yaml'}"]


def dump_flag(folder, *objects):
    (folder / "dump.json").write_text(json.dumps({"kind": "List", "items": objects}))
    return f"--cluster={folder / 'dump.json'}"


def compared(*flags):
    return json.loads(run("ab", *flags, "--json"))


def outcome(node, *shares):
    """As JSON has it. Each share is a card's UUID and its MiB."""
    cards = [{"card": card, "memory": memory, "cores": 0} for card, memory in shares]
    return {"node": node, "cards": cards, "refusal": None}
