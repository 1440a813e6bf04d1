"""The one thing to do about a pod that waits."""

from extender.engine.view import EngineView, PendingPod
from extender.explain.reports import Explanation
from extender.model.words import listed


def next_step(engine: EngineView, entry: PendingPod, told: Explanation) -> str:
    """What blocks the pod whatever the room comes first, then what is under way, then the best remedy."""
    turn, group = told.turn, engine.groups.get(entry.uid)
    if entry.pod.spec.scheduling_gates:
        return "Wait for the controller that set the gate, such as Kueue, or ask it why it holds the pod."
    if entry.denial is not None:
        return "Change the pod, or the policy that denies its Binding."
    if told.queue_place is not None:
        return "Wait for its turn at the node."
    if entry.uid in engine.scale_ups.by_uid:
        return f"Wait. {told.scale_up}"
    if turn and turn.reserved_on:
        by = f", by {turn.expected_start} at the latest" if turn.expected_start else ""
        return f"Wait for the cards that are reserved for it on {listed(turn.reserved_on)}{by}."
    if told.remedies:
        return told.remedies[0]
    if told.fitting and not (group and group.refusal):
        return "Wait a moment. If it goes on waiting, read kube-scheduler's message on the pod, or its log."
    return "Run `cardledger plan`, which says what would let it run."
