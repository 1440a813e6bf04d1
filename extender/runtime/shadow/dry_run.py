"""Asks the engine what kube-scheduler would ask it, and takes the question back before anything else runs."""

from collections.abc import Sequence
from typing import NamedTuple

from extender.engine.engine import Engine
from extender.engine.pending import PendingPod
from extender.engine.work import finish
from extender.ledger.allocation import Allocation
from extender.model import kube
from extender.model.refusal import Refusal
from extender.placement.victims import allocations_of
from extender.simulation.offers import Offers
from extender.simulation.outcome import Outcome, placed, refused

# The pods count as that old, so that their group no longer waits for members that may never come.
_WAITED_SECONDS = 60


class Answer(NamedTuple):
    outcome: Outcome
    # Whether it is part of a group's plan.
    planned: bool
    # Who would be evicted first.
    victims: Sequence[str] = ()


def dry_run(engine: Engine, offers: Offers, pods: Sequence[kube.Pod], now: float) -> dict[str, Answer]:
    """By UID, for the first of these unbound pods and for any that are placed with it."""
    try:
        entries = [engine.pods.note_call(pod, now - _WAITED_SECONDS) for pod in pods]
        for entry in entries:
            # The policies learn from a pod once it is really bound.
            entry.observed = True
        group = engine.groups.group_of(entries[0], now)
        if group is not None:
            for pod in pods:
                engine.verbs.filter(pod, offers.to(pod), now)
            group.settle(now)
        asked = entries if group else entries[:1]
        answers = {each.uid: Answer(_place(engine, offers, each, now), group is not None) for each in asked}
        if answers[pods[0].uid].outcome.node is None:
            allocations, victims = _preemption(engine, asked, now)
            answers |= {
                each.pod.uid: Answer(placed(each), group is not None, victims) for each in allocations
            }
        return answers
    finally:
        for pod in pods:
            engine.pods.end(pod.uid, now)
            engine.pods.see(pod, now)
        engine.effects.clear()


def _place(engine: Engine, offers: Offers, entry: PendingPod, now: float) -> Outcome:
    verdict = engine.verbs.filter(entry.pod, offers.to(entry.pod), now)
    if not verdict.passed or isinstance(entry.request, Refusal):
        return refused(verdict, engine.ledger)
    allocation = engine.placer.allocate(entry.facts, entry.request, verdict.passed[0])
    return Outcome(refusal=str(allocation)) if isinstance(allocation, Refusal) else placed(allocation)


def _preemption(engine: Engine, entries: list[PendingPod], now: float) -> tuple[list[Allocation], list[str]]:
    """The places that evictions would free, and the victims."""
    if engine.settings.preemption != "evict" or any(
        each.pod.spec.preemption_policy == "Never" for each in entries
    ):
        return [], []
    choice, _ = finish(engine.decider.choose(entries[0], now), now)
    if choice is None or not choice.victims:
        return [], []
    return choice.allocations, [str(allocation.pod) for allocation in allocations_of(choice.victims)]
