"""Two settings on the same pods."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import msgspec

from extender.model.settings import Settings
from extender.simulation.arm import Arm
from extender.simulation.outcome import Difference, Outcome, difference
from extender.simulation.steps import Arrival, Step
from extender.simulation.trace import TracePod

# A trace has no GPU memory, and counts thousandths of a card in its place.
Unit = Literal["MiB", "milli"]
_CURVE_POINTS = 400


class ArmReport(msgspec.Struct, rename="camel", frozen=True):
    """Memory is as it stood once the last pod had been offered."""

    settings_file: str
    placed: int
    refused: int
    total_memory: int
    booked_memory: int
    stranded_memory: int
    # Percent of all card memory.
    allocation: float
    # Pods offered so far, and the allocation then.
    curve: list[tuple[int, float]]


class PodReport(msgspec.Struct, frozen=True):
    pod: str
    difference: Difference
    a: Outcome
    b: Outcome


class ChangedSetting(msgspec.Struct, frozen=True):
    key: str
    a: object
    b: object


class Report(msgspec.Struct, rename="camel", frozen=True):
    source: str
    unit: Unit
    pods: int
    changed_settings: list[ChangedSetting]
    a: ArmReport
    b: ArmReport
    # In the order offered.
    differences: list[PodReport]


class _Side:
    def __init__(self, settings_file: str, settings: Settings) -> None:
        self.arm = Arm(settings)
        # By UID. A recording offers a refused pod again when it was really bound.
        self.outcomes: dict[str, Outcome] = {}
        self._settings_file = settings_file
        self._curve: list[tuple[int, float]] = []

    def sample(self, offered: int) -> None:
        booked, total = self.arm.memory()
        self._curve.append((offered, round(100 * booked / total, 3) if total else 0))

    def report(self) -> ArmReport:
        booked, total = self.arm.memory()
        placed = sum(outcome.node is not None for outcome in self.outcomes.values())
        refused, stranded = len(self.outcomes) - placed, self.arm.stranded_memory()
        allocation = self._curve[-1][1]
        return ArmReport(
            self._settings_file, placed, refused, total, booked, stranded, allocation, self._curve
        )


def compare(
    source: str,
    steps: Sequence[Step],
    a: tuple[str, Settings],
    b: tuple[str, Settings],
    progress: Callable[[Sequence[Step]], Iterable[Step]] = iter,
) -> Report:
    """`a` and `b` are a file's name and its settings. At least one step must be a pod to place."""
    offers = [at for at, step in enumerate(steps) if isinstance(step, Arrival | TracePod)]
    stride = -(-len(offers) // _CURVE_POINTS)
    sides = first, second = _Side(*a), _Side(*b)
    pods: dict[str, str] = {}
    offered = 0
    for step in progress(steps[: offers[-1] + 1]):
        if not isinstance(step, Arrival | TracePod):
            for side in sides:
                side.arm.take(step)
            continue
        uid, name = _identity(step)
        pods[uid] = name
        for side in sides:
            if offered % stride == 0:
                side.sample(offered)
            side.outcomes[uid] = side.arm.offer(step)
        offered += 1
    for side in sides:
        side.sample(offered)
    pairs = ((name, first.outcomes[uid], second.outcomes[uid]) for uid, name in pods.items())
    return Report(
        source=source,
        unit="milli" if isinstance(steps[offers[0]], TracePod) else "MiB",
        pods=len(pods),
        changed_settings=_changed(a[1], b[1]),
        a=first.report(),
        b=second.report(),
        differences=[PodReport(pod, kind, x, y) for pod, x, y in pairs if (kind := difference(x, y))],
    )


def _identity(step: Arrival | TracePod) -> tuple[str, str]:
    if isinstance(step, TracePod):
        return step.name, step.name
    return step.pod.uid, f"{step.pod.metadata.namespace}/{step.pod.metadata.name}"


def _changed(a: Settings, b: Settings) -> list[ChangedSetting]:
    first, second = msgspec.to_builtins(a), msgspec.to_builtins(b)
    return [ChangedSetting(key, first[key], second[key]) for key in first if first[key] != second[key]]
