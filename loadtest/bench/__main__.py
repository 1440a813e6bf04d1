"""Prints the speed targets and what this machine reaches. It fails on a wrong answer, never on a time."""

import argparse
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import get_args

from extender.model.settings import NodePolicy
from loadtest.bench import calls, scheduling
from loadtest.bench.backlog import backlog
from loadtest.bench.churn import churn
from loadtest.bench.claims import claims
from loadtest.bench.footprint import footprint
from loadtest.bench.inputs import inputs
from loadtest.bench.large_group import large_group
from loadtest.bench.odd_pods import odd_pods
from loadtest.bench.planning import planning
from loadtest.bench.readers import largest_body, readers
from loadtest.bench.rows import HEADER, Bench, Row
from loadtest.bench.stalls import stalls
from loadtest.bench.throughput import throughput
from loadtest.workload import POD_LIST, TRACES, read_mix

BENCHMARKS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "echo": calls.beside_echo,
    "throughput": throughput,
    "nodes": calls.by_nodes,
    "pods": calls.by_pods,
    "refusal": calls.refusing,
    "dra": claims,
    "odd": odd_pods,
    "backlog": backlog,
    "stalls": stalls,
    "inputs": inputs,
    "churn": churn,
    "group": large_group,
    "readers": readers,
    "body": largest_body,
    "one-node": scheduling.one_node,
    "planning": planning,
    "writes": scheduling.writes,
    "footprint": footprint,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtest.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(BENCHMARKS)}")
    parser.add_argument("--policy", choices=get_args(NodePolicy), help="default: each in turn")
    parser.add_argument("--nodes", type=int, default=Bench.nodes, help="default: %(default)s")
    parser.add_argument("--traces", type=Path, default=TRACES, help=f"the folder with {POD_LIST}")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(BENCHMARKS)}")
    mix = read_mix(options.traces)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}.")
    print(f"Requests come from {mix.source}.\n\n{HEADER}", flush=True)
    with tempfile.TemporaryDirectory(prefix="cardledger-bench-") as folder:
        policies = (options.policy,) if options.policy else get_args(NodePolicy)
        bench = Bench(Path(folder), mix, policies, options.nodes)
        for name in dict.fromkeys(options.names or BENCHMARKS):
            for row in BENCHMARKS[name](bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
