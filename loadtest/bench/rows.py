"""What a benchmark is given, and the rows that it reports."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from loadtest.clusters import Fleet
from loadtest.workload import Mix

HEADER = "| Measure | Result | Beside | Ratio | Target | |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Bench:
    folder: Path
    mix: Mix
    policies: tuple[str, ...]
    nodes: int = 5000
    # How many pods each side of a comparison is timed on.
    samples: int = 2000

    def source(self, fleet: Fleet) -> str:
        """The flag with which `serve` runs on that fleet."""
        path = self.folder / f"{fleet.size}-nodes-{fleet.bound}-pods.json"
        return f"--cluster={path if path.exists() else fleet.write_dump(path)}"


class Target(NamedTuple):
    limit: float
    at_least: bool = False

    def is_met_by(self, value: float) -> bool:
        return value >= self.limit if self.at_least else value <= self.limit

    def __str__(self) -> str:
        return f"{'≥' if self.at_least else '≤'} {self.limit:g}"


class Row(NamedTuple):
    measure: str
    unit: str
    result: float
    # Where there is none, the target applies to the result itself.
    beside: float | None = None
    target: Target | None = None

    def __str__(self) -> str:
        ratio = None if self.beside is None else self.result / self.beside
        met = self.target and self.target.is_met_by(self.result if ratio is None else ratio)
        cells = (
            self.measure,
            self._amount(self.result),
            "" if self.beside is None else self._amount(self.beside),
            "" if ratio is None else f"{ratio:.2f}",
            str(self.target or ""),
            "" if met is None else "met" if met else "missed",
        )
        return f"| {' | '.join(cells)} |"

    def _amount(self, value: float) -> str:
        return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {self.unit}".rstrip()
