"""Why a pod waits, or where it is."""

from collections.abc import Callable

from msgspec.structs import replace

from extender.devices import hami
from extender.devices.lock import LOCK
from extender.engine.view import EngineView, Group, LockQueue, PendingPod
from extender.engine.work import Work
from extender.explain.causes import (
    denial_verdict,
    gate_verdict,
    group_verdict,
    news_from_scheduler,
    ordered_refusals,
    verdict,
)
from extender.explain.exemptions import exemptions_for
from extender.explain.group_remedies import GroupRemedies
from extender.explain.groups import group_name, group_title, hardest_member, is_in_group_called
from extender.explain.latest_start import room_by
from extender.explain.nearness import describe_miss
from extender.explain.next_step import next_step
from extender.explain.nodes import card_reports, node_report
from extender.explain.remedies import remedies_for
from extender.explain.reports import Explanation, Place, Turn
from extender.explain.reserved import loan_for, reserved_verdict
from extender.explain.scale_ups import scale_up_for
from extender.explain.trial import Trial, try_everywhere
from extender.explain.turns import queue_notes, turn_of
from extender.explain.wording import describe_request
from extender.ledger.allocation import Allocation, Kind, is_unlimited
from extender.model.kube import format_time
from extender.model.pod import PodFacts, has_hidden_claims
from extender.model.refusal import CAPS, Reason, Refusal
from extender.model.request import Request
from extender.model.words import listed
from extender.workloads.topology import pinned_by_kueue

_GROUP_ADVICE: dict[Reason | None, str] = {
    Reason.GROUP_INCOMPLETE: "Create any member that is missing, and see that kube-scheduler takes each up.",
    Reason.GROUP_INVALID: "Correct the members' labels and annotations, and create them again.",
}
_PINNED = (
    "Kueue's topology scheduling has chosen where it goes. That counts a node's slots as cards, so it pins "
    "more pods to a node than fit. Turn it off, as docs/workloads.md shows."
)
_STANDINGS = {
    Kind.BOUND: "It is bound to {}.",
    Kind.SINGLE: "Room is held for it on {}, until kube-scheduler binds it.",
    Kind.BINDING: "It is being bound to {}.",
    Kind.GROUP: "Its group is planned, and room is held for it on {}.",
    Kind.NOMINATED: "Room is kept for it on {}, where other pods must leave first.",
    Kind.OFFERED: "It is its turn: room is held for it on {}, until kube-scheduler brings it.",
    Kind.CLAIM: "It is a claim that keeps {} with no pod.",
    Kind.HAMI: "HAMi's scheduler has chosen {} for it, and has yet to bind it.",
}


def explain(
    engine: EngineView, namespace: str, name: str, now: float, *, brief: bool = False
) -> Work[Explanation | None]:
    """None for a pod that is neither in the ledger nor waiting for us. `brief` seeks no remedies.

    Where no pod has the name, a group that has it is explained by one of its pods: one that does not fit.
    """
    found = yield from _find(engine, lambda pod: pod.name == name and pod.namespace == namespace)
    if found is None:
        found = yield from _find(
            engine,
            lambda pod: pod.namespace == namespace and is_in_group_called(engine, pod, name),
        )
        if isinstance(found, PendingPod):
            found = hardest_member(engine, found, now)
    if found is None:
        return None
    if isinstance(found, Allocation):
        pod, explanation = found.pod, _explain_allocation(engine, found, now)
    else:
        pod, explanation = found.facts, (yield from _explain_pending(engine, found, now, brief=brief))
    return replace(
        explanation, stale=engine.role.stale, group=group_name(pod), group_title=group_title(engine, pod)
    )


def _find(engine: EngineView, is_meant: Callable[[PodFacts], bool]) -> Work[PendingPod | Allocation | None]:
    for entry in reversed(list(engine.waiting.values())):
        yield None
        if is_meant(entry.facts):
            return entry
    for node in engine.ledger.nodes.copy():
        yield None
        for allocation in node.allocations.values():
            if is_meant(allocation.pod) and not allocation.kind.is_stand_in:
                return allocation
    return None


def _explain_pending(engine: EngineView, entry: PendingPod, now: float, *, brief: bool) -> Work[Explanation]:
    pod, request = entry.facts, entry.request
    if isinstance(request, Refusal):
        remedy = "Correct the pod, and create it again."
        return Explanation(
            pod.namespace, pod.name, "waiting", str(request), remedies=[remedy], next_step=remedy
        )
    allocations = engine.ledger.allocations
    if entry.uid not in allocations:
        explanation = yield from _explain_wait(engine, entry, request, now, brief=brief)
    # The pod may have got its place while the nodes were tried.
    if (allocation := allocations.get(entry.uid)) is not None:
        explanation = _explain_allocation(engine, allocation, now)
        if allocation.kind is Kind.GROUP and (group := engine.standing(entry, now)):
            explanation.notes.append(group[0])
    if entry.doubt is not None:
        explanation.notes.append(f"No pod is evicted for it, and no room is kept, because {entry.doubt}.")
    elif entry.is_predicted and has_hidden_claims(entry.pod) and explanation.state == "waiting":
        explanation.notes.append(
            "Only kube-scheduler can judge some of its claims, "
            "so pods are evicted for it only on the nodes that kube-scheduler offers."
        )
    is_pinned = request.asks and pinned_by_kueue(entry.pod, engine.settings.topology_levels)
    if explanation.state == "waiting" and not explanation.fitting and is_pinned:
        explanation.notes.append(_PINNED)
    if (turn := turn_of(engine, entry)) is not None:
        explanation = replace(
            explanation, turn=turn, notes=[*explanation.notes, *queue_notes(engine, entry, turn, now)]
        )
        if explanation.state == "waiting" and not (turn.reserved_on or brief):
            explanation = yield from _with_start(engine, entry, explanation, turn, now)
    if (queue := engine.lock_queue_of(entry.uid)) is not None:
        explanation = _with_place(explanation, queue, queue.ahead_of(pod), now)
    if explanation.state == "waiting" and (scale_up := scale_up_for(engine, entry.uid)):
        notes = [*filter(None, [engine.scale_ups.setbacks.get(entry.uid)]), *explanation.notes]
        explanation = replace(explanation, scale_up=scale_up, notes=notes)
    if explanation.state == "waiting" and not brief:
        explanation = replace(explanation, next_step=next_step(engine, entry, explanation))
    return replace(explanation, asks=describe_request(entry.pod, request, engine.settings.resource_names))


def _with_start(
    engine: EngineView, entry: PendingPod, told: Explanation, turn: Turn, now: float
) -> Work[Explanation]:
    """For a job with no reservation. Freed room is offered in the queue's order, so the first gets it."""
    if (end := (yield from room_by(engine, engine.job_of[entry.uid], now))) is None:
        return told
    ended = f"The pods in its way must have ended by {format_time(end)}"
    if turn.place > 1:
        return replace(told, notes=[*told.notes, f"{ended}. Jobs ahead of it may take that room."])
    note = f"{ended}, so it starts by then, unless others come to that room first."
    return replace(told, turn=replace(turn, expected_start=format_time(end)), notes=[*told.notes, note])


def _with_place(explanation: Explanation, queue: LockQueue, ahead: int, now: float) -> Explanation:
    place = f"It is number {ahead + 1} of {len(queue.tickets)} in line for {queue.node}"
    if (pause := queue.pause(now)) is not None:
        place += f", which pauses because {pause.cause}."
    else:
        place += ", which takes one GPU pod at a time."
    summary = place if explanation.state == "waiting" else f"{explanation.summary} {place}"
    return replace(explanation, summary=summary, queue_place=ahead + 1)


def _explain_allocation(engine: EngineView, allocation: Allocation, now: float) -> Explanation:
    node = node_report(engine, state := engine.ledger.node(allocation.node), now)
    pod, uuids = allocation.pod, {use.uuid for use in allocation.uses}
    cards = [card for card in node.cards if any(booking.uid == pod.uid for booking in card.bookings)]
    places = ((state.positions.get(use.uuid), use) for use in allocation.uses)
    shares = [state.reporter.describe(state.cards[at], use) for at, use in places if at is not None]
    notes = []
    if node.lock is not None and node.lock.holder == str(pod):
        notes.append(
            f"It has held the node's lock for {node.lock.age_seconds} s, awaiting the device plugin."
        )
    elif node.lock is not None and allocation.kind is Kind.BINDING:
        holder = node.lock.holder or "a writer that names no pod"
        notes.append(f"{LOCK} has been held by {holder} for {node.lock.age_seconds} s.")
    if gone := uuids - state.positions.keys():
        notes.append(f"The node no longer registers {listed(sorted(gone))}, which the pod has.")
    if allocation.unreadable is not None:
        notes.append(f"Its cards are unknown, so the node takes no GPU pods: {allocation.unreadable}")
    if is_unlimited(allocation):
        notes.append("It was recorded with 0 MiB, so it has no limit and counts as its whole card.")
    if allocation.edited:
        notes.append(f"{hami.ALLOCATED} was edited after the bind, so the larger amounts count.")
    if allocation.expires is not None:
        notes.append(f"The hold ends at {format_time(allocation.expires)} at the latest.")
    return Explanation(
        pod.namespace,
        pod.name,
        "bound" if allocation.kind is Kind.BOUND else "held",
        _STANDINGS[allocation.kind].format(allocation.node),
        place=Place(allocation.node, ", ".join(shares) or "no cards", cards),
        notes=notes,
    )


def _explain_wait(
    engine: EngineView, entry: PendingPod, request: Request, now: float, *, brief: bool
) -> Work[Explanation]:
    trial = yield from try_everywhere(engine, entry, request)
    refusals = ordered_refusals(trial)
    nearest = None if trial.fitting or trial.over_quota or trial.reserved else _nearest(trial)
    told = Explanation(
        entry.facts.namespace,
        entry.facts.name,
        "waiting",
        verdict(trial, nearest, refusals, reserved_verdict(engine, trial.reserved)),
        nodes=trial.tried,
        fitting=len(trial.fitting),
        refusals=refusals,
        nearest=nearest,
    )
    if not (trial.fitting or brief):
        told.remedies.extend((yield from remedies_for(engine, entry, trial)))
    if (group := engine.group_of(entry, now)) is not None:
        told = yield from _as_member(engine, entry, group, told, now, brief=brief)
    elif trial.fitting and not (entry.pod.spec.scheduling_gates or entry.denied_at(now)):
        told = replace(told, summary=f"{told.summary} It waits for kube-scheduler.")
    elif not (trial.fitting or brief):
        told.remedies[:0] = filter(None, [loan_for(engine, entry, request, trial.reserved, now)])
        told.notes.extend(
            filter(None, [(yield from exemptions_for(engine, entry.facts, request, trial.open))])
        )
    if entry.pod.spec.scheduling_gates:
        told = replace(
            told, summary=gate_verdict(entry), notes=[f"Without the gate: {told.summary}", *told.notes]
        )
    if denied := denial_verdict(entry, now):
        told = replace(told, summary=f"{denied} Apart from that: {told.summary}")
    if said := news_from_scheduler(entry, trial, engine.settings):
        told.notes.append(f"kube-scheduler last said: {said}")
    return told


def _as_member(
    engine: EngineView, entry: PendingPod, group: Group, alone: Explanation, now: float, *, brief: bool
) -> Work[Explanation]:
    """The group's standing comes first. What stops this pod even alone is one more cause."""
    (standing, reason), refusal = engine.standing(entry, now) or ("", None), group.refusal
    if refusal is not None and reason is refusal.reason:
        standing = group_verdict(str(group), refusal)
    advice = _GROUP_ADVICE.get(reason)
    remedies, notes = [advice] if advice else [], list[str]()
    if reason in (Reason.GROUP_NOT_FIT, *CAPS):
        whole = GroupRemedies(engine, group, now)
        standing = " ".join([standing, *whole.other_causes(reason)])
        if not brief:
            remedies += yield from whole.find()
            notes += filter(None, [(yield from whole.exemptions())])
    else:
        remedies += [f"Apart from its group: {remedy}" for remedy in alone.remedies]
    if alone.fitting or reason in CAPS:
        notes.insert(0, f"Apart from its group: {alone.summary}")
    else:
        standing += f" Even alone it would wait. {alone.summary}"
    return replace(alone, summary=standing, remedies=remedies, notes=notes)


def _nearest(trial: Trial) -> Place | None:
    near = trial.nearest
    if near is None:
        return None
    text = describe_miss(near.node, trial.request, near.miss, near.refusal, trial.most_free)
    cards = card_reports(near.node)
    return Place(near.node.name, text, [cards[position] for position in sorted(set(near.miss.positions))])
