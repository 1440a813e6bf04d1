"""Two settings on the same pods."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from extender.model import kube
from extender.model.settings import Settings
from extender.simulation.arm import Arm
from extender.simulation.outcome import Difference, Eviction, Outcome, difference
from extender.simulation.steps import Arrival, Progress, Step

# A trace has no GPU memory, and counts thousandths of a card in its place.
Unit = Literal["MiB", "milli"]
_CURVE_POINTS = 400
_SETTINGS_READ: dict[Unit, tuple[str, ...]] = {
    "milli": ("nodePolicy", "cardPolicy"),
    "MiB": (
        *("nodePolicy", "cardPolicy", "nodeSelector", "defaultMemory", "defaultCores"),
        *("topologyLevels", "preemption", "preemptionExempt"),
    ),
}


class Source(NamedTuple):
    name: str
    # At least one is an `Arrival`.
    steps: Sequence[Step]
    unit: Unit = "MiB"
    caveats: Sequence[str] = ()


class ArmReport(msgspec.Struct, rename="camel", frozen=True):
    """Memory is as it stood once the last pod had been offered."""

    settings_file: str
    placed: int
    refused: int
    total_memory: int
    booked_memory: int
    fragmented_memory: int
    # Percent of all card memory.
    allocation: float
    # Pods offered so far, and the allocation then.
    curve: list[tuple[int, float]]
    evictions: list[Eviction]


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
    # What the comparison cannot show, in words.
    caveats: list[str]


def compare(
    source: Source,
    a: tuple[str, Settings],
    b: tuple[str, Settings],
    progress: Progress,
) -> Report:
    """`a` and `b` are a file's name and its settings."""
    offered = (pod for step in source.steps if isinstance(step, Arrival) for pod in step.pods)
    pods = {pod.uid: f"{pod.metadata.namespace}/{pod.metadata.name}" for pod in offered}
    (first, ours), (second, theirs) = _run(source, *a, progress), _run(source, *b, progress)
    pairs = ((uid if source.unit == "milli" else name, ours[uid], theirs[uid]) for uid, name in pods.items())
    differences = [PodReport(pod, kind, x, y) for pod, x, y in pairs if (kind := difference(x, y))]
    changed, caveats = _changed(a[1], b[1]), [*source.caveats]
    # Agreement says nothing about a setting that the run never reads.
    if unread := [each.key for each in changed if each.key not in _SETTINGS_READ[source.unit]]:
        caveats.append(f"This comparison cannot show the effect of {', '.join(unread)}.")
    return Report(source.name, source.unit, len(pods), changed, first, second, differences, caveats)


def _run(
    source: Source, file: str, settings: Settings, progress: Progress
) -> tuple[ArmReport, dict[str, Outcome]]:
    arrivals = [at for at, step in enumerate(source.steps) if isinstance(step, Arrival)]
    sampled = set(arrivals[:: -(-len(arrivals) // _CURVE_POINTS)])
    if source.unit == "milli":
        settings = Settings(node_policy=settings.node_policy, card_policy=settings.card_policy)
    arm, curve, offered = Arm(settings), [], list[kube.Pod]()
    for at, step in enumerate(progress(source.steps[: arrivals[-1] + 1], f"Comparing {file}")):
        if at in sampled:
            curve.append((len(offered), _allocation(arm)))
        if isinstance(step, Arrival):
            arm.offer(step.pods)
            offered += step.pods
        else:
            arm.take(step)
    curve.append((len(offered), _allocation(arm)))
    (booked, total), placed = arm.memory(), sum(each.node is not None for each in arm.outcomes.values())
    fragmented = arm.fragmented_memory(offered)
    figures = (placed, len(arm.outcomes) - placed, total, booked, fragmented, curve[-1][1])
    return ArmReport(file, *figures, curve, arm.evictions), arm.outcomes


def _allocation(arm: Arm) -> float:
    booked, total = arm.memory()
    return round(100 * booked / total, 3) if total else 0


def _changed(a: Settings, b: Settings) -> list[ChangedSetting]:
    first, second = msgspec.to_builtins(a), msgspec.to_builtins(b)
    return [ChangedSetting(key, first[key], second[key]) for key in first if first[key] != second[key]]
