"""Nodes, cards and holds as the read-only API reports them."""

from collections.abc import Mapping
from itertools import count

from extender.engine.view import EngineView
from extender.explain.reports import (
    Booking,
    CardReport,
    Hold,
    LockReport,
    MaintenanceReport,
    NodeReport,
    Overstayer,
)
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.node_state import NodeState
from extender.ledger.views import vacated
from extender.model import names
from extender.model.grants import CardUse
from extender.model.kube import format_time
from extender.model.refusal import Reason
from extender.model.request import Ask, FixedMemory, Request
from extender.model.settings import Settings

# No label can have this value.
UNLABELLED = "(unlabelled)"
CORDONED, UNREACHABLE, OVERBOOKED = "NodeCordoned", "NodeUnreachable", "CardOverbooked"
# Kubernetes sets them when a kubelet stops reporting, or reports a failure.
_DOWN_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
_SMALLEST_ASK, _ANY_CARD = Ask(1, FixedMemory(1), count_only=True), Request()


def domain_levels(settings: Settings) -> tuple[str, ...]:
    """The topology levels above single nodes."""
    return tuple(level for level in settings.topology_levels if level != names.HOSTNAME)


def domain_of(node: NodeState, depth: int) -> str | None:
    if not depth or node.facts is None:
        return None
    return UNLABELLED if node.facts.path is None else "/".join(node.facts.path[:depth])


def is_gpu_node(node: NodeState) -> bool:
    """Whether the node registers cards, readably or not."""
    refusal = node.facts.cards_refusal if node.facts else None
    return bool(node.cards) or (refusal is not None and refusal.reason is Reason.NODE_UNREADABLE)


def faults_of(node: NodeState) -> set[Reason]:
    """What keeps the node, or some of its cards, from every GPU pod."""
    faults = {card.closed for card in node.cards if card.closed is not None}
    if is_gpu_node(node) and (refusal := node.cards_refusal() or node.flow.paused) is not None:
        faults.update(refusal.reasons)
    return faults


def warnings_of(node: NodeState) -> list[str]:
    """Its faults, and what else a reader must not miss."""
    warnings = [fault.value for fault in faults_of(node)]
    warnings += [CORDONED] * is_cordoned(node) + [UNREACHABLE] * is_unreachable(node)
    return warnings + [OVERBOOKED] * any(overbooked(node))


def is_cordoned(node: NodeState) -> bool:
    return node.facts is not None and any(taint.key == names.UNSCHEDULABLE for taint in node.facts.taints)


def is_unreachable(node: NodeState) -> bool:
    return node.facts is not None and any(taint.key in _DOWN_TAINTS for taint in node.facts.taints)


def overbooked(node: NodeState) -> list[str | None]:
    """For each card, how its bound pods exceed it, if so. A reservation overlaps its victims by design."""
    exceeded = list(map(node.reporter.excess, node.cards, count()))
    holds = any(exceeded) and [each for each in node.allocations.values() if each.kind is not Kind.BOUND]
    return overbooked(vacated(node, holds)) if holds else exceeded


def stranded_memory(node: NodeState) -> list[int]:
    """For each card, the free MiB that no pod can book because something else has run out."""
    no_pod_slot, rule = not node.free("pods"), node.allocator.card_refusal
    return [
        max(0, card.memory - load.memory)
        if card.closed is None
        and (no_pod_slot or rule(card, load, _SMALLEST_ASK, _ANY_CARD) not in (None, Reason.CARD_TYPE))
        else 0
        for card, load in zip(node.cards, node.reporter.loads(), strict=True)
    ]


def card_reports(node: NodeState, idle: Mapping[str, int] | None = None) -> list[CardReport]:
    """`idle` has, by UID, the seconds for which pods have been so."""
    reporter, bookings = node.reporter, [list[Booking]() for _ in node.cards]
    bound_first = sorted(node.allocations.values(), key=lambda allocation: allocation.kind is not Kind.BOUND)
    owners = [each for each in bound_first for _ in each.uses]
    for at, position, use in reporter.on_cards([use for each in bound_first for use in each.uses]):
        bookings[position].append(_booking(node, owners[at], use, idle or {}))
    stranded, excess = stranded_memory(node), overbooked(node)
    return [
        CardReport(
            uuid=card.uuid,
            index=card.index,
            model=card.model,
            memory=card.memory,
            used_memory=load.memory,
            cores=card.cores,
            used_cores=load.cores,
            slots=card.slots,
            used_slots=load.slots,
            stranded_memory=stranded[at],
            closed=card.closed,
            bookings=bookings[at],
            overbooked=excess[at] is not None,
            **reporter.card_fields(card, at),
        )
        for at, (card, load) in enumerate(zip(node.cards, reporter.loads(), strict=True))
    ]


def _booking(node: NodeState, allocation: Allocation, use: CardUse, idle: Mapping[str, int]) -> Booking:
    bound = allocation.kind is Kind.BOUND
    return Booking(
        namespace=allocation.pod.namespace,
        pod=allocation.pod.name,
        uid=allocation.pod.uid,
        memory=node.memory_of(use),
        cores=use.cores,
        slots=use.slots,
        priority=allocation.pod.priority,
        state="bound" if bound else "held",
        hold=None if bound else allocation.kind.value,
        instances=use.instances,
        idle_seconds=idle.get(allocation.pod.uid),
    )


def node_report(engine: EngineView, node: NodeState, now: float) -> NodeReport:
    queue = engine.lock_queues.get(node.name)
    lock = None
    if queue is not None and queue.held is not None:
        holder = queue.held.lock.holder
        lock = LockReport(
            str(holder) if holder else None, int(now - queue.held.seen), node.flow.stuck is not None
        )
    since = engine.idle_since(now)
    idle = {uid: int(now - since[uid]) for uid in node.allocations if uid in since}
    return NodeReport(
        name=node.name,
        domain=domain_of(node, len(domain_levels(engine.settings))),
        refusal=str(refusal) if (refusal := node.cards_refusal() or node.flow.paused) else None,
        lock=lock,
        waiting_binds=queue.binds if queue else 0,
        pods=len(node.allocations),
        pod_slots=node.facts.allocatable.get("pods", 0) if node.facts else 0,
        cards=card_reports(node, idle),
        maintenance=_maintenance(engine, node, now),
        cordoned=is_cordoned(node),
        unreachable=is_unreachable(node),
        warnings=list(node.facts.warnings) if node.facts else [],
        unrecorded=sorted(str(node.allocations[uid].pod) for uid in node.unreadable),
    )


def _maintenance(engine: EngineView, node: NodeState, now: float) -> MaintenanceReport | None:
    if (due := engine.maintenance_of(node.name)) is None or due.start is None:
        return None
    ends = ((each, engine.end_of(each, now)) for each in node.allocations.values() if each.kind is Kind.BOUND)
    running = [
        Overstayer(each.pod.namespace, each.pod.name, None if end is None else format_time(end))
        for each, end in ends
        if each.uses and (end is None or end > due.start)
    ]
    return MaintenanceReport(format_time(due.start), running)


def hold_report(allocation: Allocation) -> Hold:
    pod, expires = allocation.pod, None if allocation.expires is None else format_time(allocation.expires)
    return Hold(pod.namespace, pod.name, pod.uid, allocation.node, allocation.kind.value, expires)
