"""A trace, replayed under one policy."""

import statistics
from collections.abc import Iterable, Sequence

import msgspec

from extender.model.node import NodeFacts
from extender.model.settings import Settings
from extender.simulation.arm import Arm
from extender.simulation.baselines import BestFit, Fgd
from extender.simulation.outcome import Outcome
from extender.simulation.policies import ReplayPolicy
from extender.simulation.steps import FIRST_SEED, Progress, TraceStep, by_protocol
from extender.simulation.trace import MILLI, TracePod, as_pod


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


def replay(steps: Iterable[TraceStep], policy: ReplayPolicy, trace: Sequence[TracePod]) -> Run:
    """Only the FGD baseline is shown the whole `trace`."""
    arm = _arm_for(policy, trace)
    run, booked = Run(arm.outcomes, [], []), {}
    capacity = arrived = allocated = 0
    for step in steps:
        if isinstance(step, TracePod):
            arm.offer([as_pod(step)])
            booked[step.name] = step.shape.gpu if step.name in arm.pods else 0
            arrived, allocated = arrived + step.shape.gpu, allocated + booked[step.name]
            run.arrived.append(100 * arrived / capacity)
            run.allocated.append(100 * allocated / capacity)
            continue
        arm.take(step)
        if isinstance(step, NodeFacts):
            capacity += MILLI * len(step.cards)
        else:
            allocated -= booked.pop(str(step.key))
    return run


def replay_seeds(
    nodes: Sequence[NodeFacts], pods: Sequence[TracePod], policy: ReplayPolicy, seeds: int, progress: Progress
) -> Iterable[tuple[int, Run]]:
    for number, seed in enumerate(range(FIRST_SEED, FIRST_SEED + seeds), start=1):
        steps = progress(by_protocol(nodes, pods, seed), f"Seed {number} of {seeds}")
        yield seed, replay(steps, policy, pods)


def _arm_for(policy: ReplayPolicy, trace: Sequence[TracePod]) -> Arm:
    if policy not in (ReplayPolicy.BESTFIT, ReplayPolicy.FGD):
        return Arm(msgspec.convert({"nodePolicy": policy.value}, Settings))
    # A baseline takes the place of a policy that learns nothing.
    arm = Arm(Settings(node_policy="binpack"))
    arm.engine.placer.policies = {
        arm.settings.node_policy: Fgd(trace) if policy is ReplayPolicy.FGD else BestFit()
    }
    return arm
