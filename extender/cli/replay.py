"""`replay`: a trace's pods, offered to the engine that serves live calls."""

import csv
import io
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from extender.cli.client import AsJson
from extender.cli.files import check_output, read_trace, write_file
from extender.cli.long_runs import Progress, show_rows
from extender.cli.screen import show_json
from extender.model.errors import InputError
from extender.simulation.policies import ReplayPolicy

if TYPE_CHECKING:
    from extender.simulation.runs import Run

Timed = Annotated[bool, typer.Option("--timed", help="The trace's pods come and go at their recorded times.")]


def replay(
    nodes: Annotated[Path, typer.Option(metavar="CSV", help="The trace's nodes.")],
    pods: Annotated[Path, typer.Option(metavar="CSV", help="The trace's pods.")],
    policy: Annotated[
        ReplayPolicy, typer.Option(case_sensitive=False, help="A node policy, or a published baseline.")
    ] = ReplayPolicy.PACK,
    placements: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Write each pod's node and cards here, as CSV.")
    ] = None,
    timed: Timed = False,
    seeds: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Follow the FGD paper's protocol, once per seed: shuffle, and offer 130% of the GPU.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Offer a trace's pods to an empty cluster, in file order, and show how full it gets."""
    # Imported here so that the other commands start without NumPy.
    from extender.simulation import runs, steps

    if seeds is not None and (timed or placements):
        raise InputError(
            "--seeds shuffles and resamples the pods, so it takes neither --timed nor --placements"
        )
    check_output(placements, nodes, pods)
    cluster, offered = read_trace(nodes, pods, timed=timed)
    if seeds is not None:
        if not any(pod.shape.gpu for pod in offered):
            raise InputError(f"{pods}: no pod asks for a GPU, so --seeds cannot fill the cluster with them")
        _show_seeds(policy, runs.replay_seeds(cluster, offered, policy, seeds, Progress()), as_json)
        return
    run = runs.replay(Progress()(steps.in_order(cluster, offered), "Replaying"), policy, offered)
    if placements is not None:
        write_file(placements, _placements_csv(run, [pod.name for pod in offered]))
    _show_run(policy, run, as_json)


def _show_run(policy: ReplayPolicy, run: "Run", as_json: bool) -> None:
    pods, arrived, last, peak = len(run.outcomes), run.arrived[-1], run.allocated[-1], max(run.allocated)
    if as_json:
        figures = {"arrived": arrived, "allocation": last, "peakAllocation": peak}
        show_json({"policy": policy, "pods": pods, "placed": run.placed, **figures})
        return
    show_rows(
        [
            ("Policy", policy),
            ("Pods placed", f"{run.placed} of {pods}"),
            ("GPU asked for", f"{arrived:.2f}% of the cluster"),
            (
                "GPU allocation",
                f"{last:.2f}%" + (f" after the last pod, {peak:.2f}% at most" if peak > last else ""),
            ),
        ]
    )


def _show_seeds(policy: ReplayPolicy, runs: Iterable[tuple[int, "Run"]], as_json: bool) -> None:
    by_seed = {seed: (run.allocation_at(100), run.allocation_at(130)) for seed, run in runs}
    columns = list(zip(*by_seed.values(), strict=True))
    means = [statistics.fmean(column) for column in columns]
    if as_json:
        keys = ("allocationAt100", "allocationAt130")
        seeds = [{"seed": seed, **dict(zip(keys, each, strict=True))} for seed, each in by_seed.items()]
        show_json({"policy": policy, **dict(zip(keys, means, strict=True)), "seeds": seeds})
        return
    rows: list[tuple[str, Sequence[float]]] = [(f"Seed {seed}", each) for seed, each in by_seed.items()]
    if len(by_seed) > 1:
        rows += [("Mean", means), ("Standard deviation", [statistics.stdev(each) for each in columns])]
    header = (f"GPU allocation, {policy}", "At 100% arrived", "At 130% arrived")
    show_rows([header, *((title, *(f"{each:.2f}%" for each in figures)) for title, figures in rows)])


def _placements_csv(run: "Run", names: Iterable[str]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("pod", "node", "cards"))
    for name in names:
        outcome = run.outcomes[name]
        indexes = sorted(int(share.card.rpartition("/")[2]) for share in outcome.cards)
        writer.writerow((name, outcome.node, "|".join(map(str, indexes))))
    return text.getvalue().encode()
