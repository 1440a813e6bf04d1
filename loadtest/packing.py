"""`make packing`: replays six traces by the FGD paper's protocol, and writes the table and plot in docs/."""

import argparse
import re
import statistics
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from extender.cli.files import read_file, write_file
from extender.model.errors import InputError
from extender.simulation import chart
from extender.simulation.policies import ReplayPolicy
from extender.simulation.runs import replay_seeds
from extender.simulation.trace import parse_nodes, parse_pods

ROOT = Path(__file__).parent.parent
TRACES = ROOT.parent / "shared" / "traces"
NODES = "openb_node_list_gpu_node.csv"
SEEDS = 10
POLICIES = (ReplayPolicy.PACK, ReplayPolicy.FGD, ReplayPolicy.BESTFIT, ReplayPolicy.BINPACK)
_PLOTTED = range(80, 131)
_TABLE = re.compile(r"(?<=<!-- make packing -->\n).*?(?=<!-- end -->)", re.DOTALL)


class Published(NamedTuple):
    bestfit: float
    fgd: float


# Allocation at 130% arrived: means of the runs stored in hkust-adsl/kubernetes-scheduler-simulator.
PUBLISHED = {
    "default": Published(93.08, 95.39),
    "gpushare40": Published(91.69, 94.15),
    "gpushare100": Published(85.01, 86.90),
    "multigpu30": Published(94.72, 96.46),
    "gpuspec25": Published(93.23, 94.74),
    "cpu200": Published(92.40, 95.05),
}

# For each seed, the allocation by percentage arrived.
Curves = Sequence[Mapping[int, float]]
Results = Mapping[tuple[str, ReplayPolicy], Curves]


def measure(folder: Path, trace: str, policy: ReplayPolicy, seeds: int = SEEDS) -> Curves:
    nodes = read_file(folder / NODES, parse_nodes)
    pods = read_file(folder / f"openb_pod_list_{trace}.csv", parse_pods)
    runs = replay_seeds(nodes, pods, policy, seeds, lambda steps, _name: steps)
    return [run.allocation_by_arrival() for _, run in runs]


def mean_at(curves: Curves, percent: int) -> float:
    return statistics.fmean(curve[percent] for curve in curves)


def table(results: Results) -> str:
    figures = {}
    for trace, published in PUBLISHED.items():
        pack, fgd, bestfit, binpack = (mean_at(results[trace, policy], 130) for policy in POLICIES)
        figures[trace] = (binpack, published.bestfit, bestfit, published.fgd, fgd, pack, pack - published.fgd)
    means = tuple(map(statistics.fmean, zip(*figures.values(), strict=True)))
    lines = [
        "| Trace | `binpack` | BestFit, published | BestFit, here | FGD, published | FGD, here | `pack` "
        "| `pack` over published FGD |",
        "|---" + "|--:" * 7 + "|",
    ]
    for name, (*others, pack, lead) in (*figures.items(), ("Mean", means)):
        cells = [name, *(f"{each:.2f}" for each in others), f"**{pack:.2f}**", f"{lead:+.2f}"]
        if name in PUBLISHED:
            cells[-2] += f" ± {statistics.stdev(c[130] for c in results[name, ReplayPolicy.PACK]):.2f}"
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def plot(results: Results) -> str:
    width, height = 2 * chart.WIDTH, 3 * chart.HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" color="#222">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for number, trace in enumerate(PUBLISHED):
        series = [
            chart.Series(policy, [(at, mean_at(results[trace, policy], at)) for at in _PLOTTED])
            for policy in POLICIES
        ]
        panel = chart.line_chart(trace, "GPU asked for, % of the cluster", "GPU allocated, %", series)
        row, column = divmod(number, 2)
        parts.append(f'<g transform="translate({column * chart.WIDTH} {row * chart.HEIGHT})">{panel}</g>')
    return "\n".join([*parts, "</svg>\n"])


def write_docs(results: Results, docs: Path) -> None:
    page = docs / "packing.md"
    write_file(page, _TABLE.sub(table(results), page.read_text(encoding="utf-8")).encode())
    write_file(docs / "packing.svg", plot(results).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=Path, default=TRACES, help="the folder of the openb_*.csv files")
    folder = parser.parse_args().traces
    if not (folder / NODES).is_file():
        raise InputError(f"{folder} has no {NODES}; docs/packing.md says where the traces come from")
    results = {}
    with ProcessPoolExecutor() as pool:
        work = {
            (t, policy): pool.submit(measure, folder, t, policy) for t in PUBLISHED for policy in POLICIES
        }
        for (trace, policy), future in work.items():
            results[trace, policy] = future.result()
            print(f"{trace} {policy}: {mean_at(results[trace, policy], 130):.2f}", file=sys.stderr)
    write_docs(results, ROOT / "docs")
    print(table(results), end="")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
