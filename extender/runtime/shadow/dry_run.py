"""Asks a fork of the engine what kube-scheduler would ask the real one."""

from collections.abc import Sequence
from typing import NamedTuple

from extender.engine.view import EngineView, PendingPod
from extender.engine.what_if import WhatIf
from extender.model import kube
from extender.model.refusal import Refusal
from extender.placement.victims import allocations_of
from extender.simulation.outcome import Outcome, placed, refused


class Answer(NamedTuple):
    outcome: Outcome
    # Whether it is part of a group's plan.
    planned: bool
    # Who would be evicted first.
    victims: Sequence[str] = ()


def dry_run(engine: EngineView, pods: Sequence[kube.Pod], now: float) -> dict[str, Answer]:
    """By UID, for the first of these unbound pods and for any that are placed with it."""
    # The policies learn from a pod once it is really bound.
    fork = WhatIf(engine, now, learns=False)
    entries = [fork.add(pod) for pod in pods]
    if is_group := fork.engine.group_of(entries[0], now) is not None:
        for entry in entries:
            fork.filter(entry)
    answers = {
        each.uid: Answer(_place(fork, each), is_group) for each in (entries if is_group else entries[:1])
    }
    if answers[pods[0].uid].outcome.node is None and (plan := fork.preempt()) is not None and plan.victims:
        victims, holds = [str(each.pod) for each in allocations_of(plan.victims)], fork.engine.ledger.holds
        answers |= {pod.uid: Answer(placed(holds[pod.uid]), is_group, victims) for pod in plan.preemptors}
    return answers


def _place(fork: WhatIf, entry: PendingPod) -> Outcome:
    if not (verdict := fork.filter(entry)).passed:
        return refused(verdict, fork.engine.ledger)
    allocation = fork.engine.placer.allocate(entry.facts, entry.asked, verdict.passed[0])
    return Outcome(refusal=str(allocation)) if isinstance(allocation, Refusal) else placed(allocation)
