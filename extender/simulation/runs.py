"""A trace, replayed under one policy."""

import statistics
from collections.abc import Callable, Iterable, Sequence

import msgspec

from extender.model.node import NodeFacts
from extender.model.settings import Settings
from extender.simulation.arm import Arm
from extender.simulation.baselines import BestFit, Fgd
from extender.simulation.outcome import Outcome
from extender.simulation.policies import ReplayPolicy
from extender.simulation.steps import FIRST_SEED, Departure, Step, by_protocol
from extender.simulation.trace import MILLI, TracePod

# Wraps a run's steps to show progress. It is also given the run's name.
Progress = Callable[[Sequence[Step], str], Iterable[Step]]


class Run(msgspec.Struct, frozen=True):
    """Percentages are of all the cluster's GPU."""

    # By pod name, in the order offered.
    outcomes: dict[str, Outcome]
    # After each pod: the GPU that all pods so far asked for, and the GPU that is booked.
    arrived: list[float]
    allocated: list[float]

    @property
    def placed(self) -> int:
        return sum(outcome.node is not None for outcome in self.outcomes.values())

    def allocation_by_arrival(self) -> dict[int, float]:
        """The paper's measure: the mean allocation over the steps whose arrived percentage rounds to each."""
        steps: dict[int, list[float]] = {}
        for arrived, allocated in zip(self.arrived, self.allocated, strict=True):
            steps.setdefault(round(arrived), []).append(allocated)
        return {percent: statistics.fmean(values) for percent, values in steps.items()}

    def allocation_at(self, percent: int) -> float:
        """On a small cluster one pod spans several percent; the last step before stands in."""
        curve = self.allocation_by_arrival()
        return curve.get(max((each for each in curve if each <= percent), default=-1), 0.0)


def replay(steps: Iterable[Step], policy: ReplayPolicy, trace: Sequence[TracePod]) -> Run:
    """Only the FGD baseline is shown the whole `trace`."""
    arm, run = _arm_for(policy, trace), Run({}, [], [])
    capacity = arrived = allocated = 0
    booked: dict[str, int] = {}
    for step in steps:
        if isinstance(step, TracePod):
            outcome = run.outcomes[step.name] = arm.offer(step)
            booked[step.name] = sum(share.memory or 0 for share in outcome.cards)
            arrived, allocated = arrived + step.shape.gpu, allocated + booked[step.name]
            run.arrived.append(100 * arrived / capacity)
            run.allocated.append(100 * allocated / capacity)
            continue
        arm.take(step)
        if isinstance(step, NodeFacts):
            capacity += MILLI * len(step.cards)
        elif isinstance(step, Departure):
            allocated -= booked.pop(step.uid)
    return run


def replay_seeds(
    nodes: Sequence[NodeFacts], pods: Sequence[TracePod], policy: ReplayPolicy, seeds: int, progress: Progress
) -> Iterable[tuple[int, Run]]:
    for number, seed in enumerate(range(FIRST_SEED, FIRST_SEED + seeds), start=1):
        yield (
            seed,
            replay(progress(by_protocol(nodes, pods, seed), f"Seed {number} of {seeds}"), policy, pods),
        )


def _arm_for(policy: ReplayPolicy, trace: Sequence[TracePod]) -> Arm:
    if policy is ReplayPolicy.BESTFIT:
        return Arm(Settings(), BestFit(), reasons=False)
    if policy is ReplayPolicy.FGD:
        return Arm(Settings(), Fgd(trace), reasons=False)
    return Arm(msgspec.convert({"nodePolicy": policy.value}, Settings), reasons=False)
