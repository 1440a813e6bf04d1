"""Nodes, cards and holds as the read-only API reports them."""

from extender.ledger.claim import Claim, Kind
from extender.ledger.node_state import Load, NodeState
from extender.model import names
from extender.model.cards import Card
from extender.model.lock import format_time
from extender.model.settings import Settings
from extender.service.insight.reports import Booking, CardReport, Hold, LockReport, NodeReport
from extender.service.state import State

# No label can have this value.
UNLABELLED = "(unlabelled)"


def domain_levels(settings: Settings) -> tuple[str, ...]:
    """The topology levels above single nodes."""
    return tuple(level for level in settings.topology_levels if level != names.HOSTNAME)


def domain_of(node: NodeState, depth: int) -> str | None:
    if not depth or node.facts is None:
        return None
    return UNLABELLED if node.facts.path is None else "/".join(node.facts.path[:depth])


def stranded_memory(card: Card, load: Load) -> int:
    """Free MiB that no pod can book, because the card's slots or cores are gone or a pod has it alone."""
    shut = load.slots >= card.slots or load.exclusive_pods or load.cores >= card.cores > 0
    return max(0, card.memory - load.memory) if shut and card.closed is None else 0


def card_reports(node: NodeState) -> list[CardReport]:
    bookings: dict[str, list[Booking]] = {card.uuid: [] for card in node.cards}
    for claim in node.claims.values():
        pod, bound = claim.pod, claim.kind is Kind.BOUND
        for use in claim.uses:
            if use.uuid in bookings:
                amounts = (node.memory_of(use), use.cores, use.slots, pod.priority)
                booking = Booking(
                    pod.namespace,
                    pod.name,
                    pod.uid,
                    *amounts,
                    "bound" if bound else "held",
                    None if bound else claim.kind.value,
                )
                bookings[use.uuid].append(booking)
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
            stranded_memory=stranded_memory(card, load),
            closed=card.closed,
            bookings=bookings[card.uuid],
        )
        for card, load in zip(node.cards, node.loads, strict=True)
    ]


def node_report(state: State, node: NodeState, now: float) -> NodeReport:
    line = state.lines.by_node.get(node.name)
    lock = None
    if line is not None and line.held is not None:
        holder = line.held.lock.holder
        lock = LockReport(str(holder) if holder else None, int(line.held.age(now)), node.stuck is not None)
    return NodeReport(
        name=node.name,
        domain=domain_of(node, len(domain_levels(state.settings))),
        refusal=node.cards_refusal(),
        lock=lock,
        waiting_binds=line.waiting if line else 0,
        pods=len(node.claims),
        pod_slots=node.facts.allocatable.get("pods", 0) if node.facts else 0,
        cards=card_reports(node),
    )


def hold_report(claim: Claim) -> Hold:
    pod, expires = claim.pod, None if claim.expires is None else format_time(claim.expires)
    return Hold(pod.namespace, pod.name, pod.uid, claim.node, claim.kind.value, expires)
