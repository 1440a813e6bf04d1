"""Why a pod waits, or where it is."""

from msgspec.structs import replace

from extender.devices import hami
from extender.devices.lock import LOCK
from extender.engine.engine import Engine
from extender.engine.hand_over.queue import LockQueue
from extender.engine.pending import PendingPod
from extender.engine.work import Work
from extender.explain.groups import group_name
from extender.explain.nearness import describe_miss
from extender.explain.nodes import card_reports, node_report
from extender.explain.remedies import group_remedies, remedies_for
from extender.explain.reports import Explanation, Place, RefusalCount
from extender.explain.trial import Trial, try_everywhere
from extender.explain.wording import counted, describe_request, listed, meaning
from extender.ledger.claim import Claim, Kind, is_unlimited
from extender.model.kube import format_time
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request

_EXAMPLES = 3
_STANDINGS = {
    Kind.BOUND: "It is bound to {}.",
    Kind.SINGLE: "Room is held for it on {}, until kube-scheduler binds it.",
    Kind.BINDING: "It is being bound to {}.",
    Kind.GROUP: "Its group is planned, and room is held for it on {}.",
    Kind.RESERVED: "Room is kept for it on {}, where pods of lower priority must leave first.",
    Kind.HAMI: "HAMi's scheduler has chosen {} for it, and has yet to bind it.",
}


def explain(engine: Engine, namespace: str, name: str, now: float) -> Work[Explanation | None]:
    """None for a pod that is neither in the ledger nor waiting for this scheduler."""
    entry = yield from _find_pending(engine, namespace, name)
    if entry is None:
        claim = yield from _find_claim(engine, namespace, name)
        if claim is None:
            return None
        pod, explanation = claim.pod, _explain_claim(engine, claim, now)
    else:
        pod, explanation = entry.facts, (yield from _explain_pending(engine, entry, now))
    return replace(explanation, stale=engine.role.stale, group=group_name(pod))


def _find_pending(engine: Engine, namespace: str, name: str) -> Work[PendingPod | None]:
    for entry in reversed(list(engine.pending.by_uid.values())):
        yield None
        if entry.facts.name == name and entry.facts.namespace == namespace:
            return entry
    return None


def _find_claim(engine: Engine, namespace: str, name: str) -> Work[Claim | None]:
    for node in engine.ledger.nodes.copy():
        yield None
        for claim in node.claims.values():
            if claim.pod.name == name and claim.pod.namespace == namespace:
                return claim
    return None


def _explain_pending(engine: Engine, entry: PendingPod, now: float) -> Work[Explanation]:
    pod, request = entry.facts, entry.request
    if isinstance(request, Refusal):
        remedy = "Correct the pod, and create it again."
        return Explanation(pod.namespace, pod.name, "waiting", str(request), remedies=[remedy])
    claims = engine.ledger.claims
    if entry.uid not in claims:
        explanation = yield from _explain_wait(engine, entry, request, now)
    # The pod may have got its place while the nodes were tried.
    if (claim := claims.get(entry.uid)) is not None:
        explanation = _explain_claim(engine, claim, now)
        if claim.kind is Kind.GROUP and (group := engine.groups.describe(entry, now)):
            explanation.notes.append(group[0])
    if (note := engine.searches.note(entry)) and explanation.state != "bound":
        explanation.notes.append(f"Preemption: {note}")
    if (queue := engine.hand_overs.queue_of(entry.uid)) is not None:
        explanation = _with_place(explanation, queue, queue.ahead_of(pod), now)
    return replace(explanation, asks=describe_request(entry.pod, request))


def _with_place(explanation: Explanation, queue: LockQueue, ahead: int, now: float) -> Explanation:
    place = f"It is number {ahead + 1} of {len(queue.tickets)} in line for {queue.node}"
    if (pause := queue.pause(now)) is not None:
        place += f", which pauses because {pause.cause}."
    else:
        place += ", which takes one GPU pod at a time."
    summary = place if explanation.state == "waiting" else f"{explanation.summary} {place}"
    return replace(explanation, summary=summary, queue_place=ahead + 1)


def _explain_claim(engine: Engine, claim: Claim, now: float) -> Explanation:
    node = node_report(engine, engine.ledger.node(claim.node), now)
    pod, uuids = claim.pod, {use.uuid for use in claim.uses}
    cards = [card for card in node.cards if card.uuid in uuids]
    shares = [
        f"{booking.memory} MiB and {counted(booking.cores, 'core')} of card {card.index}"
        for card in cards
        for booking in card.bookings
        if booking.uid == pod.uid
    ]
    notes = []
    if node.lock is not None and node.lock.holder == str(pod):
        notes.append(
            f"It has held the node's lock for {node.lock.age_seconds} s, awaiting the device plugin."
        )
    elif node.lock is not None and claim.kind is Kind.BINDING:
        holder = node.lock.holder or "a writer that names no pod"
        notes.append(f"{LOCK} has been held by {holder} for {node.lock.age_seconds} s.")
    if gone := uuids - {card.uuid for card in cards}:
        notes.append(f"The node no longer registers {listed(sorted(gone))}, which the pod has.")
    if claim.unreadable is not None:
        notes.append(f"Its cards are unknown, so the node takes no GPU pods: {claim.unreadable}")
    if is_unlimited(claim):
        notes.append("It was recorded with 0 MiB, so it has no limit and counts as its whole card.")
    if claim.edited:
        notes.append(f"{hami.ALLOCATED} was edited after the bind, so the larger amounts count.")
    if claim.expires is not None:
        notes.append(f"The hold ends at {format_time(claim.expires)} at the latest.")
    return Explanation(
        pod.namespace,
        pod.name,
        "bound" if claim.kind is Kind.BOUND else "held",
        _STANDINGS[claim.kind].format(claim.node),
        place=Place(claim.node, ", ".join(shares) or "no cards", cards),
        notes=notes,
    )


def _explain_wait(engine: Engine, entry: PendingPod, request: Request, now: float) -> Work[Explanation]:
    trial = yield from try_everywhere(engine, entry, request)
    refusals = [
        RefusalCount(reason, meaning(reason), len(nodes), nodes[:_EXAMPLES])
        for reason, nodes in sorted(trial.refusing.items(), key=lambda item: (-len(item[1]), item[0]))
    ]
    nearest = None if trial.fitting or trial.over_quota else _nearest(trial)
    alone = _verdict(trial, nearest, refusals)
    remedies = [] if trial.fitting else (yield from remedies_for(engine, entry, trial))
    group, group_reason = engine.groups.describe(entry, now) or (None, None)
    summary, notes, gates = alone, [], entry.pod.spec.scheduling_gates
    if gates:
        summary = f"kube-scheduler leaves it alone while it has the gate {listed(g.name for g in gates)}."
        notes = [*filter(None, [group]), f"Without the gate: {alone}"]
    elif group is not None:
        summary, notes = group, [f"Apart from its group: {alone}"]
    elif trial.fitting:
        summary += " It waits for kube-scheduler."
    for condition in entry.pod.status.conditions:
        if condition.type == "PodScheduled" and condition.message:
            notes.append(f"kube-scheduler last said: {condition.message}")
    return Explanation(
        entry.facts.namespace,
        entry.facts.name,
        "waiting",
        summary,
        nodes=trial.tried,
        fitting=len(trial.fitting),
        refusals=refusals,
        nearest=nearest,
        remedies=remedies if group is None else group_remedies(group_reason, remedies),
        notes=notes,
    )


def _nearest(trial: Trial) -> Place | None:
    near = trial.nearest
    if near is None:
        return None
    text = describe_miss(near.node, trial.request, near.miss, near.refusal, trial.most_free)
    cards = card_reports(near.node)
    return Place(near.node.name, text, [cards[position] for position in sorted(near.miss.positions)])


def _verdict(trial: Trial, nearest: Place | None, refusals: list[RefusalCount]) -> str:
    if trial.fitting:
        return (
            f"It fits on {len(trial.fitting)} of {counted(trial.tried, 'node')}, such as {trial.fitting[0]}."
        )
    if trial.quota_refusal is not None:
        return f"It is over quota: {trial.quota_refusal.detail}."
    if nearest is not None:
        return f"No node has room: it {nearest.text}."
    if not refusals:
        return "The cluster has no nodes."
    # That the CPU nodes have no cards is seldom the news.
    chief = min(refusals, key=lambda each: each.reason == Reason.NODE_UNREGISTERED)
    return f"No node can take it: on {counted(chief.nodes, 'node')}, {chief.meaning}."
