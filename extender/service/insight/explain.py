"""Why a pod waits, or where it is."""

import time

from msgspec.structs import replace

from extender.devices import hami
from extender.devices.hami.lock import Holder
from extender.ledger.claim import Claim, Kind, is_unlimited
from extender.model.kube import format_time
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.service.insight.nearness import describe_miss
from extender.service.insight.nodes import card_reports, node_report
from extender.service.insight.remedies import group_remedies, remedies_for
from extender.service.insight.reports import Explanation, Place, RefusalCount
from extender.service.insight.trial import Trial, try_everywhere
from extender.service.insight.wording import counted, describe_request, listed, meaning
from extender.service.pacing import paced
from extender.service.pending import Pending
from extender.service.service import Service
from extender.service.state import State

_EXAMPLES = 3
_STANDINGS = {
    Kind.BOUND: "It is bound to {}.",
    Kind.SINGLE: "Room is held for it on {}, until kube-scheduler binds it.",
    Kind.BINDING: "It is being bound to {}.",
    Kind.GROUP: "Its group is planned, and room is held for it on {}.",
    Kind.ROOM: "Room is kept for it on {}, where pods of lower priority must leave first.",
    Kind.HAMI: "HAMi's scheduler has chosen {} for it, and has yet to bind it.",
}


async def explain(service: Service, namespace: str, name: str) -> Explanation | None:
    """None for a pod that is neither in the ledger nor waiting for this scheduler."""
    state = service.state
    entry = await _find_pending(state, namespace, name)
    if entry is None:
        claim = await _find_claim(state, namespace, name)
        explanation = None if claim is None else _explain_claim(state, claim)
    else:
        explanation = await _explain_pending(service, entry)
    return None if explanation is None else replace(explanation, stale=state.why_not_ready())


async def _find_pending(state: State, namespace: str, name: str) -> Pending | None:
    async for entry in paced(reversed(list(state.pending.by_uid.values()))):
        if entry.facts.name == name and entry.facts.namespace == namespace:
            return entry
    return None


async def _find_claim(state: State, namespace: str, name: str) -> Claim | None:
    async for node in paced(state.ledger.nodes.copy()):
        for claim in node.claims.values():
            if claim.pod.name == name and claim.pod.namespace == namespace:
                return claim
    return None


async def _explain_pending(service: Service, entry: Pending) -> Explanation:
    state, pod, request = service.state, entry.facts, entry.request
    if isinstance(request, Refusal):
        remedy = "Correct the pod, and create it again."
        return Explanation(pod.namespace, pod.name, "waiting", str(request), remedies=[remedy])
    waiting = None if entry.uid in state.ledger.claims else await _explain_wait(service, entry, request)
    # The pod may have got its place while the nodes were tried.
    claim = state.ledger.claims.get(entry.uid)
    if claim is not None:
        explanation = _explain_claim(state, claim)
        if claim.kind is Kind.GROUP and (group := service.groups.describe(entry)):
            explanation.notes.append(group[0])
    else:
        assert waiting is not None
        explanation = waiting
    if entry.preempting.note and explanation.state != "bound":
        explanation.notes.append(f"Preemption: {entry.preempting.note}")
    return replace(explanation, asks=describe_request(entry.pod, request))


def _explain_claim(state: State, claim: Claim) -> Explanation:
    node = node_report(state, state.ledger.node(claim.node), time.time())
    pod, uuids = claim.pod, {use.uuid for use in claim.uses}
    cards = [card for card in node.cards if card.uuid in uuids]
    shares = [
        f"{booking.memory} MiB and {counted(booking.cores, 'core')} of card {card.index}"
        for card in cards
        for booking in card.bookings
        if booking.uid == pod.uid
    ]
    notes = []
    if node.lock is not None and node.lock.holder == str(Holder(pod.namespace, pod.name)):
        notes.append(
            f"It has held the node's lock for {node.lock.age_seconds} s, awaiting the device plugin."
        )
    elif node.lock is not None and claim.kind is Kind.BINDING:
        holder = node.lock.holder or "a writer that names no pod"
        notes.append(
            f"It is in a line of {counted(node.waiting_binds, 'bind')} for {hami.LOCK}, "
            f"which {holder} has held for {node.lock.age_seconds} s."
        )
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


async def _explain_wait(service: Service, entry: Pending, request: Request) -> Explanation:
    trial = await try_everywhere(service.state, entry, request)
    refusals = [
        RefusalCount(reason, meaning(reason), len(nodes), nodes[:_EXAMPLES])
        for reason, nodes in sorted(trial.refusing.items(), key=lambda item: (-len(item[1]), item[0]))
    ]
    nearest = None if trial.fitting or trial.over_quota else _nearest(trial)
    alone = _verdict(trial, nearest, refusals)
    remedies = [] if trial.fitting else await remedies_for(service.state, entry, trial)
    group, group_reason = service.groups.describe(entry) or (None, None)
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
