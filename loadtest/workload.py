"""What the pods ask for: the trace's requests, or a small built-in mix where the trace is absent."""

import csv
import math
import random
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from dev.objects import Json, container, pod

TRACES = Path(__file__).parent.parent.parent / "shared" / "traces"
POD_LIST = "openb_pod_list_default.csv"
NAMESPACE = "loadtest"


class Demand(NamedTuple):
    cards: int
    # Of each card's memory, and of its cores.
    percent: int
    millicpus: int = 4000
    mebibytes: int = 16384
    # The percentages of further containers, of one card each.
    more: tuple[int, ...] = ()

    def as_pod(self, name: str, **spec: Any) -> Json:
        share: Json = {"gpus": self.cards, "percent": self.percent, "cores": self.percent}
        main = container(
            cpu=f"{self.millicpus}m", memory=f"{self.mebibytes}Mi", **(share if self.cards else {})
        )
        others = (container(f"c{at}", gpus=1, percent=each, cores=each) for at, each in enumerate(self.more))
        return pod(name, main, *others, namespace=NAMESPACE, uid=str(uuid.uuid4()), **spec)


class Mix(NamedTuple):
    source: str
    demands: list[Demand]


_BUILT_IN = [
    *[Demand(0, 0, 8000)] * 4,
    *(Demand(1, percent, 2000 + 40 * percent) for percent in range(5, 100, 7)),
    *(Demand(1, 100, millicpus) for millicpus in range(2000, 14000, 1000)),
    Demand(2, 100, 16000, 65536),
    Demand(8, 100, 64000, 262144),
]


def odd_demand(chance: random.Random) -> Demand:
    """Of several unequal containers, and seldom of a shape seen before."""
    more = tuple(chance.randint(5, 95) for _ in range(chance.randint(1, 3)))
    return Demand(chance.choice((1, 1, 2, 4)), chance.randint(5, 95), more=more)


def read_mix(traces: Path) -> Mix:
    path = traces / POD_LIST
    if not path.exists():
        return Mix(f"a built-in mix, since there is no {path}", _BUILT_IN)
    with path.open(newline="") as stream:
        return Mix(POD_LIST, [_demand(row) for row in csv.DictReader(stream)])


def _demand(row: dict[str, str]) -> Demand:
    percent = math.ceil(int(row["gpu_milli"]) / 10)
    return Demand(int(row["num_gpu"]), percent, int(row["cpu_milli"]), int(row["memory_mib"]))
